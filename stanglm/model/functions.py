"""The functions of numbers that a formula may call."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import poly, scale
from scipy import special

from stanglm.arrays import Array
from stanglm.errors import StanglmError, listing, require_whole

#: An array of numbers or logicals, or a pandas Categorical of labels.
type Values = Any
type Learnt = dict[str, Any]
_LONGEST_SEQUENCE = 100_000


def as_numbers(value: Any) -> Array:
    if isinstance(value, pd.Categorical | str):
        shown = value.categories if isinstance(value, pd.Categorical) else [value]
        raise StanglmError(f"it needs numbers, but has the labels {listing(shown, 4)}")
    return np.asarray(value, dtype=np.float64)


def whole(name: str, value: Any, most: int) -> int:
    require_whole(name, int(value) if float(value).is_integer() else value, 1, most)
    return int(value)


def _scale(state: Learnt, x: Any, center: Any = True, scale_by: Any = True, ddof: Any = 1) -> Array:
    values = as_numbers(x)
    if not state and scale_by is True and np.any(np.ptp(values, axis=0) == 0):
        raise StanglmError("a constant cannot be scaled")
    return scale(values, center, scale_by, ddof, _state=state)


def _poly(state: Learnt, x: Any, degree: Any = 1, raw: bool = False) -> Array:
    if np.ndim(degree):
        raise StanglmError("it takes one variable; for two, write poly(x, 2) * poly(z, 2)")
    values, degree = as_numbers(x).reshape(len(x)), whole("the degree", degree, 30)
    if not state and not raw and len(np.unique(values)) <= degree:
        raise StanglmError("the degree must be less than the number of distinct values")
    return np.asarray(poly(values, degree, raw=raw, _state=state))


def present(x: Any) -> Array:
    values = as_numbers(x)
    return values[~np.isnan(values)]


def _summary(statistic: Callable[[Array], Any], state: Learnt, x: Any, *, na_rm: bool = True) -> float:
    if not state:
        state["value"] = float(statistic(present(x)))
    return state["value"]


def _quantile(state: Learnt, x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1), na_rm: bool = True) -> Array:
    if not state:
        state["value"] = np.quantile(present(x), as_numbers(probs))
    return state["value"]


def _round(x: Any, digits: Any = 0) -> Array:
    """To the nearer of the two candidates as they are stored, and at a tie to the even one."""
    values, unit = as_numbers(x), 10.0 ** np.floor(as_numbers(digits) + 0.5)
    steps = np.floor(values * unit)
    below, above = (np.where(unit < 1, n * np.rint(1 / unit), n / unit) for n in (steps, np.ceil(values * unit)))
    down, up = values - below, above - values
    nearest = np.where((down < up) | ((down == up) & (steps % 2 == 0)), below, above)
    return np.where(np.abs(values * unit) < 1e15, nearest, values)


def _signif(x: Any, digits: Any = 6) -> Array:
    values = as_numbers(x)
    places = np.maximum(np.rint(digits), 1) - 1 - np.floor(np.log10(np.where(values == 0, 1, np.abs(values))))
    up, down = 10.0 ** np.maximum(places, 0), 10.0 ** np.maximum(-places, 0)
    return np.rint(values * up / down) / up * down


def _log(x: Any, base: Any = np.e) -> Array:
    """A quotient of logarithms would put log(1000, 10) just below 3."""
    values, base = as_numbers(x), as_numbers(base)
    if base.ndim == 0 and base in (2, 10):
        return np.log2(values) if base == 2 else np.log10(values)
    return np.log(values) / np.log(base)


def sequence(from_: Any = 1, to: Any = 1, by: Any = None, length_out: Any = None, length: Any = None) -> Array:
    if np.ndim(start := from_) or np.ndim(to):
        raise StanglmError("a range needs one number at each end; for a product, write *")
    if count := length_out or length:
        steps = np.arange(whole("the length", count, _LONGEST_SEQUENCE))
        return np.linspace(start, to, len(steps)) if by is None else start + by * steps
    by = np.copysign(1, to - start) if by is None else by
    count = np.floor(np.divide(to - start, by) + 1e-10) + 1
    return start + by * np.arange(whole("the length", count, _LONGEST_SEQUENCE))


def _joined(*values: Any) -> Array:
    parts = [np.ravel(np.asarray(value, dtype=object)) for value in values]
    joined = np.concatenate(parts) if parts else np.empty(0)
    return joined if any(isinstance(value, str) for value in joined) else joined.astype(float)


def _parallel(choose: Callable[[Array, Array], Array], *values: Any) -> Array:
    return reduce(choose, map(as_numbers, values))


def _numeric(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda x: function(as_numbers(x))


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda x, y: function(as_numbers(x), as_numbers(y))


_NAMED_AS_IN_NUMPY = "exp expm1 log2 log10 log1p sqrt abs sign floor trunc sin cos tan sinh cosh tanh square"
_OF_ONE_NUMBER: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _NAMED_AS_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "ceiling": np.ceil,
    "gamma": special.gamma,
    "lgamma": special.gammaln,
    "factorial": lambda x: special.gamma(x + 1),
    "lfactorial": lambda x: special.gammaln(x + 1),
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
    "as.logical": lambda x: x != 0,
}
PLAIN: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("I", "offset", "identity"), lambda x: x),
    "log": _log,
    **{name: _numeric(function) for name, function in _OF_ONE_NUMBER.items()},
    "atan2": _arithmetic(np.arctan2),
    "power": _arithmetic(np.power),
    "xor": _arithmetic(np.logical_xor),
    "round": _round,
    "signif": _signif,
    "qlogis": lambda p, location=0, scale=1: location + scale * special.logit(as_numbers(p)),
    "plogis": lambda q, location=0, scale=1: special.expit((as_numbers(q) - location) / scale),
    "qnorm": lambda p, mean=0, sd=1: mean + sd * special.ndtri(as_numbers(p)),
    "pnorm": lambda q, mean=0, sd=1: special.ndtr((as_numbers(q) - mean) / sd),
    "dnorm": lambda x, mean=0, sd=1: np.exp(-(((as_numbers(x) - mean) / sd) ** 2) / 2) / sd / np.sqrt(2 * np.pi),
    "pmin": partial(_parallel, np.minimum),
    "pmax": partial(_parallel, np.maximum),
    "c": _joined,
    "seq": sequence,
    "[,": lambda x, column: as_numbers(x).reshape(len(x), -1)[:, whole("the column", column, 10**6) - 1],
    "cbind": lambda *values: np.column_stack(np.broadcast_arrays(*map(as_numbers, values))),
}
SUMMARIES: dict[str, Callable[[Array], Any]] = {
    **{name: getattr(np, name) for name in ("mean", "median", "min", "max", "sum")},
    "sd": partial(np.std, ddof=1),
    "var": partial(np.var, ddof=1),
    "np.std": np.std,
    "np.var": np.var,
    "IQR": lambda x: np.ptp(np.quantile(x, [0.25, 0.75])),
    "mad": lambda x: 1.4826 * np.median(np.abs(x - np.median(x))),
    "length": len,
}
STATEFUL: dict[str, Callable[..., Any]] = {
    "scale": lambda state, x, center=True, scale=True: _scale(state, x, center, scale),
    "center": lambda state, x: _scale(state, x, True, False),
    "standardize": lambda state, x, center=True, rescale=True, ddof=0: _scale(state, x, center, rescale, ddof),
    "poly": _poly,
    "quantile": _quantile,
    "range": lambda state, x, na_rm=True: _quantile(state, x, (0, 1)),
    **{name: partial(_summary, statistic) for name, statistic in SUMMARIES.items()},
}
