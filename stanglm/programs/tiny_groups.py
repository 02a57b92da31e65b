"""Intercepts of tiny groups of logit trials: their integral on a grid, and exact draws of them."""

import math
from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array


@dataclass(frozen=True)
class Grid:
    """The trapezoid rule for a normal intercept. On logistic integrands it needs fewer nodes than Gauss-Hermite.

    `spacing` and `reach` are in units of `sd`, the SD for which it is made. See "Tiny groups" in docs/mathematics.md.
    """

    spacing: float
    reach: float
    sd: float

    @property
    def _bend(self) -> float:
        """Under a large SD the likelihood is level in the tails, so the nodes spread out there."""
        return float(np.clip(0.3 * (self.sd - 1), 0.01, 0.5))

    @property
    def growth(self) -> float:
        """The power of the SD with which the nodes grow. A large one needs them to stay as fine as the likelihood."""
        return 1 / (1 + (self.sd / 3) ** 2)

    @property
    def nodes(self) -> Array:
        bend = self._bend
        count = int(np.ceil(2 * np.arcsinh(bend * self.reach) / (bend * self.spacing))) + 1
        return np.sinh(bend * self.spacing * (np.arange(count) - (count - 1) / 2)) / bend

    @property
    def widths(self) -> Array:
        return np.hypot(1, self._bend * self.nodes)

    def at(self, sd: float) -> tuple[Array, Array]:
        """The intercepts and their weights."""
        intercepts = self.nodes * self.sd * (sd / self.sd) ** self.growth
        density = self.widths * np.exp(-((intercepts / sd) ** 2) / 2)
        return intercepts, density / density.sum()

    @property
    def finer(self) -> Grid:
        return Grid(self.spacing / 1.6, self.reach * 1.4, self.sd)


@dataclass(frozen=True, eq=False)
class Batch:
    """Groups with the same number of trials. `rows` is (trials, groups)."""

    groups: Array
    rows: Array
    successes: Array


def batches(codes: Array, rows: Array, y: Array, trials: Array) -> list[Batch]:
    """`rows` names each data row's pattern of predictors. A group's are sorted, so that like groups look alike."""
    repeats = trials.astype(np.intp)
    trial_groups, trial_rows = np.repeat(codes, repeats), np.repeat(rows, repeats)
    trial_rows = trial_rows[np.lexsort((trial_rows, trial_groups))]
    sizes, successes = np.bincount(trial_groups), np.bincount(codes, y).astype(np.intp)
    starts, found = np.cumsum(sizes) - sizes, []
    for size in np.unique(sizes):
        groups = np.flatnonzero(sizes == size)
        found.append(Batch(groups, trial_rows[starts[groups] + np.arange(size)[:, None]], successes[groups]))
    return found


def log_integrals(batch: Batch, odds: Array, sd: float, grid: Grid) -> Array:
    """For each group, log E[c^successes / prod(1 + odds c)] over c = exp(intercept)."""
    (shift, weights), trials = grid.at(sd), len(batch.rows)
    # Each factor takes its share of the numerator, so that only a negligible term can overflow.
    below = np.exp(-np.outer(np.arange(trials + 1) / trials, shift))
    below, above = below[batch.successes], (below * np.exp(shift))[batch.successes]
    with np.errstate(over="ignore"):
        return np.log(np.dot(1 / math.prod(below + odds[rows, None] * above for rows in batch.rows), weights))


def draw_intercepts(batch: Batch, odds: Array, sds: Array, start: Array, random: np.random.Generator) -> Array:
    """Exact conditional draws, (groups, draws), by rejection. `odds` is (row patterns, draws).

    A concave log-likelihood lies under its tangent, and the prior times any tangent is a normal envelope. The tangent
    moves from `start` towards the mode in every round, which changes only how many proposals are accepted.
    """
    shape = (len(batch.groups), len(sds))
    trial_odds = odds[batch.rows].reshape(len(batch.rows), -1)
    successes, point = np.repeat(batch.successes, len(sds)), np.repeat(start, len(sds))
    variance, waiting = np.tile(sds**2, shape[0]), np.arange(point.size)
    drawn = np.empty(point.size)
    while waiting.size:
        at_point = 1 + trial_odds * np.exp(point)
        failure = 1 / at_point
        expected = len(failure) - failure.sum(axis=0)
        mean = variance * (successes - expected)
        proposal = mean + np.sqrt(variance) * random.standard_normal(waiting.size)
        with np.errstate(over="ignore"):
            ratio = ((1 + trial_odds * np.exp(proposal)) * failure).prod(axis=0)
        shortfall = np.log(ratio) - expected * (proposal - point)
        drawn[waiting] = proposal
        again = np.flatnonzero(shortfall > random.standard_exponential(waiting.size))
        failure, variance = failure[:, again], variance[again]
        step = (mean[again] - point[again]) / (1 + variance * (failure * (1 - failure)).sum(axis=0))
        point = point[again] + np.clip(step, -1, 1)
        waiting, trial_odds, successes = waiting[again], trial_odds[:, again], successes[again]
    return drawn.reshape(shape)
