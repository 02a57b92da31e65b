"""Slopes and contrasts on the scale of the mean, averaged over the fitted rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import Array, distinct_rows
from stanglm.errors import StanglmError
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Columns, Interval, summarise_draws
from stanglm.fitting.results import MLResult, Result
from stanglm.model.columns import label_of
from stanglm.model.rows import Rows
from stanglm.prediction.conditional_effects import discrete_values
from stanglm.prediction.estimability import inestimable
from stanglm.prediction.plug_in import Linearised, PlugIn
from stanglm.prediction.prediction import Request
from stanglm.prediction.predictor import Predictor, Treatment

_COLUMNS = [*ESTIMATE_COLUMNS, "median"]


@dataclass(frozen=True, eq=False)
class _Scenario:
    """The fitted rows with one predictor changed, and each row's weight in the average."""

    rows: Rows
    weights: Array


def marginal_effects(
    result: Result, name: str, values: Sequence[Any] | None, request: Request, interval: Interval
) -> pd.DataFrame:
    """From the first of `values` to each other, or per unit."""
    model, levels = result.model, discrete_values(result.model, name)
    values = levels if values is None else list(values)
    scale: Array | float = 1.0
    if values is None:
        # Steps in proportion keep a positive predictor positive, as log() needs.
        column = model.frame[name].astype(float)
        step = 1e-5 * np.minimum(column.std(), column.abs().mask(column == 0, np.inf))
        values, contrasts = [column - step * (column != 0), column + step], ["per unit"]
        scale = 1 / (values[1] - values[0]).to_numpy()
    elif len(values) < 2:
        raise StanglmError(f"A contrast needs at least two values of {name}.")
    else:
        contrasts = [f"{label_of(value)} - {label_of(values[0])}" for value in values[1:]]

    excesses: list[Array] = []

    def scenario(value: Any) -> _Scenario:
        frame = model.frame.copy()
        frame[name] = value
        rows, weights = request.rows(model, frame)[0], model.counts / model.counts.sum() * scale
        # Off the identity link, one row's excess cannot cancel another's.
        excesses.append(weights @ (rows.excess if model.family.has_linear_mean else np.abs(rows.excess)))
        return _Scenario(rows, weights)

    def effects(treatment: Treatment) -> Columns:
        excesses.clear()
        if isinstance(result, MLResult):
            return _by_delta_method(result, treatment, map(scenario, values), interval)
        base, *others = (_average_by_draw(result, treatment, scenario(value)) for value in values)
        return summarise_draws(np.array(others) - base, interval)

    parts = [effects(treatment) for treatment in request.by_category(model, request.rows(model, None)[1])]
    first, rest = excesses[0], np.array(excesses[1:])
    is_blank = inestimable(model, rest - first if model.family.has_linear_mean else rest + first, "effect")
    shown = {key: np.where(is_blank, np.nan, [part[key] for part in parts]).T.ravel() for key in _COLUMNS}
    labels = {"category": list(model.categories) * len(contrasts)} if model.categories else {}
    return pd.DataFrame({"term": name, "contrast": np.repeat(contrasts, len(parts))} | labels | shown)


def _by_delta_method(
    result: MLResult, treatment: Treatment, scenarios: Iterable[_Scenario], interval: Interval
) -> Columns:
    averages = Linearised.stacked([s.weights[None] @ PlugIn(result, s.rows, treatment).means() for s in scenarios])
    count = len(averages.values) - 1
    summaries = (np.column_stack([-np.ones(count), np.eye(count)]) @ averages).summaries(result, interval)
    return dict(zip(_COLUMNS, [*summaries, summaries[0]]))


def _average_by_draw(result: Result, treatment: Treatment, scenario: _Scenario) -> Array:
    """Rows that are alike are predicted once."""
    rows = scenario.rows
    group_columns = [part for group in rows.groups for part in (group.Z, group.codes) if part is not None]
    scales = [] if rows.observations.scale is None else [rows.observations.scale]
    examples, kinds = distinct_rows(
        np.column_stack([rows.X, rows.offset, *group_columns, *rows.observations.predictors.values(), *scales])
    )
    weights = np.bincount(kinds, scenario.weights)
    predictor = Predictor(result.model, result.draws, rows, treatment, result.seed)
    sums = predictor.map(lambda block: weights[block] @ predictor.mean(examples[block]), len(examples), least=64)
    return np.sum(sums, axis=0)
