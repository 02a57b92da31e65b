"""Data from stated parameters, and the power of a design."""

from collections.abc import Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from stanglm.api.data import load_table
from stanglm.arrays import Array
from stanglm.errors import StanglmError, require_choice, require_fraction
from stanglm.executors import Workers
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import MLResult
from stanglm.mle.search import MLSettings, check_settings
from stanglm.model.families import find_family
from stanglm.model.intake import checked_model
from stanglm.model.labels import labelled
from stanglm.model.matrices import INTERCEPT
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.spec import Spec
from stanglm.model.stated import stated_parameters
from stanglm.seeds import new_seed, require_seed
from stanglm.summaries.anova import anova
from stanglm.validation.simulation import refits, simulated_response


def _planned(
    formula: str, design: Any, parameters: Mapping[str, float], family: str, declared: dict[str, Any]
) -> tuple[pd.DataFrame, Model, Parameters]:
    """The model is built around a stand-in for the response."""
    for name in declared:
        require_choice("argument", name, list(Spec(formula).arguments))
    spec = Spec(formula, family, **declared)
    table, response = load_table(design, spec), spec.parsed().response
    if [response.text.strip("`")] != response.names:
        raise StanglmError(
            f"To simulate, the response must be a new column's name, as in y or y | trials(n), not {response.text}."
        )
    support, places = find_family(family, spec.link).support, np.arange(len(table))
    stand_in: Any = places % 2 if support.is_discrete else np.random.default_rng(0).uniform(0.1, 0.9, len(table))
    if support.has_categories:
        cuts = [name.split("|") for name in parameters if name.count("|") == 1]
        labels = list(dict.fromkeys(label for cut in cuts for label in cut))
        if len(labels) < 2:
            raise StanglmError("An ordinal response needs its thresholds in order, as in {'1|2': -1, '2|3': 1}.")
        stand_in = pd.Categorical.from_codes(places % len(labels), labels, ordered=True)
    model = checked_model(spec, table.assign(**{response.names[0]: stand_in}))
    return table, model, stated_parameters(model, parameters)


def response_column(model: Model, point: Parameters, seed: int | None) -> pd.Series:
    """On the table's index, with NaN in the rows that the model does not use."""
    require_seed(seed := new_seed() if seed is None else seed)
    if model.observations.is_weighted:
        raise StanglmError("A row that counts several times has no one new response. Write the rows out first.")
    values = np.full(len(model.index), np.nan)
    values[model.is_used] = simulated_response(model, point, seed, 0)
    if model.categories:
        codes = np.nan_to_num(values, nan=-1).astype(int)
        return pd.Series(pd.Categorical.from_codes(codes, model.categories, ordered=True), model.index)
    is_whole = model.family.support.is_discrete and model.is_used.all()
    return pd.Series(values.astype(np.int64) if is_whole else values, model.index)


def simulate(
    formula: str,
    design: Any,
    parameters: Mapping[str, float],
    family: str = "gaussian",
    seed: int | None = None,
    **declared: Any,
) -> pd.DataFrame:
    """The `design` with a response drawn at these parameters, which go by their names in a fit's `parameters()`.

    Other arguments, such as `link` and `dispersion`, are those of `fit`.

    >>> truth = {"Intercept": 250, "Days": 10, "sd__(Intercept)[Subject]": 30, "sigma": 30}
    >>> stanglm.simulate("y ~ Days + (1 | Subject)", sleepstudy, truth, seed=1).shape
    (180, 4)
    """
    table, model, point = _planned(formula, design, parameters, family, declared)
    return table.assign(**{model.formula.response.names[0]: response_column(model, point, seed).array})


def _p_values(terms: list[str], refit: MLResult) -> Array:
    (fixed,) = labelled(refit.model, refit.parameters, "fixed")
    found = dict(zip(fixed.terms, refit.details(fixed, *refit.estimates([fixed], Interval()))["p_value"]))
    if set(terms) - set(found):
        found = anova(refit, 3, "satterthwaite").set_index("term")["p_value"].to_dict() | found
    return np.array([found[term] for term in terms])


def power(
    formula: str,
    design: Any,
    parameters: Mapping[str, float],
    family: str = "gaussian",
    seed: int = 0,
    *,
    term: str | None = None,
    runs: int = 1000,
    alpha: float = 0.05,
    nagq: int | str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    **declared: Any,
) -> pd.DataFrame:
    """The share of data sets from `simulate` in which `fit_ml` rejects zero, with its 95% Monte Carlo interval.

    It tests each coefficient, or the one coefficient or whole term that `term` names. A fit that fails rejects nothing.

    >>> truth = {"Intercept": 250, "Days": 10, "sd__(Intercept)[Subject]": 30, "sigma": 30}
    >>> stanglm.power("y ~ Days + (1 | Subject)", sleepstudy, truth, term="Days", runs=10)["power"].tolist()
    [1.0]
    """
    require_fraction("alpha", alpha)
    _, model, point = _planned(formula, design, parameters, family, declared)
    check_settings(model, settings := MLSettings(nagq))
    terms = list(model.fixed.names) if term is None else [term]
    if term is not None:
        whole = [label for label in model.fixed.term_labels if label != INTERCEPT]
        require_choice("term", term, [*model.fixed.names, *whole])
    found = refits(model, point, settings, partial(_p_values, terms), runs, seed, Workers(workers, scheduler, executor))
    rejected = (found < alpha).sum(axis=0)
    low, high = special.betaincinv(rejected + 0.5, runs - rejected + 0.5, [[0.025], [0.975]])  # Jeffreys' interval
    bounds = {"conf_low": np.where(rejected, low, 0), "conf_high": np.where(rejected < runs, high, 1)}
    return pd.DataFrame({"term": terms, "power": rejected / runs, **bounds, "runs": runs, "failed": runs - len(found)})
