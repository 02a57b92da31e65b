"""Ordered categories, with P(y <= k) = F(threshold k - eta). A row's likelihood needs only its `lower` and `upper`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from stanglm.arrays import Array
from stanglm.model.families.binomial import logit_derivatives
from stanglm.model.families.links import CLOGLOG, LOGIT, PROBIT, Link, rate, softplus
from stanglm.model.families.record import Derivatives, Family, StanFamily, add_family
from stanglm.model.families.supports import CATEGORIES

_ONE = np.ones(1)


def _ordinal(link: Link, **facts: Any) -> Family:
    def mean(eta: Array, variance: Array | None, threshold: Array, scores: Array) -> Array:
        # A category's probability is a difference, so its two terms alone are computed.
        terms = (gap * link.mean(at - eta, variance) for at, gap in zip(threshold, np.diff(scores)) if gap)
        return scores[-1] - sum(terms, np.zeros(eta.shape))

    def simulate(random: np.random.Generator, eta: Array, n: Array, threshold: Array, scores: Array) -> Array:
        latent = eta + link.forward(random.random(eta.shape))
        return sum((latent > at for at in threshold), np.zeros(eta.shape))

    return Family(
        name="ordinal",
        link=link,
        support=CATEGORIES,
        variance=lambda eta, n, threshold, scores: (
            mean(eta, None, threshold, scores**2) - mean(eta, None, threshold, scores) ** 2
        ),
        simulate=simulate,
        prior_frame=lambda y, n, offset, weights: (0.0 - float(np.average(offset, weights=weights)), 1.0),
        latent_variance=lambda mean, threshold, scores: link.variance,
        notation=f"ordered categories, with {link.name}(P(<i>y</i> &le; <i>k</i>)) = "
        "threshold<sub><i>k</i></sub> &minus; &eta;",
        own_mean=mean,
        mean_link=LOGIT,
        is_log_concave=True,
        **facts,
    )


def _logit_derivatives(eta: Array, y: Array, n: Array, lower: Array, upper: Array) -> Derivatives:
    above, below = logit_derivatives(eta - lower, _ONE, _ONE), logit_derivatives(eta - upper, 0 * _ONE, _ONE)
    return above[0] + below[0], above[1] + below[1], above[2] + below[2]


def _by_density(
    log_between: Callable[[Array, Array], Array], density: Callable[[Array], Derivatives]
) -> dict[str, Any]:
    """`density` gives log f, f' / f and f'' / f."""

    def derivatives(eta: Array, y: Array, n: Array, lower: Array, upper: Array) -> Derivatives:
        log_probability, (low, high) = log_between(lower - eta, upper - eta), map(density, (lower - eta, upper - eta))
        at_low, at_high = np.exp(low[0] - log_probability), np.exp(high[0] - log_probability)
        score, bend, jerk = at_low - at_high, at_high * high[1] - at_low * low[1], at_low * low[2] - at_high * high[2]
        return score, score**2 - bend, 3 * score * bend - jerk - 2 * score**3

    return {
        "kernel": lambda eta, y, n, lower, upper: log_between(lower - eta, upper - eta),
        "constant": lambda y, n, lower, upper: np.zeros(y.shape),
        "derivatives": derivatives,
    }


def _log_normal_between(low: Array, high: Array) -> Array:
    is_above = low + high > 0  # the lower tail keeps its digits
    top = special.log_ndtr(np.where(is_above, -low, high))
    return top + np.log(-np.expm1(special.log_ndtr(np.where(is_above, -high, low)) - top))


def _normal_density(x: Array) -> Derivatives:
    return -(x**2 + np.log(2 * np.pi)) / 2, -x, x**2 - 1


def _gumbel_density(x: Array) -> Derivatives:
    hazard = rate(x)
    return np.clip(x, -300, 300) - hazard, 1 - hazard, (1 - hazard) ** 2 - hazard


add_family(
    _ordinal(
        LOGIT,
        kernel=lambda eta, y, n, lower, upper: -softplus(lower - eta) - softplus(eta - upper),
        constant=lambda y, n, lower, upper: np.log(-np.expm1(lower - upper)),
        derivatives=_logit_derivatives,
        stan=StanFamily(
            "log_inv_logit(eta - lower) + log_inv_logit(upper - eta) + log1m_exp(lower - upper)",
            kernel="-log((1 + exp(lower - eta)) .* (1 + exp(eta - upper)))",
            constant="log1m_exp(lower - upper)",
        ),
        ratio="odds ratio",
    ),
    _ordinal(
        PROBIT,
        **_by_density(_log_normal_between, _normal_density),
        stan=StanFamily("log(Phi(upper - eta) - Phi(lower - eta))", kernel="log(Phi(upper - eta) - Phi(lower - eta))"),
    ),
    _ordinal(
        CLOGLOG,
        **_by_density(
            lambda low, high: np.log(-np.expm1(np.minimum(rate(low) - rate(high), -1e-300))) - rate(low),
            _gumbel_density,
        ),
        stan=StanFamily(
            "log1m_exp(exp(lower - eta) - exp(upper - eta)) - exp(lower - eta)",
            kernel="log1m_exp(exp(lower - eta) - exp(upper - eta)) - exp(lower - eta)",
        ),
    ),
)
