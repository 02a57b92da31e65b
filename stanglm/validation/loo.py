"""Leave-one-out cross-validation by importance sampling, with refits where that fails."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError, counted
from stanglm.fitting.results import BayesResult
from stanglm.fitting.tasks import Task
from stanglm.model.lookup import find_grouping
from stanglm.notices import notify
from stanglm.parallel import thread_map
from stanglm.prediction.prediction import Request
from stanglm.validation.elpd import Elpd, largest_k, units_of
from stanglm.validation.kfold import held_out, log_mean
from stanglm.validation.pointwise import Piece, group_log_likelihood, loo_pieces

_MOST_REFITS = 20
_MOST_REFITTED_ROWS = 200_000
#: Among more terms than this, only those whose weights are uneven are smoothed, which ArviZ does one at a time.
_MOST_SMOOTHED = 5000
_EVEN_WEIGHTS = 0.8  # their effective share of the draws


def loo(result: BayesResult, group: str | None, refit: bool) -> Elpd:
    model, predictor = result.model, Request().predictor(result, None)
    if result.settings.prior_only or result.parameters.count < 100:
        raise StanglmError("Leave-one-out needs at least 100 draws from a posterior.")
    position = None if group is None else find_grouping(model, group)
    units = units_of(model, position)
    effective_share = result.posterior.diagnostics.table["ess_bulk"].mean() / result.parameters.count
    efficiency = float(np.clip(effective_share, 0.05, 1))
    score = partial(_scores, efficiency=efficiency, smooths_all=len(units) <= _MOST_SMOOTHED)
    count = result.parameters.count
    if position is None:
        values = np.empty((model.nobs, 3))

        def fill(piece: Piece) -> None:
            rows, log_likelihood = piece
            values[rows.ravel()] = score(log_likelihood(rows))

        thread_map(fill, loo_pieces(model, predictor), progress="Leaving rows out")
    else:
        by_group = group_log_likelihood(model, predictor, position)
        values, count = score(by_group), by_group.shape[1]
    elpd, pareto_k, fitted = values.T
    is_refitted = np.zeros(len(units), dtype=bool)
    for unit, exact in _refits(result, position, pareto_k, largest_k(count)) if refit else ():
        elpd[unit], is_refitted[unit] = exact, True
    columns = {"elpd": elpd, "pareto_k": pareto_k, "p_loo": fitted - elpd, "refitted": is_refitted}
    pointwise = pd.DataFrame(columns, index=units)
    if position is None and model.observations.is_weighted:
        pointwise["weight"] = model.observations.weights
    return Elpd("Leave one row out" if group is None else f"Leave one {group} out", pointwise, model, largest_k(count))


def _scores(log_likelihood: Array, efficiency: float, smooths_all: bool) -> Array:
    """For each row of draws: its elpd, its Pareto k if it was smoothed, and its log density under the whole fit."""
    from arviz_stats.base import array_stats  # slow to import

    lowest = log_likelihood.min(axis=1)
    weights = np.exp(lowest[:, None] - log_likelihood)
    mean_weight = weights.mean(axis=1)
    elpd, pareto_k = lowest - np.log(mean_weight), np.full(len(weights), np.nan)
    evenness = mean_weight**2 / np.einsum("is,is->i", weights, weights) * weights.shape[1]
    is_smoothed = weights.min(axis=1) < 1 - 1e-9 if smooths_all else evenness < _EVEN_WEIGHTS
    if is_smoothed.any():
        with np.errstate(all="ignore"):
            elpd[is_smoothed], shapes, _ = array_stats.loo(log_likelihood[is_smoothed, None], r_eff=efficiency)
        pareto_k[is_smoothed] = np.where(np.isnan(shapes), np.inf, shapes)
    return np.column_stack([elpd, pareto_k, log_mean(log_likelihood)])


def _without(task: Task, group: int | None, unit: int) -> tuple[Task, Array]:
    """The task, and its rows to hold out. Of a row that counts several times, that is one copy."""
    model = task.model
    if group is not None:
        return task, model.groups[group].codes == unit
    if model.observations.weights[unit] == 1:
        return task, np.arange(model.nobs) == unit
    split = model.subset(np.append(np.arange(model.nobs), unit))
    split.observations.weights[[unit, -1]] = model.observations.weights[unit] - 1, 1
    return replace(task, model=replace(split, is_used=np.ones(split.nobs, dtype=bool))), np.arange(
        split.nobs
    ) == model.nobs


def _refits(result: BayesResult, group: int | None, pareto_k: Array, largest: float) -> Iterator[tuple[int, float]]:
    """The worst of the unreliable terms, each from a fit without it. A refit that fails leaves its term as it was."""
    model, task = result.model, Task.of(result)
    unreliable = np.flatnonzero(pareto_k > largest)
    worst = unreliable[np.argsort(-pareto_k[unreliable])][: min(_MOST_REFITS, _MOST_REFITTED_ROWS // model.nobs)]
    if len(worst):
        notify(f"Importance sampling fails for {counted(len(unreliable), 'term')}; refitting for {len(worst)}.")
    for unit in worst:
        try:
            (elpd,), is_sound = held_out(*_without(task, group, unit), group, result.settings.cores)
        except StanglmError as error:
            notify(f"The refits stopped. {error}")
            return
        if is_sound:
            yield unit, elpd
