"""An ML fit's predictions: values at the estimates, with standard errors from their joint normal approximation."""

import numpy as np
from scipy import sparse

from stanglm.arrays import Array
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import MLResult
from stanglm.mle.quadrature import normal_rule
from stanglm.model.rows import Rows
from stanglm.prediction.predictor import Predictor, Treatment

_ALL = slice(None)
_NODES = 15
_STEP = 1e-4


class PlugIn:
    """Arrays are (rows, 1). A new group's effects are averaged over in estimates, and count in standard errors."""

    def __init__(self, result: MLResult, rows: Rows, treatment: Treatment) -> None:
        self.result, self.rows = result, rows
        self.predictor = Predictor(result.model, result.parameters, rows, treatment, seed=None)
        self.eta = self.predictor.linear(_ALL)

    def mean(self, shift: float = 0) -> Array:
        return self.predictor.to_mean(self.eta + shift, _ALL)

    def _known_effects(self) -> sparse.csr_array:
        """Z, for the effects of fitted groups that these rows keep."""
        kept = []
        for grouping, rows, own in zip(self.result.model.groups, self.rows.groups, self.predictor.treatment.own):
            codes = np.zeros(len(rows.Z), dtype=np.intp) if rows.codes is None else rows.codes
            is_kept = np.isin(range(len(grouping.columns)), own) & (codes < grouping.size)[:, None]
            kept.append((rows.Z * is_kept, np.minimum(codes, grouping.size - 1)))
        return self.result.joint.design.rows_like(kept, len(self.eta))

    def summaries(self, is_linear: bool, interval: Interval) -> Array:
        """The `ESTIMATE_COLUMNS`. A mean's interval is the linear predictor's, transformed."""
        variances = self.result.joint.variances(self.rows.X, self._known_effects())[:, None]
        new_groups = self.predictor.new_group_variance(_ALL)
        errors = np.sqrt(variances if new_groups is None else variances + new_groups)
        bounds = interval.of_normal(self.eta, errors).T
        if is_linear:
            return np.hstack([self.eta, errors, bounds]).T
        averaged, family = self.predictor.averaged_variance(_ALL), self.result.model.family
        nodes, weights = normal_rule(_NODES)
        means = family.mean(self.eta + errors * nodes, averaged)
        spread = np.sqrt((means - (means @ weights)[:, None]) ** 2 @ weights)
        return np.column_stack([self.mean(), spread, family.mean(bounds, averaged)]).T

    def weighted_sum(self, weights: Array) -> tuple[float, Array, sparse.csr_array]:
        """Of the means, with its gradients in the coefficients and in the effects, each as one row."""
        slopes = weights[None]
        if not self.result.model.family.has_sigma:  # a Gaussian mean's slope is one, and its size could swamp the step
            slopes = slopes * (self.mean(_STEP) - self.mean(-_STEP)).T / (2 * _STEP)
        effects_gradient = sparse.csr_array(slopes) @ self._known_effects()
        return float(weights @ self.mean()[:, 0]), slopes @ self.rows.X, effects_gradient
