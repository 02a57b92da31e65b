"""Evaluates a formula's variables on a table. Only the functions listed here can run."""

import ast
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from formulaic.transforms import basis_spline, poly, scale

from stanglm.errors import StanglmError, listing, require_whole, unknown
from stanglm.model import limits
from stanglm.model.arrays import Array
from stanglm.model.columns import as_labels, column_values, label_of, row_name, with_reference
from stanglm.model.syntax import Expression

#: An array of numbers or logicals, or a pandas Categorical of labels.
Values: TypeAlias = Any
State = dict[str, dict[str, Any]]
# A column of the same name takes precedence, as in R.
OVERRIDABLE_CONSTANTS = {"pi": np.pi, "T": True, "F": False}


def _number(value: Any) -> Array:
    if isinstance(value, pd.Categorical | str):
        shown = value.categories if isinstance(value, pd.Categorical) else [value]
        raise StanglmError(f"it needs numbers, but has the labels {listing(shown, 4)}")
    return np.asarray(value, dtype=np.float64)


def _whole(name: str, value: Any, most: int) -> int:
    require_whole(name, int(value) if float(value).is_integer() else value, 1, most)
    return int(value)


def _scale(state: dict[str, Any], x: Any, /, center: Any = True, scale_by: Any = True) -> Array:
    values = _number(x)
    if not state and scale_by is True and np.any(np.ptp(values, axis=0) == 0):
        raise StanglmError("a constant cannot be scaled")
    return scale(values, center, scale_by, _state=state)


def _poly(state: dict[str, Any], x: Any, /, degree: Any = 1, raw: bool = False) -> Array:
    values, degree = _number(x).reshape(len(x)), _whole("the degree", degree, 30)
    if not state and not raw and len(np.unique(values)) <= degree:
        raise StanglmError("the degree must be less than the number of distinct values")
    return np.asarray(poly(values, degree, raw=raw, _state=state))


def _bs(state: dict[str, Any], x: Any, /, df: Any = None, knots: Any = None, degree: Any = 3, **options: Any) -> Array:
    values = _number(x).reshape(len(x))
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
        state["value"] = float(statistic(_number(x)))
    return state["value"]


def _factor(x: Any, levels: Any = None) -> pd.Categorical:
    labels = as_labels(x if isinstance(x, pd.Categorical) else np.ravel(x))
    if levels is None:
        return labels
    wanted = [label_of(level) for level in np.ravel(levels).tolist()]
    if left_out := [label for label in labels.categories if label not in wanted]:
        raise StanglmError(f"its levels leave out {listing(left_out)}")
    return as_labels(labels.set_categories(wanted))


def _relevel(state: dict[str, Any], x: Any, /, ref: Any) -> pd.Categorical:
    # New rows are matched to the fitted levels by label, and need not include the reference.
    labels = _factor(x) if state else with_reference(_factor(x), ref)
    state["is_fitted"] = True
    return labels


def _ifelse(test: Any, yes: Any, no: Any) -> Values:
    if isinstance(yes, pd.Categorical | str) or isinstance(no, pd.Categorical | str):
        return as_labels(np.where(_number(test), np.asarray(yes, dtype=object), np.asarray(no, dtype=object)))
    return np.where(_number(test), yes, no)


def _parallel(choose: Callable[[Array, Array], Array], *values: Any) -> Array:
    return reduce(choose, map(_number, values))


