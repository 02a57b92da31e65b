"""Nested grouping factors, and the factorisation that eliminates their effects from the inside out.

With b = Lambda u, the precision of u is A = I + Lambda' Z'WZ Lambda. A group is coupled only to the groups that
hold it, so each entry of A, and of its factor, is one vector over the groups of the inner of its two columns.
Equations are those of docs/mathematics.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from stanglm.arrays import Array, slices
from stanglm.model.groups import Grouping

#: Entry [k][a] of a symmetric or triangular matrix, for a >= k: (groups of column k, draws).
Entries = list[dict[int, Array]]
#: The rows' weights, or for correlated residuals their sparse precision matrix.
type Weights = Any


@dataclass(frozen=True, eq=False)
class Tier:
    """A grouping factor as the solvers see it. Effects lie in one vector, tier by tier and column by column."""

    group: int
    size: int
    codes: Array
    Z: Array
    columns: slice
    effects: slice

    @property
    def width(self) -> int:
        return self.Z.shape[1]

    @property
    def effect_indices(self) -> Array:
        """(rows, columns): which of this level's effects each entry of Z multiplies."""
        return self.codes[:, None] + self.size * np.arange(self.width)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return rows_matrix(self.Z, self.effect_indices, self.size * self.width)

    @cached_property
    def transposed(self) -> sparse.csc_array:
        return self.matrix.T


def tiers_of(groupings: Sequence[tuple[int, Grouping, Array]]) -> list[Tier]:
    """One after another, from each grouping's position in its model, the grouping, and the columns to use for it."""
    columns = slices([Z.shape[1] for _, _, Z in groupings])
    effects = slices([Z.shape[1] * grouping.size for _, grouping, Z in groupings])
    return [
        Tier(position, grouping.size, grouping.codes, Z, *places)
        for (position, grouping, Z), *places in zip(groupings, columns, effects)
    ]


def rows_matrix(values: Array, indices: Array, width: int) -> sparse.csr_array:
    """The sparse matrix whose row i has values[i] at indices[i]."""
    starts = np.arange(len(values) + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), indices.ravel(), starts), shape=(len(values), width))


class Nest:
    """Tiers that are each nested in the next. A tier's path is its own columns and those of all outer tiers."""

    def __init__(self, tiers: Sequence[Tier]) -> None:
        self.tiers = tuple(tiers)
        self.columns = slice(tiers[0].columns.start, tiers[-1].columns.stop)
        self.effects = slice(tiers[0].effects.start, tiers[-1].effects.stop)
        self.own = slices([tier.width for tier in tiers])
        self.depth_of = [depth for depth, tier in enumerate(tiers) for _ in range(tier.width)]
        self.width = len(self.depth_of)
        self.column_effects = slices([tiers[depth].size for depth in self.depth_of])
        self.Z = np.hstack([tier.Z for tier in tiers])
        self.parents: dict[tuple[int, int], Array] = {}
        self.children: dict[tuple[int, int], sparse.csr_array] = {}
        for inner, outer in combinations(range(len(tiers)), 2):
            parents = self.parents[inner, outer] = np.empty(tiers[inner].size, dtype=np.intp)
            parents[tiers[inner].codes] = tiers[outer].codes
            membership = rows_matrix(np.ones((len(parents), 1)), parents, tiers[outer].size)
            self.children[inner, outer] = membership.T.tocsr()

    def up(self, values: Any, inner: int, outer: int) -> Any:
        """Sums values over the groups of column `inner` into the groups of column `outer`."""
        depths = self.depth_of[inner], self.depth_of[outer]
        return values if depths[0] == depths[1] else self.children[depths] @ values

    def down(self, values: Any, inner: int, outer: int) -> Any:
        depths = self.depth_of[inner], self.depth_of[outer]
        return values if depths[0] == depths[1] else values[self.parents[depths]]

    def split(self, effects: Any) -> list[Any]:
        return [effects[rows] for rows in self.column_effects]

    def times(self, root: Array, effects: Array) -> Array:
        """Multiplies each group's effects by its tier's block of `root`, draw by draw."""
        parts, product = self.split(effects), np.empty(effects.shape)
        for a, total in enumerate(self.split(product)):
            own = self.own[self.depth_of[a]]
            np.multiply(root[a, own.start], parts[own.start], out=total)
            for k in range(own.start + 1, own.stop):
                total += root[a, k] * parts[k]
        return product

    def cross_products(self, weights: Weights) -> list[Array]:
        """Z'WZ by tier: (groups, own columns x path). It leaves out what W has between innermost groups."""
        if not isinstance(weights, np.ndarray):
            weights, codes = weights.tocoo(copy=True), self.tiers[0].codes
            weights.data *= codes[weights.row] == codes[weights.col]
        weighted = weigh(weights, self.Z)
        blocks = [tier.transposed @ weighted[:, own.start :] for tier, own in zip(self.tiers, self.own)]
        return [
            block.reshape(tier.width, tier.size, -1).transpose(1, 0, 2).reshape(tier.size, -1)
            for tier, block in zip(self.tiers, blocks)
        ]


