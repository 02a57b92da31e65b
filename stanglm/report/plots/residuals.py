"""Plots of quantile residuals, and of group effects against their precision."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special

from stanglm.arrays import Array
from stanglm.report.plots.style import BLUE, GREY, ORANGE, line, panels, title

_MOST_POINTS = 5000


def quantile_residuals(figure: Figure, residuals: Array, predictions: Array) -> None:
    normal, against = panels(figure, 2, width=3.6, height=3.2)
    some = np.unique(np.linspace(0, len(residuals) - 1, _MOST_POINTS).astype(int))
    normal.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    normal.plot(special.ndtri((some + 0.5) / len(residuals)), np.sort(residuals)[some], ".", color=BLUE, markersize=3)
    normal.set(xlabel="Normal quantile", ylabel="Quantile residual")
    against.plot(predictions[some], residuals[some], ".", color=BLUE, markersize=3, alpha=0.5)
    bins = np.array_split(np.argsort(predictions), int(np.clip(len(residuals) // 40, 1, 12)))
    for share in (0.25, 0.5, 0.75):
        against.axhline(special.ndtri(share), color=GREY, linewidth=0.8)
        against.plot(
            *np.transpose([(predictions[b].mean(), np.quantile(residuals[b], share)) for b in bins]), color=ORANGE
        )
    against.set(xlabel="Linear predictor", ylabel="Quantile residual, with its quartiles")


def funnel(figure: Figure, table: pd.DataFrame) -> None:
    """Up to ten groups furthest outside the limits are named."""
    parts = list(table.groupby(["group", "term"], sort=False))
    for panel, ((group, term), part) in zip(panels(figure, len(parts), 3, 4, 3.2), parts):
        title(panel, f"{group}: {term}")
        errors = np.array([0, part["std_error"].max() * 1.1 or 1])
        panel.plot(np.outer(errors, [-1.96, 0, 1.96]), errors, color=GREY, linewidth=0.8)
        panel.plot(part["estimate"], part["std_error"], "o", color=BLUE, markersize=3)
        distances = (part["estimate"] / part["std_error"]).abs()
        panel.set(xlabel="Effect", ylabel="Standard error", ylim=errors[::-1])
        _name_points(panel, part.loc[distances[distances > 1.96].nlargest(10).index])


def _name_points(panel: Any, table: pd.DataFrame) -> None:
    """A name that would touch an earlier one is left out."""
    taken: list[float] = []
    for row in table.itertuples():
        if all(abs(row.estimate - other) > np.ptp(panel.get_xlim()) / 25 for other in taken):
            taken.append(row.estimate)
            place = row.estimate, row.std_error
            panel.annotate(
                line(row.level, 14), place, (0, 4), textcoords="offset points", fontsize=7, rotation=90, ha="center"
            )
