"""Picks the reader for a file by its extension."""

import csv
import gzip
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from bs4.dammit import UnicodeDammit

from stanglm.errors import StanglmError
from stanglm.reading.delimited import read_delimited
from stanglm.reading.labelled import read_spss, read_stata, with_labels
from stanglm.reading.options import ReadOptions
from stanglm.reading.workbooks import read_sheets, table_in

_ENCODINGS = ("utf-8", "windows-1252", "latin-1")  # after any byte-order mark
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
#: By extension: the reader, and the package it needs.
_LABELLED = {".dta": (read_stata, "pandas"), ".sav": (read_spss, "pyreadstat")}


def read_file(source: str | os.PathLike[str], options: ReadOptions) -> pd.DataFrame:
    path, is_piped = Path(source).expanduser(), str(source) == "-"
    suffix = path.suffix.lower()
    try:
        if options.sheet is not None and suffix not in _WORKBOOKS:
            raise StanglmError("it is not a workbook, so it has no sheets")
        if suffix in _WORKBOOKS:
            return table_in(_through_library(read_sheets, '"python-calamine>=0.12"', path), options)
        if suffix in _LABELLED:
            table, labels = _through_library(*_LABELLED[suffix], path)
            return with_labels(_tidied(table, options), labels, options)
        if suffix == ".parquet":
            return _tidied(_through_library(pd.read_parquet, "pyarrow", path), options)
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
    if markers := [*(options.missing or ()), *options.missing_numbers]:
        for position, (_, column) in enumerate(table.items()):
            table.isetitem(position, column.mask(column.isin(markers)))
    return table


def _through_library(reader: Callable[[Path], Any], package: str, path: Path) -> Any:
    path.stat()
    try:
        return reader(path)
    except ImportError:
        raise StanglmError(f"this kind of file needs another package. Run: pip install {package}") from None
    except Exception as error:  # each library has its own errors for a damaged file
        raise StanglmError(f"it is damaged, or not a {path.suffix} file ({error})") from error
