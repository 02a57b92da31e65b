"""A workbook's sheets have titles and numbers typed as text just as text files do, so they take the same path."""

import csv
import io
from dataclasses import replace
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import pandas as pd

from stanglm.errors import StanglmError, listing, unknown
from stanglm.reading.delimited import read_delimited
from stanglm.reading.options import ReadOptions

Sheets = dict[str, list[list[str]]]


def read_sheets(path: Path) -> Sheets:
    """The cells of each sheet that has any, as text. Through pandas, an error such as #REF! would come as a blank."""
    from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum

    def text(cell: Any) -> str:
        if isinstance(cell, CellError):
            return cell.value
        if isinstance(cell, float) and cell.is_integer():
            return str(int(cell))
        return str(datetime.combine(cell, time()) if type(cell) is date else cell)

    with CalamineWorkbook.from_path(path) as book:
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        cells = {name: sheet.to_python(skip_empty_area=False, preserve_errors=True) for name, sheet in sheets.items()}
    return {name: [list(map(text, row)) for row in rows] for name, rows in cells.items() if rows}


def table_in(sheets: Sheets, options: ReadOptions) -> pd.DataFrame:
    if options.sheet is not None and options.sheet not in sheets:
        raise unknown("sheet", options.sheet, sheets)
    wanted = {name.casefold() for name in options.names}
    holding = [n for n, rows in sheets.items() if wanted <= {c.strip().casefold() for row in rows[:50] for c in row}]
    choices = [options.sheet] if options.sheet is not None else holding or list(sheets)
    if len(choices) != 1:
        raise StanglmError(
            f"it has the sheets {listing(choices)}. Name one with sheet (--sheet)" if choices else "it is empty"
        )
    text = io.StringIO()
    csv.writer(text).writerows(sheets[choices[0]])
    return read_delimited(text.getvalue(), replace(options, sep=","))
