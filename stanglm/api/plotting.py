"""`fit.plot`. matplotlib is loaded only when a plot is asked for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stanglm.arrays import Array
from stanglm.errors import StanglmError, require_choice
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import BayesResult, Result
from stanglm.model import limits
from stanglm.model.labels import ALL_EFFECTS
from stanglm.model.matrices import INTERCEPT
from stanglm.prediction.grids import as_names
from stanglm.report.plots import chains, estimates, figures, residuals
from stanglm.summaries.posterior import draws_frame
from stanglm.summaries.tidy import tidy
from stanglm.validation.checks import Checks


def drawn(draw: Callable[..., None], *arguments: Any, ax: Any = None) -> Figure:
    from matplotlib import pyplot

    if ax is not None:
        axes = list(np.ravel(ax))
        if not axes or not all(isinstance(each, Axes) for each in axes):
            raise StanglmError("ax must be matplotlib axes: one, or a list with one for each panel.")
        draw(axes, *arguments)
        return axes[0].figure
    figure = pyplot.figure()
    try:
        draw(figure, *arguments)
    except BaseException:
        pyplot.close(figure)
        raise
    if pyplot.get_backend().endswith("inline"):
        pyplot.close(figure)  # a notebook shows the returned figure, and would show an open one again
    return figure


class Plots:
    """Each method returns a matplotlib Figure, which `pyplot.show()` shows. `ax` takes your axes, one for each panel.

    >>> fb.plot.caterpillar().savefig("subjects.pdf")
    """

    def __init__(self, result: Result, table: pd.DataFrame) -> None:
        self._result, self._table = result, table

    def __repr__(self) -> str:
        return f"Choose a plot: {', '.join(f'plot.{name}()' for name in dir(Plots) if not name.startswith('_'))}."

    def __call__(self, *_: object, **__: object) -> None:
        raise StanglmError(repr(self))

    def _bayesian(self) -> BayesResult:
        if not isinstance(self._result, BayesResult):
            raise StanglmError("This plot is of posterior draws, and so needs a Bayesian fit.")
        return self._result

    def _draws(self, names: Sequence[str] | str | None, pattern: str | None) -> dict[str, Array]:
        draws = draws_frame(self._bayesian(), names, pattern)
        limits.check("parameters for one figure", draws.shape[1], 100, "Choose some with names or pattern.")
        return {name: column.to_numpy() for name, column in draws.items()}

    def trace(self, names: Sequence[str] | str | None = None, pattern: str | None = None, ax: Any = None) -> Figure:
        """Each chain's draws, of the parameters that `draws` would give.

        >>> len(fb.plot.trace(pattern="sd__").axes)
        3
        """
        return drawn(chains.trace, self._draws(names, pattern), self._bayesian().settings.chains, ax=ax)

    def density(
        self, names: Sequence[str] | str | None = None, pattern: str | None = None, level: float = 0.95, ax: Any = None
    ) -> Figure:
        """Posterior densities, of the parameters that `draws` would give.

        >>> figure = fb.plot.density("Days")
        """
        return drawn(chains.densities, self._draws(names, pattern), Interval(level).level, ax=ax)

    def mixing(self, ax: Any = None) -> Figure:
        """R-hat and the ratio of effective to actual draws, for every parameter and group effect.

        >>> figure = fb.plot.mixing()
        """
        result = self._bayesian()
        return drawn(chains.mixing, tidy(result, ALL_EFFECTS, Interval()), result.parameters.count, ax=ax)

    def intervals(
        self,
        effects: Sequence[str] | str = "fixed",
        level: float = 0.95,
        terms: Sequence[str] | str | None = None,
        ax: Any = None,
    ) -> Figure:
        """Estimates and intervals on one axis: of the `terms`, or else of all but the intercept.

        >>> figure = ml.plot.intervals()
        """
        table = tidy(self._result, effects, Interval(level), with_details=False)
        if (table["effect"] == "ran_vals").any():
            raise StanglmError("Group effects have a plot of their own: caterpillar().")
        for term in as_names(terms):
            require_choice("term", term, list(table["term"]))
        is_shown = table["term"].isin(as_names(terms)) if terms else table["term"] != INTERCEPT
        return drawn(estimates.intervals, table[is_shown] if is_shown.any() else table, level, ax=ax)

    def caterpillar(
        self, group: str | None = None, term: str | None = None, level: float = 0.95, ax: Any = None
    ) -> Figure:
        """Group effects in order, with their intervals.

        >>> figure = ml.plot.caterpillar(term="Days")
        """
        return drawn(figures.caterpillar, self._result, group, term, level, ax=ax)

    def funnel(self, group: str | None = None, term: str | None = None, ax: Any = None) -> Figure:
        """Group effects against their standard errors, with the limits within which they cannot be told from zero.

        >>> figure = ml.plot.funnel(term="Days")
        """
        table = tidy(self._result, "ran_vals", Interval(), with_details=False)
        return drawn(residuals.funnel, figures.of_groups(table, self._result, group, term), ax=ax)

    def residuals(self, seed: int = 0, ax: Any = None) -> Figure:
        """The quantile residuals that `check` tests, against normal quantiles and against the prediction.

        >>> len(ml.plot.residuals().axes)
        2
        """
        checks = Checks(self._result, seed)
        return drawn(residuals.quantile_residuals, checks.residuals, checks.predictions, ax=ax)

    def predictive_check(self, group: str | None = None, ax: Any = None) -> Figure:
        """The data beside data simulated from the fit: overall, or as the mean at each level of any factor.

        >>> figure = fb.plot.predictive_check("Subject")
        """
        return drawn(figures.predictive_check, self._result, group, self._table, ax=ax)

    def conditional_effects(
        self,
        predictors: Sequence[str] | str,
        at: Mapping[str, Any] | None = None,
        groups: str = "zero",
        level: float = 0.95,
        ax: Any = None,
    ) -> Figure:
        """The fit's `conditional_effects`, with a second predictor in colours.

        >>> figure = fb.plot.conditional_effects("Days")
        """
        return drawn(figures.conditional_effects, self._result, predictors, at, groups, level, ax=ax)
