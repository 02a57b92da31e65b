"""Comparison of models that were fitted to the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from stanglm.arrays import Array
from stanglm.errors import StanglmError
from stanglm.fitting.results import MLResult
from stanglm.model.columns import as_labels
from stanglm.model.model import Model
from stanglm.notices import notify


def require_same_rows(models: Sequence[Model]) -> None:
    first = models[0]
    for other in models[1:]:
        if other.nobs != first.nobs:
            raise StanglmError(
                f"The fits are of different rows: {first.nobs:,} and {other.nobs:,}. If a predictor has missing "
                "values, drop those rows before fitting either model, or set common_rows = true in an analysis file."
            )
        shared = first.frame.columns.intersection(other.frame.columns)
        ours, theirs = ([m.as_numbers(m.y), m.trials, m.observations.weights] for m in (first, other))
        is_same = np.array_equal(ours, theirs)
        if not is_same or not all(_same_values(first.frame[name], other.frame[name]) for name in shared):
            raise StanglmError(
                "The fits are of different rows: their responses or shared columns differ in value or order."
            )
        if other.family.support.is_discrete != first.family.support.is_discrete:
            raise StanglmError("A continuous response's density and a discrete probability cannot be compared.")


def _same_values(first: pd.Series, second: pd.Series) -> bool:
    if first.dtype.kind in "if" and second.dtype.kind in "if":
        # A predictor may have been centred or rescaled between the fits, but keeps its order of values.
        return np.array_equal(first.rank(), second.rank())
    return np.array_equal(*(pd.factorize(as_labels(column))[0] for column in (first, second)))


def _spans(larger: Array, smaller: Array) -> bool:
    residual = smaller - larger @ np.linalg.lstsq(larger, smaller)[0]
    return bool(np.all(np.linalg.norm(residual, axis=0) <= 1e-8 * np.linalg.norm(smaller, axis=0)))


def _has_its_likelihood(larger: Model, smaller: Model) -> bool:
    ours, theirs = larger.family, smaller.family
    if ours.link is not theirs.link or theirs.name not in (ours.name, *ours.includes):
        return False
    if theirs.zeros != ours.zeros and (theirs.zeros or ours.zeros == "hurdle"):
        return False
    scales = [np.ones(m.nobs) if m.observations.scale is None else m.observations.scale for m in (larger, smaller)]
    if not np.allclose(scales[0], scales[1]) or (
        smaller.series and not (larger.series and np.array_equal(smaller.series.steps, larger.series.steps))
    ):
        return False
    wide, narrow = (
        {b.keyword: m.observations.predictors.get(b.name, np.ones((m.nobs, 1))) for b in m.blocks}
        for m in (larger, smaller)
    )
    return all(keyword in wide and _spans(wide[keyword], X) for keyword, X in narrow.items())


def _is_nested(smaller: Model, larger: Model) -> bool:
    fixed = np.column_stack([smaller.X - smaller.centre, smaller.offset - larger.offset])
    if not _has_its_likelihood(larger, smaller):
        return False
    for grouping in smaller.groups:
        alike = [g for g in larger.groups if g.size == grouping.size and grouping.parents(g) is not None]
        for block in grouping.blocks:
            if not any(_spans(g.Z[:, other], grouping.Z[:, block]) for g in alike for other in g.blocks):
                return False
    constant = np.ones((larger.nobs, min(len(larger.categories), 1)))  # which thresholds hold
    return _spans(np.hstack([larger.X - larger.centre, constant]), fixed) and _spans(
        np.hstack([larger.X, constant]), smaller.X
    )


def announce_twins(models: Mapping[str, Model], meaning: str) -> None:
    for (first, one), (second, other) in combinations(models.items(), 2):
        if one.X.shape == other.X.shape and _is_nested(one, other) and _is_nested(other, one):
            notify(f"{first!r} and {second!r} are one model. {meaning}")


def likelihood_ratio_tests(results: Mapping[str, MLResult]) -> pd.DataFrame:
    """From the fewest parameters to the most, each tested against the largest of those nested in it."""
    require_same_rows([result.model for result in results.values()])
    announce_twins({name: result.model for name, result in results.items()}, "There is nothing to test.")
    results = dict(sorted(_comparable(results).items(), key=lambda item: item[1].estimate.parameter_count))
    rows: dict[str, dict[str, Any]] = {}
    for name, result in results.items():
        fit = result.estimate
        criteria = {"parameters": fit.parameter_count, "loglik": fit.loglik, "aic": result.aic, "bic": result.bic}
        smaller = [other for other in rows if rows[other]["parameters"] < fit.parameter_count]
        smaller.sort(key=lambda other: (rows[other]["parameters"], rows[other]["loglik"]), reverse=True)
        against = next((other for other in smaller if _is_nested(results[other].model, result.model)), None)
        test = (
            dict.fromkeys(("statistic", "df", "p_value"), np.nan)
            if against is None
            else _test(results[against], result)
        )
        rows[name] = criteria | test | {"method": fit.method, "against": against or ""}
    return pd.DataFrame(rows.values(), index=pd.Index(list(rows), name="model"))


def _test(smaller: MLResult, larger: MLResult) -> dict[str, float]:
    freedom = larger.estimate.parameter_count - smaller.estimate.parameter_count
    statistic = max(2 * (larger.estimate.loglik - smaller.estimate.loglik), 0)
    return {"statistic": statistic, "df": freedom, "p_value": special.chdtrc(freedom, statistic)}


def _comparable(results: Mapping[str, MLResult]) -> Mapping[str, MLResult]:
    methods = {result.estimate.method for result in results.values()}
    if "PQL" in methods:
        raise StanglmError("Penalised quasi-likelihood has no likelihood to compare.")
    first = next(iter(results.values())).model
    same_fixed = all(
        np.array_equal(r.model.X, first.X)
        and np.array_equal(r.model.offset, first.offset)
        and r.model.family is first.family
        for r in results.values()
    )
    if "REML" in methods and (len(methods) > 1 or not same_fixed):
        notify(
            "Refitting by ML, since restricted likelihoods compare only with each other and for the same fixed effects."
        )
        return _comparable(
            {name: _refitted(r, reml=False) if r.estimate.method == "REML" else r for name, r in results.items()}
        )
    if {"Laplace", "quadrature"} <= methods:
        # The difference between the two approximations could pass for evidence.
        notify("Refitting by Laplace's approximation, which one of the fits used, so that the likelihoods compare.")
        return {name: _refitted(r, nagq=1) if r.estimate.nodes else r for name, r in results.items()}
    return results


def _refitted(result: MLResult, **changes: Any) -> MLResult:
    return MLResult.fitted(result.model, replace(result.settings, **changes))
