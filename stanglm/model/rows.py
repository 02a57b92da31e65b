"""Rows to predict, encoded as the fitted ones were."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError
from stanglm.model.building import formula_columns, total_offset
from stanglm.model.expressions import Evaluator
from stanglm.model.formula import Formula
from stanglm.model.groups import Grouping, Key, group_keys
from stanglm.model.intake import is_declared_factor
from stanglm.model.matching import like_fitted
from stanglm.model.model import Model
from stanglm.model.observations import Observations
from stanglm.model.response import known_scale, whole_numbers
from stanglm.model.series import Series


@dataclass(frozen=True, eq=False)
class GroupRows:
    Z: Array
    #: Codes past the fitted groups' stand for `new_keys`. None where the rows' groups are not needed.
    codes: Array | None = None
    new_keys: tuple[Key, ...] = ()


@dataclass(frozen=True, eq=False)
class Rows:
    index: pd.Index
    #: The arrays hold only these rows: those with no missing value.
    is_used: Array
    X: Array
    offset: Array
    #: Their responses are known only if they were fitted.
    observations: Observations
    groups: tuple[GroupRows, ...]
    #: See `Encoding.excess`.
    excess: Array
    series: Series | None = None

    def on_index(self, values: Array) -> Array:
        whole = np.full((len(self.index), *values.shape[1:]), np.nan)
        whole[self.is_used] = values
        return whole


def fitted_rows(model: Model) -> Rows:
    groups = tuple(GroupRows(grouping.Z, grouping.codes) for grouping in model.groups)
    return Rows(
        model.index, model.is_used, model.X, model.offset, model.observations, groups, model.X[:, :0], model.series
    )


def coded_rows(fitted: Grouping, Z: Array, keys: tuple[Key, ...], codes: Array) -> GroupRows:
    """Matches groups by their labels."""
    known = {key: code for code, key in enumerate(fitted.keys)}
    new_keys = tuple(key for key in keys if key not in known)
    known |= {key: code for code, key in enumerate(new_keys, fitted.size)}
    return GroupRows(Z, np.array([known[key] for key in keys])[codes], new_keys)


def new_rows(
    model: Model, table: pd.DataFrame, identified: Collection[int], varied: Collection[int], is_for_responses: bool
) -> Rows:
    """The table need name the groups only of the `identified` groupings, and hold the slopes only of the `varied`."""
    formula = model.formula
    group_names = [n for g in identified for v in model.groups[g].variables for n in v.names]
    needs_trials = is_for_responses and model.family.support.has_trials and model.success is None
    trial_names = _trial_names(formula, table) if needs_trials else []
    # A dispersion bears on new responses, but on few families' means.
    spread_counts = is_for_responses or model.family.own_mean is not None
    others = {b.name: b.encoding for b in model.blocks if b.encoding and (spread_counts or b.name != "dispersion")}
    scales = [formula.additions[name] for name in ("se", "precision") if name in formula.additions and spread_counts]
    if not is_for_responses:  # a mean can do with the typical row's
        scales = [scale for scale in scales if all(name in table for name in scale.names)]
    encodings = [model.fixed, *others.values(), *(encoding for g in varied for encoding in model.groups[g].encodings)]
    variables = [
        *formula.offsets,
        *scales,
        *(coding.variable for e in encodings for term in e.terms for coding in term),
    ]
    names = dict.fromkeys([*(name for variable in variables for name in variable.names), *group_names, *trial_names])
    columns = formula_columns(table, names)
    for name in columns.columns.intersection(model.frame.columns):
        columns[name] = like_fitted(model.frame[name], columns[name], is_declared_factor(model.spec, name))
    is_used = columns.notna().all(axis=1).to_numpy()
    if not is_used.any():
        nothing = tuple(GroupRows(grouping.Z[:0], grouping.codes[:0]) for grouping in model.groups)
        return Rows(
            table.index, is_used, model.X[:0], model.offset[:0], model.observations.take(slice(0)), nothing, model.X[:0]
        )
    evaluate, groups = Evaluator(columns[is_used], model.state), []
    for position, grouping in enumerate(model.groups):
        Z = np.zeros((is_used.sum(), len(grouping.columns)))
        if position in varied:
            Z = np.hstack([encoding.matrix(evaluate) for encoding in grouping.encodings])
        is_named = position in identified
        groups.append(coded_rows(grouping, Z, *group_keys(grouping.variables, evaluate)) if is_named else GroupRows(Z))
    trials = _trials(formula, evaluate) if needs_trials else np.ones(is_used.sum())
    X, offset, ones = model.fixed.matrix(evaluate), total_offset(formula, evaluate), np.ones(is_used.sum())
    predictors = {name: np.zeros((len(X), fitted.shape[1])) for name, fitted in model.observations.predictors.items()}
    predictors |= {name: encoding.matrix(evaluate) for name, encoding in others.items()}
    scale = (
        known_scale(formula, evaluate)
        if scales
        else None
        if model.observations.scale is None
        else ones * model.typical_scale
    )
    excess = np.hstack([encoding.excess(evaluate) for encoding in (model.fixed, *others.values())])
    return Rows(
        table.index, is_used, X, offset, Observations(0 * ones, trials, ones, scale, predictors), tuple(groups), excess
    )


def _trial_names(formula: Formula, table: pd.DataFrame) -> list[str]:
    if formula.trials:
        return formula.trials.names
    return [name for name in formula.response.names if name in table and table[name].notna().any()]


def _trials(formula: Formula, evaluate: Evaluator) -> Array:
    if formula.trials:
        return whole_numbers(formula.trials.text, evaluate.numbers(formula.trials), evaluate)
    # In cbind(s, n - s) the total does not depend on s, so new rows need not have it.
    absent = [name for name in formula.response.names if name not in evaluate.frame]
    stand_ins = (Evaluator(evaluate.frame.assign(**dict.fromkeys(absent, value)), evaluate.state) for value in (0, 1))
    first, second = (stand_in(formula.response).sum(axis=1) for stand_in in stand_ins)
    if not np.allclose(first, second):
        raise StanglmError(f"New counts need the number of trials, and so the columns of {formula.response.text}.")
    return whole_numbers(formula.response.text, first, evaluate)
