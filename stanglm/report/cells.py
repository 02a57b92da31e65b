"""Which cells a publication table has, and how their numbers are rounded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from stanglm.errors import StanglmError, require_choice, require_whole
from stanglm.model.labels import MAIN_EFFECTS
from stanglm.report.table import Table

FIXED, VARIANCES, FIT, SIZES = "Fixed effects", "Variance components", "Fit", "Sizes"
SECTIONS = {
    "fixed": FIXED,
    "threshold": "Thresholds",
    "dispersion": "Dispersion (log)",
    "zero_inflation": "Zero inflation (logit)",
    "hurdle": "Chance of zero (logit)",
    "ran_pars": VARIANCES,
    "family": "Family",
}
SHARES = {"icc": "ICC", "marginal": "Marginal R²", "conditional": "Conditional R²"}
COLUMNS = {
    "estimate": "Estimate",
    "interval": "Interval",
    "std_error": "SE",
    "statistic": "Statistic",
    "df": "df",
    "p_value": "p",
}
_ON_THE_ESTIMATES_SCALE = ("estimate", "std_error", "conf_low", "conf_high", "median")


@dataclass(frozen=True)
class Style:
    digits: int | str = 2
    #: With none, an estimate and its interval share one cell.
    columns: tuple[str, ...] = ()
    effects: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.digits != "auto":
            require_whole("digits, unless it is 'auto',", self.digits, 0, 15)
        for effect in self.effects:
            require_choice("kind of effect", effect, MAIN_EFFECTS)

    def label(self, text: object) -> str:
        return str(self.labels.get(str(text), text))

    def cell(self, row: Mapping[str, Any], column: str) -> str:
        if column == "interval":
            return "" if pd.isna(row["conf_low"]) else f"{self.cell(row, 'conf_low')} to {self.cell(row, 'conf_high')}"
        if pd.isna(value := row[column]):
            return ""
        if not isinstance(value, float):
            return self.label(value)
        if column == "p_value":
            return "<0.001" if value < 0.001 else f"{value:.3f}"
        if column == "statistic":
            return f"{value:z.2f}"
        if column in ("df", "df_residual"):
            return f"{value:.1f}".removesuffix(".0")
        if row.get("section") == SIZES:
            return f"{value:,.0f}"
        digits = self.digits if isinstance(self.digits, int) else 2
        if row.get("section") == FIT:
            return f"{value:z.{digits + 1}f}"
        error = (row.get("conf_high", math.nan) - row.get("conf_low", math.nan)) / 4
        if self.digits == "auto" and column in _ON_THE_ESTIMATES_SCALE and 1e-7 < error < 1e8:
            return f"{value:z.{max(1 - math.floor(math.log10(error)), 0)}f}"
        if 0 < abs(value) < 10**-digits:  # a small unit must not print as zero
            return f"{value:.1e}" if abs(value) < 1e-5 else f"{value:.{1 - math.floor(math.log10(abs(value)))}f}"
        return f"{value:.2e}" if abs(value) > 1e9 else f"{value:z.{digits}f}"


def of_fits(
    frame: pd.DataFrame,
    responses: Mapping[str, str],
    kinds: Mapping[str, str],
    level: float,
    style: Style,
    notes: tuple[str, ...],
) -> Table:
    """`responses` and `kinds` are by model: its response with any success, and what its estimates are."""
    for column in style.columns:
        require_choice("column", column, COLUMNS)

    def cells(row: Mapping[str, Any]) -> list[str]:
        if style.columns:
            return [style.cell(row, column) for column in style.columns]
        estimate, interval = style.cell(row, "estimate"), style.cell(row, "interval")
        return [f"{estimate} ({interval})" if estimate and interval else estimate]

    found: dict[str, dict[str, dict[str, list[str]]]] = {name: {} for name in (*SECTIONS.values(), FIT, SIZES)}
    for row in frame.to_dict("records"):
        found[row["section"]].setdefault(row["term"], {})[row["model"]] = cells(row)
    found[FIT] = {name: found[FIT][name] for name in SHARES.values() if name in found[FIT]}
    header, blanks, interval = [[""], [""], [""]], [""] * max(len(style.columns), 1), f"{100 * level:g}% interval"
    for name, kind in kinds.items():
        headings = COLUMNS | {"estimate": kind, "interval": interval}
        header[0] += [name, *blanks[1:]]
        header[1] += [style.label(responses[name]), *blanks[1:]]
        header[2] += [headings[column] for column in style.columns] or [f"{kind} ({interval})"]
    sections = {
        section: [
            [style.label(term), *(c for name in kinds for c in each.get(name, blanks))] for term, each in rows.items()
        ]
        for section, rows in found.items()
        if rows
    }
    return Table(frame, header, sections, notes)


def of_frame(result: pd.DataFrame | pd.Series, style: Style) -> Table:
    """Its first columns that are not decimal numbers are its labels. A series is one row."""
    frame = pd.DataFrame(result.to_frame().T.infer_objects() if isinstance(result, pd.Series) else result)
    if any(frame.index.names) or frame.index.dtype.kind != "i":
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    if frame.empty or frame.columns.has_duplicates:
        raise StanglmError("A table needs a result that has some rows, and no two columns of one name.")
    frame = frame.dropna(axis=1, how="all")
    names = [str(name) for name in frame]
    count = (
        names.index("estimate")
        if "estimate" in names
        else max(int(frame.dtypes.map(lambda t: t.kind == "f").argmax()), 1)
    )
    shown = names[count:]
    if {"conf_low", "conf_high"} <= set(shown):
        shown = ["interval" if name == "conf_low" else name for name in shown if name != "conf_high"]
    for column in style.columns:
        require_choice("column", column, shown)
    columns = [*names[:count], *(style.columns or shown)]
    headings = COLUMNS | {"df_residual": "Residual df", "median": "Median", "probability": "Probability"}
    if "level" in result.attrs:
        headings["interval"] = f"{100 * result.attrs['level']:g}% interval"
    header = [style.labels.get(name, headings.get(name, name)) for name in columns]
    rows = [[style.cell(row, name) for name in columns] for row in frame.set_axis(names, axis=1).to_dict("records")]
    notes = tuple(filter(None, [result.attrs.get("note", "")]))
    return Table(frame, [header], {"": rows}, notes, labels=count)
