"""The likelihood of a nested model at thousands of draws. See "Many rows" in docs/mathematics.md.

Its nodes sit on the pilot's working model, which saves finding each draw's modes. The caller checks the accuracy.
"""

import numpy as np
from scipy import special

from stanglm.arrays import Array, blocks_of
from stanglm.mle.nodes import Nodes
from stanglm.mle.quadrature import QuadratureLikelihood
from stanglm.parallel import thread_map
from stanglm.programs.nested_density import DRAWS_AT_ONCE, NestedDensity, quickest_rows
from stanglm.programs.pilot import Pilot
from stanglm.programs.program import log_density_tolerance
from stanglm.programs.settings import SamplerSettings


def nested_logliks(pilot: Pilot, nodes: Nodes, roots: Array, coefficients: Array, settings: SamplerSettings) -> Array:
    """By draw, up to a constant. `coefficients` are beta and then the own parameters."""
    design, tolerance = pilot.factor.design, log_density_tolerance(settings.total_draws)
    rows = quickest_rows(pilot, coefficients, lambda errors: np.ptp(errors.sum(axis=0)) < tolerance / 2)
    rule, own = QuadratureLikelihood(design, nodes), coefficients[design.X.shape[1] :]
    noises = (rule.own_node @ rule.grids[0][1:]).T[:, :, None]

    def logliks(draws: slice) -> Array:
        density = NestedDensity(pilot, rows, roots[:, :, draws], coefficients[:, draws])
        by_node, inside = density(*noises), np.zeros(1)
        for depth, (grid, log_weights) in enumerate(zip(rule.grids, rule.log_weights)):
            if depth:
                inside = np.stack([rule.nest.children[depth - 1, depth] @ each for each in inside])
            inside = inside + np.stack([each[depth] for each in by_node[:: len(noises) // grid.shape[1]]])
            mass = inside.reshape(-1, len(log_weights), *inside.shape[1:]) + log_weights[:, None, None]
            inside = special.logsumexp(mass, axis=1)
        constants = np.array([design.own.rows(each).constant().sum() if own.size else 0 for each in own.T[draws]])
        return inside[0].sum(axis=0) - density.factor.log_determinants / 2 + constants

    blocks = blocks_of(roots.shape[2], 1, DRAWS_AT_ONCE)
    return np.concatenate(thread_map(logliks, blocks, settings.cores, "Computing the exact likelihood"))
