"""The map from the sampler's coordinates to the parameters. See "The sampler's coordinates" in docs/mathematics.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stanglm.arrays import Array


@dataclass(frozen=True, eq=False)
class Whitening:
    """From the sampler's coordinates to theta and beta. The fields are the Stan program's data."""

    theta_centre: Array
    theta_spread: Array
    beta_centre: Array
    beta_drift: Array
    beta_spread: Array
    beta_variance_floor: Array
    beta_variance_slope: Array

    def __call__(self, theta_white: Array, beta_white: Array) -> tuple[Array, Array]:
        theta = self.theta_centre[:, None] + self.theta_spread @ theta_white
        centre = self.beta_centre[:, None] + self.beta_drift @ theta_white
        return theta, centre + self.beta_spread @ (self.widths(theta) * beta_white)

    def widths(self, theta: Array) -> Array:
        variances = np.exp(2 * theta[: self.beta_variance_slope.shape[1]])
        return np.sqrt(self.beta_variance_floor[:, None] + self.beta_variance_slope @ variances)

    def data(self) -> dict[str, Any]:
        return vars(self) | {"is_pinned": float(not self.theta_spread.any())}


@dataclass(frozen=True, eq=False)
class WideWhitening(Whitening):
    """For more coefficients than a Gaussian response informs. Sigma can then be near zero, and beta must follow it
    exactly: along each axis, its precision and its gradient at the centre are the prior's plus the data's over sigma^2.
    """

    beta_precisions: Array
    beta_gradients: Array

    def __call__(self, theta_white: Array, beta_white: Array) -> tuple[Array, Array]:
        theta = self.theta_centre[:, None] + self.theta_spread @ theta_white
        shares = np.exp(np.outer([0, -2], theta[self.beta_variance_slope.shape[1] - 1]))
        width = (self.beta_precisions @ shares) ** -0.5
        return theta, self.beta_centre[:, None] + self.beta_spread @ (
            width * (beta_white + width * (self.beta_gradients @ shares))
        )
