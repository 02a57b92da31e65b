"""Delimited text. pandas parses the columns that are plainly numbers; `cells` reads the rest by distinct value."""

import csv
import io
import re
import warnings

import numpy as np
import pandas as pd

from stanglm.errors import StanglmError
from stanglm.model.columns import NUMBER
from stanglm.model.reading.cells import MISSING_NUMBERS, interpret, possible_marks
from stanglm.model.reading.layout import Layout, find_layout, rows_of
from stanglm.model.reading.options import ReadOptions


def read_delimited(text: str, options: ReadOptions) -> pd.DataFrame:
    if "\0" in text:
        raise StanglmError("it is not a text table. Is its extension wrong, or is it UTF-16 with no byte-order mark?")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    layout = find_layout(text, options)
    body = _body(text, layout)
    encoded, width = body.encode(), len(layout.names)
    samples = [[cells[k] for cells in layout.sample if k < len(cells)] for k in range(width)]
    marks = [possible_marks(sample) for sample in samples]
    shown = {mark for possible in marks if len(possible) == 1 for mark in possible}
    file_mark = options.decimal or (shown.pop() if len(shown) == 1 else None)
    mark = file_mark or ("," if layout.sep == ";" else ".")
    has_padding = _has_padded_number(encoded, layout.sep)
    numeric = [
        k
        for k, (name, sample) in enumerate(zip(layout.names, samples))
        if mark in marks[k] and mark != layout.sep and name not in options.labels
        if not has_padding or any(mark in cell for cell in sample)
    ]
    absent = list(MISSING_NUMBERS if options.missing is None else ("", *options.missing))
    parsed = _parse(encoded, layout, numeric, absent, mark)
    # A column that only began as numbers, or whose whole numbers a float cannot hold, is read again as text.
    plain = [
        k for k in numeric if parsed[k].dtype.kind == "i" or (parsed[k].dtype.kind == "f" and not _is_long(parsed[k]))
    ]
    if plain != numeric:
        parsed = _parse(encoded, layout, plain, absent, mark)
    if parsed[width - 1].isna().any() or not isinstance(parsed.index, pd.RangeIndex):
        _refuse_ragged(body, layout)
    columns = {
        k: parsed[k].array if k in plain else interpret(name, parsed[k], options, file_mark, layout.sep)
        for k, name in enumerate(layout.names)
    }
    table = pd.DataFrame(columns, copy=False)
    if table[width - 1].isna().any():
        table = table.dropna(how="all", ignore_index=True)
    kept = [k for k, name in enumerate(layout.names) if name or (k > 0 and table[k].notna().any())]
    return table[kept].set_axis([layout.names[k] or f"Unnamed: {k}" for k in kept], axis=1)


def _body(text: str, layout: Layout) -> str:
    """The data rows, without a note beneath them."""
    start, end = 0, len(text)
    for _ in range(layout.skipped_lines):
        start = text.index("\n", start) + 1
    while len(layout.names) > 1 and (line_start := text.rfind("\n", start, end) + 1):
        line = text[line_start:end]
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=layout.sep), [])]
        is_note = not any(cells[1:]) and line.count('"') % 2 == 0
        if not is_note or (cells and (NUMBER.fullmatch(cells[0]) or re.fullmatch(r"\w+", cells[0]))):
            break
        end = line_start - 1
    return text[start:end]


def _has_padded_number(encoded: bytes, sep: str) -> bool:
    """Whether any field may begin like 007. Where none does, whole numbers need not be read as text first."""
    data = np.frombuffer(b"\n" + encoded + b"\n", dtype=np.uint8)
    is_digit = data - np.uint8(ord("0")) < 10
    before = data[np.flatnonzero((data[1:-1] == ord("0")) & is_digit[2:] & ~is_digit[:-2])]
    return bool(np.isin(before, list(f'{sep}\n\t "'.encode())).any())


def _is_long(column: pd.Series) -> bool:
    return bool(2**53 <= column.abs().max() < 1e40)


def _parse(encoded: bytes, layout: Layout, numeric: list[int], absent: list[str], mark: str) -> pd.DataFrame:
    positions = range(len(layout.names))
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                io.BytesIO(encoded),
                sep=layout.sep,
                names=positions,
                decimal=mark if mark != layout.sep else ".",
                skipinitialspace=True,
                dtype={k: str for k in positions if k not in numeric},
                keep_default_na=False,
                na_values={k: absent if k in numeric else [""] for k in positions},
            )
    except pd.errors.ParserError as error:
        _refuse_ragged(encoded.decode(), layout)
        raise StanglmError(str(error).rpartition("error: ")[2].strip()) from error


def _refuse_ragged(body: str, layout: Layout) -> None:
    """pandas would pad a short row, and so shift its values into the wrong columns."""
    named = max(k for k, name in enumerate(layout.names) if name) + 1
    for line, cells in rows_of(body, layout.sep):
        if not named <= len(cells) <= len(layout.names):
            raise StanglmError(
                f"line {layout.skipped_lines + line} has {len(cells)} fields separated by {layout.sep!r}, where the "
                f"header has {len(layout.names)}. Look for a stray separator or quote, or give sep (--sep)"
            )
