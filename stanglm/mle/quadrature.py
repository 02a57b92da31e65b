"""Adaptive Gauss-Hermite quadrature for nested effects, scalar or vector, with its exact gradient.

The nodes t are standard normal, and map to u = modes + L'^-1 D^-1/2 t (Pinheiro and Chao, 2006). So an inner group's
nodes follow those of the groups that hold it, and one node is Laplace's approximation. See "Quadrature" in
docs/mathematics.md.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from scipy import special

from stanglm.arrays import Array, blocks_of
from stanglm.mle.design import Design
from stanglm.mle.laplace import Integral, LaplaceLikelihood, Modes
from stanglm.mle.precision import NestedFactor
from stanglm.model.observations import RowLikelihood

#: Arrays under 128 kB reuse their memory. Larger ones get fresh pages from the system, which can double the time.
_BLOCK_CELLS = 14_000


def normal_rule(nodes: int) -> tuple[Array, Array]:
    """Points and weights for a mean over the standard normal."""
    points, weights = special.roots_hermitenorm(nodes)
    return points, weights / weights.sum()


@cache
def normal_grid(nodes: int, dimensions: int) -> tuple[Array, Array]:
    """Points (dimensions, nodes^dimensions), and the logs of their weights over the normal density's kernel."""
    points, weights = normal_rule(nodes)
    log_weights = np.log(weights) + points**2 / 2
    choices = np.array(list(product(range(nodes), repeat=dimensions))).T
    return points[choices], log_weights[choices].sum(axis=0)


def node_count(design: Design, nodes: Sequence[int]) -> int:
    """At how many nodes each row is evaluated."""
    return math.prod(count**tier.width for count, tier in zip(nodes, design.tiers))


@dataclass(frozen=True, eq=False)
class Conditional:
    """The effects' distribution given the data, on the nodes. Effects and rows are linear in (1, t)."""

    rows: RowLikelihood
    #: By outermost group.
    log_integrals: Array
    #: (effects, 1 + columns)
    u_map: Array
    #: (rows, 1 + columns)
    eta_map: Array
    #: By tier: (groups, nodes of its path).
    probabilities: list[Array]


