"""From a specification and a table to a `Model`."""

import ast
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError, unknown
from stanglm.model import limits
from stanglm.model.aliasing import KeepsAliased
from stanglm.model.columns import as_labels, refuse_accidental_factor, select_columns, with_reference
from stanglm.model.expressions import OVERRIDABLE_CONSTANTS, Evaluator
from stanglm.model.factors import CONVERSIONS, DECLARING
from stanglm.model.formula import Formula
from stanglm.model.groups import build_groupings
from stanglm.model.level_codes import CODES, level_codes, spells_numbers
from stanglm.model.matrices import encode
from stanglm.model.model import Model
from stanglm.model.monomials import monomials
from stanglm.model.own_blocks import correlation_block, own_blocks, threshold_block
from stanglm.model.refusals import refuse_degenerate, refuse_meaningless
from stanglm.model.response import choose_family, read_response
from stanglm.model.series import read_series
from stanglm.model.spec import Spec
from stanglm.model.standardising import with_intercept
from stanglm.model.subsets import chosen_rows
from stanglm.model.syntax import Expression, parse_expression

#: The key in a frame's `attrs` that marks a saved fit's rows. It holds the subset and the factors that they met.
SAVED_ROWS = "saved_rows"


def formula_columns(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """In the table's order, so that a dot in the formula means the same on these columns alone."""
    columns = select_columns(table, [name for name in names if name in table or name not in OVERRIDABLE_CONSTANTS])
    return columns[[name for name in table.columns if name in columns]]


def build_model(spec: Spec, table: pd.DataFrame, keeps_aliased: KeepsAliased = False) -> Model:
    parsed = spec.parsed(list(table.columns))
    columns, is_chosen = _declared_columns(spec, parsed, table), _subset_rows(spec, table)
    is_used = columns.notna().all(axis=1).to_numpy() & is_chosen
    if not is_used.any():
        gaps = ", ".join(f"{name} lacks {count:,}" for name, count in columns[is_chosen].isna().sum().items() if count)
        raise StanglmError(f"None of the {is_chosen.sum():,} rows can be used{f': {gaps}' if gaps else ''}.")
    evaluate = Evaluator(columns if is_used.all() else columns[is_used], {}, spec.coding)
    _refuse_accidental_factors(parsed, columns if is_chosen.all() else columns[is_chosen])
    chosen = choose_family(parsed, evaluate, spec)
    refuse_meaningless(parsed, chosen)
    response = read_response(parsed, evaluate, chosen, spec.success)
    if not (counts := response.observations.trials * response.observations.weights).all():
        # A row of no trials or no weight is not among the expanded rows either.
        is_used[is_used] = counts > 0
        if not is_used.any():
            raise StanglmError(f"None of the {is_chosen.sum():,} rows can be used: they have no trials or no weight.")
        evaluate = Evaluator(columns[is_used], {}, spec.coding)
        response, counts = read_response(parsed, evaluate, chosen, spec.success), counts[counts > 0]
    terms = replace(parsed.fixed, intercept=True) if response.categories else parsed.fixed
    fixed, X = encode(terms, evaluate, "fixed columns", limits.FIXED_COLUMNS, keeps_aliased)
    others = {
        name: encode(part, evaluate, f"columns in {name}", limits.OTHER_COLUMNS) for name, part in parsed.others.items()
    }
    observations = replace(response.observations, predictors={name: matrix for name, (_, matrix) in others.items()})
    blocks = own_blocks(
        chosen, observations, {name: pair[0] for name, pair in others.items()}, "se" in parsed.additions
    )
    if response.categories:
        fixed, X = fixed.without_intercept(), X[:, 1:]
        centre = np.linalg.inv(with_intercept(X, monomials(fixed), counts).basis)[0, 1:]
        blocks.append(threshold_block(chosen, observations, response.categories, centre))
    if parsed.autoregression:
        blocks.append(correlation_block())
    model = Model(
        spec=spec,
        formula=parsed,
        family=chosen,
        frame=evaluate.frame,
        index=table.index,
        is_used=is_used,
        observations=observations,
        success=response.success,
        categories=response.categories,
        offset=total_offset(parsed, evaluate),
        X=X,
        fixed=fixed,
        groups=build_groupings(parsed.groups, evaluate),
        blocks=tuple(blocks),
        series=parsed.autoregression and read_series(*parsed.autoregression, evaluate),
        state=evaluate.state,
        excluded_rows=int((~is_chosen).sum()),
        keeps_aliased=keeps_aliased,
    )
    refuse_degenerate(model)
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
