"""The tables that means, contrasts, averages and checks come in."""

import html
import textwrap
from typing import Any

import pandas as pd

from stanglm.fitting.intervals import ESTIMATE_COLUMNS


class _Plotter(pd.plotting.PlotAccessor):
    def __call__(self, *arguments: Any, ax: Any = None, **options: Any) -> Any:
        if arguments or options or not set(ESTIMATE_COLUMNS) <= set(self._parent):
            return super().__call__(*arguments, ax=ax, **options)
        from stanglm.api.plotting import drawn
        from stanglm.report.plots.estimates import answers

        return drawn(answers, self._parent, ax=ax)


class Answers(pd.DataFrame):
    """Labels and then estimates. `plot()` draws them with their intervals; given arguments, it is pandas' own.

    It prints with `attrs["note"]`, which says what was held fixed.
    """

    @property
    def _constructor(self) -> type[Answers]:
        return Answers

    @property
    def plot(self) -> _Plotter:
        return _Plotter(self)

    def __repr__(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            return f"{super().__repr__()}\n{textwrap.fill(self.attrs.get('note', ''), 110)}".rstrip()

    def _repr_html_(self) -> str | None:
        with pd.option_context("display.max_colwidth", None):
            table = super()._repr_html_()
        return table and f"{table}<p>{html.escape(self.attrs.get('note', ''))}</p>"


def noted(table: pd.DataFrame, level: float, *sentences: str) -> Answers:
    answers = Answers(table)
    answers.attrs |= {"level": level, "note": " ".join(filter(None, sentences))}
    return answers
