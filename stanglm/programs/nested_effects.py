"""Draws of nested effects given the other parameters, by Metropolis steps on the rows' exact likelihood.

See "Many rows" in docs/mathematics.md.
"""

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.notices import progress_bar
from stanglm.parallel import thread_map
from stanglm.programs.nested_density import DRAWS_AT_ONCE, GroupedRows, NestedDensity, of_tier, quickest_rows
from stanglm.programs.pilot import Pilot
from stanglm.programs.settings import SamplerSettings
from stanglm.seeds import Stream, generator

_SETTLING_STEPS = 8
_STEPS_WRITTEN_AT_ONCE = 8
#: Logistic proposals have tails heavier than any effect's. At this scale they are closest to a standard normal.
_SCALE = 0.58
#: In a group's log-likelihood. It changes a proposal's chance by as much.
_MOST_ROUNDING = 3e-4


def draw_effects(effects: Array, pilot: Pilot, roots: Array, coefficients: Array, settings: SamplerSettings) -> None:
    """Fills `effects`. `coefficients` are beta and then the own parameters, by draw."""
    design = pilot.factor.design
    rows = quickest_rows(pilot, coefficients, lambda errors: np.abs(errors).max() < _MOST_ROUNDING)
    # Each chain's draws are cut into stretches, which step side by side.
    length = -(-settings.draws // DRAWS_AT_ONCE)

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
    pilot: Pilot, rows: GroupedRows, root: Array, coefficients: Array, white: Array, random: np.random.Generator
) -> Array:
    """Moves `white`, the noise of equation (23), one tier at a time, and gives the effects."""
    (nest,) = rows.design.nests
    density = NestedDensity(pilot, rows, root, coefficients)
    for depth, tier in enumerate(nest.tiers):
        proposal = white.copy()
        old, new = of_tier(white, tier), of_tier(proposal, tier)
        new[:] = random.logistic(0, _SCALE, new.shape)
        if depth:
            (proposed,) = density(proposal)
        else:
            current, proposed = density(white, proposal)
        gain = 2 * np.log(np.cosh(new / (2 * _SCALE)) / np.cosh(old / (2 * _SCALE))).sum(axis=0)
        gain += proposed[depth] - current[depth]
        gain += sum(nest.children[inner, depth] @ (proposed[inner] - current[inner]) for inner in range(depth))
        is_taken = gain > -random.standard_exponential(gain.shape)
        np.copyto(old, new, where=is_taken)
        for inner in range(depth + 1):
            np.copyto(current[inner], proposed[inner], where=is_taken[nest.parents.get((inner, depth), slice(None))])
    return nest.times(root, density.standardised(white))
