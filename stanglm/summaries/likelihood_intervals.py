"""Profile and bootstrap intervals for all of an ML fit's parameters."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError
from stanglm.executors import Workers
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import MLResult, Result
from stanglm.fitting.spread_intervals import SpreadIntervals
from stanglm.mle.design import Design
from stanglm.mle.profile import Profiles
from stanglm.model.labels import LINEAR_EFFECTS, SPREAD_EFFECTS, labelled
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.notices import progress_bar
from stanglm.parallel import single_threaded_blas
from stanglm.summaries.tidy import tidy
from stanglm.validation.simulation import bootstrapped

KINDS = ("profile", "bootstrap")


def with_intervals(
    result: Result, effects: Sequence[str] | str, level: float, kind: str, runs: int, seed: int, workers: Workers
) -> pd.DataFrame:
    if not isinstance(result, MLResult) or not result.is_sound or result.estimate.method == "PQL":
        raise StanglmError(f"A {kind} interval needs a maximum-likelihood fit that converged.")
    table = tidy(result, effects, Interval(level, is_quick=True))
    if (table["effect"] == "ran_vals").any():
        raise StanglmError(f"Group effects are not parameters, and so have no {kind} interval.")
    if kind == "profile":
        bounds = _profiled(result, set(table["effect"]), level, table["std_error"].notna().to_numpy())
    else:
        values = bootstrapped(result, partial(_values, result.model, effects), runs, seed, workers)[:, :, 0]
        bounds = np.nanquantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
        table.attrs["failed"] = runs - len(values)
    return table.assign(conf_low=bounds[0], conf_high=bounds[1])


def _values(model: Model, effects: Sequence[str] | str, parameters: Parameters) -> Array:
    return np.vstack([parameters.beta[:0], *(part.values for part in labelled(model, parameters, effects))])


def _profiled(result: MLResult, effects: set[str], level: float, is_finite: Array) -> Array:
    """A restricted likelihood has no coefficients in it, so theirs come from the full one."""
    model, linear = result.model, [effect for effect in LINEAR_EFFECTS if effect in effects]
    full = MLResult.fitted(model, replace(result.settings, reml=False)) if result.estimate.method == "REML" else result
    bounds, of_points = [], partial(_values, model, linear)
    with single_threaded_blas(), progress_bar("Profiling"):
        profiles = Profiles(Design(model), full.estimate, level, frees_beta=True)
        for k in range(len(of_points(result.parameters))):
            bounds.append(profiles.linear(of_points, k) if is_finite[k] else np.full(2, np.nan))
    spreads = SpreadIntervals(model, result.estimate, Interval(level), allows_wald=False)
    kinds = [part.effect for part in labelled(model, result.parameters, SPREAD_EFFECTS) for _ in part.terms]
    return np.reshape([*bounds, *(spreads[k] for k, kind in enumerate(kinds) if kind in effects)], (-1, 2)).T
