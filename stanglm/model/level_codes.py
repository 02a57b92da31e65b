"""The numbers behind a factor's labels, taken from the whole table so that dropping rows does not change them."""

import ast
from collections.abc import Iterable

import pandas as pd

from stanglm.model.columns import as_labels, label_of
from stanglm.model.factors import CONVERSIONS
from stanglm.model.syntax import Expression
from stanglm.reading.numbers import NUMBER

#: The key in a frame's `attrs` of {column: {label: number}}.
CODES = "codes"
Codes = dict[str, dict[str, float]]


def numbered_columns(variables: Iterable[Expression]) -> set[str]:
    """Those whose levels are referred to by number."""
    names = set()
    for node in (node for variable in variables for node in ast.walk(variable.tree)):
        match node:
            case ast.Call(ast.Name(function), [ast.Name(name), *_]) if function in (*CONVERSIONS, "relevel"):
                names.add(name)
    return names


def spells_numbers(column: pd.Series) -> bool:
    return not isinstance(column.dtype, pd.CategoricalDtype) and all(
        map(NUMBER.fullmatch, as_labels(column).categories)
    )


def level_codes(table: pd.DataFrame, columns: pd.DataFrame, variables: Iterable[Expression]) -> Codes:
    """A labelled file's own codes; or the numbers that text spells; or positions among the levels."""
    codes: Codes = {}
    numbered, from_file = numbered_columns(variables), table.attrs.get(CODES, {})
    for name in columns.columns:
        if columns[name].dtype.kind in "ifb" or not (name in numbered or name in from_file):
            continue
        levels = list(as_labels(columns[name]).categories)
        known = {label_of(label): float(code) for label, code in from_file.get(name, {}).items()}
        if known.keys() >= set(levels):
            codes[name] = known
        elif spells_numbers(columns[name]):
            codes[name] = {label: float(label) for label in levels}
        else:
            if isinstance(table[name].dtype, pd.CategoricalDtype):
                declared = [label_of(level) for level in table[name].cat.categories]
                # Unused levels count, unless `reference` has changed the order.
                used = set(levels)
                levels = declared if [label for label in declared if label in used] == levels else levels
            codes[name] = {label: float(position) for position, label in enumerate(levels, 1)}
    return codes
