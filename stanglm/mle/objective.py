"""A likelihood as a function of one vector, and its maximisation."""

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.gaussian import GaussianLikelihood
from stanglm.mle.laplace import LaplaceLikelihood
from stanglm.mle.optimise import Iterate, curvature_at, maximise
from stanglm.mle.start import starting_beta, starting_sds

TOLERANCE = 1e-9
_NEAR_ZERO = 0.03
_NEGLIGIBLE_LOSS = 1e-7


def root_pattern(design: Design) -> Array:
    pattern = np.zeros((design.width, design.width), dtype=bool)
    for block in design.blocks:
        pattern[block, block] = np.tri(block.stop - block.start, dtype=bool)
    return pattern


class Objective:
    """x holds Lambda's lower triangles, then beta unless least squares gives it.

    The likelihood is even in each column of Lambda, so no bounds are needed, and none can trap the search.
    """

    def __init__(self, likelihood: GaussianLikelihood | LaplaceLikelihood, sigma: float | None = None) -> None:
        self.likelihood, self.design, self.sigma = likelihood, likelihood.design, sigma
        self.pattern = root_pattern(self.design)
        self.root_size = int(self.pattern.sum())
        self.is_profiled = isinstance(likelihood, GaussianLikelihood)

    def root(self, x: Array) -> Array:
        root = np.zeros(self.pattern.shape)
        root[self.pattern] = x[: self.root_size]
        return root

    def __call__(self, x: Array) -> Iterate:
        if isinstance(self.likelihood, GaussianLikelihood):
            point = self.likelihood(self.root(x), sigma=self.sigma)
            return Iterate(x, point.loglik, point.root_gradient[self.pattern], point)
        point = self.likelihood(self.root(x), x[self.root_size :])
        return Iterate(x, point.loglik, np.append(point.root_gradient[self.pattern], point.beta_gradient), point)

    def start(self) -> Iterate:
        root = np.diag(starting_sds(self.design))[self.pattern]
        return self(root if self.is_profiled else np.append(root, starting_beta(self.design)))

    def rough_curvature(self, here: Iterate) -> Array:
        return curvature_at(self, here, np.zeros((0, 0)) if self.is_profiled else here.point.beta_information())

    def maximum(
        self, here: Iterate, curvature: Array | None = None, tolerance: float = TOLERANCE
    ) -> tuple[Iterate, Array]:
        return maximise(self, here, self.rough_curvature(here) if curvature is None else curvature, tolerance)

    def on_boundary(self, here: Iterate) -> Iterate:
        """Sets to exactly zero the SDs, and the diagonal entries, that the likelihood does not need."""
        best, (rows, columns) = here.value, np.nonzero(self.pattern)
        for k in range(self.design.width):
            for entries in (rows == k, (rows == k) & (columns == k)):
                if 0 < np.abs(here.x[: self.root_size][entries]).max() < _NEAR_ZERO:
                    x = here.x.copy()
                    x[: self.root_size][entries] = 0
                    if (there := self(x)).value > best - _NEGLIGIBLE_LOSS:
                        here = there
        return here
