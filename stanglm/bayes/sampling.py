"""Runs a model's program until its checks pass, or twice more at most."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from stanglm.arrays import Array
from stanglm.bayes.diagnostics import Diagnostics, diagnose
from stanglm.bayes.reweighting import corrected
from stanglm.engine.engines import engine_version, run_program
from stanglm.errors import StanglmError
from stanglm.model import limits
from stanglm.model.labels import labelled
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.priors import Priors
from stanglm.notices import notify, showing_bars
from stanglm.parallel import single_threaded_blas
from stanglm.programs.prior_draws import draw_from_priors
from stanglm.programs.program import InaccurateError
from stanglm.programs.settings import SamplerSettings, Tuning
from stanglm.programs.strategy import choose_program
from stanglm.seeds import Stream, generator

MOST_RERUNS = 2


@dataclass(frozen=True, eq=False)
class Posterior:
    parameters: Parameters
    #: The sampler's, by name: (chains, draws). Empty for direct draws from the prior.
    statistics: Mapping[str, Array]
    diagnostics: Diagnostics
    strategy: str
    tuning: Tuning
    #: Why each earlier run was set aside.
    reruns: tuple[str, ...]
    code: str
    engine_version: str


def check_feasible(model: Model, priors: Priors, settings: SamplerSettings) -> None:
    if settings.prior_only and not priors.is_proper:
        raise StanglmError("prior_only needs proper priors, and a flat prior cannot be drawn from.")
    per_draw = model.X.shape[1] + sum(len(g.columns) * (g.size + len(g.columns)) for g in model.groups) + 8
    per_draw += sum(block.size for block in model.blocks)
    advice = "Ask for fewer draws or chains; thin keeps their quality."
    can_spill = per_draw > limits.MANY_EFFECTS and not settings.prior_only and settings.strategy != "plain"
    limit = limits.SPILLED_DRAW_CELLS if can_spill else limits.DRAW_CELLS
    limits.check("numbers in the draws", per_draw * settings.total_draws, limit, advice)


def sample(model: Model, priors: Priors, settings: SamplerSettings) -> Posterior:
    with single_threaded_blas(), showing_bars(None if settings.progress else False):
        if settings.draws_directly:
            random = generator(settings.seed, Stream.PRIOR)
            drawn = draw_from_priors(model, priors, settings.total_draws, random)
            checks = diagnose(labelled(model, drawn), {}, settings.chains, 0)
            return Posterior(drawn, {}, checks, "direct", Tuning(0, 1, 0.0, 0), (), "", "NumPy")
        return _sample_with_stan(model, priors, settings)


def _sample_with_stan(model: Model, priors: Priors, settings: SamplerSettings) -> Posterior:
    program = choose_program(model, priors, settings)
    tuning = Tuning(
        settings.warmup or program.default_warmup,
        settings.thin or 1,
        settings.adapt_delta or program.default_adapt_delta,
        settings.max_treedepth or 10,
    )
    reruns: list[str] = []
    retries = MOST_RERUNS if settings.allows_reruns else 0
    while True:
        run = run_program(program, settings, tuning)
        try:
            parameters = program.recover(corrected(program, run.values, settings), settings)
        except InaccurateError as error:
            program = choose_program(model, priors, replace(settings, strategy="transport"))
            reruns.append(f"{error}, so it ran again by transport")
        else:
            checks = diagnose(labelled(model, parameters), run.statistics, settings.chains, tuning.max_treedepth)
            if checks.ok or not retries:
                break
            tuning, reason = _more_careful(tuning, checks)
            reruns.append(reason)
            retries -= 1
            del parameters
        if settings.progress:
            notify(f"Setting this run aside: {reruns[-1]}.")
        del run
    statistics = {name: values.copy() for name, values in run.statistics.items()}
    engine = engine_version(settings.engine)
    return Posterior(parameters, statistics, checks, program.strategy, tuning, tuple(reruns), program.code, engine)


def _more_careful(tuning: Tuning, checks: Diagnostics) -> tuple[Tuning, str]:
    """Longer chains are thinned, so that the fit keeps the number of draws that was asked for."""
    changes = []
    if checks.diverged:
        adapt_delta = 0.95 if tuning.adapt_delta < 0.95 else 0.99
        tuning = replace(tuning, adapt_delta=adapt_delta, warmup=max(tuning.warmup, 400))
        changes.append(f"adapt_delta {adapt_delta}")
    if checks.mixing_problems:
        tuning = replace(tuning, thin=3 * tuning.thin, warmup=max(tuning.warmup, 1000))
        changes.append(f"chains {tuning.thin} times as long")
    cause = f"{checks.divergences:,} draws diverged" if checks.diverged else "the chains mixed slowly"
    return tuning, f"{cause}, so it ran again with {' and '.join(changes)}"
