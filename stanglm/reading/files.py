"""Picks the reader for a file by its extension."""

import csv
import gzip
import os
import sys
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from bs4.dammit import UnicodeDammit

from stanglm.errors import StanglmError, listing, unknown
from stanglm.reading.delimited import read_delimited
from stanglm.reading.options import ReadOptions

_ENCODINGS = ("utf-8", "windows-1252", "latin-1")  # after any byte-order mark
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
#: By extension: the reader, and the package it needs.
_TYPED: dict[str, tuple[Callable[[Path], Any], str]] = {
    ".dta": (pd.read_stata, "pandas"),
    ".sav": (pd.read_spss, "pyreadstat"),
    ".parquet": (pd.read_parquet, "pyarrow"),
}


def read_file(source: str | os.PathLike[str], options: ReadOptions) -> pd.DataFrame:
    path, is_piped = Path(source).expanduser(), str(source) == "-"
    suffix = path.suffix.lower()
    try:
        if options.sheet is not None and suffix not in _WORKBOOKS:
            raise StanglmError("it is not a workbook, so it has no sheets")
        if suffix in _WORKBOOKS:
            return _read_workbook(path, options)
        if suffix in _TYPED:
            return _tidied(_through_library(*_TYPED[suffix], path), options)
        return _read_text(None if is_piped else path, options)
    except (StanglmError, OSError, EOFError, zlib.error, csv.Error) as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise StanglmError(f"Cannot read {'standard input' if is_piped else path}: {reason}.") from error


def _read_text(path: Path | None, options: ReadOptions) -> pd.DataFrame:
    """No path is standard input."""
    content = sys.stdin.buffer.read() if path is None else path.read_bytes()
    if path is not None and path.suffix.lower() == ".gz":
        content = gzip.decompress(content)
    return read_delimited(UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or "", options)


def _tidied(table: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    table = table.reset_index(drop=not any(table.index.names))
    table = table.set_axis(options.spelling([str(name).strip() for name in table.columns]), axis=1)
    markers = [*(options.missing or ()), *pd.to_numeric(list(options.missing or ()), errors="coerce")]
    for position, (_, column) in enumerate(table.items()):
        # A measurement with a value label on some code, as for "refused", arrives as a factor of all its values.
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.inferred_type.startswith("mixed"):
            column = column.astype(object)
        table.isetitem(position, column.mask(column.isin(markers)) if markers else column)
    return table


def _through_library(reader: Callable[[Path], Any], package: str, path: Path) -> Any:
    path.stat()
    try:
        return reader(path)
    except ImportError:
        raise StanglmError(f"this kind of file needs another package. Run: pip install {package}") from None
    except Exception as error:  # each library has its own errors for a damaged file
        raise StanglmError(f"it is damaged, or not a {path.suffix} file ({error})") from error


def _read_workbook(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Sheets have titles and numbers typed as text just as text files do, so they take the same path."""

    def read_cells(path: Path) -> Any:
        return pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")

    sheets = {
        name: cells for name, cells in _through_library(read_cells, "python-calamine", path).items() if cells.size
    }
    if options.sheet is not None and options.sheet not in sheets:
        raise unknown("sheet", options.sheet, sheets)
    wanted = {name.casefold() for name in options.names}
    holding = [
        n for n, s in sheets.items() if wanted <= {str(c).strip().casefold() for c in s.head(50).to_numpy().flat}
    ]
    choices = [options.sheet] if options.sheet is not None else holding or list(sheets)
    if len(choices) != 1:
        raise StanglmError(
            f"it has the sheets {listing(choices)}. Name one with sheet (--sheet)" if choices else "it is empty"
        )
    return read_delimited(sheets[choices[0]].to_csv(index=False, header=False), replace(options, sep=","))
