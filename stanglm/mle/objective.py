"""A likelihood as a function of one vector, and its maximisation."""

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.gaussian import GaussianLikelihood
from stanglm.mle.laplace import LaplaceLikelihood
from stanglm.mle.optimise import Iterate, curvature_at, maximise
from stanglm.mle.start import starting_beta, starting_sds
from stanglm.mle.value import LikelihoodValue
from stanglm.model.parameters import Parameters

Likelihood = GaussianLikelihood | LaplaceLikelihood

TOLERANCE = 1e-9
_SINGULAR_LOSS = 0.005
NEGLIGIBLE_LOSS = 1e-7


def root_pattern(design: Design, is_triangular: bool = True) -> Array:
    pattern = np.zeros((design.width, design.width), dtype=bool)
    for block in design.blocks:
        pattern[block, block] = np.tri(block.stop - block.start, dtype=bool) if is_triangular else True
    return pattern


class Objective:
    """x holds theta, which is Lambda's entries and then `own`; and then beta, unless least squares gives it.

    Least squares gives sigma too, unless it is freed. The likelihood is even in each column of Lambda, so no bounds
    are needed, and none can trap the search.
    """

    def __init__(
        self, likelihood: Likelihood, frees_sigma: bool = False, pattern: Array | None = None, frees_beta: bool = False
    ) -> None:
        self.likelihood, self.design = likelihood, likelihood.design
        self.pattern = root_pattern(self.design) if pattern is None else pattern
        self.root_size = int(self.pattern.sum())
        self.is_profiled = isinstance(likelihood, GaussianLikelihood) and not frees_beta
        #: How many of `own` are left out of x.
        self.given = int(self.design.own.is_relative and not frees_sigma)
        self.theta_size = self.root_size + self.design.own.size - self.given

    def root(self, x: Array) -> Array:
        root = np.zeros(self.pattern.shape)
        root[self.pattern] = x[: self.root_size]
        return root

    def __call__(self, x: Array) -> Iterate:
        root, own = self.root(x), np.append([np.nan] * self.given, x[self.root_size : self.theta_size])
        if isinstance(self.likelihood, GaussianLikelihood) and self.is_profiled:
            return self.iterate(self.likelihood(root, own))
        return self.iterate(self.likelihood(root, own, x[self.theta_size :]))

    def _joined(self, root: Array, own: Array, beta: Array) -> Array:
        return np.concatenate([root[self.pattern], own[self.given :], beta[:0] if self.is_profiled else beta])

    def iterate(self, point: LikelihoodValue) -> Iterate:
        gradient = self._joined(point.root_gradient, point.own_gradient, point.beta_gradient)
        return Iterate(self._joined(point.root, point.own, point.beta), point.loglik, gradient, point)

    def start(self) -> Iterate:
        design = self.design
        return self(self._joined(np.diag(starting_sds(design)), np.zeros(design.own.size), starting_beta(design)))

    def rough_curvature(self, here: Iterate) -> Array:
        last_block = np.zeros((0, 0)) if self.is_profiled else here.point.beta_information()
        return curvature_at(self, here, last_block, 1e-3 * self.units(here))

    def maximum(
        self, here: Iterate, curvature: Array | None = None, tolerance: float = TOLERANCE
    ) -> tuple[Iterate, Array]:
        end, curvature = maximise(self, here, self.rough_curvature(here) if curvature is None else curvature, tolerance)
        # After a long way, the curvature is still the start's in the directions not travelled, and far too high.
        if np.abs(end.point.root).max(initial=0) > 30 * max(np.abs(here.point.root).max(initial=0), 1):
            return self.maximum(end, None, tolerance)
        return end, curvature

    def x_of(self, point: Parameters) -> Array:
        own = self.design.own_of(point)[:, 0]
        root = self.design.root_of(point)[:, :, 0] / self.design.own.sigma(own)
        return self._joined(root, own, self.design.beta_of(point)[:, 0])

    def units(self, at: Iterate) -> Array:
        """For each entry of theta, a distance over which the likelihood's curvature changes."""
        floors = np.minimum(at.point.factor.information.noise, 0.1)[np.nonzero(self.pattern)[0]]
        # The gradient in `own` comes from differences, and so needs longer steps to rise above its noise.
        own = np.where(np.arange(self.given, self.design.own.size) < self.design.own.is_relative, 0.1, 10)
        return np.append(np.maximum(np.abs(at.x[: self.root_size]), floors), own)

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
                    if loss < NEGLIGIBLE_LOSS:
                        here = there
        return here, is_singular
