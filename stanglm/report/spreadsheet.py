"""Tables as CSV files that are safe to open in a spreadsheet."""

import re

import pandas as pd

from stanglm.model.columns import FILE_ROW
from stanglm.model.model import Model
from stanglm.reading.numbers import NUMBER
from stanglm.report.facts import response_columns


def as_text(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet from running a label as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[-=+@]|[\t\r]", cell) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def to_csv(table: pd.DataFrame) -> str:
    safe = pd.DataFrame(table).apply(lambda column: column if column.dtype.kind in "biuf" else column.map(as_text))
    return safe.rename(columns=as_text).to_csv(index=False, lineterminator="\n")


def prediction_csv(predictions: pd.DataFrame, model: Model) -> str:
    """A file's rows are numbered from one."""
    index, predictions = predictions.index, predictions.assign(**response_columns(model))
    return to_csv(
        predictions.assign(row=index + 1 if index.name == FILE_ROW else list(index))[["row", *predictions.columns]]
    )
