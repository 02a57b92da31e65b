"""The frozen `Model` that both fitters start from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stanglm.arrays import Array, weighted_moments
from stanglm.errors import StanglmError, unknown
from stanglm.model import limits
from stanglm.model.columns import as_labels, refuse_accidental_factor, select_columns, with_reference
from stanglm.model.expressions import OVERRIDABLE_CONSTANTS, Evaluator, State
from stanglm.model.families import Family
from stanglm.model.formula import Formula, parse_formula
from stanglm.model.groups import Grouping, build_groupings
from stanglm.model.matrices import Encoding, encode
from stanglm.model.response import choose_family, read_response
from stanglm.model.spec import Spec


@dataclass(frozen=True, eq=False)
class Model:
    spec: Spec
    formula: Formula
    family: Family
    #: The rows and columns used, on the table's index.
    frame: pd.DataFrame
    #: The whole table's index, and which of its rows those are.
    index: pd.Index
    is_used: Array
    y: Array
    trials: Array
    success: str | None
    offset: Array
    X: Array
    fixed: Encoding
    groups: tuple[Grouping, ...]
    #: What scale(), poly() and the like learnt from these rows.
    state: State

    @property
    def nobs(self) -> int:
        return len(self.y)

    @property
    def dropped_rows(self) -> int:
        return len(self.is_used) - self.nobs

    @property
    def aliased(self) -> list[str]:
        varying = [f"{name} by {g.name}" for g in self.groups for encoding in g.encodings for name in encoding.aliased]
        return [*self.fixed.aliased, *varying]

    @property
    def centre(self) -> Array:
        """What to subtract from each fixed column to centre it. Zeros unless an intercept can absorb that."""
        is_constant = self.fixed.constant_columns
        if not np.all(self.X @ is_constant == 1):
            return np.zeros(self.X.shape[1])
        return np.where(is_constant, 0, weighted_moments(self.X, self.trials)[0])

    def at_beta(self, beta: Array) -> "Model":
        """The model whose fixed part is known, and so has become its offset."""
        return replace(self, X=self.X[:, :0], fixed=Encoding((), (), ()), offset=self.offset + self.X @ beta)

    def subset(self, rows: Array) -> "Model":
        """Some of the rows, with the same columns. Groups left without rows go."""
        is_used = np.zeros_like(self.is_used)
        is_used[np.flatnonzero(self.is_used)[rows]] = True
        arrays = {name: getattr(self, name)[rows] for name in ("y", "trials", "offset", "X")}
        groups = tuple(grouping.subset(rows) for grouping in self.groups)
        return replace(self, frame=self.frame.iloc[rows], is_used=is_used, groups=groups, **arrays)

    def uncentring(self, centre: Array) -> Array:
        """The matrix that takes the coefficients of X - centre to those of X."""
        return np.eye(len(centre)) - np.outer(self.fixed.constant_columns, centre)


def formula_columns(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """In the table's order, so that a dot in the formula means the same on these columns alone."""
    columns = select_columns(table, [name for name in names if name in table or name not in OVERRIDABLE_CONSTANTS])
    return columns[[name for name in table.columns if name in columns]]


def build_model(spec: Spec, table: pd.DataFrame) -> Model:
    parsed = parse_formula(spec.formula, list(table.columns))
    columns = formula_columns(table, parsed.names)
    for name in spec.declared_factors:
        if name not in table:
            raise unknown("column", name, table.columns)
        if name in columns:
            columns[name] = as_labels(columns[name])
            if spec.reference and name in spec.reference:
                columns[name] = with_reference(columns[name].array, spec.reference[name], f"level of {name} called")
    is_used = columns.notna().all(axis=1).to_numpy(copy=True)
    evaluate = _evaluator(columns, is_used)
    _refuse_accidental_factors(parsed, columns)
    chosen = choose_family(parsed, evaluate, spec.family, spec.link)
    response = read_response(parsed, evaluate, chosen, spec.success)
    if not response.trials.all():
        # A row of no trials is not among the expanded rows either.
        is_used[is_used] = response.trials > 0
        evaluate = _evaluator(columns, is_used)
        response = read_response(parsed, evaluate, chosen, spec.success)
    fixed, X = encode(parsed.fixed, evaluate, "fixed columns", limits.FIXED_COLUMNS)
    model = Model(
        spec=spec,
        formula=parsed,
        family=chosen,
        frame=evaluate.frame,
        index=table.index,
        is_used=is_used,
        y=response.y,
        trials=response.trials,
        success=response.success,
        offset=total_offset(parsed, evaluate),
        X=X,
        fixed=fixed,
        groups=build_groupings(parsed.groups, evaluate),
        state=evaluate.state,
    )
    _refuse_degenerate(model)
    return model


def total_offset(formula: Formula, evaluate: Evaluator) -> Array:
    return sum(map(evaluate.numbers, formula.offsets), np.zeros(len(evaluate.frame)))


def _evaluator(columns: pd.DataFrame, is_used: Array) -> Evaluator:
    if not is_used.any():
        gaps = ", ".join(f"{name} lacks {count:,}" for name, count in columns.isna().sum().items() if count)
        raise StanglmError(f"None of the {len(columns):,} rows can be used{f': {gaps}' if gaps else ''}.")
    return Evaluator(columns if is_used.all() else columns[is_used], {})


def _refuse_accidental_factors(formula: Formula, frame: pd.DataFrame) -> None:
    predictors = [formula.fixed, *(group.effects for group in formula.groups)]
    for variable in dict.fromkeys([formula.response, *(v for terms in predictors for t in terms.terms for v in t)]):
        # Text is meant where it is declared a factor or compared with a label.
        if not re.search(r'factor\(|relevel\(|"', variable.text):
            for name in frame.columns.intersection(variable.names):
                refuse_accidental_factor(frame[name])


def _refuse_degenerate(model: Model) -> None:
    if not model.X.size and not model.groups:
        raise StanglmError("The formula leaves nothing to estimate: it has no intercept, predictor or group term.")
    if not model.family.has_sigma:
        return
    if np.ptp(model.y - model.offset) == 0:
        raise StanglmError(f"{model.formula.response.text} has the same value in every row used.")
    for grouping in model.groups:
        if grouping.size == model.nobs:
            raise StanglmError(
                f"Each level of {grouping.name} has one row, so in a Gaussian model its effects "
                "cannot be told apart from the residuals. Remove that term."
            )
