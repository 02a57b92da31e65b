"""Extra zeros and hurdles, added to any family that suits them. `zero` is the logit of their chance.

See "Extra zeros and hurdles" in docs/mathematics.md.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from stanglm.arrays import Array
from stanglm.errors import StanglmError
from stanglm.model.families.links import LOG, averaged, logistic, softplus
from stanglm.model.families.record import Derivatives, Family
from stanglm.model.families.supports import COUNTS, TRIALS

_REDRAWS = 8
_MOST_COUNTED = 10_000


def with_zeros(base: Family, kind: str) -> Family:
    shared: dict[str, Any] = {"zeros": kind, "latent_variance": None, "to_linear": None, "remedy": None}
    shared |= {"is_least_squares": False, "has_odds_form": False, "stan": replace(base.stan, glm=None)}
    if kind == "zero_inflation":
        if base.support not in (COUNTS, TRIALS):
            raise StanglmError(
                f"zero_inflation is for counts, and the {base.name} family is for {base.support.description}."
                + " For a continuous response with zeros, use hurdle."
                * (base.support.bounds[0] == 0 and not base.support.is_discrete)
            )
        return replace(_inflated(base), **shared)
    if base.support.bounds[0] != 0 or base.support.has_successes:
        raise StanglmError(
            f"hurdle is for counts or positive amounts, and the {base.name} family is for {base.support.description}."
        )
    return replace(_truncated(base) if base.support.is_discrete else _beside_zeros(base), **shared)


def _mixed(base: Family) -> Family:
    """What follows from a zero with chance p, and otherwise a draw from `base`."""

    def variance(eta: Array, n: Array, zero: Array, **own: Array) -> Array:
        return logistic(-zero) * (base.variance(eta, n, **own) + logistic(zero) * n * base.mean(eta, **own) ** 2)

    def simulate(random: np.random.Generator, eta: Array, n: Array, zero: Array, **own: Array) -> Array:
        return base.simulate(random, eta, n, **own) * (random.random(eta.shape) >= logistic(zero))

    def mean(eta: Array, spread: Array | None, zero: Array, **own: Array) -> Array:
        return logistic(-zero) * base.mean(eta, spread, **own)

    return replace(base, variance=variance, simulate=simulate, own_mean=mean)


def _chained(share: Array, growth: Array, inner: Derivatives) -> Derivatives:
    """Of a function of log P(0) whose slope is `share`, and whose curvature is `share * growth`: equation (18)."""
    score, weight, slope = inner
    bend = share * growth * score
    return (
        share * score,
        share * weight - bend * score,
        share * slope + bend * (3 * weight - (2 * growth - 1) * score**2),
    )


def _inflated(base: Family) -> Family:
    def kernel(eta: Array, y: Array, n: Array, zero: Array, **own: Array) -> Array:
        values = base.kernel(eta, y, n, **own)
        return values + (y == 0) * softplus(zero - values - base.constant(y, n, **own))

    def derivatives(eta: Array, y: Array, n: Array, zero: Array, **own: Array) -> Derivatives:
        odds = np.where(y == 0, base.log_likelihood(eta, y, n, **own) - zero, 700)
        return _chained(logistic(odds) * (odds > -600), logistic(-odds) * (y == 0), base.derivatives(eta, y, n, **own))

    return replace(
        _mixed(base),
        kernel=kernel,
        constant=lambda y, n, zero, **own: base.constant(y, n, **own) - softplus(zero),
        derivatives=derivatives,
        is_log_concave=False,
    )


def _beside_zeros(base: Family) -> Family:
    """`base` gives only positive values, and knows nothing of the zeros."""

    def positive(y: Array) -> Array:
        return np.where(y > 0, y, 0.5)

    def derivatives(eta: Array, y: Array, n: Array, zero: Array, **own: Array) -> Derivatives:
        score, weight, slope = ((y > 0) * part for part in base.derivatives(eta, positive(y), n, **own))
        return score, weight, slope

    def constant(y: Array, n: Array, zero: Array, **own: Array) -> Array:
        return np.where(y > 0, base.constant(positive(y), n, **own), zero) - softplus(zero)

    return replace(
        _mixed(base),
        kernel=lambda eta, y, n, zero, **own: (y > 0) * base.kernel(eta, positive(y), n, **own),
        constant=constant,
        derivatives=derivatives,
        support=replace(base.support, contains=lambda y: (y == 0) | base.support.contains(y)),
        prior_frame=lambda y, *rest: base.prior_frame(y[y > 0], *(values[y > 0] for values in rest)),
    )


def _truncated(base: Family) -> Family:
    def log_zero(eta: Array, n: Array, own: dict[str, Array]) -> Array:
        return np.minimum(base.log_likelihood(eta, np.zeros(1), n, **own), -1e-80)

    def zero_odds(eta: Array, n: Array, own: dict[str, Array]) -> Array:
        return 1 / np.expm1(np.minimum(-log_zero(eta, n, own), 700))

    def derivatives(eta: Array, y: Array, n: Array, **own: Array) -> Derivatives:
        odds = zero_odds(eta, n, own)
        added = _chained(odds * (odds > 1e-250), 1 + odds, base.derivatives(eta, np.zeros(1), n, **own))
        score, weight, slope = map(np.add, base.derivatives(eta, y, n, **own), added)
        return score, weight, slope

    def mean(eta: Array, spread: Array | None, **own: Array) -> Array:
        def gain(eta: Array) -> Array:
            return base.mean(eta, **own) * zero_odds(eta, np.ones(1), own)

        return base.mean(eta, spread, **own) + averaged(gain, eta, spread, base.link.smoothness)

    def variance(eta: Array, n: Array, **own: Array) -> Array:
        squares = (base.variance(eta, n, **own) + base.mean(eta, **own) ** 2) * (1 + zero_odds(eta, n, own))
        return squares - mean(eta, None, **own) ** 2

    def simulate(random: np.random.Generator, eta: Array, n: Array, **own: Array) -> Array:
        drawn = base.simulate(random, eta, n, **own)

        def of_zeros() -> tuple[Array, Array, dict[str, Array]]:
            at_eta, at_n, *rest = (np.broadcast_to(values, eta.shape)[drawn == 0] for values in (eta, n, *own.values()))
            return at_eta, at_n, dict(zip(own, rest))

        for _ in range(_REDRAWS):
            at_eta, at_n, at_own = of_zeros()
            drawn[drawn == 0] = base.simulate(random, at_eta, at_n, **at_own)
        # Those still zero have small means, so their distribution can be counted through.
        at_eta, at_n, at_own = of_zeros()
        left, counts = -np.expm1(log_zero(at_eta, at_n, at_own)) * random.random(len(at_eta)), np.ones(len(at_eta))
        waiting = np.arange(len(left))
        while waiting.size and counts[waiting[0]] < _MOST_COUNTED:
            own_now = {name: values[waiting] for name, values in at_own.items()}
            left[waiting] -= np.exp(base.log_likelihood(at_eta[waiting], counts[waiting], at_n[waiting], **own_now))
            counts[waiting := waiting[left[waiting] > 0]] += 1
        drawn[drawn == 0] = counts
        return drawn

    truncated = replace(
        base,
        kernel=lambda eta, y, n, **own: base.kernel(eta, y, n, **own) - np.log(-np.expm1(log_zero(eta, n, own))),
        derivatives=derivatives,
        variance=variance,
        simulate=simulate,
        own_mean=mean,
        mean_link=LOG,
        is_log_concave=False,
    )
    return _beside_zeros(truncated)
