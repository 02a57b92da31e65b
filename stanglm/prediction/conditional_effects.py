"""The mean over a grid of one or two predictors, with the others held."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import weighted_moments
from stanglm.errors import StanglmError
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Interval
from stanglm.fitting.results import Result
from stanglm.prediction.grids import as_names, balanced_values, discrete_values
from stanglm.prediction.marginal_means import marginal_means
from stanglm.prediction.prediction import Request


def conditional_effects(
    result: Result, predictors: Sequence[str] | str, at: Mapping[str, Any] | None, request: Request, interval: Interval
) -> pd.DataFrame:
    """Other predictors are held at their means or first levels, unless `at` gives a value."""
    model, predictors = result.model, as_names(predictors)
    if len(set(predictors)) != len(predictors) or len(predictors) not in (1, 2):
        raise StanglmError("Name one predictor, or two different ones.")
    values = balanced_values(model, predictors, at)
    for name in [name for name in values if name not in (at or {})]:
        if name not in predictors:
            values[name] = values[name][:1]
        elif discrete_values(model, name) is None:
            column = model.frame[name].to_numpy(np.float64)
            mean, sd = weighted_moments(column, model.counts)
            spread = np.clip([mean - sd, mean, mean + sd], column.min(), column.max())
            values[name] = list(np.linspace(column.min(), column.max(), 100) if name == predictors[0] else spread)
    table = marginal_means(result, list(values), [], values, request, interval)
    shown = [name for name in table.columns[len(values) :] if name in ("category", *ESTIMATE_COLUMNS)]
    names = [f"{name}_" if name in shown else name for name in values]
    return table.iloc[:, : len(values)].set_axis(names, axis=1).join(table[shown])
