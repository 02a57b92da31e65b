"""The two kinds of result. Each knows its own estimates and their uncertainty; the rest of `analysis` is shared."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from stanglm.arrays import Array
from stanglm.bayes.mixing import mixing
from stanglm.bayes.sampling import Posterior
from stanglm.fitting.intervals import Columns, Interval, summarise_draws
from stanglm.mle.estimate import MLEstimate, estimate
from stanglm.mle.joint import JointNormal
from stanglm.mle.search import MLSettings
from stanglm.model.labels import Labelled
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.priors import Priors
from stanglm.parallel import single_threaded_blas
from stanglm.programs.plain import PlainProgram
from stanglm.programs.settings import SamplerSettings
from stanglm.seeds import Stream, generator


@dataclass(frozen=True, eq=False)
class BayesResult:
    model: Model
    priors: Priors
    settings: SamplerSettings
    posterior: Posterior

    @property
    def parameters(self) -> Parameters:
        return self.posterior.parameters

    @property
    def draws(self) -> Parameters:
        return self.posterior.parameters

    @property
    def is_sound(self) -> bool:
        return self.posterior.diagnostics.ok

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def vcov(self) -> Array:
        return np.atleast_2d(np.cov(self.parameters.beta)) if len(self.parameters.beta) else np.zeros((0, 0))

    def plain_program(self) -> PlainProgram:
        return PlainProgram(self.model, self.priors, self.settings.prior_only)

    def estimates(self, parts: list[Labelled], interval: Interval) -> list[Columns]:
        return [summarise_draws(part.values, interval) for part in parts]

    def details(self, part: Labelled, estimates: Columns) -> Columns:
        return mixing(part.values, self.settings.chains)


@dataclass(frozen=True, eq=False)
class MLResult:
    model: Model
    settings: MLSettings
    estimate: MLEstimate
    #: Fixed, so that simulated intervals repeat.
    seed = 0

    @classmethod
    def fitted(cls, model: Model, settings: MLSettings) -> "MLResult":
        return cls(model, settings, estimate(model, settings))

    @property
    def parameters(self) -> Parameters:
        return self.estimate.parameters

    @property
    def vcov(self) -> Array:
        is_separated = np.isin(self.model.fixed.names, self.estimate.separated)
        return np.where(is_separated | is_separated[:, None], np.nan, self.estimate.vcov)

    @property
    def is_sound(self) -> bool:
        return not self.estimate.failure

    def depends_on_separated(self, X: Array) -> Array:
        """Which rows' predictions move with a coefficient that has no finite estimate."""
        directions = self.estimate.separated_directions
        return (np.abs(X @ directions) > 1e-6 * (np.abs(X) @ np.abs(directions)) + 1e-9).any(axis=1)

    @cached_property
    def joint(self) -> JointNormal:
        with single_threaded_blas():
            return JointNormal(self.model, self.parameters, self.estimate.vcov)

    @cached_property
    def draws(self) -> Parameters:
        """4,000, or fewer where there are so many effects that they would take over 200 MB."""
        count = max(min(4000, 25 * 10**6 // max(len(self.joint.effects), 1)), 400, 2 * len(self.joint.beta))
        with single_threaded_blas():
            return self.joint.draw(count, generator(self.seed, Stream.ML_DRAWS))

    @property
    def aic(self) -> float:
        return 2 * self.estimate.parameter_count - 2 * self.estimate.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.model.nobs)) * self.estimate.parameter_count - 2 * self.estimate.loglik

    def estimates(self, parts: list[Labelled], interval: Interval) -> list[Columns]:
        """`parts` are whole kinds of effect, in the order of `labelled`."""
        interval.require_central()
        errors = {
            "fixed": iter(np.sqrt(self.vcov.diagonal())),
            "ran_pars": iter(self.estimate.variance_errors),
            "ran_vals": (error for grouping in self.estimate.mode_errors for error in grouping.flat),
        }
        return [self.wald(part, np.fromiter(errors[part.effect], float, len(part.terms)), interval) for part in parts]

    def wald(self, part: Labelled, errors: Array, interval: Interval) -> Columns:
        values = part.values[:, 0]
        freedom = self.estimate.freedom if part.effect == "fixed" else np.inf
        margins = np.outer([-1, 1], special.stdtrit(freedom, (1 + interval.level) / 2) * errors)
        bounds = values + margins
        if part.effect == "ran_pars":
            # On the scales where an SD stays positive and a correlation stays within one.
            with np.errstate(all="ignore"):
                correlations = np.tanh(np.arctanh(values) + margins / (1 - values**2))
                is_sd = [term.startswith("sd__") for term in part.terms]
                bounds = np.where(is_sd, values * np.exp(margins / values), correlations)
        return {"estimate": values, "std_error": errors, "conf_low": bounds[0], "conf_high": bounds[1]}

    def details(self, part: Labelled, estimates: Columns) -> Columns:
        if part.effect != "fixed":
            return dict.fromkeys(("statistic", "df", "p_value"), np.full(len(part.terms), np.nan))
        statistic, freedom = estimates["estimate"] / estimates["std_error"], self.estimate.freedom
        return {"statistic": statistic, "df": freedom, "p_value": 2 * special.stdtr(freedom, -np.abs(statistic))}


Result = BayesResult | MLResult