def _numeric(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda x: function(_number(x))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _numeric(getattr(np, name)) for name in ("exp", "log2", "log10", "log1p", "sqrt", "abs", "sin", "cos")},
    **{name: lambda x: x for name in ("I", "offset", "trials")},
    **dict.fromkeys(("factor", "as.factor"), _factor),
    **dict.fromkeys(("as.numeric", "as.double"), _number),
    "floor": _numeric(np.floor),
    "ceiling": _numeric(np.ceil),
    "round": lambda x, digits=0: np.round(_number(x), int(digits)),
    "log": lambda x, base=np.e: np.log(_number(x)) / np.log(base),
    "pmin": partial(_parallel, np.minimum),
    "pmax": partial(_parallel, np.maximum),
    "ifelse": _ifelse,
    "c": lambda *values: np.array(values, dtype=object if any(isinstance(v, str) for v in values) else float),
    "cbind": lambda *values: np.column_stack(np.broadcast_arrays(*map(_number, values))),
}
# These remember what they learnt from the fitted rows, and replay it on new ones.
_STATEFUL: dict[str, Callable[..., Any]] = {
    "scale": lambda state, x, center=True, scale=True: _scale(state, x, center, scale),
    "poly": _poly,
    "bs": _bs,
    "relevel": _relevel,
    **{name: partial(_summary, getattr(np, name)) for name in ("mean", "median", "min", "max")},
    "sd": partial(_summary, partial(np.std, ddof=1)),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Mod: np.mod,
    ast.FloorDiv: np.floor_divide,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class Evaluator:
    """Variables on rows with no missing value. An empty `state` is filled; a filled one is replayed."""

    def __init__(self, frame: pd.DataFrame, state: State) -> None:
        self.frame = frame
        self.state = state
        self._known: dict[Expression, Values] = {}

    def __call__(self, variable: Expression) -> Values:
        if variable not in self._known:
            self._known[variable] = self._checked(variable)
        return self._known[variable]

    def numbers(self, variable: Expression) -> Array:
        values = self(variable)
        if isinstance(values, pd.Categorical) or values.ndim != 1:
            raise StanglmError(f"{variable.text} must be one column of numbers.")
        return values.astype(np.float64)

    def _checked(self, variable: Expression) -> Values:
        try:
            with np.errstate(all="ignore"):
                values = self._value(variable.tree)
        except (StanglmError, TypeError, ValueError, OverflowError, RecursionError) as error:
            reason = str(error).rstrip(".").split("() ")[-1]
            raise StanglmError(f"Cannot compute {variable.text}: {reason}.") from None
        if isinstance(values, pd.Categorical) and len(values) == len(self.frame):
            return values
        values = np.full(len(self.frame), values) if np.ndim(values) == 0 else np.asarray(values)
        if len(values) != len(self.frame) or values.dtype.kind not in "bif":
            raise StanglmError(f"{variable.text} does not give one value for each row.")
        is_finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
        if not is_finite.all():
            row = int(is_finite.argmin())
            inputs = ", ".join(f"{n} is {self.frame[n].iloc[row]}" for n in variable.names if n in self.frame)
            where = row_name(self.frame.index, row)
            raise StanglmError(f"{variable.text} is infinite or undefined in {where}, where {inputs or 'it is fixed'}.")
        return values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return column_values(self.frame[name]) if name in self.frame else OVERRIDABLE_CONSTANTS[name]
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](_number(self._value(operand)))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](*self._aligned(left, right))
            case ast.BoolOp(op, operands):
                return reduce(_OPERATORS[type(op)], self._aligned(*operands))
            case ast.Compare(left, [op], [right]):
                return self._compare(self._value(left), op, self._value(right))
            case ast.Call(ast.Name(name), arguments, keywords):
                if name in _STATEFUL:
                    function: Callable[..., Any] = partial(_STATEFUL[name], self.state.setdefault(ast.dump(node), {}))
                elif name in _FUNCTIONS:
                    function = _FUNCTIONS[name]
                else:
                    raise unknown("function", name, [*_FUNCTIONS, *_STATEFUL])
                return function(
                    *map(self._value, arguments), **{k.arg: self._value(k.value) for k in keywords if k.arg}
                )
        raise StanglmError("formulas do not support this syntax")

    def _aligned(self, *nodes: ast.expr) -> list[Array]:
        """A column beside a matrix applies to each of its columns."""
        values = [_number(self._value(node)) for node in nodes]
        has_matrix = any(value.ndim == 2 for value in values)
        return [value[:, None] if has_matrix and value.ndim == 1 else value for value in values]

    @staticmethod
    def _compare(left: Any, op: ast.cmpop, right: Any) -> Array:
        has_text = any(isinstance(side, pd.Categorical | str) for side in (left, right))
        if isinstance(op, ast.In) or (has_text and isinstance(op, ast.Eq | ast.NotEq)):
            left, right = (np.asarray(_factor(side), dtype=object) for side in (left, right))
            return np.isin(left, right) if isinstance(op, ast.In) else _OPERATORS[type(op)](left, right)
        if type(op) not in _OPERATORS:
            raise StanglmError("formulas do not support this syntax")
        return _OPERATORS[type(op)](_number(left), _number(right))
