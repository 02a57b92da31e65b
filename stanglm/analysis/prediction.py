"""Predictions with their uncertainty, the draws behind them, and residuals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from stanglm.analysis.predictor import Include, Predictor, Treatment
from stanglm.analysis.results import MLResult, Result
from stanglm.analysis.summaries import ESTIMATE_COLUMNS, Interval, estimates_of
from stanglm.errors import counted, require_choice, require_whole
from stanglm.model import limits
from stanglm.model.arrays import Array
from stanglm.model.model import Model
from stanglm.model.rows import Rows, fitted_rows, new_rows
from stanglm.notices import notify


@dataclass(frozen=True)
class Request:
    kind: str = "mean"
    groups: str = "conditional"
    include: Include = None
    seed: int | None = None

    def __post_init__(self) -> None:
        require_choice("kind of prediction", self.kind, ("linear", "mean", "response"))
        if self.seed is not None:
            require_whole("seed", self.seed, 0, 2**32 - 1)

    def rows(self, model: Model, table: pd.DataFrame | None) -> tuple[Rows, Treatment]:
        treatment = Treatment.of(model, self.groups, self.include)
        if table is None:
            return fitted_rows(model), treatment
        return new_rows(model, table, treatment.identified, self.kind == "response"), treatment

    def predictor(self, result: Result, table: pd.DataFrame | None, most_draws: int | None = None) -> Predictor:
        draws = result.draws
        if most_draws is not None and most_draws < draws.count:
            draws = draws.select(draws.evenly_spaced(most_draws))
        return Predictor(
            result.model, draws, *self.rows(result.model, table), result.seed if self.seed is None else self.seed
        )


def _new_groups(predictor: Predictor) -> dict[str, int]:
    counts = {
        g.name: len(rows.new_keys) for g, rows in zip(predictor.model.groups, predictor.rows.groups) if rows.new_keys
    }
    for name, count in counts.items():
        notify(f"Predicting for {counted(count, 'new group')} of {name}, with effects drawn from the population.")
    return counts


def predict(result: Result, table: pd.DataFrame | None, request: Request, interval: Interval) -> pd.DataFrame:
    predictor = request.predictor(result, table)
    rows, draws_of = predictor.rows, getattr(predictor, request.kind)
    point = Predictor(result.model, result.parameters, rows, predictor.treatment, seed=None)

    def summarise(block: slice) -> Array:
        estimates = estimates_of(np.sort(draws_of(block)), interval)
        if isinstance(result, MLResult):
            _plug_in(estimates, result, point, predictor, block, request.kind, interval)
        return estimates

    values = np.hstack([np.empty((len(ESTIMATE_COLUMNS), 0)), *predictor.map(summarise)])
    predictions = pd.DataFrame(rows.on_index(values.T), index=rows.index, columns=ESTIMATE_COLUMNS)
    predictions.attrs["new_groups"] = _new_groups(predictor)
    return predictions


def _plug_in(
    estimates: Array, result: MLResult, point: Predictor, drawn: Predictor, block: slice, kind: str, interval: Interval
) -> None:
    """An ML prediction is the one at the estimates, and its interval is the linear predictor's, transformed."""
    eta = point.linear(block)
    estimates[0] = (eta if kind == "linear" else point.to_mean(eta, block))[:, 0]
    if kind == "response":
        estimates[0] *= point.rows.trials[block]
    else:
        errors = drawn.linear(block).std(axis=1, ddof=1, keepdims=True)
        bounds = eta + errors * special.ndtri((1 + interval.level) / 2) * np.array([-1, 1])
        if kind == "mean":  # the variances are the same in every draw
            variance, family = drawn.variance(block), result.model.family
            bounds = family.inverse_link(bounds) if variance is None else family.marginal_mean(bounds, variance[:, :1])
        estimates[2:] = bounds.T
    estimates[1:, result.depends_on_separated(point.rows.X[block])] = np.nan


def prediction_draws(result: Result, table: pd.DataFrame | None, request: Request, count: int | None) -> pd.DataFrame:
    if count is not None:
        require_whole("draws", count, 1)
    predictor = request.predictor(result, table, count)
    rows, count = predictor.rows, predictor.parameters.count
    limits.check("rows times draws", len(rows.index) * count, limits.DRAW_CELLS, "Ask for fewer draws.")
    values, places = np.full((len(rows.index), count), np.nan), np.flatnonzero(rows.is_used)
    predictor.map(lambda block: values.__setitem__(places[block], getattr(predictor, request.kind)(block)))
    _new_groups(predictor)
    return pd.DataFrame(values.T, index=pd.RangeIndex(count, name="draw"), columns=rows.index, copy=False)


def residuals(result: Result, kind: str) -> pd.Series:
    require_choice("kind of residual", kind, ("response", "pearson", "deviance"))
    model, family = result.model, result.model.family
    predictor = Predictor(model, result.parameters, fitted_rows(model), Treatment.of(model), seed=None)
    mean, observed = (
        np.concatenate(predictor.map(lambda block: predictor.mean(block).mean(axis=1))),
        model.y / model.trials,
    )
    values, sigma = observed - mean, result.parameters.sigma.mean()
    if kind == "pearson":
        values = values / np.sqrt(np.maximum(family.variance(mean), 1e-300) / model.trials) / sigma
    elif kind == "deviance":
        low, high = (-np.inf, np.inf) if family.has_sigma else (1e-15, 1 - 1e-15 if family.is_binomial else np.inf)
        best, ours = (
            family.kernel(family.to_link(np.clip(m, low, high)), model.y, model.trials) for m in (observed, mean)
        )
        values = np.sign(values) * np.sqrt(2 * np.maximum(best - ours, 0)) / sigma
    return pd.Series(predictor.rows.on_index(values), index=model.index, name="residual")
