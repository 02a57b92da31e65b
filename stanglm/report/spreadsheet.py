"""Tables as CSV files that are safe to open in a spreadsheet."""

import re

import numpy as np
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


def prediction_table(predictions: pd.DataFrame, model: Model, table: pd.DataFrame | None) -> pd.DataFrame:
    """The row's number from one, the predictions, and then the columns of `table`, or else those that were fitted."""
    index, predictions = predictions.index, predictions.assign(**response_columns(model))
    predictions.insert(0, "row", index + 1 if index.name == FILE_ROW else list(index))
    if table is None:
        table = model.frame.set_axis(np.flatnonzero(model.is_used)).reindex(range(len(model.index)))
    inputs = table.convert_dtypes().iloc[np.arange(len(table)).repeat(len(index) // max(len(table), 1))]
    names = list(predictions)
    for name in inputs:
        while name in names:
            name = f"{name}_"
        names.append(name)
    return pd.concat([predictions, inputs.set_axis(index)], axis=1).set_axis(names, axis=1)
