"""Small groups of logit trials with two effects each: an unbiased estimate of their likelihood, and draws of the
effects, from a grid that is shifted at random. See "Small groups with a slope" in docs/mathematics.md.
"""

import math

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.programs.pilot import Pilot
from stanglm.programs.tiny_groups import batches

#: Of the logistic distribution whose quantiles are the nodes, in SDs of the working model.
_SCALE = 0.95
_BLOCK_CELLS = 600_000
#: Single precision is twice as quick. Its exponents reach 87, which is enough while a row's SD is under this.
_MOST_SINGLE_SD = 40


class ShiftedGrids:
    def __init__(self, pilot: Pilot) -> None:
        design = pilot.factor.design
        (tier,) = design.tiers
        #: The working model, by group: Z'WZ and Z'W [z, X].
        self.information = pilot.factor.information.cross_products[0][0]
        self.totals = pilot.totals.reshape(2, tier.size, -1)
        self.rows = np.column_stack([tier.Z, design.offset, design.X])
        successes = design.y * design.model.observations.weights
        # A success is a failure at the opposite log-odds, so each row stands twice, once with each sign.
        trials = np.append(design.model.counts - successes, successes)
        self.batches = batches(np.tile(tier.codes, 2), np.arange(len(trials)), np.zeros(len(trials)), trials)
        self.signed_rows = np.vstack([self.rows, -self.rows])

    def __call__(self, nodes: int, root: Array, beta: Array, random: np.random.Generator) -> tuple[Array, Array]:
        """With so many nodes along each axis: logs of the estimates, (groups, draws), and u, (effects, draws)."""
        precision, shape = self._precision(root, beta), (len(self.information), beta.shape[1])
        root, coefficients = root.astype(precision), np.vstack([np.ones(shape[1]), beta]).astype(precision)
        estimates, u = np.empty(shape), np.empty((2, *shape))
        # Fresh memory for each block would cost a sixth of the time.
        scratch = np.empty((2, max(_BLOCK_CELLS, shape[1] * nodes**2)), precision)
        for batch in self.batches:
            for part in blocks_of(len(batch.groups), shape[1] * nodes**2, _BLOCK_CELLS):
                groups, rows = batch.groups[part], self.signed_rows[batch.rows[:, part]].astype(precision)
                axes, centres, sds = self._ellipses(groups, root, coefficients[1:])
                of_u = np.tensordot(rows[:, :, :2], root, 1)
                slopes = axes[0, :, None] * of_u[:, :, 0] + axes[1, :, None] * of_u[:, :, 1]
                points, weights = _shifted_rule(nodes, centres, sds, random)
                mass = _likelihoods(rows[:, :, 2:] @ coefficients, slopes, points, scratch)
                integrals, chosen = _sum_and_choose(mass, points, weights, random)
                estimates[groups] = integrals.reshape(len(groups), -1)
                u[:, groups] = (axes * chosen.reshape(centres.shape)).sum(axis=1)
        with np.errstate(divide="ignore"):
            return np.log(estimates), u.reshape(-1, shape[1])

    def _precision(self, root: Array, beta: Array) -> type[np.floating]:
        sds = np.linalg.norm(np.tensordot(self.rows[:, :2], root, 1), axis=1)
        largest = (sds + np.abs(self.rows[:, 2:3] + self.rows[:, 3:] @ beta) / 2).max()
        return np.float32 if largest < _MOST_SINGLE_SD else np.float64

    def _ellipses(self, groups: Array, root: Array, beta: Array) -> tuple[Array, Array, Array]:
        """The working model's distribution of u: its principal axes, and its centre and SD along each."""
        information, totals = self.information[groups].astype(root.dtype), self.totals[:, groups].astype(root.dtype)
        first, second, both = (
            information @ (root[:, None, k] * root[:, a]).reshape(4, -1) for k, a in ((0, 0), (1, 1), (0, 1))
        )
        angle, radius = np.arctan2(2 * both, first - second) / 2, np.sqrt(both**2 + (first - second) ** 2 / 4)
        cosine, sine, middle = np.cos(angle), np.sin(angle), (first + second) / 2
        axes, precisions = np.array([[cosine, -sine], [sine, cosine]]), 1 + np.abs([middle + radius, middle - radius])
        pulls = (root[:, :, None] * (totals[:, :, :1] - totals[:, :, 1:] @ beta)[:, None]).sum(axis=0)
        return axes, (axes * pulls[:, None]).sum(axis=0) / precisions, precisions**-0.5


def _shifted_rule(nodes: int, centres: Array, sds: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Points and weights for a mean over the standard normal: (2 axes, nodes, integrals). Each has its own shift."""
    centres, scales = centres.reshape(2, 1, -1), _SCALE * sds.reshape(2, 1, -1)
    shifts, steps = random.random(centres.shape), np.arange(nodes, dtype=sds.dtype)[:, None]
    below, above = steps + shifts.astype(sds.dtype), steps[::-1] + (1 - shifts).astype(sds.dtype)
    points = centres + scales * np.log(below / above)
    return points, np.exp(-0.5 * points**2) * (nodes / math.sqrt(2 * math.pi) * scales) / (below * above)


def _likelihoods(fixed: Array, slopes: Array, points: Array, scratch: Array) -> Array:
    """The product over trials of 1 / (1 + exp(fixed + slopes . point)): (nodes, nodes, integrals)."""
    _, nodes, integrals = points.shape
    # The odds are a product over the two axes, so no exp is needed for each trial and node.
    odds = slopes.reshape(2, -1, 1, integrals) * points[:, None]
    odds[0] += fixed.reshape(-1, 1, integrals)
    largest = np.log(np.finfo(odds.dtype).max) - 1
    np.exp(odds.clip(-largest, largest, out=odds), out=odds)
    product, factor = scratch[:, : nodes**2 * integrals].reshape(2, nodes, nodes, integrals)
    product[:] = 1
    with np.errstate(over="ignore"):
        for along_first, along_second in zip(*odds):
            np.multiply(along_first[:, None], along_second, out=factor)
            factor += 1
            product *= factor
    return np.divide(1, product, out=product)


def _sum_and_choose(mass: Array, points: Array, weights: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Each integral, and one of its nodes drawn by its share."""
    mass *= weights[1]
    margin, each = mass.sum(axis=1) * weights[0], np.arange(mass.shape[2])
    first = _choose(margin, random)
    second = _choose(mass[first, :, each].T, random)
    return margin.sum(axis=0), np.array([points[0, first, each], points[1, second, each]])


def _choose(shares: Array, random: np.random.Generator) -> Array:
    """A row for each column."""
    totals = np.tri(len(shares), dtype=shares.dtype) @ shares  # cumsum is ten times slower
    marks = (1 - random.random(shares.shape[1], shares.dtype)) * totals[-1]
    return (totals[:-1] < marks).sum(axis=0, dtype=np.int8)
