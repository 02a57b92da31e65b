"""What is asked of the data for a new fit. A saved fit's rows were accepted once, and are not asked again."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api import types

from stanglm.errors import StanglmError
from stanglm.model.aliasing import KeepsAliased
from stanglm.model.building import build_model, formula_columns
from stanglm.model.columns import refuse_spreadsheet_errors, row_name
from stanglm.model.factors import DECLARING
from stanglm.model.formula import Formula
from stanglm.model.model import Model
from stanglm.model.spec import Spec
from stanglm.model.spellings import composed, near_duplicates
from stanglm.model.syntax import parse_expression
from stanglm.reading.labelled import STRAY_CODES

_QUOTED = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'""")
_SHOWN_PAIRS = 3


def checked_model(spec: Spec, table: pd.DataFrame, keeps_aliased: KeepsAliased = False) -> Model:
    formula = spec.parsed(list(table.columns))
    columns = formula_columns(table, formula.names)
    for name, strays in table.attrs.get(STRAY_CODES, {}).items():
        if name in columns and _is_measurement(spec, formula, columns[name]):
            _refuse_stray_codes(columns[name], strays)
    if spec.subset:
        tested = [name for name in parse_expression(spec.subset).names if name in table]
        columns = formula_columns(table, [*formula.names, *tested])
    model = build_model(_with_composed_labels(spec), _with_composed_columns(table, columns), keeps_aliased)
    # A binary response is already read without regard to case.
    binary = model.formula.response.names if model.success is not None and not model.formula.response.function else []
    for name, column in model.frame.items():
        refuse_spreadsheet_errors(column)
        if not types.is_numeric_dtype(column) and name not in binary and not is_declared_factor(spec, name):
            _refuse_near_duplicates(column)
    return model


def is_declared_factor(spec: Spec, name: str) -> bool:
    return name in spec.declared_factors or _is_argument(
        name, "|".join(map(re.escape, DECLARING)), " ".join([spec.formula, *spec.predictors.values()])
    )


def _is_argument(name: str, functions: str, formula: str) -> bool:
    return re.search(rf"\b({functions})\(\s*(x\s*=\s*)?`?{re.escape(name)}`?\s*[,)]", formula) is not None


def _is_measurement(spec: Spec, formula: Formula, column: pd.Series) -> bool:
    name = str(column.name)
    if _is_argument(name, r"as\.(numeric|double|integer)", spec.formula):
        return True
    is_factor = isinstance(column.dtype, pd.CategoricalDtype) or is_declared_factor(spec, name)
    return not is_factor and name in [*formula.outcome_names, *formula.predictor_names]


def _refuse_stray_codes(column: pd.Series, strays: dict[str, float]) -> None:
    if (is_stray := column.isin(list(strays))).any():
        label = column.iloc[row := int(is_stray.argmax())]
        code = strays[label]
        raise StanglmError(
            f"Column {column.name!r} has measurements, but {row_name(column.index, row)} holds {label!r}, coded "
            f"{code}. If that means no value, give read_table missing={label!r} (--missing {label!r}), or "
            f"missing={code} if that number is missing in every column. If it is a real value, give missing=''."
        )


def _with_composed_quotes(text: str) -> str:
    return _QUOTED.sub(lambda found: found[0] if found[0][0] == "`" else composed(found[0]), text)


def _with_composed_labels(spec: Spec) -> Spec:
    """The labels that the user names must be stored as the data's are."""
    return replace(
        spec,
        formula=_with_composed_quotes(spec.formula),
        subset=spec.subset and _with_composed_quotes(spec.subset),
        success=spec.success and composed(spec.success),
        reference={name: composed(level) for name, level in (spec.reference or {}).items()},
    )


def _with_composed_columns(table: pd.DataFrame, columns: pd.DataFrame) -> pd.DataFrame:
    table = table.copy(deep=False)
    for name, column in columns.items():
        if column.dtype.kind != "O":
            continue
        changed = {x: composed(x) for x in column.unique().tolist() if isinstance(x, str) and composed(x) != x}
        if changed:
            values = column.astype(object).replace(changed)
            if isinstance(column.dtype, pd.CategoricalDtype):
                values = pd.Categorical(values, list(dict.fromkeys(map(composed, column.cat.categories))))
            table[name] = pd.Series(values).array
    return table


def _refuse_near_duplicates(column: pd.Series) -> None:
    codes, distinct = pd.factorize(column)
    if distinct.dtype.kind == "O" and (
        sets := near_duplicates(list(map(str, distinct.tolist())), np.bincount(codes).tolist())
    ):
        pairs = "; ".join(" and ".join(map(repr, twins)) for twins in sets[:_SHOWN_PAIRS])
        more = f"; and {len(sets) - _SHOWN_PAIRS:,} more" if len(sets) > _SHOWN_PAIRS else ""
        raise StanglmError(
            f"Column {column.name!r} has labels that seem to be one label spelt in several ways: {pairs}{more}. "
            f"Spell each in one way. If they do differ, say so with factors=[{column.name!r}] (--factor)."
        )
