"""Columns that the others determine, and the directions in which the data therefore say nothing."""

from typing import Literal

import numpy as np

from stanglm.arrays import Array

ALIAS_TOLERANCE = 1e-7
#: True keeps aliased columns where columns outnumber rows. "numeric" also keeps those of terms with no factor.
KeepsAliased = bool | Literal["numeric"]


def _shifts(matrix: Array, is_constant: Array) -> Array:
    """Without centring, a time stamp would pass for a multiple of the intercept."""
    return np.where(is_constant, 0, matrix.mean(axis=0)) if is_constant[0] else np.zeros(matrix.shape[1])


def independent_columns(matrix: Array, is_constant: Array) -> tuple[int, ...]:
    """Keeps each column that the kept ones before it do not span."""
    if not matrix.size:
        return ()
    centred = matrix - _shifts(matrix, is_constant)
    rounding = 1e-13 * np.linalg.norm(matrix, axis=0)
    triangle = np.asarray(np.linalg.qr(centred, mode="r"))
    basis = np.empty((len(triangle), matrix.shape[1]), order="F")
    kept: list[int] = []
    for position, column in enumerate(triangle.T):
        spanned, residual = basis[:, : len(kept)], column
        for _ in range(2):
            residual = residual - spanned @ (residual @ spanned)
        if (size := np.linalg.norm(residual)) > ALIAS_TOLERANCE * np.linalg.norm(column) + rounding[position]:
            basis[:, len(kept)] = residual / size
            kept.append(position)
    return tuple(kept)


def null_directions(
    matrix: Array, is_constant: Array, independent: tuple[int, ...], dropped: Array, sizes: Array
) -> Array:
    """Each dropped column less its regression on the independent ones, in units of its spread.

    A column with no spread is measured by its entry in `sizes`.
    """
    shifts, basis = _shifts(matrix, is_constant), list(independent)
    centred = matrix - shifts
    norms = np.linalg.norm(centred[:, basis], axis=0)
    directions = np.eye(matrix.shape[1])[:, dropped]
    directions[basis] = -np.linalg.lstsq(centred[:, basis] / norms, centred[:, dropped], rcond=None)[0] / norms[:, None]
    directions -= np.outer(is_constant, shifts @ directions)
    spreads = matrix[:, dropped].std(axis=0)
    units = np.where(spreads > 1e-13 * sizes[dropped], spreads, sizes[dropped])
    # A column that is only nearly aliased must still leave the fitted rows estimable.
    return directions / np.maximum(units, np.abs(matrix @ directions).max(axis=0) / ALIAS_TOLERANCE)
