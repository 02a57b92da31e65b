"""Plots of the draws and how well they mixed."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from stanglm.arrays import Array
from stanglm.bayes.diagnostics import LARGEST_RHAT, SMALLEST_ESS
from stanglm.report.plots.style import BLUE, COLOURS, GREY, ORANGE, caption, density, legend, panels, title

_KINDS = {"fixed": "coefficients", "ran_pars": "SDs and correlations", "ran_vals": "group effects"}


def trace(figure: Figure, draws: Mapping[str, Array], chains: int) -> None:
    for panel, (name, values) in zip(panels(figure, len(draws), 2, 4.6, 1.6), draws.items()):
        for chain, series in enumerate(values.reshape(chains, -1)):
            panel.plot(series, color=COLOURS[chain % len(COLOURS)], linewidth=0.35, alpha=0.65)
        panel.margins(x=0)
        title(panel, name)
    caption(figure, "Draw (one colour for each chain)")


def densities(figure: Figure, draws: Mapping[str, Array], level: float) -> None:
    for panel, (name, values) in zip(panels(figure, len(draws), 3, 3, 1.8), draws.items()):
        x, height = density(values)
        low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2])
        panel.plot(x, height, color=BLUE, linewidth=1.2)
        panel.fill_between(x, height, where=(x >= low) & (x <= high), color=BLUE, alpha=0.2, linewidth=0)
        panel.vlines(values.mean(), 0, np.interp(values.mean(), x, height), color=BLUE, linewidth=1.2)
        panel.set(yticks=[], ylim=(0, None))
        panel.spines["left"].set_visible(False)
        title(panel, name)
    caption(figure, f"Posterior density, with its mean and central {level:.0%} interval")


def mixing(figure: Figure, table: pd.DataFrame, draws: int) -> None:
    """Every parameter's R-hat against its effective sample size."""
    for panel, measure in zip(panels(figure, 2, 2, 4.2, 3.2), ("bulk", "tail")):
        for (effect, label), colour in reversed(list(zip(_KINDS.items(), (BLUE, ORANGE, GREY)))):
            if len(part := table[table["effect"] == effect]):
                size = 6 if len(part) > 200 else 18
                panel.scatter(
                    part[f"ess_{measure}"] / draws, part["rhat"], size, colour, label=label, linewidths=0, alpha=0.8
                )
        panel.axhline(LARGEST_RHAT, color=GREY, linestyle="--", linewidth=0.8)
        panel.axvline(SMALLEST_ESS / draws, color=GREY, linestyle="--", linewidth=0.8)
        panel.set(xlabel=f"Effective draws per draw ({measure})", ylabel="R-hat", xlim=(0, None))
    legend(panel, loc="lower right", bbox_to_anchor=(1, 1), ncols=3)
