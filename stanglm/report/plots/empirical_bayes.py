"""Fully Bayesian against empirical Bayes."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special

from stanglm.arrays import Array
from stanglm.report.plots.style import BLUE, GREEN, GREY, ORANGE, density, legend, panels, title


def all_groups(figure: Figure, table: pd.DataFrame) -> None:
    parts = list(table.groupby(["group", "term"], sort=False))
    for panel, ((group, term), part) in zip(panels(figure, len(parts), 3, 3.5, 3.4), parts):
        size = 5 if len(part) > 200 else 18
        panel.axline((0, 0), slope=1, color=GREY, linewidth=0.8, zorder=0)
        panel.scatter(part["fb_mean"], part["eb_mode"], size * 1.6, ORANGE, marker="x", linewidths=0.7, label="EB mode")
        panel.scatter(part["fb_mean"], part["eb_mean"], size, GREEN, linewidths=0, alpha=0.8, label="EB mean")
        panel.set(xlabel="Fully Bayesian mean", ylabel="Empirical Bayes estimate")
        title(panel, f"{group}: {term}")
        legend(panel, loc="upper left", markerscale=np.sqrt(18 / size))


def one_group(figure: Figure, draws: Array, conditional: pd.DataFrame, row: pd.Series, level: float) -> None:
    (panel,) = panels(figure, 1, width=5.8, height=3.8)
    x, height = density(draws)
    value, eb_height = conditional["value"].to_numpy(), conditional["density"].to_numpy()
    panel.fill_between(x, height, color=BLUE, alpha=0.15, linewidth=0)
    panel.plot(x, height, color=BLUE, label="fully Bayesian posterior")
    panel.plot(value, eb_height, color=GREEN, label="conditional on the ML estimates")
    tails = np.array([1 - level, 1 + level]) / 2
    cumulative = (np.cumsum(eb_height) - eb_height / 2) / eb_height.sum()
    estimates = {
        "FB mean": (row["fb_mean"], np.quantile(draws, tails), BLUE),
        "EB mean": (row["eb_mean"], np.interp(tails, cumulative, value), GREEN),
        "EB mode": (row["eb_mode"], row["eb_mode"] + special.ndtri(tails) * row["eb_mode_se"], ORANGE),
    }
    peak = max(height.max(), eb_height.max())
    places = -peak * np.array([0.1, 0.19, 0.28])
    for place, (centre, bounds, colour) in zip(places, estimates.values()):
        panel.hlines(place, *bounds, color=colour, linewidth=1.6)
        panel.plot(centre, place, "o", color=colour, markersize=5)
    panel.axhline(0, color=GREY, linewidth=0.6)
    panel.set_yticks(places, [f"{name} {centre:.3g}" for name, (centre, _, _) in estimates.items()])
    felt = value[eb_height > 1e-3 * eb_height.max()]
    panel.set(
        xlim=(min(x[0], felt[0]), max(x[-1], felt[-1])),
        ylim=(-0.35 * peak, 1.25 * peak),
        xlabel=f"Effect, with {level:.0%} intervals",
    )
    panel.spines["left"].set_visible(False)
    panel.tick_params(left=False)
    title(panel, f"{row['group']} {row['level']}: {row['term']}")
    legend(panel, loc="upper right")
