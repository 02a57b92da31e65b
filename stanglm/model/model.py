"""The frozen `Model` that both fitters start from."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stanglm.arrays import Array, weighted_moments
from stanglm.errors import StanglmError, unknown
from stanglm.model import limits
from stanglm.model.aliasing import KeepsAliased
from stanglm.model.columns import as_labels, refuse_accidental_factor, select_columns, with_reference
from stanglm.model.expressions import OVERRIDABLE_CONSTANTS, Evaluator, State
from stanglm.model.factors import CONVERSIONS, DECLARING
from stanglm.model.families import Family
from stanglm.model.formula import Formula, parse_formula
from stanglm.model.groups import Grouping, build_groupings
from stanglm.model.level_codes import CODES, level_codes, spells_numbers
from stanglm.model.matrices import Encoding, encode
from stanglm.model.response import choose_family, read_response
from stanglm.model.spec import Spec
from stanglm.model.subsets import chosen_rows
from stanglm.model.syntax import Expression, parse_expression

#: The key in a frame's `attrs` that marks a saved fit's rows. It holds the subset and the factors that they met.
SAVED_ROWS = "saved_rows"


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
    #: How many rows `subset` left out.
    excluded_rows: int = 0
    keeps_aliased: KeepsAliased = False

    @property
    def nobs(self) -> int:
        return len(self.y)

    @property
    def dropped_rows(self) -> int:
        """For missing values, or for having no trials."""
        return len(self.is_used) - self.nobs - self.excluded_rows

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


def build_model(spec: Spec, table: pd.DataFrame, keeps_aliased: KeepsAliased = False) -> Model:
    parsed = parse_formula(spec.formula, list(table.columns), spec.meanings)
    if unfitted := [*(name for name in parsed.additions if name != "trials"), *["ar"] * bool(parsed.autoregression)]:
        raise StanglmError(f"A model with {unfitted[0]}() cannot be fitted yet.")
    columns, is_chosen = _declared_columns(spec, parsed, table), _subset_rows(spec, table)
    is_used = columns.notna().all(axis=1).to_numpy() & is_chosen
    if not is_used.any():
        gaps = ", ".join(f"{name} lacks {count:,}" for name, count in columns[is_chosen].isna().sum().items() if count)
        raise StanglmError(f"None of the {is_chosen.sum():,} rows can be used{f': {gaps}' if gaps else ''}.")
    evaluate = Evaluator(columns if is_used.all() else columns[is_used], {}, spec.coding)
    _refuse_accidental_factors(parsed, columns if is_chosen.all() else columns[is_chosen])
    chosen = choose_family(parsed, evaluate, spec.family, spec.link)
    response = read_response(parsed, evaluate, chosen, spec.success)
    if not response.trials.all():
        # A row of no trials is not among the expanded rows either.
        is_used[is_used] = response.trials > 0
        if not is_used.any():
            raise StanglmError(f"None of the {is_chosen.sum():,} rows can be used: they have no trials.")
        evaluate = Evaluator(columns[is_used], {}, spec.coding)
        response = read_response(parsed, evaluate, chosen, spec.success)
    fixed, X = encode(parsed.fixed, evaluate, "fixed columns", limits.FIXED_COLUMNS, keeps_aliased)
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
        excluded_rows=int((~is_chosen).sum()),
        keeps_aliased=keeps_aliased,
    )
    _refuse_degenerate(model)
    return model


def total_offset(formula: Formula, evaluate: Evaluator) -> Array:
    return sum(map(evaluate.numbers, formula.offsets), np.zeros(len(evaluate.frame)))


def _declared_columns(spec: Spec, formula: Formula, table: pd.DataFrame) -> pd.DataFrame:
    columns = formula_columns(table, formula.names)
    # A saved fit lacks the declared columns that it did not use, and `coding` may name a call such as factor(x).
    elsewhere = [*table.attrs.get(SAVED_ROWS, {}).get("factors", ())]
    elsewhere += [v.text for v in formula.predictors if isinstance(spec.coding, dict) and v.text in spec.coding]
    for name in spec.declared_factors:
        if name not in table and name not in elsewhere:
            raise unknown("column", name, table.columns)
        if name in columns:
            columns[name] = as_labels(columns[name])
            if spec.reference and name in spec.reference:
                columns[name] = with_reference(columns[name].array, spec.reference[name], f"level of {name} called")
    variables = [formula.response, *formula.additions.values(), *formula.predictors, *formula.offsets]
    variables += formula.autoregression[:1] if formula.autoregression else ()
    columns.attrs = {CODES: level_codes(table, columns, variables)}
    return columns


def _subset_rows(spec: Spec, table: pd.DataFrame) -> Array:
    applied = table.attrs.get(SAVED_ROWS, {}).get("subset")
    if applied is not None and spec.subset != applied:
        raise StanglmError(
            f"A saved fit holds only the rows where {applied}. To change its subset, give the data again."
        )
    if spec.subset is None or applied is not None:
        return np.ones(len(table), dtype=bool)
    condition = parse_expression(spec.subset)
    columns = formula_columns(table, dict.fromkeys(condition.names))
    columns.attrs = {CODES: level_codes(table, columns, [condition])}
    return chosen_rows(condition, columns)


def _refuse_accidental_factors(formula: Formula, frame: pd.DataFrame) -> None:
    for variable in [formula.response, *formula.predictors]:
        for name in frame.columns.intersection(_measured(variable, frame)):
            refuse_accidental_factor(frame[name])


def _measured(variable: Expression, frame: pd.DataFrame) -> list[str]:
    """Text is meant where it is declared a factor, compared with a label, converted, or names the groups of ave()."""
    names = variable.names
    for node in ast.walk(variable.tree):
        match node:
            case ast.Call(ast.Name(function)) if function in (*DECLARING, "interaction", "paste", "paste0"):
                return []
            case ast.Compare() if any(
                isinstance(part, ast.Constant) and type(part.value) is str for part in ast.walk(node)
            ):
                return []
            case ast.Call(ast.Name("ifelse")) if '"' in variable.text:
                return []
            case ast.Call(ast.Name("ave"), [_, *groups]):
                names = [name for name in names if not any(name in Expression("", group).names for group in groups)]
            case ast.Call(ast.Name(function), [ast.Name(name)]) if function in CONVERSIONS and name in frame:
                if frame[name].dtype.kind not in "ifb" and spells_numbers(frame[name]):
                    names = [other for other in names if other != name]
    return names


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
