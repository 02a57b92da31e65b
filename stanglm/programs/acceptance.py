"""The acceptance rate at which a tuned program's sampler aims."""

import numpy as np

from stanglm.programs.pilot import Pilot

#: An entry of theta with a larger posterior SD is hardly pinned down.
_LOOSE_SD = 0.35
_FEW_GROUPS = 20
#: On the link's scale. Effects that the data leave less certain than this are far from normal.
_SKEWED_SD = 1.3
_MANY_SAMPLED = 50


def acceptance_target(pilot: Pilot, first_sampled: int) -> float:
    """A path must be about pi long to turn back, and Stan doubles it until it does. So in many dimensions it pays to
    refuse more steps if that makes seven enough. Long steps diverge in a funnel, though, or against a wall."""
    design, factor = pilot.factor.design, pilot.factor
    tiers = [tier for tier in design.tiers if tier.effects.start >= first_sampled]
    if not tiers:
        return 0.78
    is_loose = np.linalg.norm(pilot.whitening.theta_spread, axis=1).max() > _LOOSE_SD
    variances = 1 / (1 / (factor.root**2).sum(axis=1) + factor.information.noise**-2)
    is_skewed = not design.family.is_least_squares and variances[tiers[0].columns.start :].sum() > _SKEWED_SD**2
    if is_loose and (is_skewed or min(tier.size for tier in tiers) < _FEW_GROUPS):
        return 0.88
    return 0.66 if design.effect_count - first_sampled >= _MANY_SAMPLED and not is_skewed else 0.78
