"""Quadrature for one factor's small groups, given all the other effects, and Laplace's approximation for those.

See "Small groups that cross others" in docs/mathematics.md.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

from stanglm.arrays import Array, blocks_of
from stanglm.mle.design import Design
from stanglm.mle.laplace import LaplaceLikelihood, Modes
from stanglm.mle.nest import Tier, rows_matrix
from stanglm.mle.objective import root_pattern
from stanglm.mle.quadrature import normal_grid
from stanglm.mle.value import LikelihoodValue
from stanglm.model.observations import RowLikelihood

_MOST_OTHER_EFFECTS = 3000
#: Pairs of rows that share a small group, times seven nodes a column, times the variance parameters.
_MOST_WORK = 40_000_000


def suits_hybrid(design: Design, tier: Tier) -> bool:
    others = design.effect_count - tier.size * tier.width
    work = (np.bincount(tier.codes) ** 2).sum() * 7.0**tier.width * root_pattern(design).sum()
    return 0 < others <= _MOST_OTHER_EFFECTS and work <= _MOST_WORK


@dataclass(frozen=True, eq=False)
class _Given:
    """The small groups given the other effects `v`. Arrays are (rows, nodes)."""

    v: Array
    value: float
    eta: Array
    probabilities: Array


class HybridLikelihood(LaplaceLikelihood):
    """`nodes` is 1 for every tier but one. They are placed at the first call, and then stay where they are."""

    def __init__(self, design: Design, nodes: tuple[int, ...], start: Array | None = None) -> None:
        super().__init__(design, start)
        self.depth = int(np.argmax(nodes))
        self.tier, self.count = design.tiers[self.depth], nodes[self.depth]
        self.others = np.delete(np.arange(design.effect_count), self.tier.effects)
        self.Z = design.Z[:, self.others]
        self.members = rows_matrix(np.ones((len(design.y), 1)), self.tier.codes, self.tier.size).T.tocsr()
        self.pairs = (self.members.T @ self.members).tocsr()
        self.first, self.second = self.pairs.tocoo().coords
        self._placed: tuple[Array, Array] | None = None

    def renew(self) -> None:
        self._placed = None

    def _nodes(self, modes: Modes) -> tuple[Array, Array]:
        """Each group's u at each node (groups, columns, nodes), and the logs of their weights."""
        if self._placed is None:
            points, log_weights = normal_grid(self.count, self.tier.width)
            spreads = np.linalg.cholesky(modes.factor.variances()[self.depth])
            u = modes.u[self.tier.effects].reshape(self.tier.width, -1).T[:, :, None] + spreads @ points
            self._placed = u, log_weights + np.linalg.slogdet(spreads).logabsdet[:, None] - (u**2).sum(axis=1) / 2
            self._last_others = modes.u[self.others]
        return self._placed

    def _on_pairs(self, values: Array) -> sparse.csr_array:
        return sparse.csr_array((values, self.pairs.indices, self.pairs.indptr), shape=self.pairs.shape)

    def _pair_products(self, left: Array, right: Array) -> Array:
        blocks = blocks_of(len(self.first), left.shape[1], 2**17)
        return np.concatenate([np.einsum("pk,pk->p", left[self.first[b]], right[self.second[b]]) for b in blocks])

    def __call__(self, root: Array, own: Array, beta: Array) -> LikelihoodValue:
        """The letters are those of equations (16) and (17)."""
        design, tier, modes = self.design, self.tier, self.modes(root, own, beta)
        u, log_weights = self._nodes(modes)
        rows = modes.rows.in_columns()
        base = np.einsum("ia,iak->ik", tier.Z @ root[tier.columns, tier.columns], u[tier.codes])
        base += (design.offset + design.X @ beta)[:, None]
        B = self.Z @ design.expanded(root)[self.others][:, self.others]

        def given(v: Array) -> _Given:
            eta = base + (B @ v)[:, None]
            logs = log_weights + self.members @ rows.kernel(eta)
            totals = special.logsumexp(logs, axis=1, keepdims=True)
            return _Given(v, totals.sum() - v @ v / 2, eta, np.exp(logs - totals)[tier.codes])

        here = given(self._last_others)
        for _ in range(100):
            p, (scores, weights, slopes) = here.probabilities, rows.derivatives(here.eta)
            mean_scores = (p * scores).sum(axis=1)
            d = scores - mean_scores[:, None]
            M = sparse.diags_array((p * weights).sum(axis=1)) - self._on_pairs(self._pair_products(p * d, d))
            lower = linalg.cholesky((B.T @ (MB := M @ B)).toarray() + np.eye(B.shape[1]), lower=True)
            step = linalg.cho_solve((lower, True), B.T @ mean_scores - here.v)
            if np.abs(step).max() < 1e-8:
                break
            while not (there := given(here.v + step)).value >= here.value and np.abs(B @ step).max() > 0.1:
                step = step / 2
            here = there
        else:
            raise FloatingPointError("the conditional modes did not converge")
        self._last_others = here.v

        inverse = linalg.cho_solve((lower, True), np.eye(len(lower)))
        K = self._on_pairs(self._pair_covariances(B, inverse))
        Kd, diagonal = K @ d, K.diagonal()[:, None]
        phi = self._group_totals(diagonal * weights - d * Kd)
        for_kernel = p * (1 - (phi - (p * phi).sum(axis=1, keepdims=True)) / 2)
        for_score, for_weight = p * Kd, -p * diagonal / 2

        def eta_gradient() -> Array:
            return for_kernel * scores - for_score * weights + for_weight * slopes

        adjoint = inverse @ (B.T @ eta_gradient().sum(axis=1) - here.v)
        moved = (B @ adjoint)[:, None]
        for_kernel += p * self._group_totals(moved * d)
        for_score += p * moved
        at_nodes = eta_gradient()
        of_rows = at_nodes.sum(axis=1)
        root_gradient = design.outer(design.Zt @ of_rows, self._padded(here.v))
        root_gradient += design.outer(design.Zt @ mean_scores, self._padded(adjoint))
        root_gradient -= self._block_traces((self.Z.T @ MB).tocsr(), inverse)
        root_gradient[tier.columns, tier.columns] = tier.Z.T @ np.einsum("ik,iak->ia", at_nodes, u[tier.codes])

        def through_rows(moved: RowLikelihood) -> Array:
            columns = moved.in_columns()
            scores, weights, _ = columns.derivatives(here.eta)
            return moved.constant() + (
                for_kernel * columns.kernel(here.eta) + for_score * scores + for_weight * weights
            ).sum(axis=1)

        constant, rounding = self.constant(own)
        loglik = constant + here.value - np.log(lower.diagonal()).sum()
        gradients = root_gradient, design.X.T @ of_rows, design.own.row_gradients(own, through_rows).sum(axis=0)
        return LikelihoodValue(loglik, beta, own, modes.u, modes.factor, *gradients, rounding=1e-8 + rounding)

    def _group_totals(self, values: Array) -> Array:
        return (self.members @ values)[self.tier.codes]

    def _padded(self, others: Array) -> Array:
        effects = np.zeros(self.design.effect_count)
        effects[self.others] = others
        return effects

    def _pair_covariances(self, B: sparse.csr_array, inverse: Array) -> Array:
        """B inverse B', for the pairs of rows that share a small group."""
        values = np.empty(len(self.first))
        for rows in blocks_of(B.shape[0], len(inverse), 2**20):
            pairs = slice(self.pairs.indptr[rows.start], self.pairs.indptr[rows.stop])
            product, partners = B[rows] @ inverse, B[self.second[pairs]].tocoo()
            terms = partners.data * product[self.first[pairs][partners.row] - rows.start, partners.col]
            values[pairs] = np.bincount(partners.row, terms, partners.shape[0])
        return values

    def _block_traces(self, left: sparse.csr_array, inverse: Array) -> Array:
        """`Design.outer` of the rows of `left` and of `inverse`."""
        traces = np.zeros((self.design.width,) * 2)
        for tier in (tier for tier in self.design.tiers if tier is not self.tier):
            places = np.searchsorted(self.others, tier.effects.start) + np.arange(tier.width * tier.size)
            columns = places.reshape(tier.width, -1)
            traces[tier.columns, tier.columns] = [[(left[a] * inverse[b]).sum() for b in columns] for a in columns]
        return traces
