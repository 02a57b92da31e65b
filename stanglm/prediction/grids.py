"""Tables of made-up rows, with every combination of some predictors' values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import weighted_moments
from stanglm.errors import StanglmError, require_choice
from stanglm.model import limits
from stanglm.model.columns import as_labels
from stanglm.model.factors import DECLARING
from stanglm.model.matrices import Coding
from stanglm.model.model import Model

Values = dict[str, list[Any]]
_FEW_VALUES = 2


def as_names(names: Sequence[str] | str | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def codings_of(model: Model, name: str) -> list[Coding]:
    """Each way in which a column enters any of the model's terms."""
    encodings = [
        model.fixed,
        *(block.encoding for block in model.blocks if block.encoding),
        *(encoding for grouping in model.groups for encoding in grouping.encodings),
    ]
    codings = (coding for encoding in encodings for term in encoding.terms for coding in term)
    return [coding for coding in codings if name in coding.variable.names]


def discrete_values(model: Model, name: str) -> list[Any] | None:
    """A predictor's levels in order, or None if it is continuous."""
    require_choice("predictor", name, [n for n in model.formula.predictor_names if n in model.frame])
    column = model.frame[name]
    if column.dtype.kind not in "ifb":
        return list(as_labels(column).categories)
    is_factor = any(coding.variable.function in DECLARING for coding in codings_of(model, name))
    return sorted(column.unique().tolist()) if is_factor or column.nunique() <= _FEW_VALUES else None


def balanced_values(model: Model, first: Sequence[str], at: Mapping[str, Any] | None) -> Values:
    """For the `first` names and then all other predictors: the values in `at`, or else all levels, or the mean."""
    values: Values = {}
    for name in at or {}:
        require_choice("column of this model", name, list(model.frame.columns))
    for name in dict.fromkeys([*first, *(at or {}), *model.frame.columns.intersection(model.formula.predictor_names)]):
        if at and name in at:
            values[name] = np.ravel(at[name]).tolist()
        elif (levels := discrete_values(model, name)) is not None:
            values[name] = levels
        else:
            values[name] = [float(weighted_moments(model.frame[name].to_numpy(np.float64), model.counts)[0])]
        if not values[name]:
            raise StanglmError(f"`at` gives no value for {name}.")
    return values


def grid_of(model: Model, values: Values) -> pd.DataFrame:
    """The last name changes fastest."""
    sizes = [len(each) for each in values.values()]
    limits.check(
        "cells in the grid of predictors",
        math.prod(sizes) * model.X.shape[1],
        limits.GRID_CELLS,
        "Hold some factors at a few levels with `at`, or use `average`.",
    )
    places = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
    columns = {name: pd.Series(each).array.take(place) for (name, each), place in zip(values.items(), places)}
    return pd.DataFrame(columns, index=range(math.prod(sizes)))
