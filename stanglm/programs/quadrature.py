"""The quadrature strategy: tiny innermost groups are integrated out on a grid, and outer tiers are transported."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stanglm.arrays import Array, distinct_rows
from stanglm.mle.design import Design
from stanglm.mle.nest import Nest, Tier
from stanglm.programs.coordinates import Coordinates
from stanglm.programs.pilot import Pilot
from stanglm.programs.program import InaccurateError, log_density_tolerance
from stanglm.programs.settings import SamplerSettings
from stanglm.programs.subtotals import effects_data
from stanglm.programs.tiny_groups import Grid, batches, draw_intercepts, log_integrals
from stanglm.programs.tuned import TunedProgram

MOST_TRIALS = 12
_LARGEST_EXPONENT = 600  # exp overflows at 709
#: How much a normal intercept's variance flattens a logistic curve (Zeger, Liang and Albert, 1988).
LOGIT_ATTENUATION = 0.346


def obstacle(design: Design) -> str | None:
    """Why this strategy cannot fit the model, if it cannot."""
    if not design.family.has_odds_form:
        return "it needs a Bernoulli or binomial response with the logit link"
    if len(design.nests) != 1:
        return "it needs grouping factors that are all nested"
    if design.tiers[0].width > 1 or (design.tiers[0].Z != 1).any():
        return "the innermost group term must be an intercept alone"
    if np.bincount(design.tiers[0].codes, design.model.counts).max() > MOST_TRIALS:
        return f"no innermost group may have more than {MOST_TRIALS} trials"
    return None


class QuadratureProgram(TunedProgram):
    strategy = "quadrature"

    def __init__(self, coordinates: Coordinates, pilot: Pilot, draws: int, grid: Grid | None = None) -> None:
        design = coordinates.design
        super().__init__(coordinates, pilot, first_sampled=design.tiers[0].size)
        successes = design.y * design.model.observations.weights
        outer_columns = [design.row_values[:, 1:], design.row_effects[:, 1:]]
        examples, patterns = distinct_rows(np.column_stack([design.model.X, design.offset, *outer_columns]))
        self.X, self.offset = design.X[examples], design.offset[examples]
        self.Z = design.Z[examples][:, self.inner.size :]
        self.batches = batches(self.inner.codes, patterns, successes, design.model.counts)
        self.most_trials = len(self.batches[-1].rows)
        self.pilot_effects = design.times(pilot.factor.root, pilot.modes[:, None])
        self.tolerance = log_density_tolerance(draws)
        self.grid = grid or self._coarsest_grid()
        self.data |= self._rows_data(examples, np.bincount(patterns, successes)) | self._groups_data()

    @property
    def inner(self) -> Tier:
        return self.design.tiers[0]

    @property
    def _attenuation_terms(self) -> tuple[float, Array]:
        """Integrating the tiny groups out flattens the likelihood of everything else."""
        floor = 1 / (1 + LOGIT_ATTENUATION * self.pilot.factor.root[0, 0] ** 2)
        return floor, floor * LOGIT_ATTENUATION * np.eye(self.design.width)[0]

    def _working_model(self) -> tuple[list[Nest], list[list[Array]], Array]:
        """The outer tiers' share, with the innermost effects eliminated at the pilot's SD."""
        (whole,), ((inner, *blocks),), totals = super()._working_model()
        if not blocks:
            return [], [], totals[:0]
        outer, size = Nest(whole.tiers[1:]), self.inner.size
        variance = 1 / (inner[:, :1] + self.pilot.factor.root[0, 0] ** -2)
        products, reduced = [], []
        for depth, (block, own) in enumerate(zip(blocks, outer.own), 1):
            children, path = whole.children[0, depth], inner[:, 1 + own.start :]
            response = variance * inner[:, 1:][:, own]
            products.append(block - children @ (response[:, :, None] * path[:, None]).reshape(size, -1))
            reduced += [children @ (column[:, None] * totals[:size]) for column in response.T]
        return [outer], [products], totals[size:] - np.vstack(reduced)

    def _rows_data(self, examples: Array, successes: Array) -> dict[str, Any]:
        """One more row, of vanishing odds, pads the smaller groups."""
        design, padded = self.design, np.append(examples, examples[0])
        return effects_data(design.row_values[padded, 1:], design.row_effects[padded, 1:] - self.inner.size) | {
            "N": len(self.X) + 1,
            "y": np.append(successes, 0),
            "X": np.pad(self.X, ((0, 1), (0, 0))),
            "offsets": np.append(self.offset, -2000),
        }

    def _groups_data(self) -> dict[str, Any]:
        most = self.most_trials
        padded = [np.pad(b.rows, ((0, most - len(b.rows)), (0, 0)), constant_values=len(self.X)) for b in self.batches]
        rows, successes = np.hstack(padded), np.concatenate([batch.successes for batch in self.batches])
        examples, patterns = distinct_rows(np.vstack([rows, successes]).T)
        return {
            "G": len(examples),
            "most_trials": most,
            "copies": np.bincount(patterns).astype(float),
            "trial_row": rows[:, examples] + 1,
            "has_successes": np.eye(most + 1)[successes[examples]],
            "nodes": len(self.grid.nodes),
            "node_powers": np.outer(np.arange(most + 1) - most / 2, self.grid.nodes),
            "node_squares": self.grid.nodes**2,
            "node_widths": self.grid.widths,
            "grid_sd": self.grid.sd,
            "grid_growth": self.grid.growth,
        }

    def _odds(self, beta: Array, outer_effects: Array) -> Array:
        return np.exp(self.offset[:, None] + self.X @ beta + self.Z @ outer_effects)

    def log_integrals(self, odds: Array, sds: Array, grid: Grid) -> Array:
        """The part of each draw's log-density that the grid approximates."""
        return np.array([sum(log_integrals(b, o, sd, grid).sum() for b in self.batches) for o, sd in zip(odds.T, sds)])

    def _coarsest_grid(self) -> Grid:
        """The fewest nodes that are accurate, with room to spare, over points spread more widely than the pilot."""
        whitening, random = self.pilot.whitening, np.random.default_rng(0)
        direction = whitening.theta_spread[0] / np.linalg.norm(whitening.theta_spread[0])
        steps = np.linspace(-2, 4, 13)
        theta, beta = whitening(np.outer(direction, steps), random.standard_normal((self.X.shape[1], len(steps))))
        root, white = self.coordinates.root(theta), random.standard_normal((len(self.totals), len(steps)))
        sds, odds = root[0, 0], self._odds(beta, self._sampled_effects(root, 1, beta, white))
        grid = Grid(min(0.5, 0.8 / sds[6]), 9, sds[4])
        exact, weights = self.log_integrals(odds, sds, grid.finer), np.exp(-(((steps - 0.5) / 1.3) ** 2) / 2)
        for spacing_factor, reach_step, share in ((1, -0.6, 0.1), (1.08, 0, 0.33)):
            while (trial := Grid(grid.spacing * spacing_factor, grid.reach + reach_step, grid.sd)).spacing < 1.2:
                spread = np.sqrt(np.cov(self.log_integrals(odds, sds, trial) - exact, aweights=weights))
                if trial.reach < 4 or not spread < share * self.tolerance:
                    break
                grid = trial
        if self._overflows(1.5 * sds, grid):
            raise InaccurateError("the innermost SD is too large for its grid")
        return grid

    def _overflows(self, sds: Array, grid: Grid) -> bool:
        return not grid.at(sds.max())[0][-1] * max(self.most_trials / 2, 1.5) < _LARGEST_EXPONENT

    def _effects(self, root: Array, sigma: Array, beta: Array, white: Array, random: np.random.Generator) -> Array:
        sds, outer = root[0, 0], self._sampled_effects(root, 1, beta, white)
        odds, inner = self._odds(beta, outer), np.empty((self.inner.size, len(sds)))
        for batch in self.batches:
            inner[batch.groups] = draw_intercepts(batch, odds, sds, self.pilot_effects[batch.groups, 0], random)
        return np.concatenate([inner, outer])

    def log_density_errors(self, values: Mapping[str, Array], settings: SamplerSettings) -> Array:
        theta, beta = self.pilot.whitening(values["theta_white"], values.get("beta_white", values["theta_white"][:0]))
        root, white = self.coordinates.root(theta), values.get("effects_white", theta[:0])
        if self._overflows(root[0, 0], self.grid):
            return np.full(theta.shape[1], np.inf)
        odds = self._odds(beta, self._sampled_effects(root, 1, beta, white))
        return np.subtract(*(self.log_integrals(odds, root[0, 0], grid) for grid in (self.grid, self.grid.finer)))
