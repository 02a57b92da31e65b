"""Plots of estimates with their intervals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from stanglm.fitting.intervals import ESTIMATE_COLUMNS
from stanglm.model import limits
from stanglm.report.plots.style import BLUE, COLOURS, GREY, INK, label_places, line, panels, text, title

_MOST_LABELS = 100
_MOST_ROWS = 300


def _forest(panel: Any, table: pd.DataFrame, labels: list[str], null: float | None = 0, width: int = 60) -> None:
    places = np.arange(len(table))[::-1]
    if null is not None:
        panel.axvline(null, color=GREY, linewidth=0.8)
    panel.hlines(places, table["conf_low"], table["conf_high"], color=BLUE, linewidth=1.3)
    panel.plot(table["estimate"], places, "o", color=BLUE, markersize=4)
    panel.set_yticks(places, [line(label, width) for label in labels])
    panel.set_ylim(-0.7, len(table) - 0.3)


def intervals(figure: Figure, table: pd.DataFrame, level: float) -> None:
    (panel,) = panels(figure, 1, width=6, height=0.9 + 0.24 * len(table))
    _forest(panel, table, [f"{g}: {t}" if isinstance(g, str) else t for g, t in zip(table["group"], table["term"])])
    panel.set_xlabel(f"Estimate and {level:.0%} interval")


def answers(figure: Figure, table: pd.DataFrame) -> None:
    """Curves along a first label with many numbers, and otherwise a line for each row."""
    labels = table.iloc[:, : table.columns.get_loc("estimate")]
    varying = [name for name in labels if labels[name].nunique() > 1] or list(labels)[:2]
    if len(varying) in (1, 2) and labels[varying[0]].dtype.kind == "f" and labels[varying[0]].nunique() > 12:
        conditional_effects(figure, table[[*varying, *ESTIMATE_COLUMNS]], len(varying), False, "Estimate")
        return
    limits.check("rows for one figure", len(table), _MOST_ROWS)
    (panel,) = panels(figure, 1, width=6, height=0.9 + 0.24 * len(table))
    null = float(table["contrast"].astype(str).str.contains(" / ").all()) if "contrast" in labels else None
    shown = labels[varying].map(lambda value: f"{value:.4g}" if isinstance(value, float) else str(value))
    _forest(panel, table, [", ".join(row) for row in shown.to_numpy()], null)
    panel.set(xlabel="Estimate and interval", ylabel=text(", ".join(varying)))


def caterpillar(figure: Figure, table: pd.DataFrame, level: float) -> None:
    """Few groups are named. Many are drawn by rank, as a band."""
    parts = list(table.groupby(["group", "term"], sort=False))
    named = max((len(part) for _, part in parts if len(part) <= _MOST_LABELS), default=0)
    inches = 3.4 + 0.06 * min(table["level"].str.len().max(), 40), max(3, 1 + 0.17 * named)
    for panel, ((group, term), part) in zip(panels(figure, len(parts), 3, *inches), parts):
        part = part.sort_values("estimate", ascending=False, kind="stable")
        title(panel, f"{group}: {term}")
        if len(part) <= _MOST_LABELS:
            _forest(panel, part, part["level"].tolist(), width=40)
            panel.set_xlabel(f"Effect and {level:.0%} interval")
            continue
        ranks = np.arange(1, len(part) + 1)
        width = float(np.clip(170 / len(part), 0.12, 1.2))
        panel.hlines(ranks, part["conf_low"], part["conf_high"], color=BLUE, linewidth=width, alpha=0.55)
        panel.axvline(0, color=GREY, linewidth=0.8)
        panel.plot(part["estimate"], ranks, color=INK, linewidth=1.2)
        panel.set(
            xlabel=f"Effect and {level:.0%} interval", ylabel=f"Rank among {len(part):,}", ylim=(len(part) + 1, 0)
        )


def conditional_effects(figure: Figure, table: pd.DataFrame, count: int, is_discrete: bool, outcome: str) -> None:
    """The first `count` columns of the table are the predictors."""
    (panel,) = panels(figure, 1, width=5.2, height=3.4)
    first = table.columns[0]
    parts = list(table.groupby(table.columns[1], sort=False)) if count == 2 else [("", table)]
    handles = []
    for position, (_, part) in enumerate(parts):
        colour = COLOURS[position % len(COLOURS)]
        if is_discrete:
            x = np.arange(len(part)) + (position - (len(parts) - 1) / 2) * min(0.12, 0.7 / len(parts))
            panel.vlines(x, part["conf_low"], part["conf_high"], color=colour, linewidth=1.3)
            handles += panel.plot(x, part["estimate"], "o", color=colour, markersize=5)
            label_places(panel, part[first].tolist())
            panel.set_xlim(-0.5, len(part) - 0.5)
        else:
            panel.fill_between(part[first], part["conf_low"], part["conf_high"], color=colour, alpha=0.18, linewidth=0)
            handles += panel.plot(part[first], part["estimate"], color=colour)
    panel.set(xlabel=text(first), ylabel=text(outcome, 50))
    if count == 2:
        labels = [text(f"{value:.3g}" if isinstance(value, float) else value) for value, _ in parts]
        is_own = isinstance(figure, Figure)
        (figure if is_own else panel).legend(
            handles,
            labels,
            title=text(table.columns[1]),
            loc="outside right upper" if is_own else "best",
            frameon=False,
            fontsize=8,
            title_fontsize=8,
        )
