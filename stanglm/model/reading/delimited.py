"""Delimited text. pandas parses the columns that are plainly numbers; `cells` reads the rest by distinct value."""

import csv
import io
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from stanglm.errors import StanglmError
from stanglm.model.arrays import blocks_of
from stanglm.model.columns import NUMBER
from stanglm.model.reading.cells import MISSING_NUMBERS, interpret, possible_marks
from stanglm.model.reading.layout import Layout, find_layout, rows_of
from stanglm.model.reading.options import ReadOptions


def read_delimited(text: str, options: ReadOptions, original: tuple[Path, bytes] | None = None) -> pd.DataFrame:
    """`original` is a file that holds this very text as UTF-8, and its bytes. pandas reads a file on several cores."""
    if "\0" in text:
        raise StanglmError("it is not a text table. Is its extension wrong, or is it UTF-16 with no byte-order mark?")
    if "\r" in text:
        text, original = text.replace("\r\n", "\n").replace("\r", "\n"), None
    layout = find_layout(text, options)
    rows, width = _data_rows(text, layout), len(layout.names)
    source: Path | bytes
    if original and layout.skipped_lines == 1 and rows.stop >= len(text) - 1:
        source, encoded = original
    else:
        source = encoded = text[rows].encode()
    samples = [[cells[k] for cells in layout.sample if k < len(cells)] for k in range(width)]
    marks = [possible_marks(sample) for sample in samples]
    shown = {mark for possible in marks if len(possible) == 1 for mark in possible}
    file_mark = options.decimal or (shown.pop() if len(shown) == 1 else None)
    mark = file_mark or ("," if layout.sep == ";" else ".")
    has_padding = _has_padded_number(encoded, layout.sep)
    # Whole numbers may be padded IDs, and decimals in a column of labels may be 1.1 and 1.10.
    numeric = [
        k
        for k, (name, sample) in enumerate(zip(layout.names, samples))
        if mark in marks[k] and mark != layout.sep
        if (name not in options.labels if any(mark in cell for cell in sample) else not has_padding)
    ]
    absent = list(MISSING_NUMBERS if options.missing is None else ("", *options.missing))
    has_spaces = b" " in encoded

    def parse(numeric: list[int], worded: list[int]) -> pd.DataFrame:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                source if isinstance(source, Path) else io.BytesIO(source),
                skiprows=int(isinstance(source, Path)),
                compression=None,
                sep=layout.sep,
                names=range(width),
                decimal=mark if mark != layout.sep else ".",
                skipinitialspace=has_spaces,
                dtype={k: "str" for k in range(width) if k not in numeric + worded} or None,
                keep_default_na=False,
                na_values={k: absent if k in numeric else [""] for k in range(width)},
            )

    try:
        # pandas is quickest left to infer. Where it did not find what the first rows promised, text is asked for.
        parsed = parse(numeric, worded := [k for k in range(width) if not marks[k]])
        plain = [k for k in numeric if _is_plain(parsed[k], layout.names[k] in options.labels)]
        if plain != numeric or any(parsed[k].dtype != "str" for k in worded):
            parsed = parse(plain, [])
    except pd.errors.ParserError as error:
        _refuse_ragged(text[rows], layout)
        raise StanglmError(str(error).rpartition("error: ")[2].strip()) from error
    if parsed[width - 1].hasnans or not isinstance(parsed.index, pd.RangeIndex):
        _refuse_ragged(text[rows], layout)
    columns = {
        k: parsed[k].array if k in plain else interpret(name, parsed[k], options, file_mark, layout.sep)
        for k, name in enumerate(layout.names)
    }
    table = pd.DataFrame(columns, copy=False)
    if table[width - 1].hasnans:
        table = table.dropna(how="all", ignore_index=True)
    kept = [k for k, name in enumerate(layout.names) if name or (k > 0 and table[k].notna().any())]
    return table[kept].set_axis([layout.names[k] or f"Unnamed: {k}" for k in kept], axis=1)


def _data_rows(text: str, layout: Layout) -> slice:
    """From beneath the header to any note beneath the data."""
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
    return slice(start, end)


def _has_padded_number(encoded: bytes, sep: str) -> bool:
    """Whether any field may begin like 007. Where none does, whole numbers need not be read as text first."""
    data, openers = np.frombuffer(encoded, dtype=np.uint8), list(f'{sep}\n\t "'.encode())
    for block in blocks_of(len(data), 1, 2**17):
        part = data[block.start : block.stop + 2]
        is_digit = part - np.uint8(ord("0")) < 10
        # In ASCII the point and the minus sign come just before the digits. Most zeros follow one of those.
        is_suspect = (part[1:-1] == ord("0")) & is_digit[2:] & (part[:-2] - np.uint8(ord("-")) > 12)
        if is_suspect.any() and np.isin(part[:-2][is_suspect], openers).any():
            return True
    return re.match(rb"0\d", encoded) is not None


def _is_plain(column: pd.Series, is_labels: bool) -> bool:
    if column.dtype.kind != "f":
        return column.dtype.kind == "i"
    values = column.to_numpy()
    has_lost_digits = 2**53 <= max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) < 1e40
    return not has_lost_digits and not is_labels


def _refuse_ragged(body: str, layout: Layout) -> None:
    """pandas would pad a short row, and so shift its values into the wrong columns."""
    named = max(k for k, name in enumerate(layout.names) if name) + 1
    for line, cells in rows_of(body, layout.sep):
        if not named <= len(cells) <= len(layout.names):
            raise StanglmError(
                f"line {layout.skipped_lines + line} has {len(cells)} fields separated by {layout.sep!r}, where the "
                f"header has {len(layout.names)}. Look for a stray separator or quote, or give sep (--sep)"
            )
