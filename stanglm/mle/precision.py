"""The precision of all the effects: the first nest by blocks, and whatever crosses it as one dense matrix.

See "Factorising the precision" in docs/mathematics.md.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg, sparse

from stanglm.arrays import Array, blocks_of
from stanglm.mle.nest import Entries, NestFactor, Tier, scale_rows
from stanglm.parallel import thread_map

if TYPE_CHECKING:
    from stanglm.mle.information import Information

_WELL_KNOWN = 30  # an SD, in standard errors of its effects


class Factor:
    """I + Lambda' Z'WZ Lambda, factorised. This base class is the case of no effects."""

    #: How far the log-likelihood may stray from what its gradient implies.
    slack = 0.0

    def __init__(self, information: Information, root: Array) -> None:
        self.information, self.design, self.root = information, information.design, root

    @property
    def log_determinant(self) -> float:
        return 0.0

    def solve(self, right: Array) -> Array:
        return right

    def beta_information(self) -> Array:
        """X'WX, less what the effects can explain."""
        XWX, ZWX = self.information.fixed_products
        coupling = self.design.times(self.root.T, ZWX)
        return XWX - coupling.T @ self.solve(coupling)

    def colour(self, white: Array) -> Array:
        """Turns standard normal columns into ones whose covariance is the inverse."""
        return white

    def noise(self, count: int, random: np.random.Generator) -> Array:
        """Normal draws whose covariance is the inverse."""
        return self.colour(random.standard_normal((self.design.effect_count, count)))

    def inverse_forms(self, right: sparse.csr_array) -> Array:
        """r' A^-1 r for each column r."""
        return np.zeros(right.shape[1])

    def log_determinant_gradients(self, with_weights: bool) -> tuple[Array, Array]:
        """In Lambda and, if asked, in the rows' weights."""
        return np.zeros_like(self.root), np.zeros(len(self.design.y))

    def variances(self) -> list[Array]:
        """The diagonal blocks of the inverse, by tier: (groups, columns, columns)."""
        return []


class DenseFactor(Factor):
    def __init__(self, information: Information, root: Array) -> None:
        super().__init__(information, root)
        self.half_scaled = self.design.times(root.T, information.coupling).T
        precision = self.design.times(root.T, self.half_scaled) + np.eye(self.design.effect_count)
        self.cholesky = linalg.cholesky(precision, lower=True, check_finite=False)

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.cholesky.diagonal()).sum())

    def solve(self, right: Array) -> Array:
        return linalg.cho_solve((self.cholesky, True), right, check_finite=False)

    def colour(self, white: Array) -> Array:
        return linalg.solve_triangular(self.cholesky, white, lower=True, trans="T")

    @cached_property
    def _inverse(self) -> Array:
        return self.solve(np.eye(len(self.cholesky)))

    def inverse_forms(self, right: sparse.csr_array) -> Array:
        return (right.T * (right.T @ self._inverse)).sum(axis=1)

    def log_determinant_gradients(self, with_weights: bool) -> tuple[Array, Array]:
        assert not with_weights, "only least squares has correlated residuals"
        return 2 * self.design.outer(self.half_scaled, self._inverse), np.zeros(0)

    def variances(self) -> list[Array]:
        return [_diagonal_blocks(self._inverse, tier, 0) for tier in self.design.tiers]


class NestedFactor(Factor):
    def __init__(self, information: Information, root: Array) -> None:
        super().__init__(information, root)
        self.nest = self.design.nests[0]
        self.nested = NestFactor(self.nest, information.cross_products[0], root[self.nest.columns, self.nest.columns])

    @property
    def log_determinant(self) -> float:
        return self.nested.log_determinant

    def solve(self, right: Array) -> Array:
        return self.nested.solve(right)

    def colour(self, white: Array) -> Array:
        return self.nested.colour(white)

    def inverse_forms(self, right: sparse.csr_array) -> Array:
        halfway = self.nested.forward(self.nest.split(right))
        return np.sum([(part * part).T @ (1 / d[:, 0]) for part, d in zip(halfway, self.nested.pivots)], axis=0)

    def _nested_inverse(self) -> Entries:
        return self.nested.inverse()

    def log_determinant_gradients(self, with_weights: bool) -> tuple[Array, Array]:
        return self.nested.input_gradients(self._nested_inverse(), with_weights)

    def variances(self) -> list[Array]:
        return self.nested.variances(self._nested_inverse())


