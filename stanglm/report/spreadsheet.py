"""Tables as CSV files that are safe to open in a spreadsheet."""

import re

import pandas as pd

from stanglm.model.columns import NUMBER


def as_text(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet from running a label as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[-=+@]|[\t\r]", cell) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def to_csv(table: pd.DataFrame) -> str:
    safe = pd.DataFrame(table).apply(lambda column: column if column.dtype.kind in "biuf" else column.map(as_text))
    return safe.rename(columns=as_text).to_csv(index=False, lineterminator="\n")
