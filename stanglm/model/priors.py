"""Gives every parameter its prior: the user's as written, or a default scaled to the data."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array, weighted_moments
from stanglm.errors import StanglmError, listing, require_choice, unknown
from stanglm.model.blocks import Block
from stanglm.model.distributions import Distribution, parse_distribution
from stanglm.model.families import FAMILIES
from stanglm.model.families.record import SIGMA
from stanglm.model.groups import Grouping
from stanglm.model.lookup import find_column
from stanglm.model.matrices import INTERCEPT, Encoding
from stanglm.model.model import Model
from stanglm.model.monomials import monomials
from stanglm.model.standardising import standardised_columns, unshared_spreads, with_intercept

_ON_THE_LINE = ("normal", "student_t", "cauchy", "flat")
_ON_A_SCALE = (*_ON_THE_LINE, "exponential", "gamma")
_ALLOWED = {
    "Intercept": _ON_THE_LINE,
    "b": _ON_THE_LINE,
    "sd": _ON_A_SCALE,
    "sigma": _ON_A_SCALE,
    "cor": ("lkj",),
    "cov": ("decov",),
    **dict.fromkeys(("threshold", "dispersion", "zero_inflation", "hurdle", "ar"), _ON_THE_LINE),
}
#: For a family's own positive parameters.
_ON_A_SHAPE = (*_ON_A_SCALE, "lognormal")
_THRESHOLD_SCALE = 5


@dataclass(frozen=True)
class Prior:
    used: Distribution
    #: The default before it was scaled to the data, or None for the user's own.
    unadjusted: Distribution | None = None


@dataclass(frozen=True)
class CovariancePrior:
    """For each block of a grouping's effects: decov, or one distribution for each SD; and LKJ."""

    #: By column. Under decov they are all the same.
    spreads: tuple[Prior, ...]
    correlation: Prior

    @property
    def is_decov(self) -> bool:
        return self.spreads[0].used.name == "decov"


@dataclass(frozen=True, eq=False)
class VectorPrior:
    """Independent priors on `combinations` @ values. Thresholds' are on those of the centred columns."""

    priors: tuple[Prior, ...]
    combinations: Array


@dataclass(frozen=True, eq=False)
class Priors:
    coefficients: VectorPrior
    #: By grouping, on the effects of Z @ basis.
    covariances: tuple[CovariancePrior, ...]
    bases: tuple[Array, ...]
    #: By block.
    own: Mapping[str, VectorPrior]
    #: As the user wrote them.
    given: dict[str, str]

    @property
    def is_proper(self) -> bool:
        vectors = [self.coefficients, *(vector for name, vector in self.own.items() if name != "ar")]
        priors = [*(p for vector in vectors for p in vector.priors), *(p for c in self.covariances for p in c.spreads)]
        return all(prior.used.name != "flat" for prior in priors)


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
        encodings = {"b": model.fixed} | {block.name: block.encoding for block in model.blocks if block.encoding}
        kinds = dict.fromkeys([*_ALLOWED, *(own.name for family in FAMILIES for own in family.own)])
        if kind not in kinds or (target and kind not in ("sd", "cor", "cov", *encodings)):
            raise unknown(
                "prior key", key, [*kinds, *(f"{k}:{name}" for k, e in encodings.items() for name in e.names)]
            )
        if not target:
            return kind
        if kind in encodings:
            target = INTERCEPT if target == "Intercept" and kind != "b" else target
            if target in encodings[kind].aliased:
                raise StanglmError(f"The prior {key!r} does not apply: that column is aliased, and was dropped.")
            require_choice("coefficient", target, encodings[kind].names)
            return f"{kind}:{target}"
        parts = target.split(":")
        for grouping in sorted(model.groups, key=lambda grouping: -len(grouping.variables)):
            count = grouping.name.count(":") + 1
            if sorted(parts[:count]) == sorted(grouping.name.split(":")) and (kind == "sd" or len(parts) == count):
                if len(parts) == count:
                    return f"{kind}:{grouping.name}"
                term = ":".join(parts[count:])
                column = find_column(grouping, INTERCEPT if term == "Intercept" else term)
                return f"sd:{grouping.name}:{grouping.columns[column]}"
        raise unknown("grouping factor", target, [grouping.name for grouping in model.groups])

    @staticmethod
    def _parse(key: str, text: str) -> Prior:
        distribution, allowed = (
            parse_distribution(text),
            _ALLOWED.get(key.partition(":")[0], _ON_THE_LINE if key == INTERCEPT else _ON_A_SHAPE),
        )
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
            "sigma": "residual SD to estimate",
            "sd": "group term",
            "cov": "group term",
            "cor": "such correlated group effects",
        }
        if key := next(iter(self.unused), None):
            what = lacking.get(key.partition(":")[0], "such parameter")
            raise StanglmError(f"The prior {key!r} does not apply: this model has no {what}.")


