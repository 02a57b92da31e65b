"""How a model divides the variance: ICC, R2 and the correlations among a group's rows."""

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.fitting.intervals import Interval, summarise_one
from stanglm.fitting.results import Result
from stanglm.model import limits
from stanglm.model.lookup import find_grouping, find_level
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.prediction.prediction import Request


def variance_components(model: Model, parameters: Parameters) -> tuple[Array, Array, Array]:
    """By draw, on the link scale: the variances of the fixed part, the group effects and the residual."""
    weights = model.trials / model.trials.sum()
    mean = weights @ model.X
    covariance = (model.X - mean).T @ ((model.X - mean) * model.trials[:, None]) / (model.trials.sum() - 1)
    fixed = ((covariance @ parameters.beta) * parameters.beta).sum(axis=0)
    groups = np.zeros(parameters.count)
    for grouping, effects in zip(model.groups, parameters.covariances):
        groups += np.einsum("ab,abs->s", grouping.Z.T @ (weights[:, None] * grouping.Z), effects)
    if model.family.latent_variance is None:
        return fixed, groups, parameters.sigma**2
    return fixed, groups, np.full(parameters.count, model.family.latent_variance(weights @ (model.y / model.trials)))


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
    covariance = np.eye(len(rows)) * variance_components(model, parameters)[2].mean()
    for grouping, effects in zip(model.groups, parameters.covariances):
        Z, codes = grouping.Z[rows], grouping.codes[rows]
        covariance += (codes == codes[:, None]) * (Z @ effects.mean(axis=2) @ Z.T)
    sds, index = np.sqrt(covariance.diagonal()), model.frame.index[rows]
    return pd.DataFrame(covariance / np.outer(sds, sds), index=index, columns=index)


def bayes_r2(result: Result, interval: Interval) -> pd.Series:
    """The variance of the fitted means over that plus the expected residual variance (Gelman and others, 2019)."""
    model, predictor = result.model, Request().predictor(result, None)
    weights = model.trials / model.trials.sum()
    centre = weights @ (model.y / model.trials)

    def sums(block: slice) -> Array:
        mean = predictor.mean(block)
        return weights[block] @ np.array([mean - centre, (mean - centre) ** 2, model.family.variance(mean)])

    totals = np.sum(predictor.map(sums, least=256), axis=0)
    explained = (totals[1] - totals[0] ** 2) * model.trials.sum() / (model.trials.sum() - 1)
    share = explained / (explained + totals[2] * predictor.parameters.sigma**2)
    return pd.Series(summarise_one(share, interval), name="bayes_r2")
