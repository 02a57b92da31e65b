"""The map from the sampler's coordinates to the parameters. See "The sampler's coordinates" in docs/mathematics.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stanglm.arrays import Array

#: Theta mixes slowest, and has few enough entries to take longer steps than the rest.
STRIDE = 1.2
#: Tails of the full length would steepen the posterior's walls wherever two parameters trade off.
_TAIL_SHARE = 0.7


def tail_terms(normal: Array) -> Array:
    """Equation (22): theta is a sum of these, each times one of its `theta_tails`."""
    radius = np.sqrt(1 + normal**2)
    return np.stack([np.ones(normal.shape), normal, normal**2, normal * radius])


def fitted_tails(scores: Array, values: Array, least_slope: float) -> Array:
    """The coefficients of `tail_terms` that come closest to taking these normal scores to these values, and rise."""
    # In terms of the slope, the right tail and the left tail, none of which may be negative.
    parts = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1], [0, 0, -1, 1]]).T
    weights, least = 1 / (1 + (scores / 2.5) ** 4), np.array([0, least_slope, 0, 0])
    terms, is_free = (tail_terms(scores) * weights).T @ parts, np.ones(4, dtype=bool)
    while True:
        excess = np.zeros(4)
        excess[is_free] = np.linalg.lstsq(terms[:, is_free], values * weights - terms @ least)[0]
        if excess[1:].min() >= 0:
            return parts @ (least + excess) * [1, 1, _TAIL_SHARE, _TAIL_SHARE]
        is_free[1 + excess[1:].argmin()] = False


@dataclass(frozen=True, eq=False)
class Whitening:
    """From the sampler's coordinates to theta and beta. The fields are the Stan program's data."""

    #: The pilot's mode, and a square root of its covariance.
    theta_centre: Array
    theta_spread: Array
    #: (4, theta)
    theta_tails: Array
    beta_centre: Array
    beta_drift: Array
    beta_spread: Array
    beta_variance_floor: Array
    beta_variance_slope: Array

    def __call__(self, theta_white: Array, beta_white: Array) -> tuple[Array, Array]:
        theta = self.theta(theta_white)
        centre = self.beta_centre[:, None] + self.beta_drift @ theta_white
        return theta, centre + self.beta_spread @ (self.widths(theta) * beta_white)

    @property
    def theta_mixing(self) -> Array:
        """A square root of theta's correlation matrix, times the stride."""
        sds = np.linalg.norm(self.theta_spread, axis=1, keepdims=True)
        return STRIDE * self.theta_spread / np.where(sds, sds, 1)

    def theta(self, theta_white: Array) -> Array:
        return (self.theta_tails[:, :, None] * tail_terms(self.theta_mixing @ theta_white)).sum(axis=0)

    def log_jacobians(self, theta_white: Array) -> Array:
        """Up to a constant."""
        mixed, (_, spread, square, radial) = self.theta_mixing @ theta_white, self.theta_tails[:, :, None]
        slopes = spread + 2 * square * mixed + radial * (1 + 2 * mixed**2) / np.sqrt(1 + mixed**2)
        return np.log(slopes).sum(axis=0) + np.log(self.widths(self.theta(theta_white))).sum(axis=0)

    def widths(self, theta: Array) -> Array:
        variances = np.exp(2 * theta[: self.beta_variance_slope.shape[1]])
        return np.sqrt(self.beta_variance_floor[:, None] + self.beta_variance_slope @ variances)

    def data(self) -> dict[str, Any]:
        return vars(self) | {"theta_mixing": self.theta_mixing, "is_pinned": int(not self.theta_spread.any())}


@dataclass(frozen=True, eq=False)
class WideWhitening(Whitening):
    """For more coefficients than a Gaussian response informs. Sigma can then be near zero, and beta must follow it
    exactly: along each axis, its precision and its gradient at the centre are the prior's plus the data's over sigma^2.
    """

    beta_precisions: Array
    beta_gradients: Array

    def __call__(self, theta_white: Array, beta_white: Array) -> tuple[Array, Array]:
        theta = self.theta(theta_white)
        shares = np.exp(np.outer([0, -2], theta[self.beta_variance_slope.shape[1] - 1]))
        width = (self.beta_precisions @ shares) ** -0.5
        return theta, self.beta_centre[:, None] + self.beta_spread @ (
            width * (beta_white + width * (self.beta_gradients @ shares))
        )
