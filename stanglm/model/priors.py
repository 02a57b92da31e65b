"""Gives every parameter its prior: the user's as written, or a default scaled to the data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array
from stanglm.errors import StanglmError, listing, unknown
from stanglm.model.distributions import Distribution, parse_distribution
from stanglm.model.groups import Grouping
from stanglm.model.matrices import INTERCEPT
from stanglm.model.model import Model
from stanglm.model.monomials import monomials
from stanglm.model.standardising import standardised, unshared_spreads

_ON_THE_LINE = ("normal", "student_t", "cauchy", "flat")
_ON_A_SCALE = (*_ON_THE_LINE, "exponential", "gamma")
_ALLOWED = {
    "Intercept": _ON_THE_LINE,
    "b": _ON_THE_LINE,
    "sd": _ON_A_SCALE,
    "sigma": _ON_A_SCALE,
    "cor": ("lkj",),
    "cov": ("decov",),
}


@dataclass(frozen=True)
class Prior:
    used: Distribution
    #: The default before it was scaled to the data, or None for the user's own.
    unadjusted: Distribution | None = None


@dataclass(frozen=True)
class CovariancePrior:
    """For each block of a grouping's effects: decov, or one distribution for each SD; and LKJ."""

    spread: Prior
    correlation: Prior

    @property
    def is_decov(self) -> bool:
        return self.spread.used.name == "decov"


@dataclass(frozen=True, eq=False)
class Priors:
    #: On `combinations` @ beta.
    coefficients: tuple[Prior, ...]
    combinations: Array
    #: By grouping, on the effects of Z @ basis.
    covariances: tuple[CovariancePrior, ...]
    bases: tuple[Array, ...]
    sigma: Prior | None
    #: As the user wrote them.
    given: dict[str, str]

    @property
    def is_proper(self) -> bool:
        spreads = [covariance.spread for covariance in self.covariances]
        return all(prior is None or prior.used.name != "flat" for prior in [*self.coefficients, *spreads, self.sigma])


class _Given:
    """The user's priors, which remember whether anything asked for them."""

    def __init__(self, given: Mapping[str, str] | None, model: Model) -> None:
        if not isinstance(given, Mapping | None):
            raise StanglmError("priors must be a dictionary, such as {'b': 'normal(0, 1)'}.")
        self.priors = {self._key(key, model): self._parse(key, text) for key, text in (given or {}).items()}
        self.unused = dict.fromkeys(self.priors)

    @staticmethod
    def _key(key: str, model: Model) -> str:
        kind, _, target = str(key).partition(":")
        if key in (INTERCEPT, f"b:{INTERCEPT}"):
            return "Intercept"
        if kind not in _ALLOWED or (target and kind in ("Intercept", "sigma")):
            raise unknown("prior key", key, [*_ALLOWED, *(f"b:{name}" for name in model.fixed.names)])
        if not target or (kind == "b" and target in model.fixed.names):
            return str(key)
        if kind == "b":
            if target in model.fixed.aliased:
                raise StanglmError(f"The prior {key!r} does not apply: that column is aliased, and was dropped.")
            raise unknown("coefficient", target, model.fixed.names)
        for grouping in model.groups:
            if sorted(target.split(":")) == sorted(grouping.name.split(":")):
                return f"{kind}:{grouping.name}"
        raise unknown("grouping factor", target, [grouping.name for grouping in model.groups])

    @staticmethod
    def _parse(key: str, text: str) -> Prior:
        distribution, allowed = parse_distribution(text), _ALLOWED.get(key.partition(":")[0], _ON_THE_LINE)
        if distribution.name not in allowed:
            raise StanglmError(f"The prior {text!r} does not apply to {key!r}, which takes {listing(allowed)}.")
        return Prior(distribution)

    def first(self, *keys: str) -> Prior | None:
        """The prior under the first of these keys. A general key that is overridden still counts as used."""
        for key in keys:
            self.unused.pop(key, None)
        return next((self.priors[key] for key in keys if key in self.priors), None)

    def refuse_unused(self, model: Model) -> None:
        lacking = {
            "Intercept": "intercept",
            "b": "coefficient besides the intercept",
            "sigma": f"residual SD, being {model.family.name}",
            "cor": "such correlated group effects",
        }
        if key := next(iter(self.unused), None):
            what = lacking.get(key.partition(":")[0], "group term")
            raise StanglmError(f"The prior {key!r} does not apply: this model has no {what}.")


def resolve_priors(model: Model, priors: Mapping[str, str] | None) -> Priors:
    given = _Given(priors, model)
    location, unit = model.family.prior_frame(model.y, model.trials, model.offset)
    coefficients, combinations = _coefficients(model, given, location, unit)
    covariances = [_covariance(grouping, given, unit) for grouping in model.groups]
    bases = [
        grouping.standard_basis(model.trials) if prior.spread.unadjusted else np.eye(len(grouping.columns))
        for grouping, prior in zip(model.groups, covariances)
    ]
    default_sigma = Prior(Distribution("exponential", (1 / unit,)), Distribution("exponential", (1,)))
    sigma = (given.first("sigma") or default_sigma) if model.family.has_sigma else None
    given.refuse_unused(model)
    return Priors(coefficients, combinations, tuple(covariances), tuple(bases), sigma, dict(priors or {}))


def _coefficients(model: Model, given: _Given, location: float, unit: float) -> tuple[tuple[Prior, ...], Array]:
    def default(mean: float, scale: float) -> Prior:
        factor = 2.5 * model.family.coefficient_prior_factor
        return Prior(Distribution("normal", (mean, factor * scale)), Distribution("normal", (mean, 2.5)))

    is_constant = model.fixed.constant_columns
    absorbs = is_constant & np.all(model.X @ is_constant == 1)
    standard = standardised(model.X, monomials(model.fixed), absorbs, model.trials)
    spreads = unshared_spreads(standard, absorbs, model.trials)
    priors, combinations, centred = [], np.linalg.inv(standard.basis), model.uncentring(-model.centre)
    for k, name in enumerate(model.fixed.names):
        keys = ["Intercept"] if name == INTERCEPT else [f"b:{name}", *["Intercept"] * int(is_constant[k]), "b"]
        prior = given.first(*keys)
        priors.append(prior or (default(location, unit) if is_constant[k] else default(0, unit / spreads[k])))
        if prior:  # the user's is on the coefficient as reported, or on the intercept at the columns' means
            combinations[k] = centred[k] if prior is given.priors.get("Intercept") else np.arange(len(spreads)) == k
    return tuple(priors), combinations


def _covariance(grouping: Grouping, given: _Given, unit: float) -> CovariancePrior:
    name = grouping.name
    for suffix in ("", f":{name}"):
        if f"sd{suffix}" in given.priors and f"cov{suffix}" in given.priors:
            raise StanglmError(f"The priors 'sd{suffix}' and 'cov{suffix}' both set the same SDs. Give one of them.")
    default = Prior(Distribution("decov", (1, 1, 1, unit)), Distribution("decov", (1, 1, 1, 1)))
    spread = given.first(f"sd:{name}", f"cov:{name}", "sd", "cov") or default
    lkj = Distribution("lkj", (spread.used.named.get("regularization", 1),))
    correlation = Prior(lkj, None if spread.used.name == "decov" and spread is not default else lkj)
    if grouping.correlated_pairs:
        own, general = given.first(f"cor:{name}"), given.first("cor")
        if f"cov:{name}" in given.priors:  # a grouping's own decov is more specific than a general LKJ
            general = None
        correlation = own or general or correlation
    return CovariancePrior(spread, correlation)
