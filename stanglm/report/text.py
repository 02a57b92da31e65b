"""Fits as plain text."""

import html
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stanglm.bayes.mixing import MEASURES
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Interval
from stanglm.fitting.results import BayesResult, Result
from stanglm.model.labels import MAIN_EFFECTS
from stanglm.report.facts import facts, title, verdicts
from stanglm.summaries.empirical_bayes import differences
from stanglm.summaries.tidy import tidy

_WIDTH = 110


@dataclass(frozen=True, eq=False)
class Summary:
    """Prints as text. `table` holds the numbers, as `tidy()` gives them."""

    text: str
    table: pd.DataFrame

    def __repr__(self) -> str:
        return self.text


def rounded(value: float, error: float) -> str:
    """To the second significant digit of its uncertainty, and to two decimals at least."""
    if math.isnan(value):
        return ""
    scale = error if 0 < error < math.inf else abs(value) / 10 if 0 < abs(value) < math.inf else 1
    decimals = max(2, 1 - math.floor(math.log10(scale)))
    return f"{value:.2e}" if decimals > 8 or abs(value) > 1e13 else f"{value:z.{decimals}f}"


def p_value(value: float) -> str:
    return "" if math.isnan(value) else "<0.0001" if value < 1e-4 else f"{value:.4f}"


_FORMATS = {
    "mcse": "{:.2g}",
    "rhat": "{:.3f}",
    "ess_bulk": "{:.0f}",
    "ess_tail": "{:.0f}",
    "statistic": "{:.2f}",
    "df": "{:.1f}",
}


def formatted(table: pd.DataFrame, columns: Sequence[str]) -> list[list[str]]:
    def cell(row: dict[str, float], name: str) -> str:
        if name in _FORMATS:
            return _FORMATS[name].format(row[name]) if math.isfinite(row[name]) else ""
        return p_value(row[name]) if name == "p_value" else rounded(row[name], row["std_error"])

    return [[cell(row, name) for name in columns] for row in table.to_dict("records")]


def headings(result: Result, columns: Sequence[str], interval: Interval) -> list[str]:
    low, high = (f"{50 * (1 + sign * interval.level):g}%" for sign in (-1, 1))
    if interval.kind == "hpd":
        low, high = (f"{100 * interval.level:g}% HPD {end}" for end in ("low", "high"))
    centre, spread = ("mean", "sd") if isinstance(result, BayesResult) else ("estimate", "se")
    test = "t" if isinstance(result, BayesResult) or np.isfinite(result.estimate.freedom).any() else "z"
    names = {
        "estimate": centre,
        "std_error": spread,
        "conf_low": low,
        "conf_high": high,
        "statistic": test,
        "p_value": "p",
    }
    return [names.get(name, name) for name in columns]


def aligned(rows: Sequence[Sequence[str]], labels: int = 1) -> list[str]:
    """The first `labels` columns go left and the rest right. Columns with only a heading go."""
    widths = [max(map(len, column)) if any(column[1:]) else 0 for column in zip(*rows)]
    lines = []
    for row in rows:
        cells = [cell.ljust(w) if k < labels else cell.rjust(w) for k, (cell, w) in enumerate(zip(row, widths)) if w]
        lines.append("  ".join(cells).rstrip())
    return lines


def shown_columns(result: Result, is_full: bool) -> list[str]:
    if isinstance(result, BayesResult):
        details = ["median", "mad_sd", *MEASURES] if is_full else []
    else:
        details = ["statistic", "df", "p_value"] if is_full else ["p_value"]
    return [*ESTIMATE_COLUMNS, *details]


def _rows(result: Result, table: pd.DataFrame, interval: Interval, is_full: bool) -> list[list[str]]:
    """A header, and then each parameter."""
    columns = shown_columns(result, is_full)
    groups = table["group"].where(table["level"].isna(), table["group"] + "=" + table["level"])
    groups = groups.fillna(table["effect"].where(~table["effect"].isin(["fixed", "family"]), ""))
    labels = [f"{group}: {term}" if group else term for group, term in zip(groups, table["term"])]
    body = [[label, *cells] for label, cells in zip(labels, formatted(table, columns))]
    return [["", *headings(result, columns, interval)], *body]


def _brief_notes(result: Result, interval: Interval) -> list[str]:
    is_slow = not isinstance(result, BayesResult) and result.spread_intervals(interval.level).is_slow
    return (
        verdicts(result)
        + ["Profiling these SDs takes a while, so their intervals wait for tidy() or summary()."] * is_slow
    )


def describe(result: Result, interval: Interval, is_full: bool, effects: Sequence[str] | str = MAIN_EFFECTS) -> Summary:
    table = tidy(
        result,
        effects,
        replace(interval, is_quick=not is_full),
        with_details=is_full or not isinstance(result, BayesResult),
    )
    header, *lines = aligned(_rows(result, table, interval, is_full))
    breaks = np.flatnonzero(table["effect"].to_numpy()[1:] != table["effect"].to_numpy()[:-1]) + 1
    for position in breaks[::-1]:
        lines.insert(position, "")
    about = [
        textwrap.fill(text, _WIDTH, initial_indent=f" {name + ':':9}", subsequent_indent=" " * 10)
        for name, text in facts(result).items()
    ]
    notes = [
        f"\n{textwrap.fill(verdict, _WIDTH)}"
        for verdict in (verdicts(result) if is_full else _brief_notes(result, interval))
    ]
    return Summary("\n".join([title(result), *about, "", header, *lines, *notes]), table)


def describe_html(result: Result) -> str:
    """What `describe` says, for a notebook."""
    table = tidy(result, MAIN_EFFECTS, Interval(is_quick=True), with_details=not isinstance(result, BayesResult))
    header, *body = _rows(result, table, Interval(), is_full=False)
    about = "<br>".join(f"<b>{name}:</b> {html.escape(text)}" for name, text in facts(result).items())
    notes = "".join(f"<p>{html.escape(verdict)}</p>" for verdict in _brief_notes(result, Interval()))
    estimates = pd.DataFrame(body, columns=header).to_html(index=False, border=0)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{title(result)}</b><br>{about}</p>{estimates}{notes}</div>'
    )


def describe_eb(table: pd.DataFrame) -> str:
    summary = differences(table)
    rows = [
        [f"{group}: {term}", *(rounded(value, row["fb_sd"] / 10) for value in row)]
        for (group, term), row in summary.iterrows()
    ]
    names = ["", "FB mean - EB mode", "skewness", "uncertainty", "largest", "FB sd", "EB sd", "mode se"]
    parts = (summary[["skewness", "uncertainty"]].div(summary["fb_sd"], axis=0)).sum()
    share = parts["skewness"] / parts.sum() if parts.sum() else 0
    reading = (
        "Averages over groups, of absolute differences and of spreads. Skewness parts the EB mean from the EB mode. "
        "Uncertainty in the parameters (with the priors and Monte Carlo error) parts the FB mean from the EB mean. "
        f"Here {share:.0%} of the difference is skewness and {1 - share:.0%} is uncertainty."
    )
    return "\n".join(
        ["Fully Bayesian (FB) against empirical Bayes (EB)", *aligned([names, *rows]), textwrap.fill(reading, _WIDTH)]
    )
