"""Means over a balanced grid of predictors, and their contrasts."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stanglm.errors import StanglmError, require_choice
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import Result
from stanglm.model import limits
from stanglm.model.columns import label_of
from stanglm.prediction.answers import Part, answers, contrast_link, contrasts_part, means_part
from stanglm.prediction.grids import Values, balanced_values, discrete_values, grid_of
from stanglm.prediction.marginal_effects import slope_step
from stanglm.prediction.multiplicity import Adjustment
from stanglm.prediction.prediction import Request
from stanglm.prediction.predictor import Treatment
from stanglm.prediction.sums import Sums, shares, weighted_sums

#: A name, or the weight of each level for each named contrast.
Method = str | Mapping[str, Sequence[float]] | Sequence[float]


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
        names, weights = ["per unit"], sparse.csr_array(np.array([[-1, 1]]) / (above - below))
    else:
        levels = [", ".join(map(label_of, row)) for row in cells.labels[factors].iloc[:size].to_numpy(object)]
        names, weights = _weights(levels, method, "/" if is_ratio else "-")
    adjustment = Adjustment(adjust, len(names), size if isinstance(method, str) and method == "pairwise" else None)
    sets = cells.labels[by].iloc[::size].rename(columns={"contrast": "contrast_"})
    labels = sets.iloc[np.arange(len(sets)).repeat(len(names))]
    labels.insert(0, "contrast", names * len(sets))
    all_weights = sparse.csr_array(sparse.block_diag([weights] * len(sets)))

    link = contrast_link(result, request, is_ratio, isinstance(method, str) and not is_slope)

    def part(treatment: Treatment) -> Part:
        return contrasts_part(result, cells.means(treatment), all_weights, adjustment, interval, link)

    return answers(result, request, labels, part)


def _weights(levels: list[str], method: Method, sign: str) -> tuple[list[str], sparse.csr_array]:
    count = len(levels)
    if count < 2:
        raise StanglmError("A contrast needs at least two levels.")
    if not isinstance(method, str):
        given = method if isinstance(method, Mapping) else {"weighted": method}
        try:
            matrix = np.array(list(given.values()), dtype=float).reshape(len(given), count)
        except (ValueError, TypeError):
            matrix = np.full((1, count), np.nan)
        if not matrix.size or not np.isfinite(matrix).all():
            raise StanglmError(f"Each contrast needs {count} numbers, one for each of {', '.join(levels[:12])}.")
        return list(map(str, given)), sparse.csr_array(matrix)
    require_choice("method", method, ("pairwise", "reference", "consecutive"))
    later = np.arange(1, count)
    earlier = later - 1 if method == "consecutive" else 0 * later
    if method == "pairwise":
        limits.check("pairs", count * (count - 1) // 2, limits.CONTRASTS, "Use method='reference'.")
        later, earlier = np.tril_indices(count, -1)
    picks = sparse.eye_array(count, format="csr")
    return [f"{levels[a]} {sign} {levels[b]}" for a, b in zip(later, earlier)], picks[later] - picks[earlier]
