"""An ML fit's predictions: values at the estimates, with errors and degrees of freedom by the delta method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from stanglm.arrays import Array
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import MLResult
from stanglm.mle.joint import Spread
from stanglm.mle.quadrature import normal_rule
from stanglm.mle.uncertainty import NUDGE
from stanglm.model.families.links import Link
from stanglm.model.rows import Rows
from stanglm.prediction.predictor import Predictor, Treatment

_ALL = slice(None)
_NODES = 15
_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Linearised:
    """Functions of the parameters and effects, one to a row, with their gradients."""

    values: Array
    beta_gradient: Array
    effects_gradient: sparse.csr_array
    #: Along the axes of the estimate's `nudged`, with beta held.
    theta_gradient: Array

    def __rmatmul__(self, weights: Array | sparse.sparray) -> Linearised:
        effects = sparse.csr_array(weights) @ self.effects_gradient
        return Linearised(weights @ self.values, weights @ self.beta_gradient, effects, weights @ self.theta_gradient)

    __array_ufunc__ = None  # so that an array leaves its product to the method above

    @staticmethod
    def stacked(parts: Sequence[Linearised]) -> Linearised:
        values, beta, effects, theta = zip(*(vars(part).values() for part in parts))
        return Linearised(np.concatenate(values), np.vstack(beta), sparse.vstack(effects, "csr"), np.vstack(theta))

    def variances(self, result: MLResult) -> Array:
        variances = result.joint.spread.variances(self.beta_gradient, self.effects_gradient, self.theta_gradient)
        return np.where(result.depends_on_separated(self.beta_gradient), np.nan, variances)

    def widened(self, result: MLResult, errors: Array) -> Array:
        """These standard errors as an interval should take them, which differs only in a singular fit."""
        if not self.effects_gradient.count_nonzero() or not (wider := result.spread_off_boundary):
            return errors
        return np.maximum(errors, np.sqrt(wider.variances(self.beta_gradient, self.effects_gradient)))

    def freedom(self, result: MLResult) -> Array | float:
        has_effects = bool(self.effects_gradient.count_nonzero())
        return result.freedom(
            lambda spread: spread.variances(self.beta_gradient, self.effects_gradient), self.beta_gradient, has_effects
        )

    def summaries(self, result: MLResult, interval: Interval) -> Array:
        """The `ESTIMATE_COLUMNS`."""
        errors = np.sqrt(self.variances(result))
        return np.vstack([self.values, errors, interval.of_t(self.values, errors, self.freedom(result))])


class PlugIn:
    """A new group's effects are averaged over in estimates, and count in standard errors."""

    def __init__(self, result: MLResult, rows: Rows, treatment: Treatment) -> None:
        self.result, self.rows = result, rows
        self.predictor = Predictor(result.model, result.parameters, rows, treatment, seed=None)
        self.eta = self.predictor.linear(_ALL)

    def mean(self) -> Array:
        return self.predictor.to_mean(self.eta, _ALL)[:, 0]

    @cached_property
    def linear(self) -> Linearised:
        kept = []
        for grouping, rows, own in zip(self.result.model.groups, self.rows.groups, self.predictor.treatment.own):
            codes = np.zeros(len(rows.Z), dtype=np.intp) if rows.codes is None else rows.codes
            is_kept = np.isin(range(len(grouping.columns)), own) & (codes < grouping.size)[:, None]
            kept.append((rows.Z * is_kept, np.minimum(codes, grouping.size - 1)))
        Z = self.result.joint.design.rows_like(kept, len(self.eta))
        return Linearised(self.eta[:, 0], self.rows.X, Z, np.zeros((len(self.eta), self.result.estimate.nudged.count)))

    def _mean_gradients(self) -> tuple[Array, Array]:
        """In the linear predictor, and along the axes of the other parameters."""
        if self.result.model.family.has_linear_mean:  # its slope is one, and its size could swamp the step
            return np.ones(self.eta.shape), self.linear.theta_gradient
        slopes = np.subtract(*(self.predictor.to_mean(self.eta + step, _ALL) for step in (_STEP, -_STEP))) / (2 * _STEP)
        points = self.result.parameters.followed_by(self.result.estimate.nudged)
        # Beta follows and is then taken out, since thresholds and uncentred columns may move far and cancel.
        shifts = self.rows.X @ (points.beta - points.beta[:, :1])
        means = self.predictor.at(points).to_mean(self.eta + shifts, _ALL) - slopes * shifts
        return slopes, (means[:, 1:] - means[:, :1]) / NUDGE

    def means(self) -> Linearised:
        (slopes, theta_gradient), linear = self._mean_gradients(), self.linear
        return Linearised(
            self.mean(),
            slopes * linear.beta_gradient,
            sparse.csr_array(linear.effects_gradient * slopes),
            theta_gradient,
        )

    def summaries(self, is_linear: bool, interval: Interval) -> Array:
        """The `ESTIMATE_COLUMNS`. A mean's interval is the linear predictor's, transformed."""
        family, linear, averaged = self.result.model.family, self.linear, self.predictor.averaged_variance(_ALL)
        if family.mean_link and not is_linear:
            return self._on_mean_link(family.mean_link, interval)
        if (averaged is not None or family.own_mean) and not is_linear:
            # The other parameters move the mean as some shift of the linear predictor would.
            slopes, theta_gradient = self._mean_gradients()
            linear = replace(linear, theta_gradient=theta_gradient / np.where(slopes, slopes, np.inf))
        errors, widened, freedom = self._spread(linear)
        bounds = interval.of_t(self.eta, widened, freedom).T
        if is_linear:
            return np.column_stack([self.eta, errors, bounds]).T
        (nodes, weights), own = normal_rule(_NODES), self.predictor.own(_ALL)
        means = family.mean(self.eta + errors[:, None] * nodes, averaged, **own)
        spread = np.sqrt((means - (means @ weights)[:, None]) ** 2 @ weights)
        return np.column_stack([self.mean(), spread, family.mean(bounds, averaged, **own)]).T

    def _on_mean_link(self, link: Link, interval: Interval) -> Array:
        """It leaves out a new group's effects, which are too wide for the delta method."""
        means = self.means()
        errors, freedom = np.sqrt(means.variances(self.result)), means.freedom(self.result)
        bounds = interval.on_link(link, means.values, means.widened(self.result, errors), freedom)
        return np.vstack([means.values, errors, bounds])

    def _spread(self, linear: Linearised) -> tuple[Array, Array, Array | float]:
        """Standard errors with any new group's effects, the same for an interval, and their degrees of freedom."""

        def of_new_groups(spread: Spread) -> Array | float:
            variances = self.predictor.at(spread.point).new_group_variance(_ALL)
            return 0 if variances is None else variances[:, 0]

        def whole(spread: Spread) -> Array:
            return spread.variances(linear.beta_gradient, linear.effects_gradient) + of_new_groups(spread)

        result, has_effects = self.result, bool(self.predictor.treatment.identified)
        errors = widened = np.sqrt(linear.variances(result) + of_new_groups(result.joint.spread))
        if has_effects and (wider := result.spread_off_boundary):
            widened = np.maximum(errors, np.sqrt(whole(wider)))
        return errors, widened, result.freedom(whole, linear.beta_gradient, has_effects)
