"""The surrogate strategy, whose gradient touches no rows. See "Many rows" in docs/mathematics.md."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import linalg, special

from stanglm.arrays import Array, blocks_of
from stanglm.mle.design import Design
from stanglm.mle.nest import NestFactor
from stanglm.mle.nodes import fewest_nodes, is_affordable
from stanglm.parallel import thread_map
from stanglm.programs.coordinates import Coordinates
from stanglm.programs.exact_likelihood import ExactLikelihood, star_around, star_slopes
from stanglm.programs.nested_effects import draw_effects
from stanglm.programs.pilot import Pilot
from stanglm.programs.polynomial import Polynomial, monomial_count
from stanglm.programs.program import InaccurateError, checked_draws, error_spread
from stanglm.programs.settings import SamplerSettings
from stanglm.programs.tuned import TunedProgram
from stanglm.programs.whitening import STRIDE

#: By degree. A quadratic leaves the most, whose noise more points average out.
_POINTS_PER_MONOMIAL = {2: 3, 3: 1.5, 4: 1.5}
#: About how many times smaller one more degree makes a small error.
_DEGREE_GAIN = 15
#: Weights for an error within this spread cost under a twentieth of the draws.
_MOST_WEIGHTED_ERROR = 0.1
#: The weights have long tails, which the few checked draws can miss.
_TRIAL_DRAWS = 200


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
        self.exact, self.cores = ExactLikelihood(coordinates, pilot, settings), settings.cores
        self.size, self.tolerance = self.exact.size, self.exact.tolerance
        self.degrees = (3, 4) if self._point_count(4) - self._point_count(3) <= self.exact.weighting_points else (2, 3)
        self.exact.require_affordable(self._point_count(self.degrees[0]), fewest_nodes(self.design))
        theta, beta = pilot.whitening.theta_centre[:, None], pilot.whitening.beta_centre[:, None]
        self.centre = self._coefficients(theta, beta)
        self.bend_slope, self.bend_shift, self.variable_of_theta = self._bends()
        self.variable_of_beta = np.pad(np.linalg.inv(pilot.whitening.beta_spread), ((len(theta), 0), (0, 0)))
        self.variable_origin = -(self._bent(theta) + self.variable_of_beta @ beta)[:, 0]
        self.exact.settle_nodes(self._point_count(self.degrees[0]))
        self.move_gradient, self.move_curvature = self._quadratic()
        self.polynomial = self._polynomial()
        self.data |= self.polynomial.data() | self._surrogate_data()

    def _quadratic(self) -> tuple[Array, Array]:
        """Equation (27): with it, the working model has the exact gradient in beta and the own parameters."""
        design, factor, likelihood = self.design, self.pilot.factor, self.exact.likelihood(self.exact.nodes)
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
            loglik += ((white**2).sum(axis=0) - factor.log_determinants) / 2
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
        theta, beta = self.exact.split(star_around(white))
        slopes = self.exact.slopes(self.exact.nodes, theta, beta) - star_slopes(self._working_loglik(theta, beta))
        return np.linalg.solve(star_slopes(self._variables(theta, beta)).T, slopes)

    def _errors(self, polynomial: Polynomial, white: Array, exact: Array) -> Array:
        theta, beta = self.exact.split(white)
        parts = blocks_of(len(exact), self.design.effect_count, 2**20)
        working = np.concatenate([self._working_loglik(theta[:, part], beta[:, part]) for part in parts])
        return working + polynomial(self._variables(theta, beta)) - exact

    def _log_weights(self, polynomial: Polynomial, white: Array) -> Array:
        return -self._errors(polynomial, white, self.exact.many_logliks(white))

    def _point_count(self, degree: int) -> int:
        return int(_POINTS_PER_MONOMIAL[degree] * monomial_count(self.size, degree)) + 16

    def _polynomial(self) -> Polynomial:
        """Accurate at other points, or close enough for weights to mend where they cost less than accuracy."""
        random = np.random.default_rng(0)
        sds = np.where(np.arange(self.size) < self.coordinates.size, 1 / STRIDE, 1)[:, None]
        likely = sds * random.standard_normal((self.size, 4000))
        chosen, counts = checked_draws(likely[0])
        checked = likely[:, chosen]
        exact, white, gradients = self.exact.logliks(checked), np.empty((self.size, 0)), []
        last_count = self._point_count(self.degrees[-1])
        self.exact.require_affordable(self._point_count(self.degrees[0]), self.exact.nodes)
        for degree in self.degrees:
            new = 1.15 * sds * random.standard_normal((self.size, self._point_count(degree) - white.shape[1]))
            gradients += thread_map(self._remainder_gradient, new.T, self.cores, "Fitting a surrogate")
            white = np.hstack([white, new])
            polynomial = Polynomial.fitted(self._variables(*self.exact.split(white)), np.transpose(gradients), degree)
            error = error_spread(self._errors(polynomial, checked, exact), counts)
            further = last_count - len(gradients)
            should_rise = error < _DEGREE_GAIN * self.tolerance and self.exact.is_quickest(further)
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
            self.exact.require_affordable(further + self.exact.weighting_points, self.exact.nodes)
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
        return self._errors(self.polynomial, white, self.exact.logliks(white))

    def weighted(self, values: Mapping[str, Array], settings: SamplerSettings) -> tuple[Mapping[str, Array], Array]:
        return values, self._log_weights(self.polynomial, _white(values))

    def _fill_effects(self, effects: Array, theta: Array, beta: Array, white: Array, settings: SamplerSettings) -> None:
        draw_effects(effects, self.pilot, self.coordinates.root(theta), self._coefficients(theta, beta), settings)


def _white(values: Mapping[str, Array]) -> Array:
    return np.vstack([values[name] for name in ("theta_white", "beta_white") if name in values])
