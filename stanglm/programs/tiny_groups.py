"""Intercepts of tiny groups of logit trials: their integral on a grid, and exact draws of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stanglm.arrays import Array

ATTENUATION = 0.346


def attenuation(sd: Any) -> Any:
    """How much a normal intercept flattens a logistic curve (Zeger, Liang and Albert, 1988)."""
    return np.sqrt(1 + ATTENUATION * sd**2)


@dataclass(frozen=True)
class Grid:
    """The trapezoid rule for a standard normal. On logistic integrands it needs fewer nodes than Gauss-Hermite."""

    spacing: float
    reach: float

    @property
    def nodes(self) -> Array:
        count = int(np.ceil(2 * self.reach / self.spacing)) + 1
        return (np.arange(count) - (count - 1) / 2) * self.spacing

    @property
    def weights(self) -> Array:
        density = np.exp(-(self.nodes**2) / 2)
        return density / density.sum()

    @property
    def finer(self) -> "Grid":
        return Grid(self.spacing / 1.6, self.reach + 1.5)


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
    """For each group, log E[c^successes / prod(1 + odds c)] over c = exp(sd t)."""
    shift = sd * grid.nodes
    terms = batch.successes[:, None] * shift + np.log(grid.weights)
    for rows in batch.rows:
        terms -= np.log(1 + odds[rows, None] * np.exp(shift))
    peak = terms.max(axis=1)
    return peak + np.log(np.exp(terms - peak[:, None]).sum(axis=1))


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
