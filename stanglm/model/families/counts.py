"""Counts with no upper limit."""

import numpy as np
from scipy import special

from stanglm.arrays import Array
from stanglm.model.families.links import LOG, rate
from stanglm.model.families.record import Derivatives, Family, StanFamily, add_family
from stanglm.model.families.supports import COUNTS


def rate_frame(y: Array, n: Array, offset: Array, weights: Array) -> tuple[float, float]:
    return float(np.log(weights @ y or 0.5) - special.logsumexp(offset, b=weights)), 1.0


def _poisson_derivatives(eta: Array, y: Array, n: Array) -> Derivatives:
    mean = rate(eta)
    return y - mean, mean, mean


POISSON = Family(
    name="poisson",
    link=LOG,
    support=COUNTS,
    kernel=lambda eta, y, n: y * eta - rate(eta),
    constant=lambda y, n: -special.gammaln(y + 1),
    derivatives=_poisson_derivatives,
    variance=lambda eta, n: rate(eta),
    simulate=lambda random, eta, n: random.poisson(np.minimum(rate(eta), 1e18)),
    stan=StanFamily(
        "poisson_log_lpmf(y | eta)",
        kernel="y .* eta - exp(eta)",
        log_zero="-exp(eta)",
        glm="poisson_log_glm(X, alpha, beta)",
    ),
    prior_frame=rate_frame,
    # Nakagawa, Johnson and Schielzeth's (2017) log-normal approximation.
    latent_variance=lambda mean: np.log1p(1 / np.maximum(mean, 1e-300)),
    notation="Poisson(&mu;)",
    ratio="rate ratio",
    is_log_concave=True,
    remedy="negative_binomial",
)
add_family(POISSON)
