"""The exact log-density of nested effects, by group, for several draws of the other parameters at once."""

from collections.abc import Callable

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.mle.design import Design
from stanglm.mle.nest import NestFactor, Tier
from stanglm.programs.pilot import Pilot

DRAWS_AT_ONCE = 8
_BLOCK_CELLS = 2**16


class GroupedRows:
    """In blocks of whole innermost groups, which stay in the processor's cache."""

    def __init__(self, design: Design, precision: type[np.floating]) -> None:
        self.design, self.precision, inner = design, precision, design.tiers[0]
        order, counts = np.argsort(inner.codes, kind="stable"), np.bincount(inner.codes)
        first = np.append(0, np.cumsum(counts))
        self.blocks, fixed = [], np.column_stack([design.X, design.offset]).astype(precision)
        for groups in blocks_of(inner.size, DRAWS_AT_ONCE * len(order) // inner.size, _BLOCK_CELLS):
            rows = order[first[groups.start] : first[groups.stop]]
            self.blocks.append(
                (
                    groups,
                    rows,
                    first[groups] - first[groups.start],
                    fixed[rows].T.copy(),
                    design.Z[rows].astype(precision),
                )
            )

    def logliks(self, coefficients: Array, effects: list[Array]) -> list[Array]:
        """For each set of effects: (innermost groups, draws), less their constants."""
        beta, own = np.vsplit(coefficients, [self.design.X.shape[1]])
        totals = np.empty((len(effects), beta.shape[1], self.design.tiers[0].size))
        with_offset = np.vstack([beta, np.ones(beta.shape[1])]).T.astype(self.precision)
        effects = [each.astype(self.precision) for each in effects]
        for groups, rows, starts, fixed, Z in self.blocks:
            known, likelihood = with_offset @ fixed, self.design.own.rows(own, rows).astype(self.precision)
            for total, each in zip(totals, effects):
                with np.errstate(all="ignore"):  # a proposal that overflows is refused
                    total[:, groups] = np.add.reduceat(likelihood.kernel(known + (Z @ each).T), starts, 1, float)
        return [total.T for total in totals]


def quickest_rows(pilot: Pilot, coefficients: Array, is_harmless: Callable[[Array], bool]) -> GroupedRows:
    """Single precision is several times as quick. `is_harmless` judges its rounding errors: (groups, a few draws)."""
    design, coefficients = pilot.factor.design, coefficients[:, :4]
    single, double = GroupedRows(design, np.float32), GroupedRows(design, np.float64)
    effects = np.repeat(design.times(pilot.factor.root, pilot.modes)[:, None], coefficients.shape[1], axis=1)
    rough, exact = (rows.logliks(coefficients, [effects])[0] for rows in (single, double))
    return single if is_harmless(rough - exact) else double


class NestedDensity:
    """As a function of the noise of equation (23) in docs/mathematics.md, which is (effects, draws)."""

    def __init__(self, pilot: Pilot, rows: GroupedRows, root: Array, coefficients: Array) -> None:
        (self.nest,) = rows.design.nests
        self.rows, self.root, self.coefficients = rows, root, coefficients
        self.factor = NestFactor(self.nest, pilot.factor.information.cross_products[0], root)
        totals = pilot.totals[:, :1] - pilot.totals[:, 1:] @ coefficients
        self.mean = self.factor.whiten(self.nest.times(root.transpose(1, 0, 2), totals))

    def standardised(self, noise: Array) -> Array:
        return self.factor.colour(self.mean + noise)

    def __call__(self, *noises: Array) -> list[list[Array]]:
        """For each noise, by tier: what each group's own effects add."""
        standardised = [self.standardised(noise) for noise in noises]
        logliks = self.rows.logliks(self.coefficients, [self.nest.times(self.root, u) for u in standardised])
        found = [[-0.5 * (of_tier(u, tier) ** 2).sum(axis=0) for tier in self.nest.tiers] for u in standardised]
        return [[inner + loglik, *outer] for (inner, *outer), loglik in zip(found, logliks)]


def of_tier(values: Array, tier: Tier) -> Array:
    return values[tier.effects].reshape(tier.width, tier.size, -1)
