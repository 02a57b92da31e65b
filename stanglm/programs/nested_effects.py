"""Draws of nested effects given the other parameters, by Metropolis steps on the rows' exact likelihood.

See "Many rows" in docs/mathematics.md.
"""

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.mle.design import Design
from stanglm.mle.nest import NestFactor, Tier
from stanglm.notices import progress_bar
from stanglm.parallel import thread_map
from stanglm.programs.pilot import Pilot
from stanglm.programs.settings import SamplerSettings
from stanglm.seeds import Stream, generator

#: Each chain's draws are cut into so many stretches, which step side by side.
_STRETCHES = 8
_SETTLING_STEPS = 8
_STEPS_WRITTEN_AT_ONCE = 8
#: Logistic proposals have tails heavier than any effect's. At this scale they are closest to a standard normal.
_SCALE = 0.58
_BLOCK_CELLS = 2**16
#: In a group's log-likelihood. It changes a proposal's chance by as much.
_MOST_ROUNDING = 3e-4


class _Rows:
    """In blocks of whole innermost groups, which stay in the processor's cache."""

    def __init__(self, design: Design, precision: type[np.floating]) -> None:
        self.design, self.precision, inner = design, precision, design.tiers[0]
        order, counts = np.argsort(inner.codes, kind="stable"), np.bincount(inner.codes)
        first = np.append(0, np.cumsum(counts))
        self.blocks, fixed = [], np.column_stack([design.X, design.offset]).astype(precision)
        for groups in blocks_of(inner.size, _STRETCHES * len(order) // inner.size, _BLOCK_CELLS):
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


def _quickest_rows(pilot: Pilot, coefficients: Array) -> _Rows:
    """Single precision is several times as quick. Large counts need double."""
    design = pilot.factor.design
    single, double = _Rows(design, np.float32), _Rows(design, np.float64)
    effects = np.repeat(design.times(pilot.factor.root, pilot.modes)[:, None], coefficients.shape[1], axis=1)
    rough, exact = (rows.logliks(coefficients, [effects])[0] for rows in (single, double))
    return single if np.abs(rough - exact).max() < _MOST_ROUNDING else double


def draw_effects(effects: Array, pilot: Pilot, roots: Array, coefficients: Array, settings: SamplerSettings) -> None:
    """Fills `effects`. `coefficients` are beta and then the own parameters, by draw."""
    design, rows = pilot.factor.design, _quickest_rows(pilot, coefficients[:, :4])
    length = -(-settings.draws // _STRETCHES)

    def run(chain: int) -> None:
        random = generator(settings.seed, Stream.INTEGRATED_EFFECTS, chain)
        starts = np.arange(0, settings.draws, length)
        white = random.standard_normal((design.effect_count, len(starts)))

        def sweep(step: int) -> Array:
            draws = chain * settings.draws + np.minimum(starts + step, settings.draws - 1)
            advance(1)
            return _sweep(pilot, rows, roots[:, :, draws], coefficients[:, draws], white, random)

        for _ in range(_SETTLING_STEPS):
            sweep(0)
        own = effects[:, chain * settings.draws :][:, : settings.draws]
        # Writing one draw at a time would touch every page of `effects` in each step.
        for steps in blocks_of(length, 1, _STEPS_WRITTEN_AT_ONCE):
            drawn = np.stack([sweep(step) for step in range(steps.start, steps.stop)], axis=2)
            for stretch, start in enumerate(starts):
                place = own[:, start + steps.start : start + steps.stop]
                place[:] = drawn[:, stretch, : place.shape[1]]

    with progress_bar("Drawing the group effects", settings.chains * (_SETTLING_STEPS + length)) as advance:
        thread_map(run, range(settings.chains), settings.cores)


def _sweep(
    pilot: Pilot, rows: _Rows, root: Array, coefficients: Array, white: Array, random: np.random.Generator
) -> Array:
    """Moves `white`, the noise of equation (23), one tier at a time, and gives the effects."""
    (nest,) = rows.design.nests
    factor = NestFactor(nest, pilot.factor.information.cross_products[0], root)
    totals = pilot.totals[:, :1] - pilot.totals[:, 1:] @ coefficients
    mean = factor.whiten(nest.times(root.transpose(1, 0, 2), totals))

    def log_densities(*noises: Array) -> list[list[Array]]:
        """For each noise, by tier: what each group's own effects add."""
        standardised = [factor.colour(mean + noise) for noise in noises]
        logliks = rows.logliks(coefficients, [nest.times(root, u) for u in standardised])
        found = [[-0.5 * (_of_tier(u, tier) ** 2).sum(axis=0) for tier in nest.tiers] for u in standardised]
        return [[inner + loglik, *outer] for (inner, *outer), loglik in zip(found, logliks)]

    for depth, tier in enumerate(nest.tiers):
        proposal = white.copy()
        old, new = _of_tier(white, tier), _of_tier(proposal, tier)
        new[:] = random.logistic(0, _SCALE, new.shape)
        if depth:
            (proposed,) = log_densities(proposal)
        else:
            current, proposed = log_densities(white, proposal)
        gain = 2 * np.log(np.cosh(new / (2 * _SCALE)) / np.cosh(old / (2 * _SCALE))).sum(axis=0)
        gain += proposed[depth] - current[depth]
        gain += sum(nest.children[inner, depth] @ (proposed[inner] - current[inner]) for inner in range(depth))
        is_taken = gain > -random.standard_exponential(gain.shape)
        np.copyto(old, new, where=is_taken)
        for inner in range(depth + 1):
            np.copyto(current[inner], proposed[inner], where=is_taken[nest.parents.get((inner, depth), slice(None))])
    return nest.times(root, factor.colour(mean + white))


def _of_tier(values: Array, tier: Tier) -> Array:
    return values[tier.effects].reshape(tier.width, tier.size, -1)
