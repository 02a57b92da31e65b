"""What a model implies about its rows: design matrices, correlations, ICC and R2."""

import numpy as np
import pandas as pd
from scipy import sparse

from stanglm.analysis.results import Result
from stanglm.errors import StanglmError, unknown
from stanglm.mle.chain import rows_matrix
from stanglm.model import limits
from stanglm.model.arrays import Array
from stanglm.model.columns import label_of
from stanglm.model.groups import Grouping
from stanglm.model.labels import labelled
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters


def find_grouping(model: Model, name: str | None) -> int:
    names = [grouping.name for grouping in model.groups]
    if name is None and len(names) == 1:
        return 0
    if name is None:
        raise StanglmError(f"Name the grouping factor: {' or '.join(names)}." if names else "This model has no groups.")
    if name not in names:
        raise unknown("grouping factor", name, names)
    return names.index(name)


def find_level(grouping: Grouping, level: object) -> int:
    if (label := label_of(level)) not in grouping.levels:
        raise unknown(f"level of {grouping.name} called", label, grouping.levels)
    return grouping.levels.index(label)


def find_column(grouping: Grouping, term: str | None) -> int:
    if term is not None and term not in grouping.columns:
        raise unknown(f"term varying by {grouping.name} called", term, grouping.columns)
    return 0 if term is None else grouping.columns.index(term)


def effects_matrix(result: Result) -> pd.DataFrame:
    """Z, sparse, with a column for each row of ranef()."""
    model = result.model
    blocks = [
        rows_matrix(g.Z, g.codes[:, None] + g.size * np.arange(len(g.columns)), g.size * len(g.columns))
        for g in model.groups
    ]
    matrix = sparse.hstack([sparse.csr_array((model.nobs, 0)), *blocks], format="csc")
    names = [name for part in labelled(model, result.parameters, "ran_vals") for name in part.names]
    columns = {
        name: pd.arrays.SparseArray(matrix[:, [k]].toarray()[:, 0], fill_value=0.0) for k, name in enumerate(names)
    }
    return pd.DataFrame(columns, index=model.frame.index)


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
