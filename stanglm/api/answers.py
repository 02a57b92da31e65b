"""The tables that means, contrasts and averages come in."""

from typing import Any

import pandas as pd


class _Plotter(pd.plotting.PlotAccessor):
    def __call__(self, *arguments: Any, ax: Any = None, **options: Any) -> Any:
        if arguments or options:
            return super().__call__(*arguments, ax=ax, **options)
        from stanglm.api.plotting import drawn
        from stanglm.report.plots.estimates import answers

        return drawn(answers, self._parent, ax=ax)


class Answers(pd.DataFrame):
    """Labels and then estimates. `plot()` draws them with their intervals; given arguments, it is pandas' own."""

    @property
    def plot(self) -> _Plotter:
        return _Plotter(self)
