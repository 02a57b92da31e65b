"""Empirical Bayes modes and means of the group effects, and how they differ from the fully Bayesian ones."""

import numpy as np
import pandas as pd
from scipy import special

from stanglm.arrays import Array
from stanglm.bayes.pinned import conditional_draws
from stanglm.errors import StanglmError
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import BayesResult, MLResult
from stanglm.mle.conditional import Moments, log_density, means_by_quadrature
from stanglm.model.labels import label_frame, labelled
from stanglm.model.lookup import find_column, find_grouping, find_level
from stanglm.model.model import Model
from stanglm.parallel import single_threaded_blas
from stanglm.programs.settings import SamplerSettings
from stanglm.summaries.tidy import tidy
from stanglm.validation.comparison import require_same_rows


def _flat(by_grouping: tuple[Array, ...]) -> Array:
    return np.concatenate([[], *(values.ravel() for values in by_grouping)])


def _moments(result: MLResult, sampler: SamplerSettings | None) -> Moments | None:
    model, point = result.model, result.parameters
    if model.family.is_least_squares or not any(root.any() for root in point.roots):
        # The conditional distribution is normal, or a point at zero, so its mode is its mean.
        return tuple(effects[:, :, 0] for effects in point.effects), result.estimate.mode_errors
    with single_threaded_blas():
        moments = means_by_quadrature(model, point)
    if moments is None and sampler is not None:
        varies = [np.any(root, axis=1) for root in point.roots]
        draws = [part * mask[:, :, None] for part, mask in zip(conditional_draws(model, point, sampler), varies)]
        return tuple(part.mean(axis=2) for part in draws), tuple(part.std(axis=2, ddof=1) for part in draws)
    return moments


def eb_table(result: MLResult, sampler: SamplerSettings | None) -> pd.DataFrame:
    """Means that need Stan are left blank if there is no `sampler`."""
    model = result.model
    if not model.groups:
        raise StanglmError("This model has no group effects.")
    table = label_frame(labelled(model, result.parameters, "ran_vals")).drop(columns="effect")
    counts = {"n": model.counts}
    if model.family.support.has_successes:
        successes = model.y * model.observations.weights
        counts |= {"successes": successes, "failures": model.counts - successes}
    for name, values in counts.items():
        totals = tuple(np.tile(np.bincount(g.codes, values), len(g.columns)) for g in model.groups)
        table[name] = _flat(totals).astype(np.int64)
    means, sds = map(_flat, moments) if (moments := _moments(result, sampler)) else (np.nan, np.nan)
    modes, errors = _flat(result.parameters.effects), _flat(result.estimate.mode_errors)
    return table.assign(eb_mode=modes, eb_mode_se=errors, eb_mean=means, eb_sd=sds)


def _structure(model: Model) -> tuple[object, ...]:
    groups = [(g.name, g.columns, g.blocks, g.keys) for g in model.groups]
    return (
        model.family.link.name,
        [(b.name, b.labels) for b in model.blocks],
        model.family.own_mean is None,
        sorted(model.fixed.names),
        sorted(groups, key=lambda group: group[0]),
    )


def _named(model: Model) -> str:
    return f"{model.formula.text} ({model.family.name}, {model.family.link.name} link)"


def comparison_table(fb: BayesResult, ml: MLResult) -> pd.DataFrame:
    require_same_rows([fb.model, ml.model])
    if _structure(fb.model) != _structure(ml.model) or not np.allclose(fb.model.offset, ml.model.offset):
        raise StanglmError(f"The two fits are of different models: {_named(fb.model)} and {_named(ml.model)}.")
    if fb.settings.prior_only:
        raise StanglmError("A prior_only fit has no posterior to compare.")
    names = {
        "estimate": "fb_mean",
        "std_error": "fb_sd",
        "median": "fb_median",
        "conf_low": "fb_low",
        "conf_high": "fb_high",
    }
    keys = ["group", "level", "term"]
    full = tidy(fb, "ran_vals", Interval(), with_details=False)[[*keys, *names]].rename(columns=names)
    empirical = eb_table(ml, SamplerSettings(fb.seed, engine=fb.settings.engine, cores=fb.settings.cores))
    counts = [name for name in empirical if name not in keys and not name.startswith("eb_")]
    order = [*keys, *counts, *names.values(), *(name for name in empirical if name.startswith("eb_"))]
    return full.merge(empirical, on=keys)[order]


def differences(table: pd.DataFrame) -> pd.DataFrame:
    """By group and term. The gap from EB mode to FB mean is skewness plus uncertainty in the parameters."""
    gaps = pd.DataFrame(
        {
            "total": table["fb_mean"] - table["eb_mode"],
            "skewness": table["eb_mean"] - table["eb_mode"],
            "uncertainty": table["fb_mean"] - table["eb_mean"],
        }
    ).abs()
    by = [table["group"], table["term"]]
    summary = gaps.groupby(by, sort=False).mean()
    summary["largest"] = gaps["total"].groupby(by, sort=False).max()
    return summary.join(table[["fb_sd", "eb_sd", "eb_mode_se"]].groupby(by, sort=False).mean())


def conditional_density(result: MLResult, level: object, group: str | None, term: str | None) -> pd.DataFrame:
    from scipy.interpolate import CubicSpline

    model, point = result.model, result.parameters
    index = find_grouping(model, group)
    code, column = find_level(model.groups[index], level), find_column(model.groups[index], term)
    mode, error = point.effects[index][column, code, 0], result.estimate.mode_errors[index][column, code]
    if error == 0:
        raise StanglmError("The SD of these effects is estimated as zero, so each is exactly zero and has no density.")
    values = np.linspace(mode - 9 * error, mode + 9 * error, 601)
    if model.family.is_least_squares:
        logs = -0.5 * ((values - mode) / error) ** 2
    else:
        with single_threaded_blas():
            knots = values[::15]
            logs = log_density(model, point, index, code, column, knots)
        is_felt = logs > logs.max() - 200  # a cliff beyond would make the spline ring
        logs = np.nan_to_num(CubicSpline(knots[is_felt], logs[is_felt], extrapolate=False)(values), nan=-np.inf)
    return pd.DataFrame({"value": values, "density": special.softmax(logs) / (values[1] - values[0])})
