"""The exact likelihood that a surrogate is fitted to and weighted by, and the work that it may take."""

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.laplace import LaplaceLikelihood
from stanglm.mle.nodes import Nodes, add_nodes, fewest_nodes, finer_nodes
from stanglm.mle.quadrature import QuadratureLikelihood, node_count
from stanglm.parallel import thread_map
from stanglm.programs.coordinates import Coordinates
from stanglm.programs.nested_integral import nested_logliks
from stanglm.programs.pilot import Pilot
from stanglm.programs.program import InaccurateError, checked_draws, error_spread, log_density_tolerance
from stanglm.programs.settings import SamplerSettings

#: Work is points of the polynomial's fit times nodes a row. Transport takes as long as this much of it, times the
#: fourth root of rows times effects: more effects take more steps, and more rows leave the processor's cache.
_TRANSPORT_WORK = 150
_PATIENCE_WHEN_NAMED = 10
#: So many draws are weighted in the time of one point of the polynomial's fit.
_DRAWS_PER_POINT = 10
_STEP = 1e-3


class ExactLikelihood:
    """With the effects integrated out. `white` is the whitened theta and beta, with a column for each point."""

    def __init__(self, coordinates: Coordinates, pilot: Pilot, settings: SamplerSettings) -> None:
        self.coordinates, self.pilot, self.design, self.settings = coordinates, pilot, coordinates.design, settings
        self.size = coordinates.size + self.design.X.shape[1]
        self.tolerance = log_density_tolerance(settings.total_draws)
        self.most_work = _TRANSPORT_WORK * (len(self.design.y) * max(self.design.effect_count, self.size)) ** 0.25
        self.most_work *= _PATIENCE_WHEN_NAMED if settings.strategy == "surrogate" else 1
        self.weighting_points = settings.total_draws // _DRAWS_PER_POINT
        self.nodes = fewest_nodes(self.design)

    def split(self, white: Array) -> tuple[Array, Array]:
        return self.pilot.whitening(*np.vsplit(white, [self.coordinates.size]))

    def likelihood(self, nodes: Nodes) -> LaplaceLikelihood:
        start = self.pilot.modes
        if self.design.family.is_least_squares or not nodes:
            return LaplaceLikelihood(self.design, start)
        return QuadratureLikelihood(self.design, nodes, start)

    def slopes(self, nodes: Nodes, theta: Array, beta: Array) -> Array:
        """Of the log-likelihood along each axis, from the points of `star_around`."""
        roots, own = self.coordinates.root(theta), theta[self.coordinates.own]
        exact = self.likelihood(nodes)(roots[:, :, 0], own[:, 0], beta[:, 0])
        linear = np.tensordot(exact.root_gradient, roots) + exact.own_gradient @ own + exact.beta_gradient @ beta
        return star_slopes(linear)

    def settle_nodes(self, points: int) -> None:
        """For so many points. Judged where the SDs are large, since that needs the most."""
        larger = self.pilot.whitening.theta_spread[: self.design.width].sum(axis=0)
        white = np.pad(2 * larger / (np.linalg.norm(larger) or 1), (0, self.size - len(larger)))
        star = self.split(star_around(white))

        def at_star(nodes: Nodes) -> Array:
            self.require_affordable(points, nodes, allowance=3)
            return self.slopes(nodes, *star)

        def agree(coarse: Array, fine: Array) -> bool:
            return bool(np.linalg.norm(coarse - fine) < self.tolerance / 3)

        self.nodes = add_nodes(self.design, self.nodes, at_star, agree)[0]

    def logliks(self, white: Array) -> Array:
        def loglik(point: Array) -> float:
            theta, beta = self.split(point[:, None])
            root, own = self.coordinates.root(theta)[:, :, 0], theta[self.coordinates.own, 0]
            try:
                return self.likelihood(finer_nodes(self.nodes)).value(root, own, beta[:, 0])
            except FloatingPointError, np.linalg.LinAlgError:
                return np.nan  # which fails any check

        return np.array(thread_map(loglik, white.T, self.settings.cores, "Checking the surrogate"))

    def _quick_logliks(self, nodes: Nodes, white: Array) -> Array:
        if not nodes:
            return self.logliks(white)
        theta, beta = self.split(white)
        roots, coefficients = self.coordinates.root(theta), np.vstack([beta, theta[self.coordinates.own]])
        return nested_logliks(self.pilot, nodes, roots, coefficients, self.settings)

    def many_logliks(self, white: Array) -> Array:
        """Up to a constant, by the quick likelihood, once it has enough nodes to be exact at some of the draws."""
        chosen, counts = checked_draws(white[0])

        def at_checked(nodes: Nodes) -> Array:
            self.require_affordable(self.weighting_points, nodes, allowance=3)
            return self._quick_logliks(nodes, white[:, chosen])

        def agree(coarse: Array, fine: Array) -> bool:
            return error_spread(coarse - fine, counts) < self.tolerance / 2

        nodes, quick, _ = add_nodes(self.design, fewest_nodes(self.design), at_checked, agree)
        self.require_affordable(self.weighting_points, nodes)
        if not error_spread(quick - self.logliks(white[:, chosen]), counts) < self.tolerance:
            raise InaccurateError("the draws of a surrogate cannot be weighted accurately")
        return self._quick_logliks(nodes, white)

    def _is_affordable(self, points: int, nodes: Nodes, allowance: float = 1) -> bool:
        return points * node_count(self.design, nodes) <= self.most_work * allowance

    def require_affordable(self, points: int, nodes: Nodes, allowance: float = 1) -> None:
        if not self._is_affordable(points, nodes, allowance):
            raise InaccurateError("an accurate surrogate would take too long to fit")

    def is_quickest(self, points: int) -> bool:
        """Whether to take so many more points, sooner than weights or transport."""
        beats_weights = points <= self.weighting_points or not self._is_affordable(self.weighting_points, self.nodes)
        return points > 0 and beats_weights and self._is_affordable(points, self.nodes)


def star_around(point: Array) -> Array:
    """The point, then a step up each axis, and then a step down each."""
    steps = _STEP * np.eye(len(point))
    return point[:, None] + np.hstack([np.zeros((len(point), 1)), steps, -steps])


def star_slopes(values: Array) -> Array:
    return np.subtract(*np.split(values[..., 1:], 2, axis=-1)) / (2 * _STEP)
