"""What lets crossed nests be transported one at a time."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from stanglm.arrays import Array
from stanglm.mle.probed import Coupling
from stanglm.programs.pilot import Pilot

_MOST_SOFT_DIRECTIONS = 24
_SOFT_PRECISION = 0.6


def _from_other_nests(with_first: sparse.csr_array, among_rest: sparse.csr_array, values: Array) -> Array:
    """Times the symmetric matrix that has these blocks, and nothing within a nest."""
    first, rest = np.vsplit(values, [with_first.shape[0]])
    return np.vstack([with_first @ rest, with_first.T @ first + among_rest @ rest])


def partial_totals(pilot: Pilot) -> Array:
    """Z'W [z, X] less what the other nests explain. With it, each nest alone has the pilot's conditional mean."""
    design, root = pilot.factor.design, pilot.factor.root
    with_first, among_rest = pilot.factor.information.between_nests
    effects = design.times(root, pilot.factor.solve(design.times(root.T, pilot.totals)))
    return pilot.totals - _from_other_nests(with_first, among_rest, effects)


def soft_directions(pilot: Pilot, integrates_first: bool) -> tuple[Array, Array]:
    """U and S such that white + U S white has about unit precision, over the effects that are sampled.

    Raising one factor's effects and lowering another's leaves the fit unchanged, which no nest can see alone.
    """
    coupling = Coupling(pilot.factor.information, pilot.factor.root)
    size = pilot.factor.design.effect_count - integrates_first * coupling.split

    def precision(white: Array) -> Array:
        white = white.reshape(size, -1)
        if integrates_first:
            return coupling.remaining(white)
        return white + _from_other_nests(coupling.with_first, coupling.among_rest, white)

    if size <= 400:
        values, vectors = np.linalg.eigh(precision(np.eye(size)))
    else:
        operator = LinearOperator((size, size), precision, dtype=float)
        start = np.random.default_rng(0).standard_normal(size)
        values, vectors = eigsh(operator, _MOST_SOFT_DIRECTIONS, which="SA", v0=start, tol=1e-2)
    softest = np.argsort(values)[: np.clip((values < _SOFT_PRECISION).sum(), 1, _MOST_SOFT_DIRECTIONS)]
    stretch = 1 / np.sqrt(np.maximum(values[softest], 1e-10)) - 1
    return vectors[:, softest], (vectors[:, softest] * stretch).T
