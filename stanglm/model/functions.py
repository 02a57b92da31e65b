"""The R functions that a formula may call. Nothing else can run."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from formulaic.transforms import basis_spline, poly, scale

from stanglm.arrays import Array
from stanglm.errors import StanglmError, listing, require_whole
from stanglm.model import limits
from stanglm.model.columns import as_labels, label_of, with_reference

#: An array of numbers or logicals, or a pandas Categorical of labels.
Values: TypeAlias = Any


def as_numbers(value: Any) -> Array:
    if isinstance(value, pd.Categorical | str):
        shown = value.categories if isinstance(value, pd.Categorical) else [value]
        raise StanglmError(f"it needs numbers, but has the labels {listing(shown, 4)}")
    return np.asarray(value, dtype=np.float64)


def _whole(name: str, value: Any, most: int) -> int:
    require_whole(name, int(value) if float(value).is_integer() else value, 1, most)
    return int(value)


def _scale(state: dict[str, Any], x: Any, /, center: Any = True, scale_by: Any = True) -> Array:
    values = as_numbers(x)
    if not state and scale_by is True and np.any(np.ptp(values, axis=0) == 0):
        raise StanglmError("a constant cannot be scaled")
    return scale(values, center, scale_by, _state=state)


def _poly(state: dict[str, Any], x: Any, /, degree: Any = 1, raw: bool = False) -> Array:
    values, degree = as_numbers(x).reshape(len(x)), _whole("the degree", degree, 30)
    if not state and not raw and len(np.unique(values)) <= degree:
        raise StanglmError("the degree must be less than the number of distinct values")
    return np.asarray(poly(values, degree, raw=raw, _state=state))


def _bs(state: dict[str, Any], x: Any, /, df: Any = None, knots: Any = None, degree: Any = 3, **options: Any) -> Array:
    values = as_numbers(x).reshape(len(x))
    low, high = options.pop("Boundary.knots", (None, None))
    has_intercept = options.pop("intercept", False)
    if options:
        raise StanglmError(f"it takes no argument {listing(options)}")
    df = None if df is None else _whole("df", df, limits.FIXED_COLUMNS)
    knots = None if knots is None else np.sort(np.ravel(knots))
    degree = _whole("the degree", degree, 30)
    basis = basis_spline(values, df, knots, degree, has_intercept, low, high, "extend", _state=state)
    return np.column_stack(list(basis.values()))


def _summary(statistic: Callable[[Array], Any], state: dict[str, Any], x: Any, /, **options: Any) -> float:
    if set(options) - {"na.rm"}:
        raise StanglmError(f"it takes no argument {listing(options)}")
    if not state:
        state["value"] = float(statistic(as_numbers(x)))
    return state["value"]


def as_factor(x: Any, levels: Any = None) -> pd.Categorical:
    labels = as_labels(x if isinstance(x, pd.Categorical) else np.ravel(x))
    if levels is None:
        return labels
    wanted = [label_of(level) for level in np.ravel(levels).tolist()]
    if left_out := [label for label in labels.categories if label not in wanted]:
        raise StanglmError(f"its levels leave out {listing(left_out)}")
    return as_labels(labels.set_categories(wanted))


def _relevel(state: dict[str, Any], x: Any, /, ref: Any) -> pd.Categorical:
    # New rows are matched to the fitted levels by label, and need not include the reference.
    labels = as_factor(x) if state else with_reference(as_factor(x), ref)
    state["is_fitted"] = True
    return labels


def _ifelse(test: Any, yes: Any, no: Any) -> Values:
    if isinstance(yes, pd.Categorical | str) or isinstance(no, pd.Categorical | str):
        return as_labels(np.where(as_numbers(test), np.asarray(yes, dtype=object), np.asarray(no, dtype=object)))
    return np.where(as_numbers(test), yes, no)


def _parallel(choose: Callable[[Array, Array], Array], *values: Any) -> Array:
    return reduce(choose, map(as_numbers, values))


def _numeric(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda x: function(as_numbers(x))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _numeric(getattr(np, name)) for name in ("exp", "log2", "log10", "log1p", "sqrt", "abs", "sin", "cos")},
    **{name: lambda x: x for name in ("I", "offset", "trials")},
    **dict.fromkeys(("factor", "as.factor"), as_factor),
    **dict.fromkeys(("as.numeric", "as.double"), as_numbers),
    "floor": _numeric(np.floor),
    "ceiling": _numeric(np.ceil),
    "round": lambda x, digits=0: np.round(as_numbers(x), int(digits)),
    "log": lambda x, base=np.e: np.log(as_numbers(x)) / np.log(base),
    "pmin": partial(_parallel, np.minimum),
    "pmax": partial(_parallel, np.maximum),
    "ifelse": _ifelse,
    "c": lambda *values: np.array(values, dtype=object if any(isinstance(v, str) for v in values) else float),
    "cbind": lambda *values: np.column_stack(np.broadcast_arrays(*map(as_numbers, values))),
}
# These remember what they learnt from the fitted rows, and replay it on new ones.
STATEFUL: dict[str, Callable[..., Any]] = {
    "scale": lambda state, x, center=True, scale=True: _scale(state, x, center, scale),
    "poly": _poly,
    "bs": _bs,
    "relevel": _relevel,
    **{name: partial(_summary, getattr(np, name)) for name in ("mean", "median", "min", "max")},
    "sd": partial(_summary, partial(np.std, ddof=1)),
}