def resolve_priors(model: Model, priors: Mapping[str, str] | None) -> Priors:
    given, (location, unit) = _Given(priors, model), model.prior_frame

    def keys(name: str, is_constant: bool) -> list[str]:
        return ["Intercept"] if name == INTERCEPT else [f"b:{name}", *["Intercept"] * is_constant, "b"]

    factor = model.family.link.prior_factor
    coefficients = _coefficients(model, model.fixed, model.X, given, keys, (location, unit * factor))
    covariances, bases = [], []
    for grouping in model.groups:
        prior, basis = _covariance(grouping, grouping.standard_basis(model.counts), given, unit)
        covariances.append(prior)
        bases.append(basis)
    own = {block.name: _own(model, block, given, unit) for block in model.blocks}
    given.refuse_unused(model)
    return Priors(coefficients, tuple(covariances), tuple(bases), own, dict(priors or {}))


def that_apply(model: Model, priors: Mapping[str, str]) -> dict[str, str]:
    """Those of another model's priors whose parameters this one has too."""
    kept: dict[str, str] = {}
    for key, text in priors.items():
        with suppress(StanglmError):
            kept |= resolve_priors(model, {key: text}).given
    return kept


def _normal(mean: float, unit: float, scale: float = 2.5) -> Prior:
    return Prior(Distribution("normal", (mean, scale * unit)), Distribution("normal", (mean, scale)))


def _coefficients(
    model: Model,
    encoding: Encoding,
    X: Array,
    given: _Given,
    keys: Callable[[str, bool], list[str]],
    frame: tuple[float, float],
) -> VectorPrior:
    is_constant, first = encoding.constant_columns, encoding.absorbed
    if first:
        standard = with_intercept(X, monomials(encoding), model.counts)
    else:
        standard = standardised_columns(X, monomials(encoding), is_constant, model.counts)
    spreads, combinations = (
        unshared_spreads(standard, model.counts)[first:],
        np.linalg.inv(standard.basis)[first:, first:],
    )
    means = np.where(is_constant, 0, weighted_moments(X, model.counts)[0]) * np.all(X @ is_constant == 1)
    priors, (location, unit) = [], frame
    for k, name in enumerate(encoding.names):
        prior = given.first(*keys(name, bool(is_constant[k])))
        priors.append(prior or (_normal(location, unit) if is_constant[k] else _normal(0, unit / spreads[k])))
        if prior:  # the user's is on the coefficient as reported, or on the intercept at the columns' means
            is_intercept = name == INTERCEPT or prior is given.priors.get("Intercept")
            combinations[k] = (np.arange(len(spreads)) == k) + means * is_intercept
    return VectorPrior(tuple(priors), combinations)


def _own(model: Model, block: Block, given: _Given, unit: float) -> VectorPrior:
    own = {own.name: own for own in model.family.own}.get(block.keyword)
    written = parse_distribution(own.prior if own else "flat")
    sigma_unit = unit / model.typical_scale
    if block.encoding:
        centre = written.centre_and_spread[0]
        location = (
            np.log(sigma_unit)
            if own is SIGMA
            else centre
            if own is None or "log_scale" in written.named
            else np.log(centre)
        )
        X = model.observations.predictors[block.name]
        return _coefficients(
            model,
            block.encoding,
            X,
            given,
            lambda name, _: [f"{block.name}:{name}", block.name],
            (float(location), 1.0),
        )
    if own is SIGMA:
        default = Prior(Distribution("exponential", (1 / sigma_unit,)), written)
    elif block.centre is not None:
        default = _normal(-model.prior_frame[0], 1, _THRESHOLD_SCALE)
    else:
        default = Prior(written, written)
    return VectorPrior((given.first(block.name) or default,) * block.size, np.eye(block.size))


def _covariance(grouping: Grouping, standard: Array, given: _Given, unit: float) -> tuple[CovariancePrior, Array]:
    """With the basis that it refers to: the standard one, unless the user set any of its SDs."""
    name = grouping.name
    by_column = [given.first(f"sd:{name}:{column}") for column in grouping.columns]
    for suffix in ("", f":{name}"):
        if f"cov{suffix}" in given.priors and (f"sd{suffix}" in given.priors or (suffix and any(by_column))):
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
    spreads = [spread] * len(by_column)
    if any(by_column) and spread.used.name == "decov":  # which cannot be shared, so the others get exponentials
        rates = 1 / (unit * np.linalg.norm(standard, axis=1))
        spreads = [
            Prior(Distribution("exponential", (float(rate),)), Distribution("exponential", (1,))) for rate in rates
        ]
    prior = CovariancePrior(tuple(own or shared for own, shared in zip(by_column, spreads)), correlation)
    return prior, standard if prior.spreads[0] is default else np.eye(len(standard))
