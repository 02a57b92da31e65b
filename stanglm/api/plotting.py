"""`fit.plot`. matplotlib is loaded only when a plot is asked for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from stanglm.arrays import Array
from stanglm.errors import StanglmError
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import BayesResult, Result
from stanglm.model import limits
from stanglm.model.labels import ALL_EFFECTS
from stanglm.report.plots import chains, estimates, figures
from stanglm.summaries.posterior import draws_frame
from stanglm.summaries.tidy import tidy


def drawn(draw: Callable[..., None], *arguments: Any, ax: Any = None) -> Figure:
    from matplotlib import pyplot

    if ax is not None:
        draw(ax, *arguments)
        return ax.figure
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
    """Each method returns a matplotlib Figure.

    >>> fb.plot.caterpillar().savefig("subjects.pdf")
    """

    def __init__(self, result: Result) -> None:
        self._result = result

    def _bayesian(self) -> BayesResult:
        if not isinstance(self._result, BayesResult):
            raise StanglmError("This plot is of posterior draws, and so needs a Bayesian fit.")
        return self._result

    def _draws(self, names: Sequence[str] | str | None, pattern: str | None) -> dict[str, Array]:
        draws = draws_frame(self._bayesian(), names, pattern)
        limits.check("parameters for one figure", draws.shape[1], 100, "Choose some with names or pattern.")
        return {name: column.to_numpy() for name, column in draws.items()}

    def trace(self, names: Sequence[str] | str | None = None, pattern: str | None = None) -> Figure:
        """Each chain's draws, of the parameters that `draws` would give.

        >>> len(fb.plot.trace(pattern="sd__").axes)
        3
        """
        return drawn(chains.trace, self._draws(names, pattern), self._bayesian().settings.chains)

    def density(
        self, names: Sequence[str] | str | None = None, pattern: str | None = None, level: float = 0.95
    ) -> Figure:
        """Posterior densities, of the parameters that `draws` would give.

        >>> figure = fb.plot.density("Days")
        """
        return drawn(chains.densities, self._draws(names, pattern), Interval(level).level)

    def mixing(self) -> Figure:
        """R-hat and the ratio of effective to actual draws, for every parameter and group effect.

        >>> figure = fb.plot.mixing()
        """
        result = self._bayesian()
        return drawn(chains.mixing, tidy(result, ALL_EFFECTS, Interval()), result.parameters.count)

    def intervals(self, effects: Sequence[str] | str = "fixed", level: float = 0.95) -> Figure:
        """Estimates and intervals on one axis.

        >>> figure = ml.plot.intervals()
        """
        table = tidy(self._result, effects, Interval(level), with_details=False)
        if (table["effect"] == "ran_vals").any():
            raise StanglmError("Group effects have a plot of their own: caterpillar().")
        return drawn(estimates.intervals, table, level)

    def caterpillar(self, group: str | None = None, term: str | None = None, level: float = 0.95) -> Figure:
        """Group effects in order, with their intervals.

        >>> figure = ml.plot.caterpillar(term="Days")
        """
        return drawn(figures.caterpillar, self._result, group, term, level)

    def predictive_check(self, group: str | None = None) -> Figure:
        """The data beside data simulated from the fit: overall, or as the means of a grouping factor's groups.

        >>> figure = fb.plot.predictive_check("Subject")
        """
        return drawn(figures.predictive_check, self._result, group)

    def conditional_effects(
        self,
        predictors: Sequence[str] | str,
        at: Mapping[str, Any] | None = None,
        groups: str = "zero",
        level: float = 0.95,
    ) -> Figure:
        """The fit's `conditional_effects`, with a second predictor in colours.

        >>> figure = fb.plot.conditional_effects("Days")
        """
        return drawn(figures.conditional_effects, self._result, predictors, at, groups, level)
