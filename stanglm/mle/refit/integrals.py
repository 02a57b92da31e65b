"""The likelihood of many responses with one effect to a group, in a family that has no parameters of its own.

It is the adaptive quadrature of `stanglm.mle.quadrature`, for which one node is Laplace's approximation. With only one
effect, each group's mode and curvature h are numbers, and the gradient through them has a short closed form.
"""

import numpy as np
from scipy import sparse

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.quadrature import normal_grid
from stanglm.mle.refit.climbing import Heights

_MOST_ROWS = 20_000
#: Past these, a coefficient or the SD may have no finite estimate.
_LEAST_WEIGHT, _LARGEST_SD = 1e-6, 5


class ManyIntegrals:
    """`responses` is (responses, rows). x holds the SD and then beta."""

    @staticmethod
    def suits(design: Design) -> bool:
        is_plain = design.family.is_log_concave and not design.family.to_linear and not design.own.size
        return is_plain and design.width == 1 and len(design.y) <= _MOST_ROWS

    @staticmethod
    def cells(design: Design) -> int:
        return 4 * len(design.y)

    def __init__(self, design: Design, responses: Array, nodes: int) -> None:
        (self.tier,) = design.tiers
        self.design, self.responses, self.nodes = design, responses.T, nodes
        self.members = sparse.csr_array((np.ones(len(design.y)), (self.tier.codes, np.arange(len(design.y)))))
        # Only a starting point: the modes are solved to rounding error.
        self._last_modes = np.zeros((self.tier.size, len(responses)))

    def __call__(self, x: Array, runs: Array) -> Heights:
        design, family, tier, sd = self.design, self.design.family, self.tier, x[:, 0]
        y, trials, z, totals = self.responses[:, runs], design.trials[:, None], tier.Z, tier.transposed
        fixed, u = design.offset[:, None] + design.X @ x[:, 1:].T, self._last_modes[:, runs]
        for _ in range(50):
            eta = fixed + tier.matrix @ (sd * u)
            scores, weights, slopes = family.derivatives(eta, y, trials)
            score, information = totals @ scores, totals @ (z * weights)
            h = 1 + sd**2 * information
            step = (sd * score - u) / h
            if not (is_moving := ~(np.abs(step).max(axis=0) < 1e-8)).any():
                break
            u = u + step / np.maximum(1, np.abs(sd * step))
        self._last_modes[:, runs] = np.where(is_moving, 0, u)
        (points,), log_weights = normal_grid(self.nodes, 1)
        shifts = points[:, None, None] / np.sqrt(h)
        effects, etas = u + shifts, [eta + tier.matrix @ (sd * shift) for shift in shifts]
        logs = np.array([self.members @ family.kernel(each, y, trials) for each in etas])
        logs += log_weights[:, None, None] - effects**2 / 2
        chances = np.exp(logs - (peak := logs.max(axis=0)))
        chances /= (mass := chances.sum(axis=0))
        by_eta, node_scores = np.zeros(eta.shape), np.empty(logs.shape)
        for node, (each, chance) in enumerate(zip(etas, chances)):
            node_scores[node] = totals @ (rows := family.derivatives(each, y, trials)[0])
            by_eta += chance[tier.codes] * rows
        pulls = chances * (sd * node_scores - effects)
        by_h, skew = -(1 + (pulls * shifts).sum(axis=0)) / (2 * h), totals @ (z**2 * slopes)
        adjoint = (pulls.sum(axis=0) + by_h * sd**3 * skew) / h
        by_eta += (tier.matrix @ (by_h * sd**2)) * z * slopes - (tier.matrix @ (adjoint * sd)) * weights
        by_sd = (chances * node_scores * effects).sum(axis=0) + adjoint * (score - sd * information * u)
        by_sd += by_h * (2 * sd * information + sd**2 * skew * u)
        value = np.where(is_moving, -np.inf, (peak + np.log(mass) - np.log(h) / 2).sum(axis=0))
        is_extreme = ((weights / trials).min(axis=0) < _LEAST_WEIGHT) | (np.abs(sd) > _LARGEST_SD)
        gradient = np.column_stack([by_sd.sum(axis=0), by_eta.T @ design.X])
        return Heights(x, value, gradient, x[:, 1:].copy(), np.zeros((len(x), 0)), is_moving | is_extreme)
