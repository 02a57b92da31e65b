"""Getting a table."""

import os
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from typing import Any

import pandas as pd

from stanglm.errors import StanglmError, require_choice
from stanglm.model.columns import FILE_ROW, as_frame
from stanglm.model.spec import Spec
from stanglm.model.syntax import parse_expression
from stanglm.reading.files import read_file
from stanglm.reading.options import ReadOptions


def read_table(
    path: str | os.PathLike[str],
    *,
    formula: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    missing: Sequence[str] | str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Reads a delimited text, Excel, Stata, SPSS or Parquet file. "-" is standard input.

    The separator, decimal mark and header row are found from the file, with the help of `formula` if it is given.
    Where the file could be read two ways, the error names the option that settles it. `missing` replaces the usual
    markers of a missing value.

    >>> _ = pathlib.Path("doses.csv").write_text("Trial 12\\n\\nid;dose\\n007;1,5\\n7;2,25\\n")
    >>> stanglm.read_table("doses.csv").to_dict("list")
    {'id': ['007', '7'], 'dose': [1.5, 2.25]}
    """
    if not isinstance(path, str | os.PathLike):
        raise StanglmError(f"read_table needs a path, not a {type(path).__name__}.")
    return read_file(path, for_spec(Spec(formula) if formula else None, ReadOptions(sep, decimal, missing, sheet)))


def for_spec(spec: Spec | None, options: ReadOptions) -> ReadOptions:
    if spec is None:
        return options
    formula = spec.parsed()
    names = list(dict.fromkeys([*options.names, *formula.names]))
    tested = parse_expression(spec.subset).names if spec.subset else []
    measured = {*formula.measured_names, *(set(tested) - set(names))}
    names = list(dict.fromkeys([*names, *tested]))
    return replace(options, names=names, labels=[name for name in names if name not in measured])


def load_table(data: Any, spec: Spec, options: ReadOptions | None = None) -> pd.DataFrame:
    if isinstance(data, str | os.PathLike):
        return read_file(data, for_spec(spec, options or ReadOptions())).rename_axis(FILE_ROW)
    return as_frame(data)


def load_dataset(name: str) -> pd.DataFrame:
    """One of the example data sets. `stanglm/datasets/README.md` gives each one's study and licence.

    >>> stanglm.load_dataset("sleepstudy").shape
    (180, 3)
    """
    folder = resources.files("stanglm.datasets")
    names = sorted(file.name.removesuffix(".csv") for file in folder.iterdir() if file.name.endswith(".csv"))
    require_choice("data set", name, names)
    with resources.as_file(folder / f"{name}.csv") as path:
        return read_table(path)
