"""Coefficients that the likelihood pushes to infinity."""

import numpy as np
from scipy import linalg, sparse

from stanglm.arrays import Array
from stanglm.mle.design import Design


def separated_directions(design: Design, weights: Array) -> Array:
    """An orthonormal basis for the directions of beta that only perfectly predicted rows speak to."""
    X, nothing = design.X, np.zeros((design.X.shape[1], 0))
    side = (design.family.is_binomial & (design.y == design.trials)).astype(float) - (design.y == 0)
    is_suspect = (side != 0) & (weights < 1e-4 * design.trials)
    if design.family.has_sigma or not is_suspect.any() or not (free := _null_space(X[~is_suspect])).size:
        return nothing
    from scipy.optimize import linprog  # slow to import, and seldom needed

    # Find the most rows that some direction can push outwards while pulling none inwards.
    pushes, kinds = np.unique(np.round(side[is_suspect, None] * X[is_suspect] @ free, 9), axis=0, return_inverse=True)
    count, width = pushes.shape
    solution = linprog(
        np.append(np.zeros(width), -np.ones(count)),
        A_ub=sparse.hstack([sparse.csr_array(-pushes), sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(-1e6, 1e6)] * width + [(0, 1)] * count,
    )
    is_suspect[is_suspect] = (solution.x[width:] > 0.5)[kinds.ravel()]
    return _null_space(X[~is_suspect]) if is_suspect.any() else nothing


def _null_space(X: Array) -> Array:
    return linalg.null_space(X.T @ X, rcond=1e-12)
