"""Where a fit starts."""

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.gaussian import GaussianLikelihood
from stanglm.mle.laplace import LaplaceLikelihood


def base_likelihood(design: Design) -> GaussianLikelihood | LaplaceLikelihood:
    return GaussianLikelihood(design) if design.family.is_least_squares else LaplaceLikelihood(design)


def starting_sds(design: Design) -> Array:
    sizes = np.sqrt(np.mean(design.row_values**2, axis=0))
    if not design.family.is_least_squares:
        return 0.6 / sizes
    # By the method of moments, taking each column's effects for the only ones.
    variances = []
    for tier in design.tiers:
        for column in tier.Z.T:
            totals, squares = (np.bincount(tier.codes, column * other) for other in (design.y, column))
            variances.append((totals @ totals - squares.sum()) / (squares @ squares))
    return np.sqrt(np.clip(np.multiply(variances, sizes**2), 0.01, 1)) / sizes


def starting_beta(design: Design) -> Array:
    """A few steps towards the fit without group effects. Its ridge keeps separated data in bounds."""
    X, rows = design.X, design.own.rows(np.zeros(design.own.size))
    if design.family.to_linear:
        return np.zeros(X.shape[1])
    beta = np.average(X, axis=0, weights=design.model.observations.weights) * design.model.prior_frame[0]
    for _ in range(3):
        scores, weights, _ = rows.derivatives(design.offset + X @ beta)
        weights = np.abs(weights)
        step = np.linalg.solve(X.T @ (weights[:, None] * X) + np.eye(len(beta)), X.T @ scores)
        beta = beta + step / max(1, np.abs(X @ step).max() / 3)
    return beta