class CrossedFactor(NestedFactor):
    def __init__(self, information: Information, root: Array) -> None:
        super().__init__(information, root)
        design, self.split = self.design, self.nest.effects.stop
        coupling = self._scaled(information.coupling)
        halfway = self.nested.forward(self.nest.split(coupling))
        self.reduced = [scale_rows(part, 1 / pivot) for part, pivot in zip(halfway, self.nested.pivots)]
        schur = _dense(coupling[self.split :])
        for part, reduced in zip(halfway, self.reduced):
            schur -= _dense(part.T @ reduced)
        schur[np.diag_indices(design.effect_count - self.split)] += 1
        self.cholesky = linalg.cholesky(schur.T, lower=True, overwrite_a=True, check_finite=False)

    @property
    def log_determinant(self) -> float:
        return self.nested.log_determinant + 2 * float(np.log(self.cholesky.diagonal()).sum())

    def _scaled(self, coupling: Any) -> Any:
        design = self.design
        if isinstance(coupling, np.ndarray):
            left = design.times(self.root.T, coupling)
            return left @ design.times(self.root, np.eye(len(left), left.shape[1], -self.split))[self.split :]
        expanded = design.expanded(self.root)
        return (expanded.T @ coupling @ expanded[self.split :, self.split :]).tocsr()

    def _eliminated(self, right: Any) -> tuple[list[Any], Any]:
        """The nest's rows of L^-1 right, and what they leave of the crossed rows."""
        halfway = self.nested.forward(self.nest.split(right))
        return halfway, right[self.split :] - sum(reduced.T @ part for reduced, part in zip(self.reduced, halfway))

    def inverse_forms(self, right: sparse.csr_array) -> Array:
        remaining = self._eliminated(right)[1].T
        return super().inverse_forms(right) + (remaining * (remaining @ self._crossed_inverse[-1])).sum(axis=1)

    def solve(self, right: Array) -> Array:
        halfway, remaining = self._eliminated(right)
        crossed = linalg.cho_solve((self.cholesky, True), remaining, check_finite=False)
        parts = [part / d - reduced @ crossed for part, d, reduced in zip(halfway, self.nested.pivots, self.reduced)]
        return np.concatenate([*self.nested.backward(parts), crossed])

    def colour(self, white: Array) -> Array:
        crossed = linalg.solve_triangular(self.cholesky, white[self.split :], lower=True, trans="T")
        nested = self.nested.colour(white) - np.concatenate([response @ crossed for response in self._response])
        return np.concatenate([nested, crossed])

    @cached_property
    def _response(self) -> list[Any]:
        """How the nest's effects give way to the crossed ones."""
        return self.nested.backward(self.reduced)

    @cached_property
    def _crossed_inverse(self) -> list[Array]:
        """The inverse's columns for the crossed effects: its rows for each column of the nest, then the rest."""
        lower = linalg.lapack.dpotri(self.cholesky, lower=True)[0]
        corner = np.ascontiguousarray(lower)
        corner += lower.T
        np.fill_diagonal(corner, corner.diagonal() / 2)
        return [*(_by_strips(-response, corner) for response in self._response), corner]

    def _nested_inverse(self) -> Entries:
        inverse = self.nested.inverse()
        for k, column in enumerate(inverse):
            for a in column:
                product = self.nest.down(self._response[a], k, a) * self._crossed_inverse[k]
                column[a] = column[a] - product.sum(axis=1)[:, None]
        return inverse

    def log_determinant_gradients(self, with_weights: bool) -> tuple[Array, Array]:
        design, width = self.design, self.nest.width
        nested_root_gradient, nested_weight_gradient = super().log_determinant_gradients(with_weights)
        scaled, crossed = design.row_values @ self.root, design.row_effects[:, width:].T - self.split
        scaled_gradient = np.zeros(scaled.shape, order="F")
        for a, rows in enumerate(design.row_effects.T):
            part = self._crossed_inverse[min(a, width)]
            start = self.nest.column_effects[a].start if a < width else self.split
            # An entry in the nest's rows stands on both sides of the diagonal.
            entries = part.take((rows - start) * part.shape[1] + crossed) * (1 + (a < width))
            scaled_gradient[:, a] += np.einsum("bi,ib->i", entries, scaled[:, width:])
            scaled_gradient[:, width:] += (entries * scaled[:, a]).T
        weight_gradient = nested_weight_gradient
        if with_weights:
            weight_gradient = weight_gradient + np.einsum("ia,ia->i", scaled_gradient, scaled) / 2
        root_gradient = design.row_values.T @ (self.information.weights[:, None] * scaled_gradient)
        root_gradient[:width, :width] += nested_root_gradient
        # Where effects are known almost exactly, the sums above cancel. Lambda' times the gradient does not.
        for position, tier in enumerate(design.tiers):
            block = self.root[tier.columns, tier.columns]
            if np.linalg.svd(block / self.information.noise[tier.columns, None], compute_uv=False).min() > _WELL_KNOWN:
                explained = tier.size * np.eye(tier.width) - self.variances()[position].sum(axis=0)
                root_gradient[tier.columns, tier.columns] = 2 * np.linalg.solve(block.T, explained)
        return root_gradient, weight_gradient

    def variances(self) -> list[Array]:
        variances = super().variances()
        crossed = self.design.tiers[len(variances) :]
        return variances + [_diagonal_blocks(self._crossed_inverse[-1], tier, self.split) for tier in crossed]


def _diagonal_blocks(matrix: Array, tier: Tier, first: int) -> Array:
    effects = np.arange(tier.effects.start, tier.effects.stop).reshape(tier.width, -1).T - first
    return matrix[effects[:, :, None], effects[:, None, :]]


def _by_strips(left: Any, right: Array) -> Array:
    """left @ right, for a few columns at a time. A sparse product is much faster while they fit in the cache."""
    product = np.empty((left.shape[0], right.shape[1]))

    def fill(columns: slice) -> None:
        product[:, columns] = left @ right[:, columns]

    thread_map(fill, blocks_of(right.shape[1], len(right), 2**16, least=32))
    return product


def _dense(matrix: Any) -> Array:
    return matrix.copy() if isinstance(matrix, np.ndarray) else matrix.toarray()
