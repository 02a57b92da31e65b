"""The mean over a grid of predictors."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import weighted_moments
from stanglm.errors import StanglmError, require_choice
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import Result
from stanglm.model.columns import as_labels
from stanglm.model.factors import DECLARING
from stanglm.model.model import Model
from stanglm.prediction.prediction import Request, predict

_FEW_VALUES = 2


def discrete_values(model: Model, name: str) -> list[Any] | None:
    """A predictor's levels in order, or None if it is continuous."""
    require_choice("predictor", name, [n for n in model.formula.predictor_names if n in model.frame])
    column = model.frame[name]
    if column.dtype.kind not in "ifb":
        return list(as_labels(column).categories)
    encodings = [
        model.fixed,
        *(block.encoding for block in model.blocks if block.encoding),
        *(encoding for grouping in model.groups for encoding in grouping.encodings),
    ]
    variables = [coding.variable for encoding in encodings for term in encoding.terms for coding in term]
    is_factor = any(name in v.names and v.function in DECLARING for v in variables)
    return sorted(column.unique().tolist()) if is_factor or column.nunique() <= _FEW_VALUES else None


def conditional_effects(
    result: Result, predictors: Sequence[str] | str, at: Mapping[str, Any] | None, request: Request, interval: Interval
) -> pd.DataFrame:
    """Other predictors are held at their means or first levels, unless `at` gives a value."""
    model, at = result.model, dict(at or {})
    predictors = [predictors] if isinstance(predictors, str) else list(predictors)
    if len(set(predictors)) != len(predictors) or len(predictors) not in (1, 2):
        raise StanglmError("Name one predictor, or two different ones.")
    for name in at:
        require_choice("column of this model", name, list(model.frame.columns))
    values = {name: list(np.ravel(value).tolist()) for name, value in at.items()}
    for name in dict.fromkeys([*predictors, *model.frame.columns.intersection(model.formula.predictor_names)]):
        levels = discrete_values(model, name)
        if name in values:
            continue
        if levels is not None:
            values[name] = levels if name in predictors else levels[:1]
            continue
        column = model.frame[name].to_numpy(np.float64)
        mean, sd = weighted_moments(column, model.counts)
        spread = np.clip([mean - sd, mean, mean + sd], column.min(), column.max())
        if name == predictors[0]:
            values[name] = list(np.linspace(column.min(), column.max(), 100))
        else:
            values[name] = list(spread) if name in predictors else [mean]
    names = list(dict.fromkeys([*predictors, *values]))
    grid = pd.DataFrame(product(*(values[name] for name in names)), columns=names)
    predictions = predict(result, grid, request, interval)
    grid = grid.rename(columns={name: f"{name}_" for name in predictions})
    return grid.join(predictions).reset_index(drop=True)
