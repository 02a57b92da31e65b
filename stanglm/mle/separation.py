"""Coefficients that the likelihood pushes to infinity."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import lsqr

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.value import LikelihoodValue

#: An SD on the link scale that leaves nearly every group's rows at one end or the other.
_HUGE_SD = 5


def _columns(design: Design) -> Array:
    """X, and a column for thresholds to move together by."""
    return np.column_stack([design.X, np.ones((len(design.y), min(len(design.model.categories), 1)))])


def _of_beta(design: Design, directions: Array) -> Array:
    return (
        linalg.orth(directions[: design.X.shape[1]], 1e-9)
        if directions.size and design.X.size
        else np.zeros((design.X.shape[1], 0))
    )


def separated_directions(design: Design, weights: Array) -> Array:
    """An orthonormal basis for the directions of beta that only perfectly predicted rows speak to."""
    X, nothing, side = _columns(design), np.zeros((design.X.shape[1], 0)), design.family.sides(design.y, design.trials)
    is_suspect = (side != 0) & (np.abs(weights) < 1e-4 * design.model.counts)
    if design.family.zeros == "hurdle":  # whose zeros say nothing of beta
        side = side * (design.y > 0)
        is_suspect |= design.y == 0
    if not is_suspect.any() or not (free := _null_space(X[~is_suspect])).size:
        return nothing
    pushes, kinds = np.unique(np.round(side[is_suspect, None] * X[is_suspect] @ free, 9), axis=0, return_inverse=True)
    if not pushes.any():
        return _of_beta(design, free)
    is_suspect[is_suspect] = (
        ~pushes[kinds.ravel()].any(axis=1)
        | _pushed_rows(sparse.csr_array(pushes), np.ones(len(pushes), dtype=bool))[kinds.ravel()]
    )
    return _of_beta(design, _null_space(X[~is_suspect])) if is_suspect.any() else nothing


def separated_within_groups(point: LikelihoodValue) -> Array:
    """The directions that run off together with the SDs, because each group has a cut of its own that splits its rows.

    No row need look certain at the point where the search stopped, so the huge SD is the sign to look for.
    """
    design = point.factor.design
    nothing, side = np.zeros((design.X.shape[1], 0)), design.family.sides(design.y, design.trials)
    if not side.any() or ((design.row_values @ point.root) ** 2).sum(axis=1).mean() < _HUGE_SD**2:
        return nothing
    signs = sparse.diags_array(np.where(side, side, 1))
    alone = _pushed_rows(signs @ design.Z, side != 0)
    together = _pushed_rows(signs @ sparse.hstack([sparse.csr_array(_columns(design)), design.Z]), side != 0)
    if together.all():
        return np.eye(len(nothing))
    if together.sum() - alone.sum() < (~alone).sum() / 2:
        return nothing
    X, Z = design.X[~together], design.Z[~together]
    within = [column - Z @ lsqr(Z, column, atol=1e-14, btol=1e-14)[0] for column in X.T]
    values, vectors = np.linalg.eigh(np.inner(within, within))
    return vectors[:, values < 1e-10 * len(design.y)]


def _pushed_rows(pushes: sparse.csr_array, may_move: Array) -> Array:
    """The most rows that some direction can push outwards, while it pulls none inwards and leaves the rest still."""
    from scipy.optimize import linprog  # slow to import, and seldom needed

    pushes, count, width = sparse.csr_array(pushes), int(may_move.sum()), pushes.shape[1]
    still = sparse.hstack([pushes[~may_move], sparse.csr_array((len(may_move) - count, count))])
    solution = linprog(
        np.append(np.zeros(width), -np.ones(count)),
        A_ub=sparse.hstack([-pushes[may_move], sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        A_eq=still,
        b_eq=np.zeros(still.shape[0]),
        bounds=[(-1e6, 1e6)] * width + [(0, 1)] * count,
    )
    is_pushed = np.zeros(len(may_move), dtype=bool)
    is_pushed[may_move] = solution.success and solution.x[width:] > 0.5
    return is_pushed


def _null_space(X: Array) -> Array:
    return linalg.null_space(X.T @ X, rcond=1e-12)
