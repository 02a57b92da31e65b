"""A model in the well-conditioned coordinates that every solver and tuned program works in."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from stanglm.arrays import Array, slices, weighted_moments
from stanglm.errors import StanglmError
from stanglm.mle.chain import Chain, Level, levels_of, rows_matrix
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters


class Design:
    """X is orthonormal, each Z is in the given basis, and a Gaussian y is its least-squares residual over `unit`.

    Levels stand chain after chain, innermost first. Lambda, called `root`, is one block-diagonal matrix over them all.
    """

    def __init__(self, model: Model, bases: Sequence[Array] | None = None) -> None:
        self.model, self.family = model, model.family
        self.bases = [grouping.standard_basis(model.trials) for grouping in model.groups] if bases is None else bases
        self.y, self.trials, self.offset = model.y, model.trials, model.offset
        centre = model.centre
        orthonormal, triangle = linalg.qr(model.X - centre, mode="economic", check_finite=False)
        self.X = orthonormal * np.sqrt(model.nobs)
        self.unit, origin = 1.0, np.zeros(len(centre))
        if self.family.has_sigma:
            origin = self._take_least_squares_fit()
        to_centred = linalg.solve_triangular(triangle, np.eye(len(centre))) * np.sqrt(model.nobs)
        #: The model's coefficients are beta_origin + to_beta @ beta.
        self.to_beta = model.uncentring(centre) @ to_centred * self.unit
        self.beta_origin = model.uncentring(centre) @ to_centred @ origin
        self.chains = self._chains()
        self.levels = [level for chain in self.chains for level in chain.levels]
        self.width = sum(level.width for level in self.levels)
        self.effect_count = sum(level.width * level.size for level in self.levels)

    def _take_least_squares_fit(self) -> Array:
        outcome, rows = self.y - self.offset, len(self.y)
        fit = self.X.T @ outcome / rows
        fit += self.X.T @ (outcome - self.X @ fit) / rows  # recovers the digits that a large mean cost
        residual = outcome - self.X @ fit
        self.unit = float(np.sqrt(np.mean(residual**2)))
        if rows == len(fit):
            self.unit = float(weighted_moments(outcome, self.trials)[1])
        elif self.unit <= 1e-15 * np.abs(outcome).max() + 1e-12 * np.ptp(outcome):
            raise StanglmError(f"The predictors give {self.model.formula.response.text} exactly, leaving no residual.")
        self.y, self.offset = residual / self.unit, np.zeros(rows)
        return fit

    def _chains(self) -> list[Chain]:
        groups = self.model.groups
        nests: list[list[int]] = []
        for index in sorted(range(len(groups)), key=lambda index: -groups[index].size):
            holder = next((nest for nest in nests if groups[nest[-1]].parents(groups[index]) is not None), None)
            if holder is None:
                nests.append(holder := [])
            holder.append(index)
        # The first chain is eliminated cheaply and the rest densely, so the largest goes first.
        nests.sort(key=lambda nest: -sum(groups[index].size * len(groups[index].columns) for index in nest))
        levels = levels_of([(k, groups[k], groups[k].Z @ self.bases[k]) for nest in nests for k in nest])
        return [Chain(levels[places]) for places in slices([len(nest) for nest in nests])]

    @cached_property
    def blocks(self) -> list[slice]:
        """The diagonal blocks of Lambda. Each is lower triangular."""
        groups = self.model.groups
        return slices([block.stop - block.start for level in self.levels for block in groups[level.group].blocks])

    @cached_property
    def row_values(self) -> Array:
        return np.hstack([self.X[:, :0], *(level.Z for level in self.levels)])

    @cached_property
    def row_effects(self) -> Array:
        """Which effect each of `row_values` multiplies."""
        parts = [level.effects.start + level.effect_indices for level in self.levels]
        return np.hstack([np.empty((len(self.y), 0), dtype=np.intp), *parts])

    @cached_property
    def Z(self) -> sparse.csr_array:
        return rows_matrix(self.row_values, self.row_effects, self.effect_count)

    @cached_property
    def Zt(self) -> sparse.csc_array:
        return self.Z.T

    def rows_like(self, by_grouping: Sequence[tuple[Array, Array]], count: int) -> sparse.csr_array:
        """Z for other rows, from each grouping's columns and codes. Z times effects is in the model's units."""
        values, effects = [np.empty((count, 0))], [np.empty((count, 0), dtype=np.intp)]
        for level in self.levels:
            Z, codes = by_grouping[level.group]
            values.append(Z @ self.bases[level.group] * self.unit)
            effects.append(level.effects.start + replace(level, codes=codes).effect_indices)
        return rows_matrix(np.hstack(values), np.hstack(effects), self.effect_count)

    def expanded(self, root: Array) -> sparse.csr_array:
        """The matrix by which `times` multiplies."""
        blocks = [sparse.kron(root[lv.columns, lv.columns], sparse.eye_array(lv.size), "coo") for lv in self.levels]
        return sparse.block_diag(blocks, format="csr") if blocks else sparse.csr_array((0, 0))

    def times(self, root: Array, effects: Array) -> Array:
        """Multiplies each group's effects by its level's block of `root`."""
        product = np.empty(effects.shape)
        for level in self.levels:
            part = effects[level.effects]
            block = root[level.columns, level.columns]
            product[level.effects] = (block @ part.reshape(level.width, -1)).reshape(part.shape)
        return product

    def outer(self, left: Array, right: Array) -> Array:
        """The gradient in `root` of the inner product of `left` and `times(root, right)`."""
        total = np.zeros((self.width, self.width))
        for level in self.levels:
            a, b = (side[level.effects].reshape(level.width, -1) for side in (left, right))
            total[level.columns, level.columns] = a @ b.T
        return total

    def parameters(self, beta: Array, root: Array, sigma: Array, effects: Array) -> Parameters:
        """Back to the model's units and order. Each argument ends in an axis of draws; `effects` is overwritten."""
        roots, by_group = {}, {}
        for level in self.levels:
            basis = self.bases[level.group] * self.unit
            roots[level.group] = np.einsum("ak,kbs->abs", basis, root[level.columns, level.columns])
            part = by_group[level.group] = effects[level.effects].reshape(level.width, level.size, len(sigma))
            for k in range(level.width):  # in place, which a triangular basis allows
                part[k] *= basis[k, k]
                for later in np.flatnonzero(basis[k, k + 1 :]) + k + 1:
                    part[k] += basis[k, later] * part[later]
        order = range(len(self.levels))
        return Parameters(
            self.beta_origin[:, None] + self.to_beta @ beta,
            tuple(roots[group] for group in order),
            sigma * self.unit,
            tuple(by_group[group] for group in order),
        )

    def beta_of(self, parameters: Parameters) -> Array:
        return np.linalg.solve(self.to_beta, parameters.beta - self.beta_origin[:, None])

    def root_of(self, parameters: Parameters) -> Array:
        root = np.zeros((self.width, self.width, parameters.count))
        for level in self.levels:
            root[level.columns, level.columns] = self._from_model(level, parameters.roots[level.group])
        return root

    def effects_of(self, parameters: Parameters) -> Array:
        parts = [self._from_model(level, parameters.effects[level.group]) for level in self.levels]
        return np.vstack([np.empty((0, parameters.count)), *(part.reshape(-1, parameters.count) for part in parts)])

    def _from_model(self, level: Level, values: Array) -> Array:
        return np.tensordot(np.linalg.inv(self.bases[level.group] * self.unit), values, 1)

    def effect_sds(self, root: Array, variances: Sequence[Array]) -> tuple[Array, ...]:
        """By grouping, (columns, groups) in the model's units, from each group's covariance of u."""
        sds = {}
        for level, variance in zip(self.levels, variances):
            to_model = self.unit * self.bases[level.group] @ root[level.columns, level.columns]
            sds[level.group] = np.sqrt(np.maximum(np.einsum("ka,jab,kb->kj", to_model, variance, to_model), 0))
        return tuple(sds[group] for group in sorted(sds))
