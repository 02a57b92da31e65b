"""Solves and a log-determinant for a large symmetric matrix near the identity, from products with it alone.

See "Large crossed designs" in docs/mathematics.md.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array

#: Differences of a gradient give the curvature, so the solves behind it need about this relative residual.
_TOLERANCE = 1e-7
_MOST_ITERATIONS = 2000


@dataclass(frozen=True, eq=False)
class Solved:
    """Conjugate gradients' solution for each column of a right side, and their coefficients by iteration."""

    solution: Array
    squared_norms: Array
    steps: Array
    ratios: Array

    def log_forms(self) -> tuple[Array, Array]:
        """z' log(S) z and z' (S - I) z for each column z, by Lanczos's quadrature."""
        logs, diagonal = np.empty(len(self.squared_norms)), 1 / self.steps
        diagonal[1:] += self.ratios[:-1] / self.steps[:-1]
        beside = np.sqrt(self.ratios[:-1]) / self.steps[:-1]
        for k in range(len(logs)):
            values, vectors = np.linalg.eigh(np.diag(diagonal[:, k]) + np.diag(beside[:, k], -1))
            logs[k] = vectors[0] ** 2 @ np.log(values)
        return self.squared_norms * logs, self.squared_norms * (diagonal[0] - 1)


def conjugate_gradients(times: Callable[[Array], Array], right: Array) -> Solved:
    solution, residual, direction = np.zeros(right.shape), right.copy(), right.copy()
    first = squares = _dots(right, right)
    steps, ratios = [], []
    for _ in range(_MOST_ITERATIONS):
        product = times(direction)
        is_moving, curvatures = squares > 1e-30 * first, _dots(direction, product)
        if not (curvatures[is_moving] > 0).all():
            raise np.linalg.LinAlgError("the effects' precision is not positive")
        steps.append(np.divide(squares, curvatures, out=np.ones(len(first)), where=is_moving))
        solution += direction * steps[-1]
        residual -= product * steps[-1]
        previous, squares = squares, _dots(residual, residual) * is_moving
        ratios.append(np.divide(squares, previous, out=np.zeros(len(first)), where=is_moving))
        if (squares <= _TOLERANCE**2 * first).all():
            return Solved(solution, first, np.array(steps), np.array(ratios))
        direction *= ratios[-1]
        direction += residual
    raise FloatingPointError("the iterative solve for the crossed effects did not converge")


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ik,ik->k", left, right)
