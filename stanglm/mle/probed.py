"""The precision of many crossed effects, without factorising it: each nest exactly, and their coupling by iterative
solves and seeded random probes. See "Large crossed designs" in docs/mathematics.md."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, sparse

from stanglm.arrays import Array, blocks_of
from stanglm.mle.iterative import Solved, conjugate_gradients
from stanglm.mle.nest import NestFactor
from stanglm.mle.precision import Factor

if TYPE_CHECKING:
    from stanglm.mle.information import Information

_COLUMNS_AT_ONCE = 16


class Coupling:
    """How the nests pull on each other, in coordinates where each one alone has the identity for its precision."""

    def __init__(self, information: Information, root: Array) -> None:
        design = information.design
        self.split = design.nests[0].effects.stop
        self.factors = [
            NestFactor(nest, blocks, root[nest.columns, nest.columns])
            for nest, blocks in zip(design.nests, information.cross_products)
        ]
        #: From those coordinates to u.
        self.colouring = sparse.block_diag([factor.colouring() for factor in self.factors], format="csr")
        to_effects = design.expanded(root) @ self.colouring
        first, rest = to_effects[: self.split, : self.split], to_effects[self.split :, self.split :]
        with_first, among_rest = information.between_nests
        self.with_first, self.among_rest = first.T.tocsr() @ with_first @ rest, rest.T.tocsr() @ among_rest @ rest

    def remaining(self, white: Array) -> Array:
        """Times the precision of the other nests, once the first is integrated out: S of equation (24)."""
        product = white - self.with_first.T @ (self.with_first @ white)
        return product + self.among_rest @ white if self.among_rest.nnz else product

    def extended(self, rest: Array) -> Array:
        """u, where the first nest gives way to the others."""
        return self.colouring @ np.vstack([-(self.with_first @ rest), rest])


class ProbedFactor(Factor):
    slack = 0.01

    def __init__(self, information: Information, root: Array, probe_count: int) -> None:
        super().__init__(information, root)
        self.coupling, self.probe_count = Coupling(information, root), probe_count
        # Shifting all of a crossed column's effects together is what the other nests make up for best.
        design, split = self.design, self.coupling.split
        columns = np.repeat(range(design.width), [tier.size for tier in design.tiers for _ in range(tier.width)])
        shifts = information.own_squares[:, None] * (columns[:, None] == np.arange(columns[split], design.width))
        self.soft = np.linalg.qr((self.coupling.colouring.T @ shifts)[split:]).Q
        pulled = self.coupling.remaining(self.soft)
        self.soft_trace = np.trace(self.soft.T @ pulled) - self.soft.shape[1]
        followed = self.soft - self._solved(pulled).solution
        lower = np.linalg.cholesky(followed.T @ pulled)
        self.soft_log_determinant = 2 * np.log(lower.diagonal()).sum()
        #: Its outer product is what the soft directions add to the inverse.
        self.soft_root = linalg.solve_triangular(lower, followed.T, lower=True).T

    def _firm(self, white: Array) -> Array:
        return white - self.soft @ (self.soft.T @ white)

    def _solved(self, right: Array) -> Solved:
        """Apart from the soft directions."""
        return conjugate_gradients(
            lambda white: white + self._firm(self.coupling.remaining(white) - white), self._firm(right)
        )

    def solve(self, right: Array) -> Array:
        coupling, solution = self.coupling, np.empty(right.shape)
        for columns in blocks_of(right.shape[1], 1, _COLUMNS_AT_ONCE):
            first, rest = np.vsplit(coupling.colouring.T @ right[:, columns], [coupling.split])
            rest = rest - coupling.with_first.T @ first
            rest = self._solved(rest).solution + self.soft_root @ (self.soft_root.T @ rest)
            solution[:, columns] = coupling.colouring @ np.vstack([first - coupling.with_first @ rest, rest])
        return solution

    @cached_property
    def _probed(self) -> tuple[Array, Solved]:
        signs = np.random.default_rng(0).integers(2, size=(len(self.soft), self.probe_count)) * 2.0 - 1
        return self._firm(signs), self._solved(signs)

    @property
    def iterations(self) -> int:
        return len(self._probed[1].steps)

    @cached_property
    def log_determinants(self) -> Array:
        """By probe: equation (25)."""
        logs, linear = self._probed[1].log_forms()
        trace = -(self.coupling.with_first.data**2).sum() - self.soft_trace
        exact = sum(factor.log_determinant for factor in self.coupling.factors) + self.soft_log_determinant + trace
        return exact + logs - linear

    @property
    def log_determinant(self) -> float:
        return float(self.log_determinants.mean())

    @property
    def log_determinant_error(self) -> float:
        return float(self.log_determinants.std(ddof=1) / np.sqrt(self.probe_count))

    @cached_property
    def _excess(self) -> tuple[Array, Array]:
        """Equation (26): U and V such that U V' estimates what the coupling adds to the nests' own inverses."""
        coupling, (probes, solved) = self.coupling, self._probed
        alone = coupling.colouring[:, coupling.split :] @ np.hstack([self.soft, probes])
        left, right = (coupling.extended(np.hstack([self.soft_root, part])) for part in (solved.solution, probes))
        shares = np.append(np.ones(self.soft.shape[1]), np.full(self.probe_count, 1 / self.probe_count))
        return np.hstack([left, alone]), np.hstack([right * shares, -alone * shares])

    def _root_gradient(self, columns: slice) -> Array:
        """What these columns of U and V add to the log-determinant's."""
        design, (left, right) = self.design, (side[:, columns] for side in self._excess)
        by_left, by_right = (self.information.whole @ design.times(self.root, side) for side in (left, right))
        return design.outer(by_left, right) + design.outer(by_right, left)

    def root_gradient_errors(self) -> Array:
        """(columns, columns, probes): the squares of these sum to the variance of the log-determinant's gradient."""
        stride = self.soft.shape[1] + self.probe_count
        parts = np.dstack([self._root_gradient(slice(k, None, stride)) for k in range(self.soft.shape[1], stride)])
        return (parts - parts.mean(axis=2, keepdims=True)) * np.sqrt(self.probe_count / (self.probe_count - 1))

    def log_determinant_gradients(self, with_weights: bool) -> tuple[Array, Array]:
        design = self.design
        effects = [design.times(self.root, side) for side in self._excess]
        root_gradient = self._root_gradient(slice(None))
        weight_gradient = np.zeros(len(design.y) * with_weights)
        for rows in blocks_of(len(weight_gradient), effects[0].shape[1], 2**18):
            Z = design.Z[rows]
            weight_gradient[rows] = np.einsum("ik,ik->i", *(Z @ side for side in effects))
        for factor in self.coupling.factors:
            own_root, own_weights = factor.input_gradients(factor.inverse(), with_weights)
            root_gradient[factor.nest.columns, factor.nest.columns] += own_root
            weight_gradient += own_weights
        return root_gradient, weight_gradient

    def variances(self) -> list[Array]:
        variances = [block for factor in self.coupling.factors for block in factor.variances(factor.inverse())]
        for tier, block in zip(self.design.tiers, variances):
            left, right = (side[tier.effects].reshape(tier.width, tier.size, -1) for side in self._excess)
            excess = np.einsum("ajk,bjk->jab", left, right)
            block += (excess + excess.swapaxes(1, 2)) / 2
        return variances

    def inverse_forms(self, right: sparse.csr_array) -> Array:
        """Probes serve a single row's few effects. A sum over many rows needs a solve."""
        forms = right.T.tocsr()
        white = forms @ self.coupling.colouring
        alone = (white * white).sum(axis=1)
        values = np.maximum(alone + np.einsum("ik,ik->i", *(forms @ side for side in self._excess)), alone / 4)
        sums = np.flatnonzero(np.diff(forms.indptr) > 2 * self.design.width)
        for block in blocks_of(len(sums), 1, _COLUMNS_AT_ONCE):
            columns = forms[sums[block]].T.toarray()
            values[sums[block]] = (columns * self.solve(columns)).sum(axis=0)
        return values

    def noise(self, count: int, random: np.random.Generator) -> Array:
        """The solve of a right side whose covariance is the precision itself."""
        design, noise = self.design, random.standard_normal((self.design.effect_count, count))
        sds = np.sqrt(self.information.weights)[:, None]
        for draws in blocks_of(count, 1, _COLUMNS_AT_ONCE):
            scores = sds * random.standard_normal((len(sds), draws.stop - draws.start))
            noise[:, draws] = self.solve(noise[:, draws] + design.times(self.root.T, design.Zt @ scores))
        return noise
