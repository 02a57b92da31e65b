"""Predictive checks: the data beside data simulated from the fit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stanglm.arrays import Array
from stanglm.model.model import Model
from stanglm.report.plots.style import BLUE, INK, density, label_places, legend, panels, text

_MOST_LABELS = 30
_MOST_GROUPS = 200


def _observed_against(panel: Any, x: Array, observed: Array, simulated: Array) -> None:
    """`simulated` is (points, draws)."""
    low, middle, high = np.quantile(simulated, [0.05, 0.5, 0.95], axis=1)
    is_crowded = len(x) > 100
    panel.vlines(x, low, high, color=BLUE, alpha=0.4, linewidth=np.clip(170 / len(x), 0.2, 5), label="simulated, 90%")
    if not is_crowded:
        panel.plot(x, middle, "_", color=BLUE, markersize=7)
    panel.plot(x, observed, "o", color=INK, markersize=1.2 if is_crowded else 3.5, label="observed")
    _legend_above(panel)


def _legend_above(panel: Any) -> None:
    legend(panel, loc="lower right", bbox_to_anchor=(1, 1), ncols=2)


def _means(codes: Array, values: Array, model: Model) -> Array:
    totals = np.column_stack(
        [np.bincount(codes, model.observations.weights * column) for column in values.reshape(len(values), -1).T]
    )
    return totals / np.bincount(codes, model.counts)[:, None]


def overall(figure: Figure, model: Model, simulated: Array, linear: Array) -> None:
    """`simulated` is (rows, draws), and `linear` is each row's predicted value from the fixed part alone."""
    (panel,) = panels(figure, 1, width=5.6, height=3.4)
    name, y = text(model.formula.response.label, 60), model.y
    if model.categories:
        counts = [(values == model.scores[:, None]) @ model.counts for values in (model.as_numbers(y), *simulated.T)]
        _observed_against(panel, np.arange(len(model.categories)), counts[0], np.array(counts[1:]).T)
        label_places(panel, model.categories)
        panel.set(xlabel=name, ylabel="Rows")
    elif not model.family.support.is_discrete:
        limits = min(y.min(), np.quantile(simulated, 0.001)), max(y.max(), np.quantile(simulated, 0.999))
        for draw, values in enumerate(simulated.T[:: max(1, simulated.shape[1] // 50)]):
            panel.plot(
                *density(values, limits=limits),
                color=BLUE,
                alpha=0.2,
                linewidth=0.6,
                label=None if draw else "simulated",
            )
        panel.plot(*density(y, limits=limits), color=INK, label="observed")
        panel.set(xlabel=name, ylabel="Density", ylim=(0, None))
        _legend_above(panel)
    elif not model.family.support.has_successes:
        top = int(min(max(np.quantile(y, 0.97), 3), 1e9))
        width = -(-top // 25)
        counts = [
            np.bincount((np.minimum(v, top) // width).astype(int), model.counts, minlength=top // width + 1)
            for v in (y, *simulated.T)
        ]
        _observed_against(panel, np.arange(len(counts[0])) * width, counts[0], np.array(counts[1:]).T)
        bins = f", in bins of {width}" if width > 1 else ""
        panel.set(xlabel=f"{name}{bins} (the last holds all larger counts)", ylabel="Rows")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        # A binary outcome's overall share always fits, so the check is by row, or by tenths of the prediction.
        is_by_row = model.nobs <= 100 and model.trials.min() > 1
        tenths = np.unique(np.searchsorted(np.quantile(linear, np.arange(1, 10) / 10), linear), return_inverse=True)[1]
        codes = np.arange(model.nobs) if is_by_row else tenths
        observed = _means(codes, y, model)[:, 0]
        _observed_against(panel, np.arange(len(observed)) + 1, observed, _means(codes, simulated, model))
        panel.set(
            xlabel="Row" if is_by_row else "Rows binned from lowest to highest fixed-part prediction",
            ylabel="Share of successes",
        )
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))


def by_group(figure: Figure, model: Model, name: str, labels: pd.Categorical, simulated: Array) -> None:
    """Each group's mean or, if there are many, the distribution of their means."""
    (panel,) = panels(figure, 1, width=6.4, height=3.4)
    codes, size = labels.codes, len(labels.categories)
    observed, drawn = (_means(codes, values, model) for values in (model.as_numbers(model.y), simulated))
    outcome = (
        "Share of successes" if model.family.support.has_successes else f"Mean {text(model.formula.response.label)}"
    )
    if size > _MOST_GROUPS:
        edges = np.linspace(observed.min(), observed.max() + 1e-9, 16)
        counts = [np.histogram(np.clip(means, edges[0], edges[-1]), edges)[0] for means in (observed[:, 0], *drawn.T)]
        _observed_against(panel, (edges[1:] + edges[:-1]) / 2, counts[0], np.array(counts[1:]).T)
        panel.set(xlabel=f"{outcome}, by {text(name)}", ylabel="Groups")
        return
    order, x = np.argsort(drawn.mean(axis=1), kind="stable"), np.arange(size) + 1
    _observed_against(panel, x, observed[order, 0], drawn[order])
    panel.set(xlabel=f"{text(name)}, in order of the simulated mean", ylabel=outcome)
    if size <= _MOST_LABELS:
        label_places(panel, [labels.categories[code] for code in order], first=1)
