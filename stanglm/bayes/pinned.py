"""Draws of the group effects with every other parameter held fixed, from the transport program."""

import warnings

from stanglm.arrays import Array
from stanglm.bayes.diagnostics import diagnose
from stanglm.engine.engines import run_program
from stanglm.errors import ConvergenceWarning
from stanglm.mle.design import Design
from stanglm.model.labels import Labelled
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.priors import resolve_priors
from stanglm.parallel import single_threaded_blas
from stanglm.programs.coordinates import Coordinates
from stanglm.programs.pilot import pinned_pilot
from stanglm.programs.settings import SamplerSettings, Tuning
from stanglm.programs.tuned import TransportProgram


def conditional_draws(model: Model, point: Parameters, settings: SamplerSettings) -> tuple[Array, ...]:
    """By grouping: (columns, groups, draws)."""
    known = model.at_beta(point.beta[:, 0])
    priors, tuning = resolve_priors(known, None), Tuning(300, 1, 0.9, 10)
    with single_threaded_blas():
        design = Design(known, priors.bases, rescales=False)
        coordinates = Coordinates(design, priors)
        program = TransportProgram(
            coordinates, pinned_pilot(coordinates, design.root_of(point)[:, :, 0], design.own_of(point)[:, 0])
        )
        run = run_program(program, settings, tuning)
        effects = program.recover(run.values, settings).effects
    density = Labelled("fixed", None, [None], ["the log-density"], run.statistics["lp"].reshape(1, -1))
    checks = diagnose([density], run.statistics, settings.chains, tuning.max_treedepth)
    if not checks.ok:
        warnings.warn(f"In sampling the empirical Bayes means: {checks.verdict}", ConvergenceWarning, stacklevel=2)
    return effects
