"""A model in the well-conditioned coordinates that every solver and tuned program works in."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from stanglm.arrays import Array, blocks_of, column_units, slices
from stanglm.errors import StanglmError
from stanglm.mle.nest import Nest, Tier, rows_matrix, tiers_of
from stanglm.mle.own import OwnParameters
from stanglm.model.families.gaussian import GAUSSIAN
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters


def _orthonormal(X: Array, shares: Array) -> tuple[Array, Array]:
    """X @ B, whose weighted mean squares are 1 and mean products 0, and B. Past the rank of X its columns are zero."""
    units = column_units(X, shares * len(X))
    scaled = np.sqrt(shares)[:, None] * X / units
    orthonormal, triangle = linalg.qr(scaled, mode="economic", check_finite=False)
    if len(X) >= len(units) and np.abs(triangle.diagonal()).min(initial=1) > 1e-9:
        return orthonormal / np.sqrt(shares)[:, None], linalg.solve_triangular(triangle, np.eye(len(units))) / units[
            :, None
        ]
    _, sizes, axes = np.linalg.svd(triangle)
    sizes = np.pad(sizes * (sizes > 1e-9), (0, len(units) - len(sizes)))
    basis = axes.T / np.where(sizes, sizes, 1) / units[:, None]
    return X @ basis * (sizes > 0), basis


def _rough_fit(model: Model, X: Array, outcome: Array, shares: Array) -> tuple[Array, float]:
    """Coefficients for an orthonormal X, and the size of their residuals."""
    fit = X.T @ (shares * outcome)
    fit += X.T @ (shares * (outcome - X @ fit))  # recovers the digits that a large mean cost
    unit = float(np.sqrt(np.average((outcome - X @ fit) ** 2, weights=shares)))
    if "se" in model.formula.additions:
        return fit, max(unit, model.typical_scale)
    if len(outcome) <= X.any(axis=0).sum():
        return fit, float(outcome.std(ddof=1))
    if unit <= 1e-15 * np.abs(outcome).max() + 1e-12 * np.ptp(outcome):
        raise StanglmError(f"The predictors give {model.formula.response.text} exactly, leaving no residual.")
    for _ in range(0 if model.family.is_least_squares else 40):  # heavy tails must not set the unit
        damped = shares * 4 / (3 + ((outcome - X @ fit) / unit) ** 2)
        fit = fit + np.linalg.lstsq((X.T * damped) @ X, X.T @ (damped * (outcome - X @ fit)))[0]
        unit = float(np.sqrt(damped @ (outcome - X @ fit) ** 2 / damped.sum()))
    return fit, unit


class Design:
    """X is orthonormal, and each Z is in the given basis. A y in units of its own becomes a residual over `unit`.

    Tiers stand nest after nest, innermost first. Lambda, called `root`, is one block-diagonal matrix over them all.
    """

    def __init__(self, model: Model, bases: Sequence[Array] | None = None, rescales: bool = True) -> None:
        self.model, observations, to_linear = model, model.observations, model.family.to_linear
        self.family = GAUSSIAN if model.family.is_least_squares else model.family
        self.bases = [grouping.standard_basis(model.counts) for grouping in model.groups] if bases is None else bases
        self.trials, self.row_count = model.trials, float(observations.weights.sum())
        weights = observations.weights
        if observations.scale is not None:
            weights = weights * (model.typical_scale / observations.scale) ** 2
        self.X, self.orthonormalising = _orthonormal(model.X - model.centre, weights / self.row_count)
        self.rank = int(self.X.any(axis=0).sum())
        y, origin, self.unit = to_linear(model.y) if to_linear else model.y, np.zeros(self.X.shape[1]), 1.0
        if to_linear and rescales:
            origin, self.unit = _rough_fit(model, self.X, y - model.offset, weights / self.row_count)
            self.y, self.offset = (y - model.offset - self.X @ origin) / self.unit, np.zeros(len(y))
        else:
            self.y, self.offset = y, model.offset
        self.own = OwnParameters(model, self.family, self.y, self.unit)
        #: The model's coefficients are beta_origin + to_beta @ beta.
        self.to_beta = model.uncentring(model.centre) @ self.orthonormalising * self.unit
        self.beta_origin = self.to_beta @ origin / self.unit
        self.nests = self._nests()
        self.tiers = [tier for nest in self.nests for tier in nest.tiers]
        self.width = sum(tier.width for tier in self.tiers)
        self.effect_count = sum(tier.width * tier.size for tier in self.tiers)
        #: `probe_count` keeps its answer here.
        self.probes: int | None = None

    @property
    def is_wide(self) -> bool:
        """Whether X has more columns than it needs to give a Gaussian y exactly."""
        return self.own.is_relative and self.X.shape[1] >= self.rank == len(self.y)

    @cached_property
    def log_jacobian(self) -> float:
        """What the model's log-likelihood has beyond that of this y."""
        model, own = self.model, {own.name: np.ones(1) for own in self.family.own}
        if model.family is self.family:
            return -self.row_count * float(np.log(self.unit))
        ours, theirs = (family.constant(model.y, model.trials, **own) for family in (self.family, model.family))
        return float(model.observations.weights @ (theirs - ours) - self.row_count * np.log(self.unit))

    def _nests(self) -> list[Nest]:
        groups = self.model.groups
        orders: list[list[int]] = []
        for index in sorted(range(len(groups)), key=lambda index: -groups[index].size):
            holder = next((order for order in orders if groups[order[-1]].parents(groups[index]) is not None), None)
            if holder is None:
                orders.append(holder := [])
            holder.append(index)
        # The first nest is eliminated cheaply and the rest densely, so the largest goes first.
        orders.sort(key=lambda order: -sum(groups[index].size * len(groups[index].columns) for index in order))
        tiers = tiers_of([(k, groups[k], groups[k].Z @ self.bases[k]) for order in orders for k in order])
        return [Nest(tiers[places]) for places in slices([len(order) for order in orders])]

    @cached_property
    def blocks(self) -> list[slice]:
        """The diagonal blocks of Lambda. Each is lower triangular."""
        groups = self.model.groups
        return slices([block.stop - block.start for tier in self.tiers for block in groups[tier.group].blocks])

    @cached_property
    def row_values(self) -> Array:
        return np.hstack([self.X[:, :0], *(tier.Z for tier in self.tiers)])

    @cached_property
    def row_effects(self) -> Array:
        """Which effect each of `row_values` multiplies."""
        parts = [tier.effects.start + tier.effect_indices for tier in self.tiers]
        return np.hstack([np.empty((len(self.y), 0), dtype=np.intp), *parts])

    @cached_property
    def Z(self) -> sparse.csr_array:
        return rows_matrix(self.row_values, self.row_effects, self.effect_count)

    @cached_property
    def Zt(self) -> sparse.csc_array:
        return self.Z.T

    @cached_property
    def Z_by_effect(self) -> sparse.csr_array:
        """Zt again, in the layout that is quick in a product with another sparse matrix."""
        return self.Zt.tocsr()

    @cached_property
    def crossed_Z(self) -> sparse.csr_array:
        """The columns of all nests but the first."""
        return self.Z[:, self.nests[0].effects.stop :]

    def rows_like(self, by_grouping: Sequence[tuple[Array, Array]], count: int) -> sparse.csr_array:
        """Z for other rows, from each grouping's columns and codes. Z times effects is in the model's units."""
        values, effects = [np.empty((count, 0))], [np.empty((count, 0), dtype=np.intp)]
        for tier in self.tiers:
            Z, codes = by_grouping[tier.group]
            values.append(Z @ self.bases[tier.group] * self.unit)
            effects.append(tier.effects.start + replace(tier, codes=codes).effect_indices)
        return rows_matrix(np.hstack(values), np.hstack(effects), self.effect_count)

    def expanded(self, root: Array) -> sparse.csr_array:
        """The matrix by which `times` multiplies."""
        blocks = [
            sparse.kron(root[tier.columns, tier.columns], sparse.eye_array(tier.size), "coo") for tier in self.tiers
        ]
        return sparse.block_diag(blocks, format="csr") if blocks else sparse.csr_array((0, 0))

    def times(self, root: Array, effects: Array) -> Array:
        """Multiplies each group's effects by its tier's block of `root`."""
        product = np.empty(effects.shape)
        for tier in self.tiers:
            part = effects[tier.effects]
            block = root[tier.columns, tier.columns]
            product[tier.effects] = (block @ part.reshape(tier.width, -1)).reshape(part.shape)
        return product

    def outer(self, left: Array, right: Array) -> Array:
        """The gradient in `root` of the inner product of `left` and `times(root, right)`."""
        total = np.zeros((self.width, self.width))
        for tier in self.tiers:
            a, b = (side[tier.effects].reshape(tier.width, -1) for side in (left, right))
            total[tier.columns, tier.columns] = a @ b.T
        return total

    def parameters(self, beta: Array, root: Array, own: Array, effects: Array | None = None) -> Parameters:
        """Back to the model's units and order. Each argument ends in an axis of draws. `effects` is used up: they
        can fill most of the memory, so they are converted where they lie."""
        roots, by_group = {}, {}
        for tier in self.tiers:
            basis = self.bases[tier.group] * self.unit
            roots[tier.group] = np.einsum("ak,kbs->abs", basis, root[tier.columns, tier.columns])
            if effects is not None:
                part = by_group[tier.group] = effects[tier.effects].reshape(tier.width, tier.size, beta.shape[1])
                for groups in blocks_of(tier.size, tier.width * beta.shape[1]):
                    part[:, groups] = np.tensordot(basis, part[:, groups], 1)
        return Parameters(
            coefficients := self.beta_origin[:, None] + self.to_beta @ beta,
            tuple(roots[group] for group in sorted(roots)),
            self.own.values(own, coefficients),
            tuple(by_group[group] for group in sorted(by_group)),
        )

    def beta_of(self, parameters: Parameters) -> Array:
        return np.linalg.solve(self.to_beta, parameters.beta - self.beta_origin[:, None])

    def own_of(self, parameters: Parameters) -> Array:
        return self.own.free(parameters.own, parameters.beta)

    def root_of(self, parameters: Parameters) -> Array:
        root = np.zeros((self.width, self.width, parameters.count))
        for tier in self.tiers:
            root[tier.columns, tier.columns] = self._from_model(tier, parameters.roots[tier.group])
        return root

    def effects_of(self, parameters: Parameters) -> Array:
        parts = [self._from_model(tier, parameters.effects[tier.group]) for tier in self.tiers]
        return np.vstack(
            [np.empty((0, parameters.count)), *(part.reshape(part.shape[0] * part.shape[1], -1) for part in parts)]
        )

    def _from_model(self, tier: Tier, values: Array) -> Array:
        return np.tensordot(np.linalg.inv(self.bases[tier.group] * self.unit), values, 1)

    def effect_sds(self, root: Array, variances: Sequence[Array]) -> tuple[Array, ...]:
        """By grouping, (columns, groups) in the model's units, from each group's covariance of u."""
        sds = {}
        for tier, variance in zip(self.tiers, variances):
            to_model = self.unit * self.bases[tier.group] @ root[tier.columns, tier.columns]
            sds[tier.group] = np.sqrt(np.maximum(np.einsum("ka,jab,kb->kj", to_model, variance, to_model), 0))
        return tuple(sds[group] for group in sorted(sds))
