"""What lets crossed nests be transported one at a time."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from stanglm.arrays import Array
from stanglm.mle.nest import NestFactor, weigh
from stanglm.programs.pilot import Pilot

_MOST_SOFT_DIRECTIONS = 24
_SOFT_PRECISION = 0.6


class Crossing:
    def __init__(self, pilot: Pilot) -> None:
        self.pilot, self.design, self.root = pilot, pilot.factor.design, pilot.factor.root
        design, weights = self.design, pilot.factor.information.weights
        products = (design.Zt @ weigh(weights, design.Z)).tocoo()
        nest_of = np.repeat(range(len(design.nests)), [c.effects.stop - c.effects.start for c in design.nests])
        products.data[nest_of[products.row] == nest_of[products.col]] = 0
        products.eliminate_zeros()
        #: The part of Z'WZ that couples different nests.
        self.between = products.tocsr()
        self.factors = [NestFactor(c, c.cross_products(weights), self.root[c.columns, c.columns]) for c in design.nests]

    def partial_totals(self) -> Array:
        """Z'W [z, X] less what the other nests explain. With it, each nest alone has the pilot's conditional mean."""
        design, totals = self.design, self.pilot.totals
        modes = self.pilot.factor.solve(design.times(self.root.T, totals))
        return totals - self.between @ design.times(self.root, modes)

    def _by_nest(self, method: Callable[[NestFactor, Array], Array], values: Array) -> Array:
        return np.concatenate([method(factor, values[factor.nest.effects]) for factor in self.factors])

    def _coupling(self, white: Array) -> Array:
        effects = self.design.times(self.root, self._by_nest(NestFactor.colour, white))
        return self._by_nest(NestFactor.whiten, self.design.times(self.root.T, self.between @ effects))

    def soft_directions(self, integrated: int) -> tuple[Array, Array]:
        """U and S such that white + U S white has about unit precision, the first `integrated` effects aside.

        Raising one factor's effects and lowering another's leaves the fit unchanged, which no nest can see alone.
        """
        size = self.design.effect_count - integrated

        def precision(white: Array) -> Array:
            white = white.reshape(size, -1)
            coupled = self._coupling(np.vstack([np.zeros((integrated, white.shape[1])), white]))
            product = white + coupled[integrated:]
            if integrated:
                coupled[integrated:] = 0
                product -= self._coupling(coupled)[integrated:]
            return product

        if size <= 400:
            values, vectors = np.linalg.eigh(precision(np.eye(size)))
        else:
            operator = LinearOperator((size, size), precision, dtype=float)
            start = np.random.default_rng(0).standard_normal(size)
            values, vectors = eigsh(operator, _MOST_SOFT_DIRECTIONS, which="SA", v0=start, tol=1e-3)
        softest = np.argsort(values)[: np.clip((values < _SOFT_PRECISION).sum(), 1, _MOST_SOFT_DIRECTIONS)]
        stretch = 1 / np.sqrt(np.maximum(values[softest], 1e-10)) - 1
        return vectors[:, softest], (vectors[:, softest] * stretch).T
