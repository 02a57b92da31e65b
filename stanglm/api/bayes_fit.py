"""Fully Bayesian fits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import orjson
import pandas as pd

from stanglm.api.arguments import refuse_unknown_arguments
from stanglm.api.base_fit import Fit
from stanglm.api.caching import run_cached
from stanglm.api.data import load_table
from stanglm.bayes.diagnostics import Diagnostics, diagnose
from stanglm.errors import StanglmError, require_choice
from stanglm.files import StrPath
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import BayesResult
from stanglm.fitting.tasks import Task
from stanglm.model.labels import MAIN_EFFECTS, labelled
from stanglm.model.spec import Spec
from stanglm.programs.program import to_json
from stanglm.programs.settings import SamplerSettings, default_engine
from stanglm.report.facts import warn_if_unsound
from stanglm.seeds import new_seed
from stanglm.summaries import posterior
from stanglm.summaries.arviz_groups import log_likelihoods, new_responses
from stanglm.summaries.bayes_factor import bayes_factor
from stanglm.summaries.prior_table import prior_table
from stanglm.summaries.variance import bayes_r2
from stanglm.validation.elpd import Elpd
from stanglm.validation.loo import loo


class BayesFit(Fit[BayesResult]):
    """What `fit` returns. Estimates are posterior means, and standard errors are posterior SDs."""

    def _fitter(self) -> Callable[..., Any]:
        return fit

    @property
    def seed(self) -> int:
        """The seed that repeats this fit."""
        return self._result.seed

    @property
    def strategy(self) -> str:
        """The strategy that ran."""
        return self._result.posterior.strategy

    @property
    def reruns(self) -> tuple[str, ...]:
        """Why each earlier run was set aside. Usually empty."""
        return self._result.posterior.reruns

    def draws(self, names: Sequence[str] | str | None = None, pattern: str | None = None) -> pd.DataFrame:
        """Draws by chain: of the named parameters, those that a regular expression finds, or else the main ones.

        >>> list(fb.draws(["Days", "sd__Days[Subject]"], pattern="=308"))
        ['Days', 'sd__Days[Subject]', '(Intercept)[Subject=308]', 'Days[Subject=308]']
        """
        return posterior.draws_frame(self._result, names, pattern)

    def to_arviz(
        self, log_likelihood: bool = False, posterior_predictive: bool = False, log_prior: bool = False
    ) -> Any:
        """The draws as an ArviZ DataTree, with those of its other groups that are asked for.

        >>> list(fb.to_arviz().posterior.data_vars)
        ['b', 'sd_Subject', 'cor_Subject', 'r_Subject', 'sigma']
        """
        result, groups = self._result, {}
        if log_likelihood:
            groups["log_likelihood"] = {"y": log_likelihoods(result)}
        if posterior_predictive:
            groups["posterior_predictive"] = {"y": new_responses(result)}
        if log_prior:
            from stanglm.programs.prior_density import log_priors  # scipy.stats is slow to import

            densities = log_priors(result.model, result.priors, result.parameters)
            groups["log_prior"] = {f"prior_{name}": values for name, values in densities.items()}
        return posterior.to_datatree(result, groups)

    def prior_sensitivity(self) -> pd.DataFrame:
        """How far each parameter moves when the priors, or the likelihood, are raised to a slightly other power.

        A `prior` over 0.05 matters. If `likelihood` is over 0.05 too, the two conflict; if not, the data say little.

        >>> list(fb.prior_sensitivity())
        ['prior', 'likelihood', 'diagnosis']
        """
        from arviz_stats import psense_summary  # slow to import

        tree = self.to_arviz(log_likelihood=True, log_prior=True)
        tree["posterior"] = self.draws().to_xarray()
        return psense_summary(tree)

    def bayes_factor(self, term: str) -> pd.Series:
        """How many times better the data are predicted with this coefficient free, under its prior, than at zero.

        The prior must be your own. Where zero lies beyond nearly all the draws, the answer `is_lower_bound`.

        >>> stated = fb.update(priors={"b:Days": "normal(0, 10)"})
        >>> stated.bayes_factor("Days")["is_lower_bound"]
        True
        """
        return bayes_factor(self._result, term)

    def diagnostics(self, effects: Sequence[str] | str = MAIN_EFFECTS) -> Diagnostics:
        """R-hat, effective sizes, Monte Carlo errors and the sampler's own checks, with a verdict.

        >>> fb.diagnostics().ok
        True
        """
        result = self._result
        if effects == MAIN_EFFECTS:
            return result.posterior.diagnostics
        if not (parts := labelled(result.model, result.parameters, effects)):
            raise StanglmError(f"This model has no parameters among {effects!r}.")
        run = result.posterior
        return diagnose(parts, run.statistics, result.settings.chains, run.tuning.max_treedepth)

    def prior_summary(self) -> pd.DataFrame:
        """Each prior as it was `specified`, and as it was used once `adjusted` to the data's scale.

        >>> fb.prior_summary().set_index("term").loc["Days", ["specified", "adjusted"]].tolist()
        ['normal(0, 2.5)', 'normal(0, 48.9)']
        """
        return prior_table(self._result.model, self._result.priors)

    def bayes_r2(self, level: float = 0.95) -> pd.Series:
        """The share of variance that the fitted means explain, on the scale of the response.

        >>> print(fb.bayes_r2()["estimate"].round(1))
        0.8
        """
        return bayes_r2(self._result, Interval(level))

    def loo(self, group: str | None = None, refit: bool = True) -> Elpd:
        """How well the model predicts each row from the others, or each of a factor's groups.

        Where importance sampling fails for a few terms, the model is refitted without each, unless `refit` is False.

        >>> fb.loo().elpd > fb.loo("Subject").elpd
        True
        """
        return loo(self._result, group, refit)

    def stan_code(self, program: str = "plain") -> str:
        """The "plain" Stan program for this model, or the one that "ran".

        >>> "y ~ normal_id_glm(X, alpha, beta, sigma);" in fb.stan_code()
        True
        """
        require_choice("program", program, ("plain", "ran"))
        return self._result.plain_program().code if program == "plain" else self._result.posterior.code

    def stan_model(self) -> Any:
        """cmdstanpy's `CmdStanModel` of the plain program, built if need be. `stan_data()` is its data.

        >>> run = fb.stan_model().sample(data=fb.stan_data())  # doctest: +SKIP
        """
        from stanglm.engine.handover import stan_model

        return stan_model(self.stan_code())

    def stan_data(self) -> dict[str, Any]:
        """The plain program's data, ready for `json.dump` or cmdstanpy.

        >>> fb.stan_data()["N"]
        180
        """
        return orjson.loads(to_json(self._result.plain_program().data))


def fit(
    formula: str,
    data: Any,
    family: str | None = None,
    link: str | None = None,
    priors: Mapping[str, str] | None = None,
    chains: int = 4,
    draws: int = 1000,
    warmup: int | None = None,
    cores: int | None = None,
    seed: int | None = None,
    *,
    adapt_delta: float | None = None,
    max_treedepth: int | None = None,
    thin: int | None = None,
    prior_only: bool = False,
    engine: str | None = None,
    strategy: str = "auto",
    success: object = None,
    factors: Sequence[str] = (),
    reference: Mapping[str, object] | None = None,
    coding: str | Mapping[str, Any] | None = None,
    subset: str | None = None,
    dispersion: str | None = None,
    zero_inflation: str | None = None,
    hurdle: str | None = None,
    cache: StrPath | bool | None = None,
    progress: bool = True,
    **unknown: object,
) -> BayesFit:
    """Samples the posterior of a multilevel model with Stan.

    `data` is a pandas or polars frame, or a path. `family` is one of docs/families.md; left out, it
    follows from the response. `priors` maps keys such as "b" or "sd" to text such as "normal(0, 1)". Each chain keeps
    `draws` draws, every `thin`-th. The seed is recorded, and gives the same draws on any number of `cores`.
    `success`, `factors` and `reference` declare the value counted as 1, columns of labels, and their first levels.
    `coding` gives all factors, or those in a dictionary, "treatment", "sum", "helmert", "difference" or "poly"
    contrasts, or a matrix. `subset` is a condition on the rows to use, such as "age >= 18".
    `dispersion`, `zero_inflation` and `hurdle` are formulas such as "~ sex", for the log of the family's own first
    parameter and for the logit of the chance of a zero.
    `link` is for families that have a choice. `prior_only` ignores the response. `warmup`, `adapt_delta` and
    `max_treedepth` are Stan's, and setting one stops reruns. `engine` is "cmdstan" or "stanli", which needs no
    compiler. `strategy` is one of docs/methods.md. `progress=False` hides the bars.
    `cache` is a folder of fits, or True for the user's own: a fit found there with the same inputs is not run again.

    >>> fb = stanglm.fit("Reaction ~ Days + (Days | Subject)", sleepstudy, priors={"b": "normal(0, 20)"}, seed=1)
    >>> round(fb.fixef().loc["Days", "estimate"])
    10
    """
    refuse_unknown_arguments(fit, unknown)
    spec = Spec.among(locals())
    settings = SamplerSettings(
        seed=new_seed() if seed is None else seed,
        chains=chains,
        draws=draws,
        warmup=warmup,
        thin=thin,
        adapt_delta=adapt_delta,
        max_treedepth=max_treedepth,
        prior_only=bool(prior_only),
        engine=default_engine() if engine is None else engine,
        strategy=strategy,
        cores=cores,
        progress=progress,
    )
    table = load_table(data, spec)
    result, about = run_cached(Task.checked(spec, table, settings, priors), cache, any_seed=seed is None)
    assert isinstance(result, BayesResult)
    arguments = vars(settings) | {"seed": result.seed, "priors": result.priors.given, "cache": cache}
    warn_if_unsound(result)
    return BayesFit(result, about, table, arguments)
