"""The surrogate strategy, whose gradient touches no rows. See "Many rows" in docs/mathematics.md."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import linalg, special

from stanglm.arrays import Array, blocks_of
from stanglm.mle.design import Design
from stanglm.mle.laplace import LaplaceLikelihood
from stanglm.mle.nest import NestFactor
from stanglm.mle.nodes import Nodes, add_nodes, fewest_nodes, finer_nodes, is_affordable
from stanglm.mle.quadrature import QuadratureLikelihood, node_count
from stanglm.parallel import thread_map
from stanglm.programs.coordinates import Coordinates
from stanglm.programs.nested_effects import draw_effects
from stanglm.programs.nested_integral import nested_logliks
from stanglm.programs.pilot import Pilot
from stanglm.programs.polynomial import Polynomial, monomial_count
from stanglm.programs.program import InaccurateError, checked_draws, error_spread, log_density_tolerance
from stanglm.programs.settings import SamplerSettings
from stanglm.programs.tuned import TunedProgram
from stanglm.programs.whitening import STRIDE

#: Work is points of the polynomial's fit times nodes a row. Transport takes as long as this much of it, times the
#: fourth root of rows times effects: more effects take more steps, and more rows leave the processor's cache.
_TRANSPORT_WORK = 150
_PATIENCE_WHEN_NAMED = 10
#: By degree. A quadratic leaves the most, whose noise more points average out.
_POINTS_PER_MONOMIAL = {2: 3, 3: 1.5, 4: 1.5}
#: About how many times smaller one more degree makes a small error.
_DEGREE_GAIN = 15
#: So many draws are weighted in the time of one point of the polynomial's fit.
_DRAWS_PER_POINT = 10
#: Weights for an error within this spread cost under a twentieth of the draws.
_MOST_WEIGHTED_ERROR = 0.1
#: The weights have long tails, which the few checked draws can miss.
_TRIAL_DRAWS = 200
_STEP = 1e-3


def obstacle(design: Design) -> str | None:
    """Why this strategy cannot fit the model, if it cannot."""
    if design.model.series or (design.family.is_least_squares and design.own.size == design.own.is_relative):
        return "it is not for ar(), or for Gaussian models that the marginal strategy fits exactly"
    if len(design.nests) > 1:
        return "it needs grouping factors that are all nested"
    return None if is_affordable(design, fewest_nodes(design)) else "quadrature would need too many nodes"


class SurrogateProgram(TunedProgram):
    strategy = "surrogate"

    def __init__(self, coordinates: Coordinates, pilot: Pilot, settings: SamplerSettings) -> None:
        """Raises `InaccurateError` if no polynomial within reach is accurate enough."""
        super().__init__(coordinates, pilot, first_sampled=coordinates.design.effect_count)
        self.settings, self.tolerance = settings, log_density_tolerance(settings.total_draws)
        self.size = coordinates.size + self.design.X.shape[1]
        self.most_work = _TRANSPORT_WORK * (len(self.design.y) * max(self.design.effect_count, self.size)) ** 0.25
        self.most_work *= _PATIENCE_WHEN_NAMED if settings.strategy == "surrogate" else 1
        self.weighting_points = settings.total_draws // _DRAWS_PER_POINT
        self.degrees = (3, 4) if self._point_count(4) - self._point_count(3) <= self.weighting_points else (2, 3)
        self._require_affordable(self._point_count(self.degrees[0]), fewest_nodes(self.design))
        theta, beta = pilot.whitening.theta_centre[:, None], pilot.whitening.beta_centre[:, None]
        self.centre = self._coefficients(theta, beta)
        self.bend_slope, self.bend_shift, self.variable_of_theta = self._bends()
        self.variable_of_beta = np.pad(np.linalg.inv(pilot.whitening.beta_spread), ((len(theta), 0), (0, 0)))
        self.variable_origin = -(self._bent(theta) + self.variable_of_beta @ beta)[:, 0]
        self.nodes = self._enough_nodes()
        self.move_gradient, self.move_curvature = self._quadratic()
        self.polynomial = self._polynomial()
        self.data |= self.polynomial.data() | self._surrogate_data()

    def _split(self, white: Array) -> tuple[Array, Array]:
        return self.pilot.whitening(*np.vsplit(white, [self.coordinates.size]))

    def _likelihood(self, nodes: Nodes) -> LaplaceLikelihood:
        start = self.pilot.modes
        if self.design.family.is_least_squares or not nodes:
            return LaplaceLikelihood(self.design, start)
        return QuadratureLikelihood(self.design, nodes, start)

    def _exact_slopes(self, nodes: Nodes, theta: Array, beta: Array) -> Array:
        """Of the log-likelihood along each axis, from the points of `_star`."""
        roots, own = self.coordinates.root(theta), theta[self.coordinates.own]
        exact = self._likelihood(nodes)(roots[:, :, 0], own[:, 0], beta[:, 0])
        linear = np.tensordot(exact.root_gradient, roots) + exact.own_gradient @ own + exact.beta_gradient @ beta
        return _slopes(linear)

    def _enough_nodes(self) -> Nodes:
        """Judged where the SDs are large, since that needs the most."""
        larger = self.pilot.whitening.theta_spread[: self.design.width].sum(axis=0)
        white = np.pad(2 * larger / (np.linalg.norm(larger) or 1), (0, self.size - len(larger)))
        star = self._split(_star(white))

        def slopes(nodes: Nodes) -> Array:
            self._require_affordable(self._point_count(self.degrees[0]), nodes, allowance=3)
            return self._exact_slopes(nodes, *star)

        def agree(coarse: Array, fine: Array) -> bool:
            return bool(np.linalg.norm(coarse - fine) < self.tolerance / 3)

        return add_nodes(self.design, fewest_nodes(self.design), slopes, agree)[0]

    def _quadratic(self) -> tuple[Array, Array]:
        """Equation (27): with it, the working model has the exact gradient in beta and the own parameters."""
        design, factor, likelihood = self.design, self.pilot.factor, self._likelihood(self.nodes)
        count, totals = design.X.shape[1], design.times(factor.root.T, self.totals)

        def gradient(at: Array) -> Array:
            exact = likelihood(factor.root, at[count:], at[:count])
            return np.append(exact.beta_gradient, exact.own_gradient)

        explained = totals[:, 1:].T @ factor.solve(totals)
        here = gradient(self.centre[:, 0])
        curvature = linalg.block_diag(factor.information.fixed_products[0], np.eye(design.own.size))
        for k in range(count, len(here)):
            moved = gradient(self.centre[:, 0] + 1e-4 * (np.arange(len(here)) == k))
            curvature[k] = curvature[:, k] = (here - moved) / 1e-4 + explained[:, k + 1]
        is_kept = ~np.isin(np.arange(len(here)) - count, self.pilot.levelling)
        return (here + explained @ np.append(1, -self.centre)) * is_kept, curvature * np.outer(is_kept, is_kept)

    def _working_loglik(self, theta: Array, beta: Array) -> Array:
        coefficients = self._coefficients(theta, beta)
        move = coefficients - self.centre
        loglik = self.move_gradient @ move - (move * (self.move_curvature @ move)).sum(axis=0) / 2
        for nest, blocks in zip(self.nests, self.cross_products):
            factor = NestFactor(nest, blocks, self.coordinates.root(theta))
            white = factor.whiten(nest.times(factor.root.transpose(1, 0, 2), self._residual_totals(coefficients)))
            loglik += ((white**2).sum(axis=0) - sum(np.log(pivot).sum(axis=0) for pivot in factor.pivots)) / 2
        return loglik

    def _bends(self) -> tuple[Array, Array, Array]:
        """An SD enters by how far it shrinks a typical effect, which levels off at both ends as the remainder does."""
        whitening, width = self.pilot.whitening, self.design.width
        centre = whitening.theta_centre
        slope, anchor = np.ones(len(centre)), np.zeros(len(centre))
        slope[self.coordinates.own], anchor[self.coordinates.own] = 0.01, centre[self.coordinates.own]
        for place in self.pilot.levelling:  # which enter as 1 / (1 + value)
            slope[width + place], anchor[width + place] = 0.5, self.design.own.may_level_off[place]
        left = np.concatenate([[], *(each.mean(axis=0).diagonal() for each in self.pilot.factor.variances())])
        anchor[:width] = centre[:width] + special.logit(np.clip(left, 0.002, 0.98)) / 2
        to_white = np.linalg.inv(whitening.theta_spread) * np.cosh(slope * (centre - anchor)) ** 2 / slope
        return slope, -slope * anchor, np.pad(to_white, ((0, self.size - len(centre)), (0, 0)))

    def _bent(self, theta: Array) -> Array:
        return self.variable_of_theta @ np.tanh(self.bend_slope[:, None] * theta + self.bend_shift[:, None])

    def _variables(self, theta: Array, beta: Array) -> Array:
        return self.variable_origin[:, None] + self._bent(theta) + self.variable_of_beta @ beta

    def _remainder_gradient(self, white: Array) -> Array:
        """Of what the working model leaves of the exact log-likelihood, in the variables."""
        theta, beta = self._split(_star(white))
        slopes = self._exact_slopes(self.nodes, theta, beta) - _slopes(self._working_loglik(theta, beta))
        return np.linalg.solve(_slopes(self._variables(theta, beta)).T, slopes)

    def _exact_logliks(self, white: Array) -> Array:
        def loglik(point: Array) -> float:
            theta, beta = self._split(point[:, None])
            root, own = self.coordinates.root(theta)[:, :, 0], theta[self.coordinates.own, 0]
            try:
                return self._likelihood(finer_nodes(self.nodes)).value(root, own, beta[:, 0])
            except FloatingPointError, np.linalg.LinAlgError:
                return np.nan  # which fails any check

        return np.array(thread_map(loglik, white.T, self.settings.cores, "Checking the surrogate"))

    def _quick_logliks(self, nodes: Nodes, white: Array) -> Array:
        if not nodes:
            return self._exact_logliks(white)
        theta, beta = self._split(white)
        roots, coefficients = self.coordinates.root(theta), self._coefficients(theta, beta)
        return nested_logliks(self.pilot, nodes, roots, coefficients, self.settings)

    def _log_weights(self, polynomial: Polynomial, white: Array) -> Array:
        """By the quick likelihood, once it has enough nodes to be the exact one at some of the draws."""
        chosen, counts = checked_draws(white[0])

        def logliks(nodes: Nodes) -> Array:
            self._require_affordable(self.weighting_points, nodes, allowance=3)
            return self._quick_logliks(nodes, white[:, chosen])

        def agree(coarse: Array, fine: Array) -> bool:
            return error_spread(coarse - fine, counts) < self.tolerance / 2

        nodes, quick, _ = add_nodes(self.design, fewest_nodes(self.design), logliks, agree)
        self._require_affordable(self.weighting_points, nodes)
        if not error_spread(quick - self._exact_logliks(white[:, chosen]), counts) < self.tolerance:
            raise InaccurateError("the draws of a surrogate cannot be weighted accurately")
        return -self._errors(polynomial, white, self._quick_logliks(nodes, white))

    def _errors(self, polynomial: Polynomial, white: Array, exact: Array) -> Array:
        theta, beta = self._split(white)
        parts = blocks_of(len(exact), self.design.effect_count, 2**20)
        working = np.concatenate([self._working_loglik(theta[:, part], beta[:, part]) for part in parts])
        return working + polynomial(self._variables(theta, beta)) - exact

    def _is_affordable(self, points: int, nodes: Nodes, allowance: float = 1) -> bool:
        return points * node_count(self.design, nodes) <= self.most_work * allowance

    def _require_affordable(self, points: int, nodes: Nodes, allowance: float = 1) -> None:
        if not self._is_affordable(points, nodes, allowance):
            raise InaccurateError("an accurate surrogate would take too long to fit")

    def _is_quickest(self, points: int) -> bool:
        """Whether to take so many more points, sooner than weights or transport."""
        beats_weights = points <= self.weighting_points or not self._is_affordable(self.weighting_points, self.nodes)
        return points > 0 and beats_weights and self._is_affordable(points, self.nodes)

    def _point_count(self, degree: int) -> int:
        return int(_POINTS_PER_MONOMIAL[degree] * monomial_count(self.size, degree)) + 16

    def _polynomial(self) -> Polynomial:
        """Accurate at other points, or close enough for weights to mend where they cost less than accuracy."""
        random = np.random.default_rng(0)
        sds = np.where(np.arange(self.size) < self.coordinates.size, 1 / STRIDE, 1)[:, None]
        likely = sds * random.standard_normal((self.size, 4000))
        chosen, counts = checked_draws(likely[0])
        checked = likely[:, chosen]
        exact, white, gradients = self._exact_logliks(checked), np.empty((self.size, 0)), []
        last_count = self._point_count(self.degrees[-1])
        self._require_affordable(self._point_count(self.degrees[0]), self.nodes)
        for degree in self.degrees:
            new = 1.15 * sds * random.standard_normal((self.size, self._point_count(degree) - white.shape[1]))
            gradients += thread_map(self._remainder_gradient, new.T, self.settings.cores, "Fitting a surrogate")
            white = np.hstack([white, new])
            polynomial = Polynomial.fitted(self._variables(*self._split(white)), np.transpose(gradients), degree)
            error = error_spread(self._errors(polynomial, checked, exact), counts)
            further = last_count - len(gradients)
            should_rise = error < _DEGREE_GAIN * self.tolerance and self._is_quickest(further)
            # The check after sampling is at other points, so a narrow pass may fail there.
            if error < (0.5 if should_rise else 1) * self.tolerance:
                return polynomial
            if should_rise:
                continue
            if error < _MOST_WEIGHTED_ERROR:
                error = self._log_weights(polynomial, likely[:, :_TRIAL_DRAWS]).std()
                if error < _MOST_WEIGHTED_ERROR:
                    return polynomial
            if not error < 5 * _MOST_WEIGHTED_ERROR:  # further than one more degree could mend
                break
            self._require_affordable(further + self.weighting_points, self.nodes)
        raise InaccurateError("no surrogate is close enough to the exact likelihood")

    def _surrogate_data(self) -> dict[str, Any]:
        count, moves = self.design.X.shape[1], np.eye(len(self.centre))
        names = [
            "move_gradient",
            "move_curvature",
            "variable_origin",
            "variable_of_beta",
            "variable_of_theta",
            "bend_slope",
            "bend_shift",
        ]
        return {name: getattr(self, name) for name in names} | {
            "P": len(moves),
            "move_origin": -self.centre[:, 0],
            "move_of_beta": moves[:, :count],
            "move_of_own": moves[:, count:],
        }

    def log_density_errors(self, values: Mapping[str, Array], settings: SamplerSettings) -> Array:
        white = _white(values)
        return self._errors(self.polynomial, white, self._exact_logliks(white))

    def log_weights(self, values: Mapping[str, Array], settings: SamplerSettings) -> Array:
        return self._log_weights(self.polynomial, _white(values))

    def _fill_effects(self, effects: Array, theta: Array, beta: Array, white: Array, settings: SamplerSettings) -> None:
        draw_effects(effects, self.pilot, self.coordinates.root(theta), self._coefficients(theta, beta), settings)


def _white(values: Mapping[str, Array]) -> Array:
    return np.vstack([values[name] for name in ("theta_white", "beta_white") if name in values])


def _star(point: Array) -> Array:
    """The point, then a step up each axis, and then a step down each."""
    steps = _STEP * np.eye(len(point))
    return point[:, None] + np.hstack([np.zeros((len(point), 1)), steps, -steps])


def _slopes(values: Array) -> Array:
    return np.subtract(*np.split(values[..., 1:], 2, axis=-1)) / (2 * _STEP)
