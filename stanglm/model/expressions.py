"""Evaluates a formula's variables on a table."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError, listing
from stanglm.model.columns import column_values, row_name
from stanglm.model.factors import CONVERSIONS, as_factor
from stanglm.model.functions import Values, as_numbers
from stanglm.model.level_codes import CODES
from stanglm.model.syntax import Expression
from stanglm.model.vocabulary import FUNCTIONS, STATEFUL, unknown_function
from stanglm.reading.numbers import NUMBER

State = dict[str, dict[str, Any]]
# A column of the same name takes precedence, as in R.
OVERRIDABLE_CONSTANTS = {"pi": np.pi, "Inf": np.inf, "T": True, "F": False}
_PYTHON_KEYWORDS = {"from": "from_", "Boundary.knots": "boundary_knots"}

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

    def __init__(self, frame: pd.DataFrame, state: State, coding: str | Mapping[str, Any] | None = None) -> None:
        self.frame = frame
        self.coding = coding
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

    def coding_of(self, variable: Expression) -> Any:
        """What C(), `coding` or ordered() asks for a factor, in that order. None is the usual treatment coding."""
        values = self(variable)
        if (own := self.state.get(ast.dump(variable.tree), {}).get("coding")) is not None:
            return own
        if isinstance(self.coding, Mapping):
            for key in (variable.text, *(variable.names if len(set(variable.names)) == 1 else ())):
                if key in self.coding:
                    return self.coding[key]
        if isinstance(values, pd.Categorical) and values.ordered:
            return "poly"
        return self.coding if isinstance(self.coding, str) else None

    def unchecked(self, variable: Expression) -> Any:
        try:
            with np.errstate(all="ignore"):
                return self._value(variable.tree)
        except (StanglmError, TypeError, ValueError, IndexError, OverflowError, RecursionError) as error:
            reason = str(error).rstrip(".")
            if isinstance(error, TypeError):
                reason = re.sub(r"^\S*\(\) ", "", reason)
            raise StanglmError(f"Cannot compute {variable.text}: {reason}.") from None

    def _checked(self, variable: Expression) -> Values:
        values = self.unchecked(variable)
        if isinstance(values, pd.Categorical) and len(values) == len(self.frame):
            self._require_defined(variable, values.codes >= 0)
            return values
        values = np.full(len(self.frame), values) if np.ndim(values) == 0 else np.asarray(values)
        if len(values) != len(self.frame) or values.dtype.kind not in "bif":
            raise StanglmError(f"{variable.text} does not give one value for each row.")
        self._require_defined(variable, np.isfinite(values).reshape(len(values), -1).all(axis=1))
        return values[:, 0] if values.shape[1:] == (1,) else values

    def _require_defined(self, variable: Expression, is_defined: Array) -> None:
        if not is_defined.all():
            row = int(is_defined.argmin())
            inputs = ", ".join(f"{n} is {self.frame[n].iloc[row]}" for n in variable.names if n in self.frame)
            where = row_name(self.frame.index, row)
            raise StanglmError(f"{variable.text} is infinite or undefined in {where}, where {inputs or 'it is fixed'}.")

    def _column(self, column: pd.Series) -> Any:
        return column_values(column)

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._column(self.frame[name]) if name in self.frame else OVERRIDABLE_CONSTANTS[name]
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](as_numbers(self._value(operand)))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](*self._aligned(left, right))
            case ast.BoolOp(op, operands):
                return reduce(_OPERATORS[type(op)], self._aligned(*operands))
            case ast.Compare(left, [op], [right]):
                return self._compare(self._value(left), op, self._value(right))
            case ast.Call(ast.Name(name)):
                return self._call(name, node)
        raise StanglmError("formulas do not support this syntax")

    def _call(self, name: str, node: ast.Call) -> Any:
        if name in STATEFUL:
            function: Callable[..., Any] = partial(STATEFUL[name], self.state.setdefault(ast.dump(node), {}))
        elif name in FUNCTIONS:
            function = FUNCTIONS[name]
        else:
            raise unknown_function(name)
        arguments = list(map(self._value, node.args))
        if name in (*CONVERSIONS, "relevel") and arguments and isinstance(labels := arguments[0], pd.Categorical):
            codes = self._codes(node.args[0], labels)
            if codes is not None and name in CONVERSIONS:
                arguments[0] = _decoded(labels, codes)
            elif codes and isinstance(node.args[0], ast.Name):
                arguments[0] = labels.set_categories(list(dict.fromkeys([*codes, *labels.categories])))
        keywords = {str(k.arg): self._value(k.value) for k in node.keywords}
        return function(*arguments, **{_PYTHON_KEYWORDS.get(k, k.replace(".", "_")): v for k, v in keywords.items()})

    def _codes(self, node: ast.expr, labels: pd.Categorical) -> Mapping[str, float] | None:
        """The number behind each label of a column, as it was fitted; or the number that text spells."""
        spelt = {label: float(label) for label in labels.categories if NUMBER.fullmatch(label)}
        match node:
            case ast.Name(name):
                codes = self.state.setdefault(CODES, self.frame.attrs.get(CODES, {})).get(name)
                is_spelt = codes and all(NUMBER.fullmatch(label) and float(label) == codes[label] for label in codes)
                return codes | spelt if codes and is_spelt else codes
            case ast.Call(ast.Name("as.character")):
                return spelt
        return None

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
        if isinstance(left, pd.Categorical) and left.ordered and np.ndim(right) == 0:
            return _OPERATORS[type(op)](left, as_factor(right)[0])
        return _OPERATORS[type(op)](as_numbers(left), as_numbers(right))


def _decoded(labels: pd.Categorical, codes: Mapping[str, float]) -> Array:
    if strangers := [label for label in labels.categories if label not in codes]:
        raise StanglmError(f"no number stands behind {listing(strangers)}")
    return np.array([*(codes[label] for label in labels.categories), np.nan])[labels.codes]
