"""Cross-validation by refitting."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import ConvergenceWarning, counted, require_whole
from stanglm.executors import Workers
from stanglm.fitting.results import Result
from stanglm.fitting.tasks import Task
from stanglm.model.lookup import find_grouping
from stanglm.model.model import Model
from stanglm.model.rows import coded_rows, fitted_rows
from stanglm.prediction.predictor import Predictor, Treatment
from stanglm.seeds import Stream, generator, require_seed
from stanglm.validation.elpd import Elpd, units_of
from stanglm.validation.pointwise import group_log_likelihood, row_log_likelihood, series_log_likelihood


def kfold(result: Result, folds: int, group: str | None, seed: int, workers: Workers) -> Elpd:
    """The folds depend only on the seed and the number of rows or groups, so that models share them."""
    model = result.model.repeated() if group is None else result.model
    position = None if group is None else find_grouping(model, group)
    units = units_of(model, position)
    require_whole("folds", folds, 2, len(units))
    require_seed(seed)
    fold_of = generator(seed, Stream.FOLDS).permutation(len(units)) % folds
    by_row = fold_of if position is None else fold_of[model.groups[position].codes]
    task = replace(Task.of(result), model=model)
    outcomes = workers.map([partial(held_out, task, by_row == fold, position) for fold in range(folds)])
    elpd = np.empty(len(units))
    for fold, (values, _) in enumerate(outcomes):
        elpd[fold_of == fold] = values
    if failed := sum(not is_sound for _, is_sound in outcomes):
        warnings.warn(f"{counted(failed, 'refit')} of {folds} failed the checks.", ConvergenceWarning, stacklevel=3)
    scheme = f"{folds}-fold by {group or 'row'}, seed {seed}"
    return Elpd(scheme, pd.DataFrame({"elpd": elpd, "fold": fold_of}, index=units), model)


def held_out(task: Task, is_held: Array, group: int | None, cores: int | None) -> tuple[Array, bool]:
    """The elpd of each held-out row or group under a fit of the other rows, and whether that fit passed its checks."""
    test = task.model.subset(np.flatnonzero(is_held))
    result = task.on_rows(np.flatnonzero(~is_held)).run(cores)
    predictor = _predictor(result, test)
    by_row = [position for position, grouping in enumerate(task.model.groups) if grouping.size == task.model.nobs]
    if group is None and test.series:
        elpd = log_mean(_given_fitted_rows(task.model, result, is_held))
    elif group is None and by_row:  # an effect of the row's own is integrated out, which drawing it would do poorly
        elpd = log_mean(group_log_likelihood(test, predictor, by_row[0]))[test.groups[by_row[0]].codes]
    elif group is None:
        elpd = np.concatenate(predictor.map(lambda block: log_mean(row_log_likelihood(test, predictor, block))))
    else:
        elpd = log_mean(group_log_likelihood(test, predictor, group))
    return elpd, result.is_sound


def _predictor(result: Result, other: Model) -> Predictor:
    groups = tuple(coded_rows(fitted, g.Z, g.keys, g.codes) for fitted, g in zip(result.model.groups, other.groups))
    return Predictor(
        result.model, result.draws, replace(fitted_rows(other), groups=groups), Treatment.of(other), result.seed
    )


def _given_fitted_rows(whole: Model, result: Result, is_held: Array) -> Array:
    return series_log_likelihood(whole, _predictor(result, whole), np.flatnonzero(is_held), ~is_held)


def log_mean(logs: Array) -> Array:
    """By row, the log of the mean of their exponentials."""
    peaks = logs.max(axis=1)
    return peaks + np.log(np.exp(logs - peaks[:, None]).mean(axis=1))
