"""Links from the linear predictor to the mean."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from stanglm.arrays import Array


@dataclass(frozen=True)
class Link:
    name: str
    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    #: The widest step in eta at which the trapezoid rule integrates a likelihood with this link to about 1e-5.
    smoothness: float
    #: The inverse averaged over a normal spread of eta, from (eta, its variance), where that has a closed form.
    average: Callable[[Array, Array], Array] | None = None
    #: Of the distribution whose CDF the inverse is, if it is one.
    variance: float = np.nan
    #: What the scales of the coefficients' default priors are multiplied by.
    prior_factor: float = 1.0

    def __reduce__(self) -> str:
        return self.name.upper()

    def mean(self, eta: Array, variance: Array | None) -> Array:
        if variance is None:
            return self.inverse(eta)
        return self.average(eta, variance) if self.average else averaged(self.inverse, eta, variance, self.smoothness)


def averaged(function: Callable[[Array], Array], eta: Array, variance: Array | None, smoothness: float) -> Array:
    """A bounded function's mean over a normal spread of eta, by the trapezoid rule."""
    if variance is None:
        return function(eta)
    sd = np.sqrt(variance)
    spacing = float(np.clip(smoothness / max(sd.max(initial=0), 1e-9), 0.02, 0.9))
    nodes = np.arange(-np.ceil(5 / spacing), np.ceil(5 / spacing) + 1) * spacing
    terms = (weight * function(eta + node * sd) for node, weight in zip(nodes, special.softmax(-(nodes**2) / 2)))
    return sum(terms, np.zeros(eta.shape))


def logistic(eta: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-eta, 700)))  # several times faster than SciPy's expit


def softplus(eta: Array) -> Array:
    """log(1 + exp(eta))"""
    return np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))


def rate(eta: Array) -> Array:
    return np.exp(np.clip(eta, -300, 300))


IDENTITY = Link("identity", lambda mean: mean, lambda eta: eta, np.inf, lambda eta, variance: eta)
LOG = Link("log", np.log, rate, 0.8, lambda eta, variance: rate(eta + variance / 2))
LOGIT = Link("logit", special.logit, logistic, 1.6, variance=np.pi**2 / 3)
PROBIT = Link(
    "probit",
    special.ndtri,
    special.ndtr,
    1.0,
    lambda eta, variance: special.ndtr(eta / np.sqrt(1 + variance)),
    1.0,
    1.596,
)
CLOGLOG = Link(
    "cloglog", lambda mean: np.log(-np.log1p(-mean)), lambda eta: -np.expm1(-rate(eta)), 0.8, variance=np.pi**2 / 6
)
ATANH = Link("atanh", np.arctanh, np.tanh, np.inf)
