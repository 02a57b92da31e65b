"""Predictions with their uncertainty, and the draws behind them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import counted, require_choice, require_whole
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Interval, estimates_of
from stanglm.fitting.results import MLResult, Result
from stanglm.model import limits
from stanglm.model.model import Model
from stanglm.model.rows import Rows, fitted_rows, new_rows
from stanglm.notices import notify
from stanglm.prediction.estimability import inestimable
from stanglm.prediction.plug_in import PlugIn
from stanglm.prediction.predictor import Include, Predictor, Treatment
from stanglm.seeds import require_seed


@dataclass(frozen=True)
class Request:
    kind: str = "mean"
    groups: str = "conditional"
    include: Include = None
    seed: int | None = None

    def __post_init__(self) -> None:
        require_choice("kind of prediction", self.kind, ("linear", "mean", "response"))
        if self.seed is not None:
            require_seed(self.seed)

    def rows(self, model: Model, table: pd.DataFrame | None) -> tuple[Rows, Treatment]:
        treatment = Treatment.of(model, self.groups, self.include)
        if table is None:
            return fitted_rows(model), treatment
        return new_rows(
            model, table, treatment.identified, treatment.varied(model, self.kind), self.kind == "response"
        ), treatment

    def predictor(self, result: Result, table: pd.DataFrame | None, most_draws: int | None = None) -> Predictor:
        draws = result.draws
        if most_draws is not None and most_draws < draws.count:
            draws = draws.select(draws.evenly_spaced(most_draws))
        return Predictor(result.model, draws, *self.rows(result.model, table), self.seed_for(result))

    def by_category(self, model: Model, treatment: Treatment) -> list[Treatment]:
        """The mean of an ordinal response is each category's probability."""
        places = range(len(model.categories) if self.kind == "mean" else 0)
        return [replace(treatment, category=place) for place in places] or [treatment]

    def seed_for(self, result: Result) -> int:
        return result.seed if self.seed is None else self.seed


def announce_new_groups(model: Model, rows: Rows) -> dict[str, int]:
    counts = {grouping.name: len(part.new_keys) for grouping, part in zip(model.groups, rows.groups) if part.new_keys}
    for name, count in counts.items():
        notify(f"Predicting for {counted(count, 'new group')} of {name}, with effects drawn from the population.")
    return counts


def predict(result: Result, table: pd.DataFrame | None, request: Request, interval: Interval) -> pd.DataFrame:
    rows, treatment = request.rows(result.model, table)
    summarise = _at_estimates if isinstance(result, MLResult) else _from_draws
    is_blank = inestimable(result.model, rows.excess, "prediction")
    parts = [summarise(result, rows, each, request, interval) for each in request.by_category(result.model, treatment)]
    values = rows.on_index(np.where(is_blank, np.nan, parts).transpose(2, 0, 1))
    predictions = pd.DataFrame(
        values.reshape(-1, len(ESTIMATE_COLUMNS)), rows.index.repeat(len(parts)), ESTIMATE_COLUMNS
    )
    if len(parts) > 1:
        predictions.insert(0, "category", list(result.model.categories) * len(rows.index))
    predictions.attrs["new_groups"] = announce_new_groups(result.model, rows)
    predictions.attrs["not_estimable"] = int(is_blank.sum())
    return predictions


def _from_draws(result: Result, rows: Rows, treatment: Treatment, request: Request, interval: Interval) -> Array:
    predictor = Predictor(result.model, result.draws, rows, treatment, request.seed_for(result))
    draws_of = getattr(predictor, request.kind)
    parts = predictor.map(lambda block: estimates_of(np.sort(draws_of(block)), interval))
    return np.hstack([np.empty((len(ESTIMATE_COLUMNS), 0)), *parts])


def _at_estimates(result: Result, rows: Rows, treatment: Treatment, request: Request, interval: Interval) -> Array:
    assert isinstance(result, MLResult)
    plug_in = PlugIn(result, rows, treatment)
    if request.kind == "response":
        values = _from_draws(result, rows, treatment, request, interval)
        values[0] = plug_in.mean() * rows.observations.trials
    else:
        interval.require_central()
        values = plug_in.summaries(request.kind == "linear", interval)
        new_groups = plug_in.predictor.new_group_variance(slice(None))
        if request.kind == "mean" and result.model.family.mean_link and new_groups is not None:
            values[1:] = np.where(new_groups.T > 0, _from_draws(result, rows, treatment, request, interval), values)[1:]
    values[1:, result.depends_on_separated(rows.X)] = np.nan
    return values


def prediction_draws(result: Result, table: pd.DataFrame | None, request: Request, count: int | None) -> pd.DataFrame:
    if count is not None:
        require_whole("draws", count, 1)
    predictor = request.predictor(result, table, count)
    rows, count = predictor.rows, predictor.parameters.count
    treatments = request.by_category(result.model, predictor.treatment)
    limits.check(
        "rows times draws", len(rows.index) * len(treatments) * count, limits.DRAW_CELLS, "Ask for fewer draws."
    )
    values, places = np.full((len(rows.index), len(treatments), count), np.nan), np.flatnonzero(rows.is_used)
    each = [
        getattr(Predictor(result.model, predictor.parameters, rows, t, predictor.seed), request.kind)
        for t in treatments
    ]

    def fill(block: slice) -> None:
        for position, draws_of in enumerate(each):
            values[places[block], position] = draws_of(block)

    predictor.map(fill)
    values[places[inestimable(result.model, rows.excess, "prediction")]] = np.nan
    announce_new_groups(result.model, rows)
    columns = rows.index
    if len(treatments) > 1:
        columns = pd.MultiIndex.from_product(
            [rows.index.to_flat_index(), result.model.categories], names=[None, "category"]
        )
    return pd.DataFrame(
        values.reshape(-1, count).T, index=pd.RangeIndex(count, name="draw"), columns=columns, copy=False
    )
