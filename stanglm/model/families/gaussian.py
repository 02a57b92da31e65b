"""Responses that are the linear predictor plus noise."""

from dataclasses import replace

import numpy as np

from stanglm.arrays import Array, weighted_moments
from stanglm.model.families.links import IDENTITY, LOG, rate
from stanglm.model.families.record import SIGMA, Derivatives, Family, Own, StanFamily, add_family
from stanglm.model.families.special import log_gamma_ratio
from stanglm.model.families.supports import NUMBERS, POSITIVE


def _frame(y: Array, n: Array, offset: Array, weights: Array) -> tuple[float, float]:
    mean, sd = weighted_moments(y - offset, weights)
    return float(mean), float(sd)


def _derivatives(eta: Array, y: Array, n: Array, sigma: Array) -> Derivatives:
    score = (y - eta) / sigma**2
    return score, np.ones_like(score) / sigma**2, np.zeros_like(score)


GAUSSIAN = Family(
    name="gaussian",
    link=IDENTITY,
    support=NUMBERS,
    own=(SIGMA,),
    kernel=lambda eta, y, n, sigma: -0.5 * ((y - eta) / sigma) ** 2,
    constant=lambda y, n, sigma: np.zeros(y.shape) - np.log(sigma * np.sqrt(2 * np.pi)),
    derivatives=_derivatives,
    variance=lambda eta, n, sigma: sigma**2 + np.zeros(eta.shape),
    simulate=lambda random, eta, n, sigma: eta + sigma * random.standard_normal(eta.shape),
    stan=StanFamily(
        "normal_lpdf(y | eta, sigma)",
        kernel="-0.5 * square((y - eta) ./ sigma)",
        constant="-log_sigma",
        glm="normal_id_glm(X, alpha, beta, sigma)",
    ),
    prior_frame=_frame,
    latent_variance=lambda mean, sigma: sigma**2,
    notation="normal(&eta;, &sigma;)",
    to_linear=lambda y: y,
    is_least_squares=True,
    is_log_concave=True,
)
add_family(GAUSSIAN)


def _lognormal_variance(eta: Array, n: Array, sigma: Array) -> Array:
    return np.expm1(sigma**2) * rate(2 * eta + sigma**2)


add_family(
    replace(
        GAUSSIAN,
        name="lognormal",
        support=POSITIVE,
        kernel=lambda eta, y, n, sigma: GAUSSIAN.kernel(eta, np.log(y), n, sigma),
        constant=lambda y, n, sigma: GAUSSIAN.constant(y, n, sigma) - np.log(y),
        derivatives=lambda eta, y, n, sigma: _derivatives(eta, np.log(y), n, sigma),
        variance=_lognormal_variance,
        simulate=lambda random, eta, n, sigma: rate(GAUSSIAN.simulate(random, eta, n, sigma)),
        stan=StanFamily("lognormal_lpdf(y | eta, sigma)", "-0.5 * square((log(y) - eta) ./ sigma)", "-log_sigma"),
        prior_frame=lambda y, n, offset, weights: _frame(np.log(y), n, offset, weights),
        notation="lognormal(&eta;, &sigma;)",
        ratio="ratio",
        own_mean=lambda eta, variance, sigma: LOG.mean(eta + sigma**2 / 2, variance),
        to_linear=np.log,
    )
)


def _student_derivatives(eta: Array, y: Array, n: Array, sigma: Array, nu: Array) -> Derivatives:
    residual, spread = y - eta, nu * sigma**2
    squares = residual**2
    inverse = 1 / (spread + squares)
    pull = (nu + 1) * inverse
    return (
        pull * residual,
        pull * (spread - squares) * inverse,
        2 * pull * residual * (3 * spread - squares) * inverse**2,
    )


def _student_variance(sigma: Array, nu: Array) -> Array:
    return np.where(nu > 2, sigma**2 * nu / np.maximum(nu - 2, 1e-300), np.inf)


add_family(
    Family(
        name="student_t",
        link=IDENTITY,
        support=NUMBERS,
        own=(
            SIGMA,
            Own("nu", "gamma(2, 0.1)", lambda y, n: 6.0, "The tails are not heavy, so family='gaussian' fits as well."),
        ),
        kernel=lambda eta, y, n, sigma, nu: -(nu + 1) / 2 * np.log1p((y - eta) ** 2 / (nu * sigma**2)),
        constant=lambda y, n, sigma, nu: (
            np.zeros(y.shape) + (log_gamma_ratio(nu / 2, np.array(0.5)) - np.log(sigma * np.sqrt(nu * np.pi)))
        ),
        derivatives=_student_derivatives,
        variance=lambda eta, n, sigma, nu: _student_variance(sigma, nu) + np.zeros(eta.shape),
        simulate=lambda random, eta, n, sigma, nu: eta + sigma * random.standard_t(nu, eta.shape),
        stan=StanFamily(
            "student_t_lpdf(y | nu, eta, sigma)",
            kernel="-0.5 * (nu + 1) .* log(square((y - eta) ./ sigma) ./ nu + 1)",
            constant="lgamma(0.5 * (nu + 1)) - lgamma(0.5 * nu) - 0.5 * log_nu - log_sigma",
        ),
        prior_frame=_frame,
        latent_variance=lambda mean, sigma, nu: _student_variance(sigma, nu),
        notation="Student t(&nu;, &eta;, &sigma;)",
        to_linear=lambda y: y,
        includes=("gaussian",),
    )
)
