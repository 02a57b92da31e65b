"""Successes out of one or more trials."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from stanglm.arrays import Array
from stanglm.model.families.links import CLOGLOG, LOGIT, PROBIT, Link, rate
from stanglm.model.families.record import Derivatives, Family, StanFamily, add_family
from stanglm.model.families.supports import BINARY, TRIALS


def logit_derivatives(eta: Array, y: Array, n: Array) -> Derivatives:
    odds = np.exp(np.clip(eta, -700, 700))
    q = 1 / (1 + odds)
    p = odds * q
    weight = n * p * q
    return y * q - (n - y) * p, weight, weight * (q - p)


def _log_normal_cdf_derivatives(x: Array) -> Derivatives:
    slope = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
    weight = slope * (x + slope)
    return slope, weight, slope - weight * (x + 2 * slope)


def _probit_derivatives(eta: Array, y: Array, n: Array) -> Derivatives:
    yes, no = _log_normal_cdf_derivatives(eta), _log_normal_cdf_derivatives(-eta)
    return y * yes[0] - (n - y) * no[0], y * yes[1] + (n - y) * no[1], y * yes[2] - (n - y) * no[2]


def _cloglog_derivatives(eta: Array, y: Array, n: Array) -> Derivatives:
    hazard = rate(eta)
    slope = 1 / special.exprel(np.minimum(hazard, 700))
    excess = hazard + slope - 1
    weight = slope * excess
    failures = (n - y) * hazard
    return y * slope - failures, y * weight + failures, y * (slope * (hazard - weight) - weight * excess) + failures


def log_choose(y: Array, n: Array) -> Array:
    return special.gammaln(n + 1) - special.gammaln(y + 1) - special.gammaln(n - y + 1)


def offset_frame(y: Array, n: Array, offset: Array, weights: Array) -> tuple[float, float]:
    return 0.0 - float(np.average(offset, weights=n * weights)), 1.0


def _binomial(link: Link, **facts: Any) -> Family:
    return Family(
        name="binomial",
        link=link,
        support=TRIALS,
        constant=log_choose,
        variance=lambda eta, n: link.inverse(eta) * (1 - link.inverse(eta)),
        simulate=lambda random, eta, n: random.binomial(n.astype(np.int64), link.inverse(eta)),
        prior_frame=offset_frame,
        latent_variance=lambda mean: link.variance,
        notation="binomial(<i>n</i>, &mu;)",
        is_log_concave=True,
        includes=("bernoulli",),
        remedy="beta_binomial",
        **facts,
    )


def _bernoulli(binomial: Family, **quicker: str) -> Family:
    stan = replace(binomial.stan, **quicker)
    return replace(
        binomial,
        name="bernoulli",
        support=BINARY,
        stan=stan,
        notation="Bernoulli(&mu;)",
        includes=("binomial",),
        remedy=None,
    )


#: With the odds taken against a row's more common outcome, they overflow only where the row is all but impossible.
_MOSTLY = "round(y ./ trials)"
_LOGIT = _binomial(
    LOGIT,
    # log1p takes twice as long as log, and a kernel needs none of the digits that it saves.
    kernel=lambda eta, y, n: y * eta - n * (np.maximum(eta, 0) + np.log(1 + np.exp(-np.abs(eta)))),
    derivatives=logit_derivatives,
    stan=StanFamily(
        "binomial_logit_lpmf(y | trials, eta)",
        kernel=f"(y - trials .* {_MOSTLY}) .* eta - trials .* log(exp((1 - 2 * {_MOSTLY}) .* eta) + 1)",
        log_zero="-trials .* log1p_exp(eta)",
        glm="binomial_logit_glm(trials, X, alpha, beta)",
    ),
    ratio="odds ratio",
    has_odds_form=True,
)
_PROBIT = _binomial(
    PROBIT,
    kernel=lambda eta, y, n: y * special.log_ndtr(eta) + (n - y) * special.log_ndtr(-eta),
    derivatives=_probit_derivatives,
    stan=StanFamily(
        "binomial_lpmf(y | trials, Phi(eta))",
        kernel="y .* log(Phi(eta)) + (trials - y) .* log(Phi(-eta))",
        log_zero="trials .* log(Phi(-eta))",
        glm="binomial(trials, Phi(X * beta + alpha))",
    ),
)
_CLOGLOG = _binomial(
    CLOGLOG,
    kernel=lambda eta, y, n: y * np.log(CLOGLOG.inverse(eta)) - (n - y) * rate(eta),
    derivatives=_cloglog_derivatives,
    stan=StanFamily(
        "binomial_lpmf(y | trials, inv_cloglog(eta))",
        kernel="y .* log1m_exp(-exp(eta)) - (trials - y) .* exp(eta)",
        log_zero="-trials .* exp(eta)",
        glm="binomial(trials, inv_cloglog(X * beta + alpha))",
    ),
    ratio="hazard ratio",
)
add_family(
    _bernoulli(_LOGIT, kernel="-log(exp((1 - 2 * y) .* eta) + 1)", glm="bernoulli_logit_glm(X, alpha, beta)"),
    _bernoulli(_PROBIT, kernel="log(Phi((2 * y - 1) .* eta))"),
    _bernoulli(_CLOGLOG),
)
add_family(_LOGIT, _PROBIT, _CLOGLOG)
