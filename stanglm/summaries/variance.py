"""How a model divides the variance: ICC, R2 and the correlations among a group's rows."""

import numpy as np
import pandas as pd

from stanglm.arrays import Array, blocks_of, distinct_rows
from stanglm.errors import StanglmError
from stanglm.fitting.intervals import Interval, summarise_one
from stanglm.fitting.results import Result
from stanglm.model import limits
from stanglm.model.blocks import own_keywords
from stanglm.model.lookup import find_grouping, find_level
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.prediction.prediction import Request


def variance_components(model: Model, parameters: Parameters) -> tuple[Array, Array, Array]:
    """By draw, on the link scale: the variances of the fixed part, the group effects and the residual."""
    weights = model.counts / model.counts.sum()
    mean = weights @ model.X
    covariance = (model.X - mean).T @ ((model.X - mean) * model.counts[:, None]) / (model.counts.sum() - 1)
    fixed = ((covariance @ parameters.beta) * parameters.beta).sum(axis=0)
    groups = np.zeros(parameters.count)
    for grouping, effects in zip(model.groups, parameters.covariances):
        groups += np.einsum("ab,abs->s", grouping.Z.T @ (weights[:, None] * grouping.Z), effects)
    others = [
        *model.observations.predictors.values(),
        *([] if model.observations.scale is None else [model.observations.scale]),
    ]
    examples, kinds = distinct_rows(np.column_stack([np.zeros(model.nobs), *others]))
    by_kind = np.bincount(kinds, weights)
    parts = (
        by_kind[b] @ residual_variances(model, parameters, examples[b])
        for b in blocks_of(len(examples), parameters.count)
    )
    return fixed, groups, sum(parts, np.zeros(parameters.count))


def residual_variances(model: Model, parameters: Parameters, rows: Array) -> Array:
    """On the link scale: (rows, draws)."""
    if model.family.latent_variance is None:
        raise StanglmError(
            f"With {model.family.zeros or model.family.name}, no one residual variance exists, so this is not defined."
        )
    own = own_keywords(model.blocks, parameters.own, model.observations.take(rows), model.scores)
    mean = np.average(model.y / model.trials, weights=model.counts)
    return np.broadcast_to(model.family.latent_variance(mean, **own), (len(rows), parameters.count))


def shares(model: Model, parameters: Parameters) -> dict[str, Array]:
    """By draw. Nakagawa's definitions, with Johnson's extension to slopes."""
    fixed, groups, residual = variance_components(model, parameters)
    total = fixed + groups + residual
    return {"icc": groups / (groups + residual), "marginal": fixed / total, "conditional": (fixed + groups) / total}


def implied_correlation(result: Result, level: object, group: str | None) -> pd.DataFrame:
    """Between one group's rows, on the link scale, at the estimated covariances."""
    model, parameters = result.model, result.parameters
    chosen = model.groups[find_grouping(model, group)]
    rows = np.flatnonzero(chosen.codes == (0 if level is None else find_level(chosen, level)))
    limits.check("rows in this group for a correlation matrix", len(rows), 10_000)
    residual_sds = np.sqrt(residual_variances(model, parameters, rows).mean(axis=1))
    covariance = np.diag(residual_sds**2)
    if series := model.series and model.series.take(rows):
        steps, is_alike = np.abs(series.times - series.times[:, None]), series.codes == series.codes[:, None]
        covariance = np.outer(residual_sds, residual_sds) * is_alike * parameters.own["ar"].mean() ** steps
    for grouping, effects in zip(model.groups, parameters.covariances):
        Z, codes = grouping.Z[rows], grouping.codes[rows]
        covariance += (codes == codes[:, None]) * (Z @ effects.mean(axis=2) @ Z.T)
    sds, index = np.sqrt(covariance.diagonal()), model.frame.index[rows]
    return pd.DataFrame(covariance / np.outer(sds, sds), index=index, columns=index)


def bayes_r2(result: Result, interval: Interval) -> pd.Series:
    """The variance of the fitted means over that plus the expected residual variance (Gelman and others, 2019)."""
    model, predictor = result.model, Request().predictor(result, None)
    weights = model.counts / model.counts.sum()
    centre = weights @ (model.as_numbers(model.y) / model.trials)

    def sums(block: slice) -> Array:
        eta, trials = predictor.linear(block), np.ones((1, 1))
        mean, variance = predictor.to_mean(eta, block), model.family.variance(eta, trials, **predictor.own(block))
        return weights[block] @ np.array([mean - centre, (mean - centre) ** 2, variance])

    totals = np.sum(predictor.map(sums, least=256), axis=0)
    explained = (totals[1] - totals[0] ** 2) * model.counts.sum() / (model.counts.sum() - 1)
    return pd.Series(summarise_one(explained / (explained + totals[2]), interval), name="bayes_r2")
