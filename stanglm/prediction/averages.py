"""Predictions averaged over real rows: the fitted ones, or those of a population."""

from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError, require_choice
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import Result
from stanglm.model.columns import row_name
from stanglm.model.model import Model
from stanglm.model.rows import Rows
from stanglm.prediction.answers import Part, answers, means_part
from stanglm.prediction.prediction import Request, announce_new_groups
from stanglm.prediction.predictor import Treatment
from stanglm.prediction.sums import shares, weighted_sums


class Population:
    """Rows, and each one's share in its cell of `by`. `weights` is a column's name, or a number for each row."""

    def __init__(self, model: Model, table: pd.DataFrame, is_fitted: bool, by: list[str], weights: Any) -> None:
        self.model = model
        for name in [*by, *[weights] * isinstance(weights, str)]:
            require_choice("column", name, list(table.columns))
        sizes = _sizes(table, table[weights] if isinstance(weights, str) else weights)
        if is_fitted:
            table, sizes = table[model.is_used], model.counts if weights is None else sizes[model.is_used]
            table = table.assign(**{name: column.array for name, column in model.frame.items()})
        self.table = table
        _refuse_gaps(
            table, table[by].notna().all(axis=1).to_numpy() & np.isfinite(sizes) & (sizes >= 0), "weight or `by`"
        )
        cells = table.groupby(by, observed=True).ngroup().to_numpy() if by else np.zeros(len(table), dtype=np.intp)
        if not len(table) or not np.bincount(cells, sizes).all():
            raise StanglmError("Each average needs some rows whose weights are above zero.")
        self.weights, self.labels = shares(cells, sizes), table[by].iloc[np.unique(cells, return_index=True)[1]]

    def rows(self, request: Request, **changes: Any) -> Rows:
        rows = request.rows(self.model, self.table.assign(**changes))[0]
        _refuse_gaps(self.table, rows.is_used, "predictor")
        return rows


def _sizes(table: pd.DataFrame, weights: Any) -> Array:
    try:
        return np.ones(len(table)) if weights is None else np.array(weights, dtype=float).reshape(len(table))
    except ValueError, TypeError:
        raise StanglmError(
            f"weights must name a column of numbers, or give one for each of {len(table):,} rows."
        ) from None


def _refuse_gaps(table: pd.DataFrame, is_whole: Array, what: str) -> None:
    if not is_whole.all():
        raise StanglmError(
            f"A {what} value is missing or impossible in {row_name(table.index, int(is_whole.argmin()))}. Leaving "
            "that row out would change the population, so mend it or drop it."
        )


def average(result: Result, population: Population, request: Request, interval: Interval) -> pd.DataFrame:
    announce_new_groups(result.model, rows := population.rows(request))

    def part(treatment: Treatment) -> Part:
        return means_part(
            result, request, weighted_sums(result, rows, treatment, request, population.weights), interval
        )

    return answers(result, request, population.labels, part)
