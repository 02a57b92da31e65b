"""A likelihood's value, with all that was learnt in computing it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.precision import Factor


@dataclass(frozen=True, eq=False)
class LikelihoodValue:
    """In a `Design`'s coordinates. Lambda is relative to sigma, so that b = Lambda @ modes has covariance
    sigma^2 Lambda Lambda'."""

    loglik: float
    beta: Array
    own: Array
    modes: Array
    factor: Factor
    root_gradient: Array
    beta_gradient: Array
    own_gradient: Array
    #: The error that rounding or probes may have left in `loglik`.
    rounding: float = 0.0

    @property
    def root(self) -> Array:
        return self.factor.root

    @property
    def sigma(self) -> float:
        return float(self.factor.design.own.sigma(self.own))

    @cached_property
    def working(self) -> Factor:
        """`factor`, with no weight below zero."""
        positive = self.factor.information.positive
        return self.factor if positive is self.factor.information else positive.factor(self.root)

    @property
    def effects(self) -> Array:
        return self.factor.design.times(self.root, self.modes)

    def beta_information(self) -> Array:
        """The precision of beta with the effects integrated out, at fixed weights and variances."""
        return self.working.beta_information() / self.sigma**2

    def effect_variances(self) -> Array:
        """By tier: the conditional variance of its part of the linear predictor, averaged over the rows."""
        means = []
        for tier, variance in zip(self.factor.design.tiers, self.factor.variances()):
            scaled = tier.Z @ self.root[tier.columns, tier.columns]
            means.append(np.einsum("ia,iab,ib->i", scaled, variance[tier.codes], scaled).mean())
        return np.array(means)