class QuadratureLikelihood(LaplaceLikelihood):
    """`nodes` gives the nodes per column at each tier of a design with a single nest."""

    def __init__(self, design: Design, nodes: Sequence[int], start: Array | None = None) -> None:
        super().__init__(design, start)
        (self.nest,) = design.nests
        self.log_weights: list[Array] = []
        #: By tier: (1, t) at every node of its path, its own varying fastest. Inner columns hold zeros.
        self.grids: list[Array] = []
        grid = np.eye(1 + design.width, 1)
        for tier, own, count in reversed(list(zip(design.tiers, self.nest.own, nodes))):
            points, log_weights = normal_grid(count, tier.width)
            grid = np.repeat(grid, len(log_weights), axis=1)
            grid[1:][own] = np.tile(points, grid.shape[1] // len(log_weights))
            self.grids.insert(0, grid)
            self.log_weights.insert(0, log_weights)
        #: (effects, columns): which entry of t each effect takes.
        self.own_node = np.repeat(np.eye(design.width), [design.tiers[d].size for d in self.nest.depth_of], axis=0)
        self._order = np.argsort(design.tiers[0].codes, kind="stable")
        self._first_row = np.append(0, np.cumsum(np.bincount(design.tiers[0].codes)))

    def _row_blocks(self, eta_map: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Whole innermost groups, few enough to stay in the cache: their rows, and eta at each node."""
        grid, size = self.grids[0], self.design.tiers[0].size
        for groups in blocks_of(size, grid.shape[1] * len(eta_map) // size, _BLOCK_CELLS):
            rows = self._order[self._first_row[groups.start] : self._first_row[groups.stop]]
            yield groups, rows, eta_map[rows] @ grid

    def conditional(self, modes: Modes) -> Conditional:
        """Equation (14)."""
        design, nest, factor = self.design, self.nest, modes.factor
        assert isinstance(factor, NestedFactor)
        spread = factor.nested.colour(self.own_node)
        u_map = np.column_stack([modes.u, spread])
        eta_map = np.column_stack([modes.eta, design.Z @ design.times(factor.root, spread)])
        inside = np.empty((design.tiers[0].size, self.grids[0].shape[1]))
        for groups, rows, eta in self._row_blocks(eta_map):
            starts = self._first_row[groups] - self._first_row[groups.start]
            inside[groups] = np.add.reduceat(modes.rows.in_columns(rows).kernel(eta), starts)
        probabilities = []
        for depth, (tier, grid, log_weights) in enumerate(zip(design.tiers, self.grids, self.log_weights)):
            for column in u_map[tier.effects].reshape(tier.width, tier.size, -1):
                inside -= 0.5 * (column @ grid) ** 2
            mass = inside.reshape(-1, len(log_weights))
            mass += log_weights
            peak = mass.max(axis=1)
            np.exp(np.subtract(mass, peak[:, None], out=mass), out=mass)
            total = mass @ np.ones(len(log_weights))
            mass /= total[:, None]
            probabilities.append(mass.reshape(tier.size, -1))
            inside = (peak + np.log(total)).reshape(tier.size, -1)
            if depth + 1 < len(design.tiers):
                inside = nest.children[depth, depth + 1] @ inside
        for depth in reversed(range(len(probabilities) - 1)):
            outer = probabilities[depth + 1][nest.parents[depth, depth + 1]]
            probabilities[depth].reshape(*outer.shape, -1)[...] *= outer[:, :, None]
        for k, pivot in enumerate(factor.nested.pivots):
            inside -= nest.up(np.log(pivot), k, nest.width - 1) / 2
        return Conditional(modes.rows, inside[:, 0], u_map, eta_map, probabilities)

    def effect_moments(self, conditional: Conditional) -> Array:
        """E[u (1, t)]: (effects, 1 + columns)."""
        moments = []
        for tier, grid, probability in zip(self.design.tiers, self.grids, conditional.probabilities):
            products = (probability @ (grid[:, None] * grid).reshape(-1, grid.shape[1]).T).reshape(-1, *[len(grid)] * 2)
            maps = conditional.u_map[tier.effects].reshape(tier.width, tier.size, -1)
            moments.append(np.einsum("kja,jab->kjb", maps, products).reshape(-1, len(grid)))
        return np.concatenate(moments)

    def row_moments(self, conditional: Conditional, function: Callable[[Array, Array], Array]) -> Array:
        """E[f (1, t)] for each row, where `function` gives f from some rows and their eta at each node."""
        moments, codes = np.empty(conditional.eta_map.shape), self.design.tiers[0].codes
        for _, rows, eta in self._row_blocks(conditional.eta_map):
            moments[rows] = (conditional.probabilities[0][codes[rows]] * function(rows, eta)) @ self.grids[0].T
        return moments

    def derivative_moments(self, conditional: Conditional, order: int) -> Array:
        """Of each row's score (order 0) or weight (order 1)."""
        return self.row_moments(
            conditional, lambda rows, eta: conditional.rows.in_columns(rows).derivatives(eta)[order]
        )

    def log_integral(self, modes: Modes) -> float:
        return float(self.conditional(modes).log_integrals.sum())

    def integral(self, modes: Modes) -> Integral:
        """Equation (15)."""
        design, nest, conditional = self.design, self.nest, self.conditional(modes)
        assert isinstance(modes.factor, NestedFactor)
        factor, scores = modes.factor.nested, self.derivative_moments(conditional, 0)
        totals = design.Zt @ scores
        map_gradient = design.times(modes.factor.root.T, totals) - self.effect_moments(conditional)
        white_gradient, spread = factor.forward(nest.split(map_gradient[:, 1:])), nest.split(conditional.u_map[:, 1:])
        pivot_gradient = [-0.5 * (white_gradient[k][:, [k]] / np.sqrt(d) + 1) / d for k, d in enumerate(factor.pivots)]
        lower_gradient = [
            {a: -(white_gradient[k] * nest.down(spread[a], k, a)).sum(axis=1, keepdims=True) for a in column}
            for k, column in enumerate(factor.lower)
        ]
        root_gradient, weight_gradient = factor.input_gradients(
            factor.pull_back(pivot_gradient, lower_gradient), with_weights=True
        )
        root_gradient += design.outer(totals, conditional.u_map)

        def mean_kernel(moved: RowLikelihood) -> Array:
            return self.row_moments(conditional, lambda rows, eta: moved.in_columns(rows).kernel(eta))[:, 0]

        value = float(conditional.log_integrals.sum())
        return Integral(value, scores[:, 0], root_gradient, map_gradient[:, 0], weight_gradient, mean_kernel)
