"""Means over a balanced grid of predictors, and their contrasts."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stanglm.errors import StanglmError
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import Result
from stanglm.model.columns import label_of
from stanglm.prediction.answers import Part, answers, contrast_link, contrasts_part, means_part
from stanglm.prediction.contrasts import Method, among, slope, slope_step
from stanglm.prediction.grids import Values, balanced_values, discrete_values, grid_of
from stanglm.prediction.multiplicity import Adjustment
from stanglm.prediction.prediction import Request
from stanglm.prediction.predictor import Treatment
from stanglm.prediction.sums import Sums, shares, weighted_sums


class _Cells:
    """The combinations of `by` and then `factors`, each averaged over the other predictors."""

    def __init__(self, result: Result, factors: list[str], by: list[str], values: Values, request: Request) -> None:
        if len({*factors, *by}) < len(factors) + len(by) or not factors:
            raise StanglmError("Name at least one predictor, and none of them twice.")
        self.result, self.request, grid = result, request, grid_of(result.model, values)
        count = math.prod(len(values[name]) for name in [*by, *factors])
        self.rows = request.rows(result.model, grid)[0]
        if not self.rows.is_used.all():
            raise StanglmError("`at` holds a missing value.")
        self.weights = shares(np.arange(len(grid)) // (len(grid) // count), np.ones(len(grid)))
        self.labels = grid.iloc[:: len(grid) // count][[*factors, *by]]

    def means(self, treatment: Treatment) -> Sums:
        return weighted_sums(self.result, self.rows, treatment, self.request, self.weights)


def marginal_means(
    result: Result,
    factors: list[str],
    by: list[str],
    at: Mapping[str, Any] | None,
    request: Request,
    interval: Interval,
) -> pd.DataFrame:
    cells = _Cells(result, factors, by, balanced_values(result.model, [*by, *factors], at), request)
    return answers(result, request, cells.labels, lambda each: means_part(result, request, cells.means(each), interval))


def contrast(
    result: Result,
    factors: list[str],
    by: list[str],
    at: Mapping[str, Any] | None,
    method: Method,
    adjust: str,
    is_ratio: bool,
    request: Request,
    interval: Interval,
) -> pd.DataFrame:
    model, values = result.model, balanced_values(result.model, [*by, *factors], at)
    is_slope = len(factors) == 1 and len(values[factors[0]]) == 1 and discrete_values(model, factors[0]) is None
    if is_slope:
        below, above = slope_step(model, factors[0], np.array(values[factors[0]], dtype=float), is_ratio)
        values[factors[0]] = [below[0], above[0]]
    cells, size = _Cells(result, factors, by, values, request), math.prod(len(values[name]) for name in factors)
    if is_slope:
        contrasts = slope(above[0] - below[0])
    else:
        levels = [", ".join(map(label_of, row)) for row in cells.labels[factors].iloc[:size].to_numpy(object)]
        contrasts = among(levels, method, is_ratio)
    is_pairwise = isinstance(method, str) and method == "pairwise"
    adjustment = Adjustment(adjust, len(contrasts.names), size if is_pairwise else None)
    sets = cells.labels[by].iloc[::size]
    all_weights = sparse.csr_array(sparse.block_diag([contrasts.weights] * len(sets)))
    link = contrast_link(result, request, is_ratio, isinstance(method, str) and not is_slope)

    def part(treatment: Treatment) -> Part:
        return contrasts_part(result, cells.means(treatment), all_weights, adjustment, interval, link)

    return answers(result, request, contrasts.labels(sets), part)
