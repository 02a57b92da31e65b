"""Responses that are the linear predictor plus noise."""

import numpy as np

from stanglm.arrays import Array, weighted_moments
from stanglm.model.families.links import IDENTITY
from stanglm.model.families.record import SIGMA, Derivatives, Family, StanFamily, add_family
from stanglm.model.families.supports import NUMBERS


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
