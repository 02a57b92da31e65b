"""From a result to each plot's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from stanglm.errors import StanglmError, require_choice
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Interval
from stanglm.fitting.results import MLResult, Result
from stanglm.model.columns import as_labels, select_columns
from stanglm.model.lookup import find_column, find_grouping, find_level
from stanglm.model.model import Model
from stanglm.model.rows import fitted_rows
from stanglm.prediction import conditional_effects as effects
from stanglm.prediction.grids import discrete_values
from stanglm.prediction.prediction import Request, prediction_draws
from stanglm.prediction.predictor import Predictor, Treatment
from stanglm.report.plots import checks, empirical_bayes, estimates
from stanglm.summaries.empirical_bayes import conditional_density
from stanglm.summaries.tidy import tidy

_SIMULATED_CELLS = 20_000_000


def _labels(model: Model, table: pd.DataFrame, name: str) -> pd.Categorical:
    """Of the fitted rows, by a grouping factor or any column of the table that they came from."""
    groupings = {grouping.name: grouping for grouping in model.groups}
    require_choice("grouping factor or column", name, [*groupings, *table.columns])
    if name in groupings:
        return pd.Categorical.from_codes(groupings[name].codes, groupings[name].levels)
    labels = as_labels(select_columns(table, [name])[name][model.is_used])
    return as_labels(pd.Series(labels, dtype=object).fillna("(missing)")) if labels.isna().any() else labels


def predictive_check(figure: Figure, result: Result, group: str | None, table: pd.DataFrame) -> None:
    model = result.model
    labels = None if group is None else _labels(model, table, group)
    count = max(20, min(400, _SIMULATED_CELLS // model.nobs))
    simulated = prediction_draws(result, None, Request("response"), count).to_numpy().T[model.is_used]
    if group is not None:
        checks.by_group(figure, model, group, labels, simulated)
    else:
        some = result.parameters.select(slice(None, None, max(1, result.parameters.count // 20)))
        linear = Predictor(model, some, fitted_rows(model), Treatment.of(model, "zero"), None).linear(slice(None))
        checks.overall(figure, model, simulated, linear.mean(axis=1))


def of_groups(table: pd.DataFrame, result: Result, group: str | None, term: str | None) -> pd.DataFrame:
    """The rows of one grouping or term, or all."""
    if not result.model.groups:
        raise StanglmError("This model has no group effects.")
    if group is not None or term is not None:
        grouping = result.model.groups[find_grouping(result.model, group)]
        terms = grouping.columns if term is None else [grouping.columns[find_column(grouping, term)]]
        table = table[(table["group"] == grouping.name) & table["term"].isin(terms)]
    return table


def one_effect(
    figure: Figure, fb: Result, ml: MLResult, table: pd.DataFrame, level: object, group: str | None, term: str | None
) -> None:
    grouping = fb.model.groups[position := find_grouping(fb.model, group)]
    column, code = find_column(grouping, term), find_level(grouping, level)
    row = table.set_index(["group", "level", "term"], drop=False).xs(
        (grouping.name, grouping.levels[code], grouping.columns[column])
    )
    density = conditional_density(ml, level, group, term)
    empirical_bayes.one_group(figure, fb.parameters.effects[position][column, code], density, row, 0.95)


def caterpillar(figure: Figure, result: Result, group: str | None, term: str | None, level: float) -> None:
    table = tidy(result, "ran_vals", Interval(level), with_details=False)
    estimates.caterpillar(figure, of_groups(table, result, group, term), level)


def conditional_effects(
    figure: Figure,
    result: Result,
    predictors: Sequence[str] | str,
    at: Mapping[str, Any] | None,
    groups: str,
    level: float,
) -> None:
    model, names = result.model, [predictors] if isinstance(predictors, str) else list(predictors)
    if any(name not in names and pd.api.types.is_list_like(value) for name, value in (at or {}).items()):
        raise StanglmError("In a plot, `at` holds each other predictor at one value.")
    table = effects.conditional_effects(result, names, at, Request(groups=groups), Interval(level))
    response = model.formula.response.label
    if model.categories:
        if len(names) > 1:
            raise StanglmError("An ordinal plot has a colour for each category, so it takes one predictor.")
        table = table[[table.columns[0], "category", *ESTIMATE_COLUMNS]]
        outcome = f"Probability of each {response}"
    elif not model.family.support.has_successes:
        outcome = f"Mean {response}"
    else:
        outcome = f"Probability of {response} = {model.success}" if model.success else "Probability of success"
    is_discrete = discrete_values(model, names[0]) is not None
    estimates.conditional_effects(figure, table, len(names) + bool(model.categories), is_discrete, outcome)
