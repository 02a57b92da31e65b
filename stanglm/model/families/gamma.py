"""Positive amounts whose SD is in proportion to their mean."""

import numpy as np
from scipy import special

from stanglm.arrays import Array
from stanglm.model.families.counts import rate_frame
from stanglm.model.families.links import LOG, rate
from stanglm.model.families.record import WEAK_SHAPE, Derivatives, Family, Own, StanFamily, add_family
from stanglm.model.families.supports import POSITIVE


def _kernel(eta: Array, y: Array, n: Array, shape: Array) -> Array:
    excess = np.log(y) - eta
    return shape * (excess + 1 - rate(excess))


def _derivatives(eta: Array, y: Array, n: Array, shape: Array) -> Derivatives:
    weight = shape * y * rate(-eta)
    return weight - shape, weight, -weight


add_family(
    Family(
        name="gamma",
        link=LOG,
        support=POSITIVE,
        own=(Own("shape", WEAK_SHAPE, lambda y, n: float(y.mean() ** 2 / (y.var() or 1))),),
        kernel=_kernel,
        constant=lambda y, n, shape: shape * (np.log(shape) - 1) - special.gammaln(shape) - np.log(y),
        derivatives=_derivatives,
        variance=lambda eta, n, shape: rate(eta) ** 2 / shape,
        simulate=lambda random, eta, n, shape: np.maximum(random.gamma(shape, rate(eta) / shape), 1e-300),
        stan=StanFamily(
            "gamma_lpdf(y | shape, shape * exp(-eta))",
            kernel="shape .* (log(y) - eta - y .* exp(-eta))",
            constant="shape .* log_shape - lgamma(shape)",
        ),
        prior_frame=rate_frame,
        latent_variance=lambda mean, shape: np.log1p(1 / shape),
        notation="gamma with mean &mu; and variance &mu;&sup2; / shape",
        ratio="ratio",
        is_log_concave=True,
    )
)
