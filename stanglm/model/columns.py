"""Columns of any type, reduced to three: numbers, logicals and labels."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from stanglm.errors import StanglmError, unknown
from stanglm.reading.numbers import NUMBER

FILE_ROW = "file_row"
_MARKED_NUMBER = re.compile(r"[+-]?\d[\d.,]*\d|[+-]?\d")
_SPREADSHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#FIELD!")


def as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data.rename(columns=str)
    if type(data).__module__.startswith("polars") and hasattr(data, "get_columns"):
        return pd.DataFrame({series.name: _from_polars(series) for series in data.get_columns()})
    if isinstance(data, Mapping) and data and all(map(pd.api.types.is_scalar, data.values())):
        data = [data]
    if isinstance(data, Mapping) or (isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data)):
        try:
            return as_frame(pd.DataFrame(data))
        except ValueError as error:
            raise StanglmError(f"The data do not form a table: {error}.") from None
    raise StanglmError(f"The data must be a pandas or polars DataFrame or a path, not a {type(data).__name__}.")


def _from_polars(series: Any) -> Any:
    if type(series.dtype).__name__ == "Enum":
        return pd.Categorical(series.to_list(), categories=series.dtype.categories.to_list())
    # NumPy would turn whole numbers with gaps into floats, and so merge long IDs.
    return pd.array(series.to_list()) if series.dtype.is_integer() and series.null_count() else series.to_numpy()


def label_of(value: Any) -> str:
    """100000, 100000.0 and "100000" share a label."""
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else str(value)
    return str(value)


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Numbers by value; other text as R's usual locales do, where letter case only breaks ties."""
    labels = list(labels)
    if all(map(NUMBER.fullmatch, labels)):
        return sorted(labels, key=lambda label: (float(label), label))
    return sorted(labels, key=lambda label: (label.casefold(), label.swapcase()))


def as_labels(values: Any) -> pd.Categorical:
    """Text labels in their declared order, or else sorted. Unused ones go, and blank ones are missing."""
    is_declared = isinstance(values.dtype, pd.CategoricalDtype)
    is_ordered = is_declared or types.is_numeric_dtype(values.dtype)
    codes, distinct = pd.factorize(values, sort=is_ordered)
    labels = [label_of(value) for value in distinct.tolist()]
    levels = [label for label in dict.fromkeys(labels) if label.strip()]
    index = pd.Index(levels if is_ordered else sorted_labels(levels), dtype=object)
    return pd.Categorical.from_codes(np.append(index.get_indexer(labels), -1)[codes], index)


def with_reference(labels: pd.Categorical, reference: object, kind: str = "level") -> pd.Categorical:
    first = label_of(reference)
    if first not in labels.categories:
        raise unknown(kind, first, labels.categories)
    return labels.reorder_categories(sorted(labels.categories, key=lambda label: label != first))


def select_columns(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The named columns, with blank text as missing."""
    columns = {}
    for name in names:
        if name not in table.columns:
            raise unknown("column", name, table.columns)
        if (table.columns == name).sum() > 1:
            raise StanglmError(f"The data have more than one column named {name!r}.")
        column = table[name]
        if column.dtype == object:
            if types.infer_dtype(column) in ("decimal", "mixed-integer-float"):
                column = column.astype("Float64")
            column = column.convert_dtypes()
        if not types.is_numeric_dtype(column) and not isinstance(column.dtype, pd.CategoricalDtype):
            try:
                blanks = [value for value in column.unique() if isinstance(value, str) and not value.strip()]
            except TypeError:
                raise StanglmError(f"Column {name!r} holds lists or other objects, not numbers or labels.") from None
            column = column.mask(column.isin(blanks)) if blanks else column
        elif not types.is_numeric_dtype(column):
            column = pd.Series(as_labels(column), index=table.index)
        columns[name] = column.array
    return pd.DataFrame(columns, index=table.index)


def column_values(column: pd.Series) -> Any:
    """A column with no missing value, as logicals, 64-bit numbers or labels."""
    if isinstance(column.dtype, pd.CategoricalDtype) or not types.is_numeric_dtype(column):
        return as_labels(column)
    if types.is_complex_dtype(column):
        raise StanglmError(f"Column {column.name!r} holds complex numbers.")
    if types.is_bool_dtype(column):
        return column.to_numpy(bool)
    return column.to_numpy(np.int64 if types.is_integer_dtype(column) else np.float64)


def refuse_spreadsheet_errors(column: pd.Series) -> None:
    """As a label, one would pool unrelated rows into a level or a group."""
    if not types.is_numeric_dtype(column) and (is_error := column.isin(_SPREADSHEET_ERRORS)).any():
        row = int(is_error.argmax())
        raise StanglmError(
            f"Column {column.name!r} holds the spreadsheet error {column.iloc[row]} in {row_name(column.index, row)}. "
            "Correct it, or leave it blank."
        )


def refuse_accidental_factor(column: pd.Series) -> None:
    """A measurement that was read as text, or a date, must not become a factor unasked."""
    name, settle = column.name, f"If these are labels, write factor({column.name})."
    if types.is_numeric_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
        return
    if types.infer_dtype(column) in ("datetime64", "datetime", "date", "timedelta64", "timedelta", "period"):
        raise StanglmError(f"Column {name!r} holds dates or times. Convert them to a number of days, say. {settle}")
    column = column.dropna()
    labels = as_labels(column)
    is_number = np.array([bool(NUMBER.fullmatch(x) or _MARKED_NUMBER.fullmatch(x)) for x in labels.categories])
    is_stray = ~is_number[labels.codes]
    many_numbers = is_number.sum() > 10 and is_number.mean() > 0.5
    marked = [label for label in labels.categories[is_number] if re.search("[.,]", label)]
    if is_stray.any() and (many_numbers or len(marked) > 3 or (is_number.sum() > 1 and is_stray.mean() <= 0.05)):
        row = int(is_stray.argmax())
        raise StanglmError(
            f"Column {name!r} has numbers, but {row_name(column.index, row)} holds {labels[row]!r}. "
            f"Correct it, or leave it blank. {settle}"
        )
    if is_number.all() and (marked or many_numbers):
        raise StanglmError(
            f"Column {name!r} holds numbers as text, such as {(marked or labels.categories)[0]!r}. Convert them, or "
            f"for a file give the decimal mark (decimal= or --decimal). {settle}"
        )
    has_digit = labels.categories.str.contains(r"\d")
    if has_digit.sum() > 20 and labels.categories.str.fullmatch(r"[^\w]*\d[\d\s.,:/T-]*[^\d]{0,4}").mean() > 0.9:
        raise StanglmError(
            f"Column {name!r} has {len(labels.categories):,} values such as {labels[0]!r}, which look like dates or "
            f"amounts with a unit. Convert them to plain numbers. {settle}"
        )


def row_name(index: pd.Index, position: int) -> str:
    """A file's rows are counted from one beneath the header. A frame's go by their index."""
    return f"data row {index[position] + 1}" if index.name == FILE_ROW else f"the row with index {index[position]}"