class NestFactor:
    """A = L D L' by equation (4), for one Lambda or a trailing axis of them. Right sides may be sparse."""

    def __init__(self, nest: Nest, cross_products: list[Array], root: Array) -> None:
        self.nest, self.cross_products = nest, cross_products
        self.root = root.reshape(nest.width, nest.width, -1)
        entries: Entries = []
        for own, block in zip(nest.own, cross_products):
            for k in range(own.start, own.stop):
                entries.append({a: block @ self._coefficients(own, k, a) for a in range(k, nest.width)})
                entries[k][k] += 1
        self.pivots: list[Array] = []
        self.lower: Entries = []
        for k, column in enumerate(entries):
            self.pivots.append(column.pop(k))
            if not np.all(self.pivots[k] > 0):
                raise np.linalg.LinAlgError("the effects' precision is not positive")
            self.lower.append({a: entry / self.pivots[k] for a, entry in column.items()})
            for b in column:
                for a in range(b, nest.width):
                    entries[b][a] -= nest.up(self.lower[k][a] * column[b], k, b)

    def _coefficients(self, own: slice, k: int, a: int) -> Array:
        return (self.root[own, None, k] * self.root[None, own.start :, a]).reshape(-1, self.root.shape[2])

    @property
    def log_determinants(self) -> Array:
        """One for each Lambda."""
        return np.sum([np.log(pivot).sum(axis=0) for pivot in self.pivots], axis=0)

    @property
    def log_determinant(self) -> float:
        return float(self.log_determinants.sum())

    def forward(self, right: list[Any]) -> list[Any]:
        """L^-1 right"""
        right = list(right)
        for k, column in enumerate(self.lower):
            for a, entry in column.items():
                right[a] = right[a] - self.nest.up(scale_rows(right[k], entry), k, a)
        return right

    def backward(self, right: list[Any]) -> list[Any]:
        """L'^-1 right"""
        right = list(right)
        for k in reversed(range(len(right))):
            for a, entry in self.lower[k].items():
                right[k] = right[k] - scale_rows(self.nest.down(right[a], k, a), entry)
        return right

    def solve(self, right: Array) -> Array:
        halfway = self.forward(self.nest.split(right))
        return np.concatenate(self.backward([part / pivot for part, pivot in zip(halfway, self.pivots)]))

    def whiten(self, right: Array) -> Array:
        """D^-1/2 L^-1 right"""
        halfway = self.forward(self.nest.split(right))
        return np.concatenate([part / np.sqrt(pivot) for part, pivot in zip(halfway, self.pivots)])

    def colour(self, white: Array) -> Array:
        """L'^-1 D^-1/2 white, which has covariance A^-1 if white is standard normal."""
        parts = [part / np.sqrt(pivot) for part, pivot in zip(self.nest.split(white), self.pivots)]
        return np.concatenate(self.backward(parts))

    def colouring(self) -> sparse.csr_array:
        """The matrix by which `colour` multiplies."""
        scales = sparse.diags_array(np.concatenate(self.pivots)[:, 0] ** -0.5, format="csr")
        return sparse.vstack(self.backward(self.nest.split(scales)), format="csr")

    def variances(self, inverse: Entries) -> list[Array]:
        """The diagonal blocks of an inverse, by tier: (groups, columns, columns)."""
        owned = [range(own.start, own.stop) for own in self.nest.own]
        return [np.stack([np.hstack([inverse[min(k, a)][max(k, a)] for a in own]) for k in own], 1) for own in owned]

    def inverse(self) -> Entries:
        """A^-1, where A is not zero."""
        return self.pull_back([1 / pivot for pivot in self.pivots])

    def pull_back(self, pivot_gradient: list[Array], lower_gradient: Entries | None = None) -> Entries:
        """Turns a function's gradient in D and L into its symmetric gradient in A: equation (5)."""
        entry_gradient: Entries = [{} for _ in self.pivots]
        for k in reversed(range(len(entry_gradient))):
            diagonal = pivot_gradient[k]
            for a, entry in self.lower[k].items():
                direct: Any = lower_gradient[k][a] / (2 * self.pivots[k]) if lower_gradient else 0
                entry_gradient[k][a] = direct - sum(
                    other * self.nest.down(entry_gradient[min(a, b)][max(a, b)], k, min(a, b))
                    for b, other in self.lower[k].items()
                )
                diagonal = diagonal - entry * (entry_gradient[k][a] + direct)
            entry_gradient[k][k] = diagonal
        return entry_gradient

    def input_gradients(self, entry_gradient: Entries, with_weights: bool) -> tuple[Array, Array]:
        """Equation (6): from a symmetric gradient in A to those in Lambda and, if asked, in the rows' weights."""
        nest, root = self.nest, self.root[:, :, 0]
        root_gradient, weight_gradient = np.zeros_like(root), np.zeros(len(nest.Z) if with_weights else 0)
        for tier, own, block in zip(nest.tiers, nest.own, self.cross_products):
            path = slice(own.start, nest.width)
            pairs = [(k, a) for k in range(own.start, own.stop) for a in range(own.start, nest.width)]
            # An entry that couples two tiers stands twice in A, and is stored once.
            stacked = np.hstack([entry_gradient[min(k, a)][max(k, a)] * (1 + (a >= own.stop)) for k, a in pairs])
            totals = (block.T @ stacked).reshape(tier.width, nest.width - own.start, tier.width, -1)
            root_gradient[own, own] += np.einsum("mrka,ra->mk", totals, root[path, path])
            root_gradient[path, path] += np.einsum("mrka,mk->ra", totals, root[own, own])
            if with_weights:
                scaled = nest.Z[:, path] @ root[path, path]
                by_row = stacked[tier.codes].reshape(len(scaled), tier.width, -1)
                weight_gradient += np.einsum("ika,ik,ia->i", by_row, scaled[:, : tier.width], scaled)
        return root_gradient, weight_gradient


def scale_rows(matrix: Any, factors: Array) -> Any:
    if isinstance(matrix, np.ndarray):
        return matrix * factors
    data = matrix.data * np.repeat(factors[:, 0], np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def weigh(weights: Weights, matrix: Any) -> Any:
    return scale_rows(matrix, weights[:, None]) if isinstance(weights, np.ndarray) else weights @ matrix
