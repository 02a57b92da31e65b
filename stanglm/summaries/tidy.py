"""The one table behind every summary, and its views."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from stanglm.errors import StanglmError
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Columns, Interval
from stanglm.fitting.results import MLResult, Result
from stanglm.mle.nest import rows_matrix
from stanglm.model.labels import Labelled, label_frame, labelled
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.spilling import room_for
from stanglm.summaries.group_effects import group_effects


def tidy(result: Result, effects: Sequence[str] | str, interval: Interval, with_details: bool = True) -> pd.DataFrame:
    parts = labelled(result.model, result.parameters, effects)
    columns = result.estimates(parts, interval)
    if with_details:
        columns = [estimates | result.details(part, estimates) for part, estimates in zip(parts, columns)]
    return _frame(parts, columns)


def _frame(parts: list[Labelled], columns: list[Columns]) -> pd.DataFrame:
    names = columns[0] if columns else ESTIMATE_COLUMNS
    return label_frame(parts).assign(**{name: np.concatenate([[], *(c[name] for c in columns)]) for name in names})


def group_coefficients(result: Result, interval: Interval) -> pd.DataFrame:
    """Each group's effect plus the fixed coefficient of the same name."""
    parts = _with_fixed(result.model, result.parameters)
    if not isinstance(result, MLResult):
        return _frame(parts, result.estimates(parts, interval))
    sums = [
        group_effects(result, group, column, np.arange(grouping.size), with_fixed=True).summaries(result, interval)
        for group, grouping in enumerate(result.model.groups)
        for column in range(len(grouping.columns))
    ]
    interval.require_central()
    return _frame(parts, [dict(zip(ESTIMATE_COLUMNS, summaries)) for summaries in sums])


def _with_fixed(model: Model, parameters: Parameters) -> list[Labelled]:
    fixed = dict(zip(model.fixed.names, parameters.beta))
    parts = labelled(model, parameters, "ran_vals")
    sums = [np.add(part.values, fixed.get(part.terms[0], 0), out=room_for(part.values.shape)) for part in parts]
    return [replace(part, values=values) for part, values in zip(parts, sums)]


def exponentiated(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Fixed and group effects become ratios. Their standard errors follow by the delta method."""
    if model.family.ratio is None:
        raise StanglmError(f"With the {model.family.link.name} link, exp(coefficient) is not a ratio of anything.")
    table, is_ratio = table.copy(), table["effect"].isin(["fixed", "ran_vals"])
    places = table.columns.intersection(["estimate", "conf_low", "conf_high", "median"])
    table.loc[is_ratio, places] = np.exp(table.loc[is_ratio, places].clip(upper=700))
    for name in table.columns.intersection(["std_error", "mad_sd", "mcse"]):
        table.loc[is_ratio, name] *= table.loc[is_ratio, "estimate"]
    return table


def effects_matrix(result: Result) -> pd.DataFrame:
    """Z, sparse, with a column for each row of ranef()."""
    model = result.model
    blocks = [
        rows_matrix(g.Z, g.codes[:, None] + g.size * np.arange(len(g.columns)), g.size * len(g.columns))
        for g in model.groups
    ]
    matrix = sparse.hstack([sparse.csr_array((model.nobs, 0)), *blocks], format="csc")
    names = [name for part in labelled(model, result.parameters, "ran_vals") for name in part.names]
    return pd.DataFrame.sparse.from_spmatrix(matrix, index=model.frame.index, columns=names)
