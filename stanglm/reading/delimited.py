"""Delimited text. pandas parses the columns that are plainly measurements, and `cells` reads the rest."""

import csv
import io
import re
import warnings

import numpy as np
import pandas as pd

from stanglm.errors import StanglmError
from stanglm.reading import cells
from stanglm.reading.layout import Layout, find_layout, rows_of
from stanglm.reading.numbers import NUMBER
from stanglm.reading.options import ReadOptions

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def read_delimited(text: str, options: ReadOptions) -> pd.DataFrame:
    if "\0" in text:
        raise StanglmError("it is not a text table. Is its extension wrong, or is it UTF-16 with no byte-order mark?")
    layout, text = find_layout(text.replace("\r\n", "\n").replace("\r", "\n"), options)
    body = text[_data_rows(text, layout)]
    table = _table(body, layout, options)
    return _table(body.rstrip("\n").rpartition("\n")[0], layout, options) if _ends_in_total(table) else table


def _ends_in_total(table: pd.DataFrame) -> bool:
    """A last row of sums would be fitted as one more group. A group that is merely called Total is kept."""
    if len(table) < 3 or not any(isinstance(cell, str) and _TOTAL.fullmatch(cell) for cell in table.iloc[-1]):
        return False
    numbers = table.select_dtypes("number").astype(float)
    sums = numbers.iloc[:-1].sum().to_numpy()
    return bool((np.isclose(numbers.iloc[-1].to_numpy(), sums, rtol=1e-4) & (sums != 0)).any())


def _table(body: str, layout: Layout, options: ReadOptions) -> pd.DataFrame:
    samples = [[row[k] for row in layout.sample if k < len(row)] for k in range(len(layout.names))]
    marks = [cells.possible_marks(sample) for sample in samples]
    shown = {mark for possible in marks if len(possible) == 1 for mark in possible}
    file_mark = options.decimal or (shown.pop() if len(shown) == 1 else None)
    mark = file_mark or ("," if layout.sep == ";" else ".")

    # Whole numbers may be padded IDs, and decimals in a column of labels may be 1.1 and 1.10.
    measured = [
        k
        for k, (name, sample) in enumerate(zip(layout.names, samples))
        if mark in marks[k] and mark != layout.sep and name not in options.labels
        if any(mark in cell for cell in sample)
    ]
    parsed = _parse(body, layout, measured, mark, options)
    plain = [k for k in measured if cells.are_plain_numbers(parsed[k])]
    if plain != measured:  # later rows broke the promise of the first ones
        parsed = _parse(body, layout, plain, mark, options)
    for k, name in enumerate(layout.names):
        if k not in plain:
            parsed[k] = cells.interpret(name, parsed[k], options, file_mark, layout.sep)
    parsed = parsed.dropna(how="all", ignore_index=True)
    kept = [k for k, name in enumerate(layout.names) if name or (k > 0 and parsed[k].notna().any())]
    return parsed[kept].set_axis([layout.names[k] or f"Unnamed: {k}" for k in kept], axis=1)


def _parse(body: str, layout: Layout, measured: list[int], mark: str, options: ReadOptions) -> pd.DataFrame:
    """Columns go by position. Those that are not `measured` come as text."""
    # Spare tabs at the ends of rows are read as further columns, which are checked and then left out.
    most_tabs = max(line.count("\t") for line in body.split("\n")) if layout.sep == "\t" else 0
    columns = range(max(len(layout.names), most_tabs + 1))
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            parsed = pd.read_csv(
                io.BytesIO(body.encode()),
                sep=layout.sep,
                names=columns,
                decimal=mark if mark != layout.sep else ".",
                skipinitialspace=" " in body,
                dtype={k: object for k in columns if k not in measured},
                keep_default_na=False,
                na_values={k: cells.missing_markers(options) if k in measured else [""] for k in columns},
            )
    except pd.errors.ParserError as error:
        _refuse_ragged(body, layout)
        raise StanglmError(str(error).rpartition("error: ")[2].strip()) from error
    has_long_rows = not isinstance(parsed.index, pd.RangeIndex) or len(columns) > len(layout.names)
    if has_long_rows or _may_have_short_rows(body, layout.sep, parsed):
        _refuse_ragged(body, layout)
    return parsed.iloc[:, : len(layout.names)]


def _may_have_short_rows(body: str, sep: str, parsed: pd.DataFrame) -> bool:
    if not parsed.iloc[:, -1].hasnans:
        return False
    if sep == " " or body.count(sep) != len(parsed) * (parsed.shape[1] - 1):
        return True
    # A quoted separator could make up for a missing one.
    texts = [column for _, column in parsed.items() if column.dtype == object and '"' in body]
    return any(sep in str(cell) for column in texts for cell in column.unique())


def _refuse_ragged(body: str, layout: Layout) -> None:
    """pandas would pad a short row, and so shift its values into the wrong columns."""
    for line, row in rows_of(body, layout.sep):
        if not layout.fits(row):
            raise StanglmError(
                f"line {layout.skipped_lines + line} has {len(row)} fields separated by {layout.sep!r}, where "
                f"the header has {len(layout.names)}. Look for a stray separator or quote, or give sep (--sep)"
            )


def _data_rows(text: str, layout: Layout) -> slice:
    start, end = 0, len(text)
    for _ in range(layout.skipped_lines):
        start = text.index("\n", start) + 1
    while len(layout.names) > 1 and (line_start := text.rfind("\n", start, end) + 1):
        line = text[line_start:end]
        row = [cell.strip() for cell in next(csv.reader([line], delimiter=layout.sep), [])]
        is_note = not any(row[1:]) and line.count('"') % 2 == 0
        if not is_note or (row and (NUMBER.fullmatch(row[0]) or re.fullmatch(r"\w+", row[0]))):
            break
        end = line_start - 1
    return slice(start, end)
