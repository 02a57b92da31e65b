"""The two kinds of result. Each knows its own estimates and their uncertainty; the rest of `analysis` is shared."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

import numpy as np
from scipy import special

from stanglm.arrays import Array
from stanglm.bayes.mixing import mixing
from stanglm.bayes.sampling import Posterior
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Columns, Interval, summarise_draws
from stanglm.fitting.spread_intervals import SpreadIntervals
from stanglm.mle.design import Design
from stanglm.mle.estimate import MLEstimate, estimate
from stanglm.mle.joint import JointNormal, Spread, working_spreads
from stanglm.mle.search import MLSettings
from stanglm.mle.uncertainty import NUDGE
from stanglm.model.labels import LINEAR_EFFECTS, Labelled, labelled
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

    is_reliable = is_sound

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
    #: The one that it was fitted in, which for many columns takes seconds to make again. A loaded fit has none.
    design: Design | None = field(default=None, repr=False)
    #: Fixed, so that simulated intervals repeat.
    seed = 0

    @classmethod
    def fitted(cls, model: Model, settings: MLSettings) -> MLResult:
        return cls(model, settings, *estimate(model, settings))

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

    @property
    def is_reliable(self) -> bool:
        """A separated fit can converge, and still have coefficients that mean nothing."""
        return self.is_sound and not self.estimate.separated

    @property
    def has_freedom(self) -> bool:
        """False for a fit saved in format 1, which has no degrees of freedom and keeps the intervals that it had."""
        return self.estimate.freedom_points.count > 0

    def depends_on_separated(self, X: Array) -> Array:
        """Which rows' predictions move with a coefficient that has no finite estimate."""
        directions = self.estimate.separated_directions
        return (np.abs(X @ directions) > 1e-6 * (np.abs(X) @ np.abs(directions)) + 1e-9).any(axis=1)

    @cached_property
    def joint(self) -> JointNormal:
        with single_threaded_blas():
            fit = self.estimate
            return JointNormal(
                self.design or Design(self.model), self.parameters, fit.vcov, fit.nudged, fit.freedom_points
            )

    @cached_property
    def spread_off_boundary(self) -> Spread | None:
        """An SD that is estimated as zero is not known to be zero. So each variance of a singular factor is raised by
        the standard error that it has there. None if the fit is not singular."""
        if not self.estimate.singular or not self.has_freedom:
            return None
        joint, design = self.joint, self.joint.design
        information, raises = joint.spread.factor.information, np.zeros(design.width)
        for tier in design.tiers:
            is_singular = self.model.groups[tier.group].name in self.estimate.singular
            raises[tier.columns] = np.sqrt(2 / tier.size) if is_singular else 1e-9
        root = joint.root[:, :, 0]
        root = np.linalg.cholesky(root @ root.T + np.diag(raises * (information.noise * joint.sigma) ** 2))
        with single_threaded_blas():
            return next(working_spreads(information, design.parameters(joint.beta, root[:, :, None], joint.own)))

    @cached_property
    def draws(self) -> Parameters:
        """4,000, or fewer where there are so many effects that they would take over 200 MB."""
        size = max(
            min(4000, 25 * 10**6 // max(len(self.joint.effects), 1)), 400, 2 * self.joint.spread.beta_axes.shape[1]
        )
        with single_threaded_blas():
            return self.joint.draw(size, generator(self.seed, Stream.ML_DRAWS))

    @property
    def aic(self) -> float:
        return 2 * self.estimate.parameter_count - 2 * self.estimate.loglik

    @property
    def bic(self) -> float:
        return (
            float(np.log(self.model.observations.weights.sum())) * self.estimate.parameter_count
            - 2 * self.estimate.loglik
        )

    @cached_property
    def _spread_intervals(self) -> dict[float, SpreadIntervals]:
        return {}

    def spread_intervals(self, level: float) -> SpreadIntervals:
        return self._spread_intervals.setdefault(level, SpreadIntervals(self.model, self.estimate, Interval(level)))

    def freedom(self, variances: Callable[[Spread], Array], X: Array, has_effects: bool) -> Array | float:
        """The degrees of freedom of any linear functions, from their variances and their gradients in beta."""
        if self.model.categories:  # whose thresholds are intercepts, and so rest on the groups
            return self.between_groups_freedom
        with single_threaded_blas():
            freedom = self.joint.freedom(variances, None if has_effects else X)
        if not has_effects:
            return freedom
        # An effect's variance vanishes with its SD, which near zero would leave it next to no degrees of freedom.
        return np.maximum(freedom, self.between_groups_freedom)

    def estimates(self, parts: list[Labelled], interval: Interval) -> list[Columns]:
        """`parts` are whole kinds of effect, in the order of `labelled`."""
        interval.require_central()
        spreads = self.spread_intervals(interval.level)
        first_own = sum(len(part.terms) for part in labelled(self.model, self.parameters, "ran_pars"))
        positions = {"ran_pars": count(), "family": count(first_own)}
        mode_errors = (errors for grouping in self.estimate.mode_errors for errors in grouping)
        columns = []
        for part in parts:
            values = part.values[:, 0]
            if part.effect in positions:
                places = [next(positions[part.effect]) for _ in part.terms]
                is_left = interval.is_quick and spreads.is_slow
                errors = spreads.reported_errors[places]
                bounds = np.transpose([np.full(2, np.nan) if is_left else spreads[place] for place in places])
            else:
                errors = next(mode_errors) if part.effect == "ran_vals" else self._errors(part)
                bounds = interval.of_t(values, errors, self._freedom(part))
            columns.append(dict(zip(ESTIMATE_COLUMNS, [values, errors, *bounds])))
        return columns

    def _errors(self, part: Labelled) -> Array:
        if part.effect == "fixed":
            return np.sqrt(self.vcov.diagonal())
        errors = np.linalg.norm(self.estimate.nudged.own[part.effect] - part.values, axis=1) / NUDGE
        return np.where(np.isin(part.names, self.estimate.unbounded), np.nan, errors)

    @property
    def between_groups_freedom(self) -> float:
        """The fewest that any coefficient or grouping factor has."""
        return min([np.inf, *self.estimate.freedom, *(grouping.size - 1 for grouping in self.model.groups)])

    def _freedom(self, part: Labelled) -> Array:
        """A threshold is an intercept, and so rests on the groups."""
        freedom = self.between_groups_freedom if part.effect == "threshold" else np.inf
        return self.estimate.freedom if part.effect == "fixed" else np.full(len(part.terms), freedom)

    def details(self, part: Labelled, estimates: Columns) -> Columns:
        if part.effect not in LINEAR_EFFECTS:
            return dict.fromkeys(("statistic", "df", "p_value"), np.full(len(part.terms), np.nan))
        statistic, freedom = estimates["estimate"] / estimates["std_error"], self._freedom(part)
        return {"statistic": statistic, "df": freedom, "p_value": 2 * special.stdtr(freedom, -np.abs(statistic))}


Result = BayesResult | MLResult
