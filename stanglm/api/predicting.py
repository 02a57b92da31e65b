"""What both kinds of fit predict."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import pandas as pd

from stanglm.api.answers import noted
from stanglm.api.data import load_table
from stanglm.executors import Workers
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import Result
from stanglm.prediction import prediction
from stanglm.prediction.averages import Population, average
from stanglm.prediction.conditional_effects import conditional_effects
from stanglm.prediction.contrasts import Method
from stanglm.prediction.grids import as_names, balanced_values
from stanglm.prediction.marginal_effects import marginal_effects
from stanglm.prediction.marginal_means import contrast, marginal_means
from stanglm.prediction.prediction import Request
from stanglm.prediction.predictor import Include
from stanglm.prediction.residuals import residuals
from stanglm.summaries import ranking
from stanglm.summaries.hypothesis import hypothesis
from stanglm.validation.elpd import Elpd
from stanglm.validation.kfold import kfold

_TREATMENTS = {
    "zero": "For a typical group, whose effects are zero.",
    "marginal": "Averaged over the population of groups.",
}


class Predictions:
    """`groups` says what becomes of the group effects: each group's own ("conditional"), "zero" for the typical
    group, or "marginal" for the average over the population of groups. `include` names the grouping factors, or
    maps them to terms, that keep their own effects while the rest are zero or averaged over."""

    _result: Result
    _table: pd.DataFrame

    def _new(self, newdata: Any) -> pd.DataFrame | None:
        return None if newdata is None else load_table(newdata, self._result.model.spec)

    def _held(self, factor: Sequence[str] | str, by: Sequence[str] | str | None, at: Mapping[str, Any] | None) -> str:
        given = [*as_names(factor), *as_names(by), *(at or {})]
        values = balanced_values(self._result.model, [], None)
        held = [
            f"{name} = {each[0]:.4g}"
            for name, each in values.items()
            if name not in given and len(each) == 1 and isinstance(each[0], float)
        ]
        return f"Held at the mean: {', '.join(held)}." if held else ""

    def _treated(self, groups: str, kind: str = "mean") -> str:
        """Only where the choice changes the answer."""
        model = self._result.model
        if not model.groups or kind == "linear" or model.family.has_linear_mean:
            return ""
        return _TREATMENTS.get(groups, "")

    def predict(
        self,
        newdata: Any = None,
        kind: str = "mean",
        groups: str = "conditional",
        *,
        include: Include = None,
        level: float = 0.95,
        interval: str = "central",
        seed: int | None = None,
    ) -> pd.DataFrame:
        """One row for each input row, on its index, and NaN where a value is missing.

        `kind` is the "linear" predictor, the "mean" (a probability, for binomial models) or a new "response".
        A group that was not fitted gets effects drawn from the population; `attrs["new_groups"]` counts them.

        >>> ml.predict({"Days": [0, 9], "Subject": [308, 308]})["estimate"].round(1).tolist()
        [253.7, 430.7]
        """
        return prediction.predict(
            self._result, self._new(newdata), Request(kind, groups, include, seed), Interval(level, interval)
        )

    def predict_draws(
        self,
        newdata: Any = None,
        kind: str = "mean",
        groups: str = "conditional",
        *,
        include: Include = None,
        draws: int | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The draws behind `predict`, or `draws` of them: a row for each draw and a column for each input row.

        >>> fb.predict_draws(kind="response", draws=50).shape
        (50, 180)
        """
        return prediction.prediction_draws(
            self._result, self._new(newdata), Request(kind, groups, include, seed), draws
        )

    def residuals(self, kind: str = "response") -> pd.Series:
        """On the "response" scale (a proportion, for binomial models), or as "pearson" or "deviance" residuals.

        >>> print(ml.residuals().iloc[0].round(1))
        -4.1
        """
        return residuals(self._result, kind)

    def conditional_effects(
        self,
        predictors: Sequence[str] | str,
        at: Mapping[str, Any] | None = None,
        groups: str = "zero",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The mean over a grid of one or two predictors. The others stay at their means or first levels, or `at`.

        >>> ml.conditional_effects("Days", at={"Days": [0, 9]})["estimate"].round(1).tolist()
        [251.4, 345.6]
        """
        table = conditional_effects(self._result, predictors, at, Request(groups=groups), Interval(level))
        return noted(table, level, self._treated(groups))

    def marginal_means(
        self,
        factor: Sequence[str] | str,
        by: Sequence[str] | str | None = None,
        at: Mapping[str, Any] | None = None,
        kind: str = "mean",
        groups: str = "zero",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The mean at each level, with equal weight for the other factors' levels and numbers at their means or `at`.

        >>> ml.marginal_means("Days", at={"Days": [0, 9]})["estimate"].round(1).tolist()
        [251.4, 345.6]
        """
        request, interval = Request(kind, groups), Interval(level)
        table = marginal_means(self._result, as_names(factor), as_names(by), at, request, interval)
        return noted(table, level, self._held(factor, by, at), self._treated(groups, kind))

    def contrast(
        self,
        factor: Sequence[str] | str,
        by: Sequence[str] | str | None = None,
        method: Method = "pairwise",
        adjust: str = "tukey",
        at: Mapping[str, Any] | None = None,
        kind: str = "mean",
        groups: str = "zero",
        level: float = 0.95,
        ratio: bool = False,
    ) -> pd.DataFrame:
        """Differences of `marginal_means`, each a later level less an earlier one; or a numeric predictor's slopes.

        `method` is "pairwise", "reference", "consecutive", or a dictionary of each contrast's weights. For ML fits,
        `adjust` is "tukey", "holm", "bonferroni" or "none", and applies within each level of `by`.

        >>> print(ml.contrast("Days").loc[0, "estimate"].round(2))
        10.47
        """
        names, request = (as_names(factor), as_names(by)), Request(kind, groups)
        table = contrast(self._result, *names, at, method, adjust, ratio, request, Interval(level))
        return noted(table, level, self._held(factor, by, at), self._treated(groups, kind))

    def _population(self, newdata: Any, by: Sequence[str] | str | None, weights: Any) -> Population:
        table = self._table if newdata is None else self._new(newdata)
        return Population(self._result.model, table, newdata is None, as_names(by), weights)

    def average(
        self,
        newdata: Any = None,
        by: Sequence[str] | str | None = None,
        weights: Any = None,
        kind: str = "mean",
        groups: str = "conditional",
        level: float = 0.95,
        *,
        include: Include = None,
    ) -> pd.DataFrame:
        """Predictions averaged over rows, within each level of `by`. `weights` names a column, or gives the numbers.

        >>> ml.average(by="Days")["estimate"].round(1).tolist()[:2]
        [251.4, 261.9]
        """
        population = self._population(newdata, by, weights)
        return noted(average(self._result, population, Request(kind, groups, include), Interval(level)), level)

    def marginal_effects(
        self,
        predictor: str,
        values: Sequence[Any] | None = None,
        groups: str = "marginal",
        level: float = 0.95,
        *,
        by: Sequence[str] | str | None = None,
        newdata: Any = None,
        weights: Any = None,
        ratio: bool = False,
    ) -> pd.DataFrame:
        """The change in `average` per unit, or from the first value to each other, as a difference or a `ratio`.

        >>> print(ml.marginal_effects("Days", [0, 7]).loc[0, "estimate"].round(1))
        73.3
        """
        population, request = self._population(newdata, by, weights), Request(groups=groups)
        table = marginal_effects(self._result, predictor, values, population, ratio, request, Interval(level))
        return noted(table, level, self._treated(groups))

    def hypothesis(self, statement: str | Sequence[str], level: float = 0.95) -> Any:
        """A statement's posterior probability, or for ML fits its test, with the difference of its sides.

        Parameters go by their names in `draws`, in back-quotes if they are not plain. A list gives a row for each.

        >>> print(fb.hypothesis("Days > `sd__Days[Subject]`")["probability"].round(1))
        1.0
        """
        return hypothesis(self._result, statement, Interval(level))

    def ranks(self, group: str | None = None, term: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Each group's mean rank, with an interval and its chances of being highest and lowest. Rank 1 is highest.

        >>> ml.ranks(term="Days").index[0]
        '308'
        """
        return ranking.ranks(self._result, group, term, Interval(level))

    def difference(
        self, first: object, second: object, group: str | None = None, term: str | None = None, level: float = 0.95
    ) -> pd.Series:
        """One group's effect less another's, and the probability that this is positive.

        >>> print(ml.difference(308, 309, term="Days")["estimate"].round(1))
        17.8
        """
        return ranking.difference(self._result, first, second, group, term, Interval(level))

    def kfold(
        self,
        folds: int = 10,
        group: str | None = None,
        seed: int = 0,
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        executor: Executor | None = None,
    ) -> Elpd:
        """Cross-validation by refitting, leaving out rows or a factor's whole groups.

        The refits run on local `workers`, a Dask `scheduler` or any `executor`, with the same result on each.

        >>> len(ml.kfold(6, group="Subject", workers=1).pointwise)
        18
        """
        return kfold(self._result, folds, group, seed, Workers(workers, scheduler, executor))
