"""A likelihood as a function of one vector, and its maximisation."""

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.gaussian import GaussianLikelihood
from stanglm.mle.laplace import LaplaceLikelihood
from stanglm.mle.optimise import Iterate, curvature_at, maximise
from stanglm.mle.start import starting_beta, starting_sds
from stanglm.model.parameters import Parameters

Likelihood = GaussianLikelihood | LaplaceLikelihood

TOLERANCE = 1e-9
_SINGULAR_LOSS = 0.005
_NEGLIGIBLE_LOSS = 1e-7


def root_pattern(design: Design, is_triangular: bool = True) -> Array:
    pattern = np.zeros((design.width, design.width), dtype=bool)
    for block in design.blocks:
        pattern[block, block] = np.tri(block.stop - block.start, dtype=bool) if is_triangular else True
    return pattern


class Objective:
    """x holds Lambda's entries, then log sigma if it is freed, then beta unless least squares gives it.

    The likelihood is even in each column of Lambda, so no bounds are needed, and none can trap the search.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        sigma: float | None = None,
        frees_sigma: bool = False,
        pattern: Array | None = None,
    ) -> None:
        self.likelihood, self.design, self.sigma = likelihood, likelihood.design, sigma
        self.pattern = root_pattern(self.design) if pattern is None else pattern
        self.root_size = int(self.pattern.sum())
        self.is_profiled = isinstance(likelihood, GaussianLikelihood)
        self.frees_sigma = frees_sigma and self.is_profiled and sigma is None
        self.theta_size = self.root_size + self.frees_sigma

    def root(self, x: Array) -> Array:
        root = np.zeros(self.pattern.shape)
        root[self.pattern] = x[: self.root_size]
        return root

    def __call__(self, x: Array) -> Iterate:
        if isinstance(self.likelihood, GaussianLikelihood):
            point = self.likelihood(self.root(x), sigma=np.exp(x[-1]) if self.frees_sigma else self.sigma)
            rest = [point.log_sigma_gradient] if self.frees_sigma else []
            return Iterate(x, point.loglik, np.append(point.root_gradient[self.pattern], rest), point)
        point = self.likelihood(self.root(x), x[self.root_size :])
        return Iterate(x, point.loglik, np.append(point.root_gradient[self.pattern], point.beta_gradient), point)

    def start(self) -> Iterate:
        root = np.diag(starting_sds(self.design))[self.pattern]
        return self(root if self.is_profiled else np.append(root, starting_beta(self.design)))

    def rough_curvature(self, here: Iterate) -> Array:
        return curvature_at(
            self, here, np.zeros((0, 0)) if self.is_profiled else here.point.beta_information(), 1e-3 * self.units(here)
        )

    def maximum(
        self, here: Iterate, curvature: Array | None = None, tolerance: float = TOLERANCE
    ) -> tuple[Iterate, Array]:
        end, curvature = maximise(self, here, self.rough_curvature(here) if curvature is None else curvature, tolerance)
        # After a long way, the curvature is still the start's in the directions not travelled, and far too high.
        if np.abs(end.point.root).max(initial=0) > 30 * max(np.abs(here.point.root).max(initial=0), 1):
            return self.maximum(end, None, tolerance)
        return end, curvature

    def x_of(self, point: Parameters) -> Array:
        design, sigma = self.design, point.sigma / self.design.unit
        rest = np.log(sigma)[: self.frees_sigma] if self.is_profiled else design.beta_of(point)[:, 0]
        return np.append(design.root_of(point)[:, :, 0][self.pattern] / sigma, rest)

    def units(self, at: Iterate) -> Array:
        """For each entry of theta, a distance over which the likelihood's curvature changes."""
        floors = np.full(self.theta_size, 0.1)
        floors[: self.root_size] = np.minimum(at.point.factor.information.noise, 0.1)[np.nonzero(self.pattern)[0]]
        return np.maximum(np.abs(at.x[: self.theta_size]), floors)

    def with_root(self, x: Array, root: Array) -> Array:
        return np.append(root[self.pattern], x[self.root_size :])

    def on_boundary(self, here: Iterate, curvature: Array) -> tuple[Iterate, Array]:
        """Zeroes the SDs and diagonal entries that the likelihood does not need, and marks the columns of Lambda
        that it can hardly tell from singular."""
        best, (rows, columns) = here.value, np.nonzero(self.pattern)
        is_singular = np.zeros(self.design.width, dtype=bool)
        for k in range(self.design.width):
            for entries in (rows == k, (rows == k) & (columns == k)):
                x, places = here.x.copy(), np.flatnonzero(entries)
                if not x[places].any():
                    is_singular[k] = True
                elif (x[places] ** 2 * curvature.diagonal()[places]).max() < 1 or np.abs(x[places]).max() < 1e-3:
                    x[places] = 0
                    loss = best - (there := self(x)).value
                    is_singular[k] |= loss < _SINGULAR_LOSS
                    if loss < _NEGLIGIBLE_LOSS:
                        here = there
        return here, is_singular
