"""The rows that `subset` chooses. Unlike a term, it sees missing values, and treats them as R does."""

import ast
from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError
from stanglm.model.columns import as_labels
from stanglm.model.expressions import Evaluator
from stanglm.model.functions import as_numbers
from stanglm.model.syntax import Expression


class _Conditions(Evaluator):
    """A truth value is 1, 0 or NaN for unknown."""

    def _column(self, column: pd.Series) -> Any:
        if column.dtype.kind not in "iufb":
            return as_labels(column)
        return column.to_numpy(np.float64, na_value=np.nan) if column.hasnans else super()._column(column)

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Call(ast.Name("is.na"), [x], []):
                return pd.isna(self._value(x))
            case ast.Call(ast.Name("complete.cases"), [_, *_] as columns, []):
                return ~np.any([pd.isna(self._value(column)) for column in columns], axis=0)
            case ast.UnaryOp(ast.Not(), operand):
                return 1 - self.truth(operand)
            case ast.BoolOp(op, [left, right]):
                first, second, decisive = self.truth(left), self.truth(right), float(isinstance(op, ast.Or))
                return np.where((first == decisive) | (second == decisive), decisive, (first + second) / 2)
            case ast.Compare(left, [op], [right]) if not isinstance(op, ast.In):
                sides = self._value(left), self._value(right)
                return np.where(pd.isna(sides[0]) | pd.isna(sides[1]), np.nan, self._compare(sides[0], op, sides[1]))
        return super()._value(node)

    def truth(self, node: ast.expr) -> Array:
        return np.sign(np.abs(as_numbers(self._value(node))))


def chosen_rows(condition: Expression, columns: pd.DataFrame) -> Array:
    """A row for which the condition is unknown is left out."""
    values = np.asarray(_Conditions(columns, {}).unchecked(condition))
    has_shape = values.dtype.kind in "bif" and values.shape in ((), (len(columns),))
    if not has_shape or not (np.isin(values, (0, 1)) | np.isnan(values)).all():
        raise StanglmError(f"subset must be true or false in each row, as in 'age >= 18', but {condition.text} is not.")
    is_chosen = np.broadcast_to(values == 1, len(columns))
    if not is_chosen.any():
        raise StanglmError(f"None of the {len(columns):,} rows meets the subset {condition.text}.")
    return is_chosen
