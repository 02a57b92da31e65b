"""Degrees of freedom for any linear function of an ML fit. See "Degrees of freedom" in docs/mathematics.md."""

from collections.abc import Iterable

import numpy as np
from scipy import special

from stanglm.arrays import Array
from stanglm.mle.gaussian import GaussianLikelihood
from stanglm.mle.objective import root_pattern
from stanglm.mle.uncertainty import NUDGE, axes_of_inverse
from stanglm.mle.value import LikelihoodValue

_STEP = 1e-3
_SMALL_SHORTFALL = 0.05
_OFF_THE_BOUNDARY = 0.02


def satterthwaite(variances: Iterable[Array], drift: Array | None = None) -> Array:
    """From a function's variance at the estimate, and then after a nudge along each axis of the variance parameters.

    It is equation (19). `drift` is how far its estimate moves along each axis, where its variance leaves that out.
    """
    variances = iter(variances)
    variance = next(variances)
    spread = sum((((other - variance) / NUDGE) ** 2 for other in variances), np.zeros(variance.shape))
    with np.errstate(divide="ignore", invalid="ignore"):
        freedom = np.where(spread > 0, np.maximum(2 * variance**2 / spread, 1), np.inf)
        if drift is None:
            return freedom
        shortfall = np.nan_to_num(2 * (drift**2).sum(axis=1) / variance)
    # A small shortfall is left alone, so that ordinary designs have Satterthwaite's own degrees of freedom.
    shortfall *= np.clip(shortfall / _SMALL_SHORTFALL - 1, 0, 1)
    is_short = shortfall > 0
    quantiles = special.stdtrit(freedom[is_short], 0.975) * np.sqrt(1 + shortfall[is_short])
    freedom[is_short] = np.maximum(special.stdtridf(0.975, quantiles), 1)
    return freedom


def counting_roots(point: LikelihoodValue) -> Array:
    """Lambda, and its nudges along the axes of the expected restricted information, at the rows' present weights.

    That is equation (20). It counts groups, less the coefficients spent on them, even where an SD is zero.
    """
    design, weights = point.factor.design, point.working.information.weights
    noise = point.working.information.noise**2
    covariance = point.root @ point.root.T
    base = np.linalg.cholesky(covariance + np.diag(_OFF_THE_BOUNDARY * noise + 1e-9 * covariance.diagonal()))
    # With no response, the restricted likelihood is minus half the log-determinants, whose Hessian is the information.
    weights = np.maximum(weights, 1e-8) if isinstance(weights, np.ndarray) else weights
    determinants = GaussianLikelihood(design, reml=True, working=(np.zeros(len(design.y)), weights))
    pattern = root_pattern(design)

    def stretch(changes: Array) -> Array:
        lower = np.zeros(pattern.shape)
        lower[pattern] = changes
        return np.linalg.cholesky(np.eye(len(lower)) + lower + lower.T)

    def gradient(changes: Array) -> Array:
        factor = stretch(changes)
        return (base.T @ determinants(base @ factor, np.zeros(design.own.size)).root_gradient @ np.linalg.inv(factor))[
            pattern
        ]

    steps = np.eye(pattern.sum()) * _STEP
    information = (np.array([gradient(step) for step in steps]) - gradient(steps[0] * 0)) / _STEP
    axes = axes_of_inverse((information + information.T) / 2 + 1e-7 * np.eye(len(steps)), 1e-4)
    axes = axes[:, np.abs(axes).max(axis=0) < 1e3]  # the data say nothing of the rest
    return np.stack([base, *(base @ stretch(NUDGE * axis) for axis in axes.T)], axis=2)
