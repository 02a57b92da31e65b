"""A likelihood's value, with all that was learnt in computing it."""

from dataclasses import dataclass

from stanglm.arrays import Array
from stanglm.mle.precision import Factor


@dataclass(frozen=True, eq=False)
class LikelihoodValue:
    """In a `Design`'s coordinates. Lambda is relative to sigma, so that b = Lambda @ modes has covariance
    sigma^2 Lambda Lambda'."""

    loglik: float
    beta: Array
    sigma: float
    modes: Array
    factor: Factor
    root_gradient: Array
    beta_gradient: Array
    log_sigma_gradient: float = 0.0

    @property
    def root(self) -> Array:
        return self.factor.root

    @property
    def effects(self) -> Array:
        return self.factor.design.times(self.root, self.modes)

    def beta_information(self) -> Array:
        """The precision of beta with the effects integrated out, at fixed weights and variances."""
        XWX, ZWX = self.factor.information.fixed_products
        coupling = self.factor.design.times(self.root.T, ZWX)
        return (XWX - coupling.T @ self.factor.solve(coupling)) / self.sigma**2
