"""Counts with no upper limit."""

import numpy as np
from scipy import special

from stanglm.arrays import Array
from stanglm.model.families.binomial import logit_derivatives
from stanglm.model.families.links import LOG, rate
from stanglm.model.families.record import WEAK_SHAPE, Derivatives, Family, Own, StanFamily, add_family
from stanglm.model.families.special import log_gamma_ratio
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


def _negative_binomial_derivatives(eta: Array, y: Array, n: Array, shape: Array) -> Derivatives:
    return logit_derivatives(eta - np.log(shape), y, y + shape)


def _negative_binomial_kernel(eta: Array, y: Array, n: Array, shape: Array) -> Array:
    logit = eta - np.log(shape)
    tail = np.log1p(np.exp(-np.abs(logit)))
    return y * (np.minimum(logit, 0) - tail) - shape * (np.maximum(logit, 0) + tail)


def _negative_binomial_constant(y: Array, n: Array, shape: Array) -> Array:
    larger, smaller = np.maximum(y + 1, shape), np.minimum(y + 1, shape)
    return log_gamma_ratio(larger, smaller - 1) - special.gammaln(smaller)


add_family(
    Family(
        name="negative_binomial",
        link=LOG,
        support=COUNTS,
        own=(
            Own("shape", WEAK_SHAPE, at_infinity="The counts are not overdispersed, so family='poisson' fits as well."),
        ),
        kernel=_negative_binomial_kernel,
        constant=_negative_binomial_constant,
        derivatives=_negative_binomial_derivatives,
        variance=lambda eta, n, shape: rate(eta) * (1 + rate(eta) / shape),
        simulate=lambda random, eta, n, shape: random.poisson(np.minimum(random.gamma(shape, rate(eta) / shape), 1e18)),
        stan=StanFamily(
            "neg_binomial_2_log_lpmf(y | eta, shape)",
            kernel="y .* eta - (y + shape) .* log(exp(eta - log_shape) + 1)",
            constant="lgamma(y + shape) - lgamma(shape) - y .* log_shape",
            log_zero="-shape .* log1p_exp(eta - log_shape)",
        ),
        prior_frame=rate_frame,
        latent_variance=lambda mean, shape: np.log1p(1 / np.maximum(mean, 1e-300) + 1 / shape),
        notation="negative binomial(&mu;, shape), with variance &mu; + &mu;&sup2; / shape",
        ratio="rate ratio",
        is_log_concave=True,
        includes=("poisson",),
    )
)
