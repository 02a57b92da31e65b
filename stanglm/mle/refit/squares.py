"""The Gaussian likelihood of many responses on one design, each at a Lambda of its own.

The first tier is eliminated group by group. That leaves T, the products of the other effects' columns, X and y, as one
small dense matrix. With S = Lambda Lambda', and G and C a group's products with itself and with those columns,

    K = (S^-1 + G)^-1        T = T0 - sum of C' K C        H = D' T D + I

where D holds the other tiers' Lambdas, and I covers only their effects. H's Cholesky factor gives the determinants
and the residual sum of squares. If Q is the deviance's gradient in T, its gradient in the first tier's S is the sum of
G P - P' C Q C' P, with P = I - K G, and in the other effects' covariance it is T - T Q T.
"""

import numpy as np
from scipy import sparse

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.objective import root_pattern
from stanglm.mle.refit.climbing import Heights

#: Multiplications for one response, past which a fit of its own uses the sparsity better.
_MOST_WORK = 4_000_000


def _dense_size(design: Design) -> int:
    return design.effect_count - design.tiers[0].effects.stop + design.X.shape[1] + 1


class ManySquares:
    """`responses` is (responses, rows), in the model's units."""

    @staticmethod
    def suits(design: Design) -> bool:
        if not design.family.is_least_squares or not design.own.size == design.own.is_relative == 1:
            return False
        first, size = design.tiers[0], _dense_size(design)
        return size**2 * (first.size * first.width**2 + 4 * size) < _MOST_WORK

    @staticmethod
    def cells(design: Design) -> int:
        """Roughly, in the arrays of one response."""
        first, size = design.tiers[0], _dense_size(design)
        return size * (size + first.size * first.width) + len(design.y) // 8

    def __init__(self, design: Design, responses: Array, reml: bool) -> None:
        model, first = design.model, design.tiers[0]
        assert model.family.to_linear
        self.design, self.pattern, self.others = design, root_pattern(design), design.effect_count - first.effects.stop
        #: How many of H's first columns are integrated over.
        self.integrated = self.others + design.X.shape[1] * reml
        self.freedom = design.row_count - design.X.shape[1] * reml
        y = design.y + (model.family.to_linear(responses) - model.family.to_linear(model.y)) / design.unit
        weights = sparse.diags_array(design.own.precision(np.zeros(1))[0])
        columns = sparse.hstack([design.Z, sparse.csr_array(design.X)], format="csr")
        rest, weighted = slice(first.effects.stop, None), weights @ y.T
        shared, own = (columns.T @ weights @ columns[:, rest]).toarray(), (columns.T @ weighted).T
        shape = (first.width, first.size)
        self.G = (first.transposed @ weights @ first.Z).reshape(*shape, -1).transpose(0, 2, 1)[:, :, None]
        #: C, in the columns that all responses share, and in each one's y.
        self.C, self.c = shared[first.effects].reshape(*shape, -1), own[:, first.effects].reshape(-1, *shape)
        self.T0 = np.pad(shared[rest], (0, 1))
        self.t0 = np.column_stack([own[:, rest], (y * weighted.T).sum(axis=1)])

    def __call__(self, x: Array, runs: Array) -> Heights:
        design, first, count, others = self.design, self.design.tiers[0], len(x), self.others
        roots = np.zeros((count, *self.pattern.shape))
        roots[:, self.pattern] = x
        root = roots[:, first.columns, first.columns].transpose(1, 2, 0)[..., None]
        inverse, log_determinant = _inverted(
            _product(root.swapaxes(0, 1), self.G, root) + np.eye(first.width)[:, :, None, None]
        )
        K = _product(root, inverse, root.swapaxes(0, 1))
        C = np.concatenate([np.broadcast_to(self.C, (count, *self.C.shape)), self.c[runs, :, :, None]], axis=3)
        flat = C.reshape(count, first.effects.stop, -1)
        T = np.tile(self.T0, (count, 1, 1))
        T[:, -1] = T[:, :, -1] = self.t0[runs]
        T -= flat.transpose(0, 2, 1) @ np.einsum("abrj,rbjm->rajm", K, C).reshape(flat.shape)
        H = self._times(roots.transpose(0, 2, 1), T)
        H[:, range(others), range(others)] += 1
        pivots = np.log(np.linalg.cholesky(H).diagonal(axis1=1, axis2=2))
        E, contrast = self._gradient_in_precision(H)
        Q = self._times(roots, E)
        P = np.eye(first.width)[:, :, None, None] - _product(K, self.G)
        N = np.einsum("rajm,rbjm->abrj", (flat @ Q).reshape(C.shape), C)
        slopes = np.zeros(roots.shape)
        by_group = _product(self.G - _product(P.swapaxes(0, 1), N), P)
        slopes[:, first.columns, first.columns] = by_group.sum(axis=3).transpose(2, 0, 1)
        for tier in design.tiers[1:]:
            places = slice(tier.effects.start - first.effects.stop, tier.effects.stop - first.effects.stop)
            rows, shape = T[:, places], (count, tier.width, -1)
            square = T[:, places, places].reshape(count, tier.width, tier.size, tier.width, tier.size)
            explained = (rows @ Q).reshape(shape) @ rows.reshape(shape).transpose(0, 2, 1)
            slopes[:, tier.columns, tier.columns] = np.einsum("rajbj->rab", square) - explained
        value = (
            -log_determinant.sum(axis=1) / 2 - pivots[:, : self.integrated].sum(axis=1) - self.freedom * pivots[:, -1]
        )
        own, gradient = pivots[:, -1:] - np.log(self.freedom) / 2, -(slopes @ roots)[:, self.pattern]
        return Heights(x, value, gradient, -contrast[:, others:-1], own, np.abs(x).max(axis=1) > 1e3)

    def _gradient_in_precision(self, H: Array) -> tuple[Array, Array]:
        """The deviance's gradient in H, and the combination of its columns that is the residual."""
        inverse = np.linalg.inv(H)
        contrast, kept = inverse[:, -1] / inverse[:, -1, -1:], self.integrated
        residual = inverse[:, -1, :, None] * contrast[:, None]
        # The inverse of a leading block is the whole inverse, less what passes through the other columns.
        inverse -= residual
        if kept < H.shape[1] - 1:
            inverse -= inverse[:, :, kept:-1] @ np.linalg.solve(inverse[:, kept:-1, kept:-1], inverse[:, kept:-1])
        return inverse + self.freedom * residual, contrast

    def _times(self, roots: Array, matrices: Array) -> Array:
        """D M D', for symmetric M."""
        start = self.design.tiers[0].effects.stop
        for _ in range(2):
            matrices = matrices.transpose(0, 2, 1).copy()
            for tier in self.design.tiers[1:]:
                rows = matrices[:, tier.effects.start - start : tier.effects.stop - start]
                block = roots[:, tier.columns, tier.columns]
                rows[...] = (block @ rows.reshape(len(rows), tier.width, -1)).reshape(rows.shape)
        return matrices


def _product(first: Array, *others: Array) -> Array:
    """Of tiny matrices on the first two axes, where they are far quicker to multiply than on the last."""
    for other in others:
        first = sum((first[:, k, None] * other[k] for k in range(1, len(other))), first[:, :1] * other[0])
    return first


def _inverted(matrices: Array) -> tuple[Array, Array]:
    """Positive definite matrices on the first two axes, by sweeping; and their log-determinants."""
    log_determinant = np.zeros(matrices.shape[2:])
    for k in range(len(matrices)):
        pivot, scaled = matrices[k, k], matrices[k] / matrices[k, k]
        log_determinant += np.log(pivot)
        matrices = matrices - matrices[:, k, None] * scaled
        matrices[k] = matrices[:, k] = scaled
        matrices[k, k] = -1 / pivot
    return -matrices, log_determinant
