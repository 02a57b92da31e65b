"""Evaluates a formula's variables on a table."""

import ast
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError, unknown
from stanglm.model.columns import column_values, row_name
from stanglm.model.functions import (
    FUNCTIONS,
    STATEFUL,
    Values,
    as_factor,
    as_numbers,
)
from stanglm.model.syntax import Expression

State = dict[str, dict[str, Any]]
# A column of the same name takes precedence, as in R.
OVERRIDABLE_CONSTANTS = {"pi": np.pi, "T": True, "F": False}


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
                return _OPERATORS[type(op)](as_numbers(self._value(operand)))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](*self._aligned(left, right))
            case ast.BoolOp(op, operands):
                return reduce(_OPERATORS[type(op)], self._aligned(*operands))
            case ast.Compare(left, [op], [right]):
                return self._compare(self._value(left), op, self._value(right))
            case ast.Call(ast.Name(name), arguments, keywords):
                if name in STATEFUL:
                    function: Callable[..., Any] = partial(STATEFUL[name], self.state.setdefault(ast.dump(node), {}))
                elif name in FUNCTIONS:
                    function = FUNCTIONS[name]
                else:
                    raise unknown("function", name, [*FUNCTIONS, *STATEFUL])
                return function(
                    *map(self._value, arguments), **{k.arg: self._value(k.value) for k in keywords if k.arg}
                )
        raise StanglmError("formulas do not support this syntax")

    def _aligned(self, *nodes: ast.expr) -> list[Array]:
        """A column beside a matrix applies to each of its columns."""
        values = [as_numbers(self._value(node)) for node in nodes]
        has_matrix = any(value.ndim == 2 for value in values)
        return [value[:, None] if has_matrix and value.ndim == 1 else value for value in values]

    @staticmethod
    def _compare(left: Any, op: ast.cmpop, right: Any) -> Array:
        has_text = any(isinstance(side, pd.Categorical | str) for side in (left, right))
        if isinstance(op, ast.In) or (has_text and isinstance(op, ast.Eq | ast.NotEq)):
            left, right = (np.asarray(as_factor(side), dtype=object) for side in (left, right))
            return np.isin(left, right) if isinstance(op, ast.In) else _OPERATORS[type(op)](left, right)
        if type(op) not in _OPERATORS:
            raise StanglmError("formulas do not support this syntax")
        return _OPERATORS[type(op)](as_numbers(left), as_numbers(right))
