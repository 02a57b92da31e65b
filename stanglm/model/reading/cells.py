"""Text cells as numbers, logicals or labels. Labels stay labels, and what could be read two ways is refused."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from stanglm.errors import StanglmError
from stanglm.model.reading.options import ReadOptions

MISSING = ("", "NA", ".", "NaN", "#N/A", "<NA>")
# Among labels these may well be answers, so they count as missing only among numbers.
MISSING_NUMBERS = (*MISSING, "N/A", "n/a", "na", "nan", "NULL", "null", "None")
PADDED = re.compile(r"[+-]?0\d+")
_GAPS = "  '’"  # noqa: RUF001
_NUMBER = {
    mark: re.compile(
        rf"[+\-\u2212]?(?:(?:[1-9]\d{{0,2}}(?:[{other} {_GAPS}]\d{{3}})+|[0-9]+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?|[+-]?[Ii]nf"
    )
    for mark, other in (".,", ",.")
}


def possible_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks under which every cell is a number."""
    cells = [cell for cell in cells if cell not in MISSING_NUMBERS]
    return {mark for mark, pattern in _NUMBER.items() if all(map(pattern.fullmatch, cells))}


def interpret(name: str, column: pd.Series, options: ReadOptions, file_mark: str | None, sep: str) -> Any:
    """`file_mark` is the decimal mark that the file's other columns show, if they do."""
    distinct = column.unique().dropna().tolist()
    cells = [cell.strip() for cell in distinct]
    absent = set(MISSING_NUMBERS if options.missing is None else ("", *options.missing))
    present = [cell for cell in cells if cell not in absent]
    if present and {cell.casefold() for cell in present} <= {"true", "false"}:
        flags = pd.array([None if cell in absent else cell.casefold() == "true" for cell in cells], dtype="boolean")
        return _expanded(flags, column, bool)
    mark = _decimal_mark(name, present, options, file_mark, sep)
    if mark and not any(map(PADDED.fullmatch, present)) and not set(present) & set(MISSING_NUMBERS):
        plain = str.maketrans({**dict.fromkeys(f".,{_GAPS} "), mark: ".", "\u2212": "-"})
        spelt = [None if cell in absent else cell.translate(plain) for cell in cells]
        if (numbers := _numbers(spelt, name in options.labels)) is not None:
            return _expanded(numbers, column, numbers.dtype.numpy_dtype)
    if options.missing is None:
        absent = set(MISSING_NUMBERS if mark else MISSING)
        codes_like_na = [cell for cell in present if re.fullmatch("[A-Z]{2}", cell)]
        if "NA" in cells and len(codes_like_na) > max(1, len(present) / 2) and name in (options.names or [name]):
            raise StanglmError(
                f"in column {name!r}, NA could be a missing value or a code like {codes_like_na[0]}. "
                "Give missing='NA' (--missing NA) if it is missing, or missing='' (--missing '') if it is a code"
            )
    labels = [None if cell in absent else cell for cell in cells]
    return column.array if labels == distinct else _by_row(pd.array(labels, dtype="str"), column)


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
    if all(re.fullmatch(r"[+-]?\d+", cell) for cell in present):
        is_too_long = any(len(cell) > 18 for cell in present)
        return None if is_too_long else pd.array([cell and int(cell) for cell in cells], dtype="Int64")
    if are_labels and len(set(map(float, present))) < len({re.sub(r"\.0*$", "", cell) for cell in present}):
        return None
    return pd.array([cell and float(cell) for cell in cells], dtype="Float64")


def _by_row(values: Any, cells: pd.Series) -> Any:
    """`values` stand for the distinct cells, in order of appearance."""
    return values.take(pd.factorize(cells)[0], allow_fill=True)


def _expanded(values: Any, cells: pd.Series, plain_type: Any) -> Any:
    column = _by_row(values, cells)
    if not column.isna().any():
        return column.to_numpy(plain_type)
    fits_floats = plain_type is not bool and not (np.abs(values.dropna()) > 2**53).any()
    return column.to_numpy(float, na_value=np.nan) if fits_floats or column.dtype == "Float64" else column
