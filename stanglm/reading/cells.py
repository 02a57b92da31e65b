"""Text cells as numbers, logicals or labels. Labels stay labels, and what could be read two ways is refused."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError
from stanglm.reading.options import ReadOptions

MISSING = ("", "NA", ".", "NaN", "#N/A", "<NA>")
# Among labels these may well be answers, so they count as missing only among numbers.
MISSING_NUMBERS = (*MISSING, "N/A", "n/a", "na", "nan", "NULL", "null", "None")
# What pandas keeps text in. Before version 3, asking for "str" would spell out a missing value.
_TEXT = pd.Index([""]).dtype
_PADDED = re.compile(r"[+-]?0\d+")
_WHOLE = re.compile(r"[+-]?\d+")
_GAPS = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
_NUMBER = {
    mark: re.compile(
        rf"[+\-\u2212]?(?:(?:[1-9]\d{{0,2}}(?:[{other} {_GAPS}]\d{{3}})+|[0-9]+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?|[+-]?(?i:inf|infinity)"
    )
    for mark, other in (".,", ",.")
}


def possible_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks under which every cell is a number."""
    cells = [cell for cell in cells if cell not in MISSING_NUMBERS]
    return {mark for mark, pattern in _NUMBER.items() if all(map(pattern.fullmatch, cells))}


def missing_markers(options: ReadOptions) -> list[str]:
    """Among numbers."""
    return list(MISSING_NUMBERS if options.missing is None else ("", *options.missing))


def are_plain_numbers(column: pd.Series) -> bool:
    """Whether pandas has read the column as `interpret` would, with no digits of a long ID lost."""
    return column.dtype.kind == "f" and not 2**53 <= column.abs().max() < 1e40


def _are_logical(cells: Iterable[str]) -> bool:
    return all(cell.casefold() in ("true", "false") for cell in cells)


def interpret(name: str, column: pd.Series, options: ReadOptions, file_mark: str | None, sep: str) -> Any:
    """`file_mark` is the decimal mark that the file's other columns show, if they do."""
    codes, distinct = pd.factorize(column)
    cells = [cell.strip() for cell in distinct.tolist()]
    absent = set(missing_markers(options))
    present = [cell for cell in cells if cell not in absent]
    if present and _are_logical(present):
        flags = pd.array([None if cell in absent else cell.casefold() == "true" for cell in cells], dtype="boolean")
        return _expanded(flags, codes, bool)
    mark = _decimal_mark(name, present, options, file_mark, sep)
    if mark and not any(map(_PADDED.fullmatch, present)) and not set(present) & set(MISSING_NUMBERS):
        plain = str.maketrans({**dict.fromkeys(f".,{_GAPS} "), mark: ".", "\u2212": "-"})
        spelt = [None if cell in absent else cell.translate(plain) for cell in cells]
        if (numbers := _numbers(spelt, name in options.labels)) is not None:
            numbers[numbers.isin(options.missing_numbers)] = None
            return _expanded(numbers, codes, numbers.dtype.numpy_dtype)
    if options.missing is None:
        absent = set(MISSING_NUMBERS if mark else MISSING)
        codes_like_na = [cell for cell in present if re.fullmatch("[A-Z]{2}", cell)]
        if "NA" in cells and len(codes_like_na) > max(1, len(present) / 2) and name in (options.names or [name]):
            raise StanglmError(
                f"in column {name!r}, NA could be a missing value or a code like {codes_like_na[0]}. "
                "Give missing='NA' (--missing NA) if it is missing, or missing='' (--missing '') if it is a code"
            )
    labels = [np.nan if cell in absent else cell for cell in cells]
    return pd.array(labels, dtype=_TEXT).take(codes, allow_fill=True)


def _decimal_mark(name: str, cells: list[str], options: ReadOptions, file_mark: str | None, sep: str) -> str | None:
    marks = possible_marks(cells) & set(options.decimal or ".,")
    if len(marks) < 2:
        return next(iter(marks), None)
    marked = next((cell for cell in cells if "." in cell or "," in cell), "")
    if file_mark or not marked:
        return file_mark or "."
    if ("," in marked) == (sep == ";"):  # the decimal mark that goes with this separator
        return "," if sep == ";" else "."
    if name in (options.names or [name]):
        raise StanglmError(
            f"in column {name!r}, {marked} could have a decimal mark or a thousands separator. "
            "Give the decimal mark: decimal='.' or ',' (--decimal)"
        )
    return None


def _numbers(cells: list[str | None], are_labels: bool) -> Any:
    """None where numbers would merge cells that differ."""
    present = [cell for cell in cells if cell is not None]
    if all(map(_WHOLE.fullmatch, present)):
        if any(len(cell) > 20 or abs(int(cell)) >= 2**63 for cell in present if len(cell) > 18):
            return None
        return pd.array([cell and int(cell) for cell in cells], dtype="Int64")
    if are_labels and len(set(map(float, present))) < len({re.sub(r"\.0*$", "", cell) for cell in present}):
        return None
    return pd.array([cell and float(cell) for cell in cells], dtype="Float64")


def _expanded(values: Any, codes: Array, plain_type: Any) -> Any:
    column = values.take(codes, allow_fill=True)
    if not column.isna().any():
        return column.to_numpy(plain_type)
    fits_floats = plain_type is not bool and not (np.abs(values.dropna()) > 2**53).any()
    return column.to_numpy(float, na_value=np.nan) if fits_floats or column.dtype == "Float64" else column
