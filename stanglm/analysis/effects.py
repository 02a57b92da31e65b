"""Effects on the scale that people report."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from stanglm.analysis.prediction import Request, predict
from stanglm.analysis.predictor import Predictor
from stanglm.analysis.results import MLResult, Result
from stanglm.analysis.summaries import ESTIMATE_COLUMNS, Interval, estimates_of, summarise_one
from stanglm.errors import StanglmError, require_choice
from stanglm.model.arrays import Array, distinct_rows, weighted_moments
from stanglm.model.columns import as_labels, label_of
from stanglm.model.model import Model

_FEW_VALUES = 2


def exponentiated(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Fixed and group effects become ratios. Their standard errors follow by the delta method."""
    if model.family.ratio is None:
        raise StanglmError(f"With the {model.family.link} link, exp(coefficient) is not a ratio of anything.")
    table, is_ratio = table.copy(), table["effect"] != "ran_pars"
    places = table.columns.intersection(["estimate", "conf_low", "conf_high", "median"])
    table.loc[is_ratio, places] = np.exp(table.loc[is_ratio, places].clip(upper=700))
    for name in table.columns.intersection(["std_error", "mad_sd", "mcse"]):
        table.loc[is_ratio, name] *= table.loc[is_ratio, "estimate"]
    return table


def discrete_values(model: Model, name: str) -> list[Any] | None:
    """A predictor's levels in order, or None if it is continuous."""
    require_choice("predictor", name, [n for n in model.formula.predictor_names if n in model.frame])
    column = model.frame[name]
    if column.dtype.kind not in "ifb":
        return list(as_labels(column).categories)
    encodings = [model.fixed, *(encoding for grouping in model.groups for encoding in grouping.encodings)]
    variables = [coding.variable for encoding in encodings for term in encoding.terms for coding in term]
    is_factor = any(name in v.names and v.function in ("factor", "as.factor", "relevel") for v in variables)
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
        mean, sd = weighted_moments(column, model.trials)
        spread = np.clip([mean - sd, mean, mean + sd], column.min(), column.max())
        if name == predictors[0]:
            values[name] = list(np.linspace(column.min(), column.max(), 100))
        else:
            values[name] = list(spread) if name in predictors else [mean]
    names = list(dict.fromkeys([*predictors, *values]))
    grid = pd.DataFrame(product(*(values[name] for name in names)), columns=names)
    predictions = predict(result, grid, request, interval)
    return pd.concat([grid.rename(columns={name: f"{name}_" for name in ESTIMATE_COLUMNS}), predictions], axis=1)


def marginal_effects(
    result: Result, name: str, values: Sequence[Any] | None, request: Request, interval: Interval
) -> pd.DataFrame:
    """The change in the mean, averaged over the fitted rows: from the first of `values` to each other, or per unit."""
    model, levels = result.model, discrete_values(result.model, name)
    values = levels if values is None else list(values)
    if values is not None and len(values) < 2:
        raise StanglmError(f"A contrast needs at least two values of {name}.")
    if values is not None:
        base, *others = (_average(result, model.frame.assign(**{name: value}), request) for value in values)
        changes = {
            f"{label_of(value)} - {label_of(values[0])}": other - base for value, other in zip(values[1:], others)
        }
    else:
        # Steps in proportion keep a positive predictor positive, as log() needs.
        column = model.frame[name].astype(float)
        step = 1e-5 * np.minimum(column.std(), column.abs().mask(column == 0, np.inf))
        ahead, behind = (model.frame.assign(**{name: column + side}) for side in (step, -step * (column != 0)))
        weights = 1 / (ahead[name] - behind[name]).to_numpy()
        changes = {"per unit": _average(result, ahead, request, weights) - _average(result, behind, request, weights)}
    draws = np.array(list(changes.values()))
    estimates = estimates_of(np.sort(draws[:, 1:]), interval)
    if isinstance(result, MLResult):
        estimates[0] = draws[:, 0]
        estimates[1:] *= np.nan if result.estimate.separated else 1
    table = pd.DataFrame(estimates.T, columns=ESTIMATE_COLUMNS).assign(median=np.median(draws[:, 1:], axis=1))
    return pd.concat([pd.DataFrame({"term": name, "contrast": list(changes)}), table], axis=1)


def _average(result: Result, frame: pd.DataFrame, request: Request, scale: Array | float = 1.0) -> Array:
    """At the point estimate of an ML fit, and then by draw. Rows that are alike are predicted once."""
    weights = result.model.trials / result.model.trials.sum() * scale
    rows = request.rows(result.model, frame)[0]
    codes = [part for group in rows.groups for part in (group.Z, group.codes) if part is not None]
    examples, kinds = distinct_rows(np.column_stack([rows.X, rows.offset, *codes]))
    weights, drawn = np.bincount(kinds, weights), request.predictor(result, frame.iloc[examples])
    point = Predictor(result.model, result.parameters.select(slice(1)), drawn.rows, drawn.treatment, seed=None)
    return np.append(_weighted_sum(point, weights), _weighted_sum(drawn, weights))


def _weighted_sum(predictor: Predictor, weights: Array) -> Array:
    return np.sum(predictor.map(lambda block: weights[block] @ predictor.mean(block)), axis=0)


def bayes_r2(result: Result, interval: Interval) -> pd.Series:
    """The variance of the fitted means over that plus the expected residual variance (Gelman and others, 2019)."""
    model, predictor = result.model, Request().predictor(result, None)
    weights = model.trials / model.trials.sum()
    centre, totals = weights @ (model.y / model.trials), np.zeros((3, predictor.parameters.count))
    for start in range(0, model.nobs, 256):
        block = slice(start, start + 256)
        mean = predictor.mean(block)
        totals += weights[block] @ np.array([mean - centre, (mean - centre) ** 2, model.family.variance(mean)])
    explained = (totals[1] - totals[0] ** 2) * model.trials.sum() / (model.trials.sum() - 1)
    share = explained / (explained + totals[2] * predictor.parameters.sigma**2)
    return pd.Series(summarise_one(share, interval), name="bayes_r2")
