"""Delimited text. pandas parses the columns that are plainly numbers or labels, and `cells` reads the rest."""

import csv
import io
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError
from stanglm.reading import cells, scans
from stanglm.reading.layout import Layout, find_layout, rows_of
from stanglm.reading.numbers import NUMBER
from stanglm.reading.options import ReadOptions


def read_delimited(text: str, options: ReadOptions, original: tuple[Path, Array] | None = None) -> pd.DataFrame:
    """`original` is a file that holds this very text as UTF-8, and its bytes. pandas reads a file on several cores."""
    if "\0" in text:
        raise StanglmError("it is not a text table. Is its extension wrong, or is it UTF-16 with no byte-order mark?")
    if "\r" in text and (original is None or scans.has_lone_return(original[1])):
        text, original = text.replace("\r\n", "\n").replace("\r", "\n"), None
    layout = find_layout(text, options)
    body = _Body(text, layout, original)
    samples = [[row[k] for row in layout.sample if k < len(row)] for k in range(len(layout.names))]
    marks = [cells.possible_marks(sample) for sample in samples]
    shown = {mark for possible in marks if len(possible) == 1 for mark in possible}
    file_mark = options.decimal or (shown.pop() if len(shown) == 1 else None)
    mark = file_mark or ("," if layout.sep == ";" else ".")

    shows_padding = any(cells.PADDED.fullmatch(cell) for sample in samples for cell in sample)
    has_padding = shows_padding or scans.has_padded_number(body.data, layout.sep)
    # Whole numbers may be padded IDs, and decimals in a column of labels may be 1.1 and 1.10.
    numeric = [
        k
        for k, (name, sample) in enumerate(zip(layout.names, samples))
        if mark in marks[k] and mark != layout.sep
        if (name not in options.labels if any(mark in cell for cell in sample) else not has_padding)
    ]
    # pandas is quickest left to infer. Where it did not find what the first rows promised, text is asked for.
    worded = [k for k, possible in enumerate(marks) if not possible]
    parsed = body.parse(numeric, worded, mark, options)
    plain = [k for k in numeric if cells.are_plain_numbers(parsed[k], layout.names[k] in options.labels)]
    if plain != numeric or any(parsed[k].dtype != "str" for k in worded):
        parsed = body.parse(plain, [], mark, options)
    may_have_spaces = body.has_spaces or body.has_quotes or not text.isascii() or (layout.sep != "\t" and "\t" in text)
    for k, name in enumerate(layout.names):
        if k not in plain and not cells.are_plain_labels(parsed[k], options, may_have_spaces):
            parsed[k] = cells.interpret(name, parsed[k], options, file_mark, layout.sep)
    if parsed.iloc[:, -1].hasnans:
        parsed = parsed.dropna(how="all", ignore_index=True)
    kept = [k for k, name in enumerate(layout.names) if name or (k > 0 and parsed[k].notna().any())]
    return parsed[kept].set_axis([layout.names[k] or f"Unnamed: {k}" for k in kept], axis=1)


class _Body:
    """The rows from beneath the header to any note beneath the data."""

    def __init__(self, text: str, layout: Layout, original: tuple[Path, Array] | None) -> None:
        self.text, self.layout, self.rows = text, layout, _data_rows(text, layout)
        self.has_spaces, self.has_quotes = " " in text, '"' in text
        self.path: Path | None = None
        if original and layout.skipped_lines == 1 and self.rows.stop >= len(text) - 1:
            self.path, self.data = original
        else:
            self.data = np.frombuffer(text[self.rows].encode(), dtype=np.uint8)

    def parse(self, numeric: list[int], inferred: list[int], mark: str, options: ReadOptions) -> pd.DataFrame:
        """Columns go by position. Those that are neither `numeric` nor `inferred` come as text."""
        sep, columns = self.layout.sep, range(len(self.layout.names))
        markers = {True: cells.missing_markers(options), False: cells.certain_markers(options)}
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                parsed = pd.read_csv(
                    self.path or io.BytesIO(self.data.data),
                    skiprows=1 if self.path else 0,
                    compression=None,
                    sep=sep,
                    names=columns,
                    decimal=mark if mark != sep else ".",
                    skipinitialspace=self.has_spaces,
                    dtype={k: "str" for k in columns if k not in numeric + inferred} or None,
                    keep_default_na=False,
                    na_values={k: markers[k in numeric] for k in columns},
                )
        except pd.errors.ParserError as error:
            self._refuse_ragged()
            raise StanglmError(str(error).rpartition("error: ")[2].strip()) from error
        if not isinstance(parsed.index, pd.RangeIndex) or self._may_have_short_rows(parsed):
            self._refuse_ragged()
        return parsed

    def _may_have_short_rows(self, parsed: pd.DataFrame) -> bool:
        if not parsed.iloc[:, -1].hasnans:
            return False
        sep, rows = self.layout.sep, len(parsed) + (self.path is not None)
        if sep == " " or scans.occurrences(self.data, sep) != rows * (parsed.shape[1] - 1):
            return True
        # A quoted separator could make up for a missing one.
        texts = [column for _, column in parsed.items() if column.dtype.kind not in "if" and self.has_quotes]
        return any(column.astype("str").str.contains(sep, regex=False).any() for column in texts)

    def _refuse_ragged(self) -> None:
        """pandas would pad a short row, and so shift its values into the wrong columns."""
        layout = self.layout
        named = max(k for k, name in enumerate(layout.names) if name) + 1
        for line, row in rows_of(self.text[self.rows], layout.sep):
            if not named <= len(row) <= len(layout.names):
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
