"""What the plots share."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage

from stanglm.arrays import Array
from stanglm.errors import StanglmError, counted

# Okabe and Ito's colours, which stay distinct under colour blindness.
BLUE, ORANGE, GREEN, PINK, GREY, INK = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#9A9A9A", "#222222"
COLOURS = (BLUE, ORANGE, GREEN, PINK, "#E69F00", "#56B4E9", INK)


def text(label: object, width: int = 40) -> str:
    """A label from the data, with its dollars kept from matplotlib's mathematics."""
    return textwrap.fill(str(label), width, max_lines=3).replace("$", r"\$")


def line(label: object, width: int = 40) -> str:
    """As `text`, but on one line, for labels that stand close. A long one loses its middle."""
    words = " ".join(str(label).split())
    return text(words if len(words) <= width else f"{words[: width // 2]}…{words[-(width // 2) + 1 :]}", width)


def panels(
    figure: Figure | Sequence[Axes], count: int, columns: int = 3, width: float = 3.2, height: float = 2.4
) -> list[Any]:
    if not isinstance(figure, Figure):  # the user's own axes, which keep their size and style
        if count != len(figure):
            raise StanglmError(
                f"This plot has {counted(count, 'panel')}, and `ax` holds {len(figure)}. Give an axes for each, or "
                "choose one term or parameter."
            )
        return list(figure)
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure.set_layout_engine("constrained")
    figure.set_size_inches(width * columns, height * rows)
    axes = [figure.add_subplot(rows, columns, position + 1) for position in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
        for label in (panel.xaxis.label, panel.yaxis.label):
            label.set_fontsize(9)
    return axes


def label_places(panel: Any, labels: Sequence[object], first: int = 0) -> None:
    """Along the x axis, turned upright if they would not fit side by side."""
    names = [str(label) for label in labels]
    room = 11 * panel.figure.get_figwidth() * panel.get_position().width / len(names)  # in characters
    is_upright = min(max(map(len, names)), 14) > room
    shown = [line(name, 20) if is_upright else text(name, 14) for name in names]
    panel.set_xticks(np.arange(len(names)) + first, shown, rotation=90 * is_upright)


def title(panel: Any, label: object) -> None:
    panel.set_title(text(label), fontsize=9, loc="left")


def caption(figure: Figure | Sequence[Axes], words: str) -> None:
    """Under all the panels."""
    if isinstance(figure, Figure):
        figure.supxlabel(words, fontsize=9)
    else:
        figure[-1].set_xlabel(words)


def legend(panel: Any, **options: Any) -> None:
    panel.legend(frameon=False, fontsize=8, title_fontsize=8, **options)


def density(draws: Array, points: int = 200, limits: tuple[float, float] | None = None) -> tuple[Array, Array]:
    """A kernel estimate, reflected at its ends so that it stays true at a boundary such as an SD's zero."""
    low, high = limits or np.quantile(draws, [0.0005, 0.9995])
    counts, edges = np.histogram(draws, points, (low, high))
    step = edges[1] - edges[0]
    spread = min(draws.std(), np.subtract(*np.quantile(draws, [0.75, 0.25])) / 1.34) or step
    smooth = ndimage.gaussian_filter1d(counts / (len(draws) * step), 1.06 * spread * len(draws) ** -0.2 / step)
    return edges[:-1] + step / 2, smooth
