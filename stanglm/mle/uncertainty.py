"""The estimate's covariance, from the curvature of the likelihood there."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from stanglm.arrays import Array
from stanglm.mle.objective import Objective
from stanglm.mle.optimise import Iterate

#: How far along an axis of unit SD a parameter is moved to find a derivative.
NUDGE = 1e-5
_STEP, _LONG_STEP = 1e-4, 5e-3
_LEAST_CURVATURE = 1e-3  # an SE of 30 on a log or logit scale


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """theta is all of an objective's x but beta."""

    #: Of the design's beta.
    beta_covariance: Array
    #: Independent directions of theta, each one SD long, and how beta moves along each.
    theta_axes: Array
    beta_drift: Array
    #: Whether the curvature is that of a maximum, and leaves nothing to gain.
    is_maximum: bool
    #: Whether the likelihood is level along some change in the parameters.
    is_flat: bool
    #: (own, directions in which it runs off to a limit, as a shape does where there is no overdispersion)
    unbounded: Array


def uncertainty(objective: Objective, at: Iterate, separated: Array) -> Uncertainty:
    """Under least squares, beta's covariance takes theta as known, as in lme4."""
    size, information = objective.theta_size, at.point.beta_information()
    # Beta is differenced in units of its own SEs, which huge counts make a million times smaller in some directions.
    # The separated directions have no curvature and no finite estimate, and the rest are estimated without them.
    kept = linalg.null_space(separated.T) if separated.size else np.eye(len(information))
    white = kept @ axes_of_inverse(kept.T @ information @ kept, 1e-15)
    units = np.diag(objective.units(at) / 10)
    frame = units if objective.is_profiled else linalg.block_diag(units, white)
    # The gradient in most of `own` comes from differences, so it takes long steps, on both sides.
    noisy = range(objective.root_size + objective.design.own.is_relative, size)
    changes = [
        (objective(at.x - _LONG_STEP * step).gradient - objective(at.x + _LONG_STEP * step).gradient) / (2 * _LONG_STEP)
        if k in noisy
        else (at.gradient - objective(at.x + _STEP * step).gradient) / _STEP
        for k, step in enumerate(frame.T)
    ]
    curvature = np.reshape(changes, frame.T.shape) @ frame
    curvature[:, noisy] = curvature[noisy].T.copy()
    # A step in theta moves the gradient far more than rounding does, so its cross terms are the better ones.
    curvature[size:, :size] = curvature[:size, size:].T
    curvature, own = (curvature + curvature.T) / 2, slice(objective.root_size, size)
    values, vectors = np.linalg.eigh(curvature[own, own] / np.outer(*[units.diagonal()[own]] * 2))
    is_bounded = np.abs(values) > _LEAST_CURVATURE
    bounded = linalg.block_diag(
        np.eye(objective.root_size), vectors[:, is_bounded] / units.diagonal()[own, None], np.eye(len(curvature) - size)
    )
    frame, curvature = frame @ bounded, bounded.T @ curvature @ bounded
    unbounded = vectors[:, ~is_bounded]
    scale = np.sqrt(np.maximum(np.abs(curvature.diagonal()), 1e-7))
    values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
    is_curved = values > 5e-5  # on the boundary, several Lambdas give one covariance
    axes = frame @ (vectors[:, is_curved] / np.sqrt(values[is_curved]) / scale[:, None])
    is_maximum = values.min(initial=0) > -1e-2 and np.sum((at.gradient @ axes) ** 2) < 1e-4 + 10 * at.point.rounding
    verdicts = bool(is_maximum), not is_curved.all(), unbounded
    if objective.is_profiled:
        return Uncertainty(white @ white.T, axes, np.zeros((len(white), axes.shape[1])), *verdicts)
    # The model's thresholds move with the mean of X beta, so the axes that move them include that mean's.
    design = objective.design
    shifts = [block.centre @ design.to_beta @ axes[size:] for block in design.own.blocks if block.centre is not None]
    turned = axes @ np.linalg.qr(np.vstack([axes[:size], *shifts]).T).Q
    return Uncertainty(axes[size:] @ axes[size:].T, turned[:size], turned[size:], *verdicts)


def axes_of_inverse(precision: Array, tolerance: float) -> Array:
    """A with A A' the inverse, leaving out the directions that have next to no precision."""
    scale = np.sqrt(np.maximum(precision.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(precision / np.outer(scale, scale))
    is_known = values > tolerance
    return vectors[:, is_known] / np.sqrt(values[is_known]) / scale[:, None]
