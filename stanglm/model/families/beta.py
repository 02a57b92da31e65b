"""Shares, and counts of successes whose chance varies from row to row. The two shapes add up to phi."""

import numpy as np
from scipy import special

from stanglm.arrays import Array
from stanglm.model.families.binomial import log_choose, offset_frame
from stanglm.model.families.links import LOGIT, logistic
from stanglm.model.families.record import WEAK_SHAPE, Derivatives, Family, Own, StanFamily, add_family
from stanglm.model.families.special import log_gamma_ratio, polygammas
from stanglm.model.families.supports import SHARES, TRIALS

#: Past it a beta-binomial is binomial to any precision that matters, and its derivatives lose their digits.
_LARGEST_PHI = 1e7


def _shapes(eta: Array, phi: Array) -> tuple[Array, Array]:
    eta = np.clip(eta, -100, 100)
    return phi * logistic(eta), phi * logistic(-eta)


def _in_eta(first: Array, second: Array, third: Array, a: Array, b: Array) -> Derivatives:
    """From a function's derivatives in the first shape, as the second falls by as much."""
    slope, tilt = a * b / (a + b), (b - a) / (a + b)
    jerk = first * (1 - 6 * slope / (a + b)) + slope * (3 * second * tilt + third * slope)
    return first * slope, -slope * (first * tilt + second * slope), -slope * jerk


def _beta_kernel(eta: Array, y: Array, n: Array, phi: Array) -> Array:
    a, b = _shapes(eta, phi)
    return a * np.log(y) + b * np.log1p(-y) - special.gammaln(a) - special.gammaln(b)


def _beta_derivatives(eta: Array, y: Array, n: Array, phi: Array) -> Derivatives:
    a, b = _shapes(eta, phi)
    of_a, of_b = polygammas(a), polygammas(b)
    return _in_eta(special.logit(y) - of_a[0] + of_b[0], -of_a[1] - of_b[1], of_b[2] - of_a[2], a, b)


def _logit_variance(mean: Array, phi: Array) -> Array:
    return polygammas(mean * phi)[1] + polygammas((1 - mean) * phi)[1]


def _shares(random: np.random.Generator, eta: Array, n: Array, phi: Array) -> Array:
    return np.clip(random.beta(*_shapes(eta, phi)), 1e-300, 1 - 1e-16)


def _beta_binomial_kernel(eta: Array, y: Array, n: Array, phi: Array) -> Array:
    a, b = _shapes(eta, np.minimum(phi, _LARGEST_PHI))
    return log_gamma_ratio(a, y) + log_gamma_ratio(b, n - y)


def _beta_binomial_derivatives(eta: Array, y: Array, n: Array, phi: Array) -> Derivatives:
    a, b = _shapes(eta, np.minimum(phi, _LARGEST_PHI))
    yes, no = (np.subtract(polygammas(shape + count), polygammas(shape)) for shape, count in ((a, y), (b, n - y)))
    return _in_eta(yes[0] - no[0], yes[1] + no[1], yes[2] - no[2], a, b)


_A, _B = "phi .* inv_logit(eta)", "phi .* inv_logit(-eta)"
add_family(
    Family(
        name="beta",
        link=LOGIT,
        support=SHARES,
        own=(Own("phi", WEAK_SHAPE, lambda y, n: max(float(y.mean() * (1 - y.mean()) / (y.var() or 1)) - 1, 0.5)),),
        kernel=_beta_kernel,
        constant=lambda y, n, phi: special.gammaln(phi) - np.log(y) - np.log1p(-y),
        derivatives=_beta_derivatives,
        variance=lambda eta, n, phi: logistic(eta) * logistic(-eta) / (1 + phi),
        simulate=_shares,
        stan=StanFamily(
            "beta_lpdf(y | phi * inv_logit(eta), phi * inv_logit(-eta))",
            kernel=f"{_A} .* logit(y) + phi .* log1m(y) - lgamma({_A}) - lgamma({_B})",
            constant="lgamma(phi)",
        ),
        prior_frame=offset_frame,
        latent_variance=_logit_variance,
        notation="beta(&mu;&phi;, (1 &minus; &mu;)&phi;)",
        ratio="odds ratio",
    ),
    Family(
        name="beta_binomial",
        link=LOGIT,
        support=TRIALS,
        own=(
            Own(
                "phi",
                WEAK_SHAPE,
                lambda y, n: 10.0,
                "The counts are not overdispersed, so family='binomial' fits as well.",
            ),
        ),
        kernel=_beta_binomial_kernel,
        constant=lambda y, n, phi: log_choose(y, n) - log_gamma_ratio(np.minimum(phi, _LARGEST_PHI), n),
        derivatives=_beta_binomial_derivatives,
        variance=lambda eta, n, phi: logistic(eta) * logistic(-eta) * (phi + n) / (phi + 1),
        simulate=lambda random, eta, n, phi: random.binomial(n.astype(np.int64), _shares(random, eta, n, phi)),
        stan=StanFamily(
            "beta_binomial_lpmf(y | trials, phi * inv_logit(eta), phi * inv_logit(-eta))",
            kernel=f"lgamma(y + {_A}) - lgamma({_A}) + lgamma(trials - y + {_B}) - lgamma({_B})",
            constant="lgamma(phi) - lgamma(trials + phi)",
            log_zero=f"lgamma(trials + {_B}) - lgamma({_B}) + lgamma(phi) - lgamma(trials + phi)",
        ),
        prior_frame=offset_frame,
        latent_variance=lambda mean, phi: LOGIT.variance + _logit_variance(mean, phi),
        notation="beta-binomial(<i>n</i>, &mu;&phi;, (1 &minus; &mu;)&phi;)",
        ratio="odds ratio",
        includes=("binomial",),
    ),
)
