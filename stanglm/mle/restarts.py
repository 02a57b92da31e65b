"""Further starts for the search. With few or unequal groups, a likelihood can have several maxima."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.objective import Objective
from stanglm.mle.optimise import Iterate, maximise

#: Groups for each variance parameter, counted by their shares of the rows, past which one maximum dominates.
_MANY_GROUPS = 20
#: Rows or effects, times starts, times the square of the parameters.
_MOST_WORK = 1_000_000
#: Past it, an SD that the coefficients leave no data for gains from rounding alone.
LARGEST_ROOT = 1e4
#: Huge counts make a narrow ridge. From this far off it, beta must move first, or the SDs slide back.
_FAR_BELOW = 1000
_ROUGH = 1e-4
_SAME_PLACE = 0.03


def highest_maximum(objective: Objective, best: Iterate, curvature: Array) -> tuple[Iterate, Array]:
    """`best` is one maximum. Another start is given up as soon as it nears a maximum that is already known."""
    known = [best]

    def is_known(here: Iterate) -> bool:
        return any(_is_near(here, other) for other in known)

    for root in _starts(objective, best):
        try:
            with np.errstate(all="ignore"):
                start = objective(objective.with_root(known[0].x, root))
                if start.value < best.value - _FAR_BELOW and not objective.is_profiled:
                    step = np.linalg.solve(start.point.beta_information(), start.point.beta_gradient)
                    start = objective(start.x + np.append(np.zeros(objective.theta_size), step))
                end, learnt = maximise(
                    objective, start, _first_curvature(objective, start, curvature), _ROUGH, is_known
                )
        except FloatingPointError, np.linalg.LinAlgError:
            continue
        known.append(end)
        if end.value > best.value + _ROUGH and np.abs(end.point.root).max() < LARGEST_ROOT:
            best, curvature = end, learnt
    return best, curvature


def _is_near(here: Iterate, other: Iterate) -> bool:
    ours, theirs = (iterate.point.root @ iterate.point.root.T for iterate in (here, other))
    sizes = np.sqrt(theirs.diagonal() + 1e-4)
    return -1 < here.value - other.value <= 0 and bool(
        (np.abs(ours - theirs) < _SAME_PLACE * np.outer(sizes, sizes)).all()
    )


def _first_curvature(objective: Objective, start: Iterate, known: Array) -> Array:
    """As if the groups' effects were seen, which costs no evaluations."""
    design, root = objective.design, start.point.root
    groups = np.repeat([tier.size for tier in design.tiers], [tier.width for tier in design.tiers])
    by_row = groups / ((root**2).sum(axis=1) + 0.1)
    rest = [] if objective.is_profiled else [start.point.beta_information()]
    own = slice(objective.root_size, objective.theta_size)
    return linalg.block_diag(np.diag(by_row[np.nonzero(objective.pattern)[0]]), known[own, own], *rest)


def _starts(objective: Objective, best: Iterate) -> Iterator[Array]:
    design, root = objective.design, best.point.root
    if not design.width or _is_balanced_least_squares(objective):
        return
    units = 1 / np.sqrt(np.mean(design.row_values**2, axis=0))
    is_on_boundary = (np.abs(root.diagonal()) < 0.02 * units).any()
    if is_on_boundary:  # where the gradient in Lambda is zero whether or not the likelihood rises
        yield np.linalg.cholesky(root @ root.T + np.diag((0.3 * units) ** 2))
        yield from _perfectly_correlated(design, root, 0.02 * units)
    groups = min(len(design.y) ** 2 / (np.bincount(tier.codes) ** 2).sum() for tier in design.tiers)
    if groups > _MANY_GROUPS * objective.root_size and not is_on_boundary:
        return
    is_nested_least_squares = (
        objective.is_profiled and len(design.nests) == 1 and objective.theta_size == objective.root_size
    )
    size = design.effect_count * design.width if is_nested_least_squares else len(design.y)
    # A discrete response's evaluations cost several times as much, and it has further maxima less often.
    wanted = 2 + (6 if objective.is_profiled else 1) * (design.width - 1)
    count = min(wanted, _MOST_WORK // ((size * len(design.nests) + 500) * objective.theta_size**2))
    random = np.random.default_rng(0)
    for number in range(count):
        if number < 2:
            yield np.diag(units * (4.0, 0.02)[number])
        else:
            sds = units * 10 ** random.uniform(-1.5, 1, design.width)
            rows = objective.pattern * random.standard_normal(root.shape)
            yield rows * (sds / np.linalg.norm(rows, axis=1))[:, None]


def _perfectly_correlated(design: Design, root: Array, small: Array) -> Iterator[Array]:
    """An SD of zero may gain by growing in step with a later effect, and not by growing on its own."""
    for block in design.blocks:
        for k in range(block.start, block.stop - 1):
            if np.linalg.norm(root[k]) < small[k]:
                turned, later = root.copy(), slice(k + 1, block.stop)
                turned[later, k : block.stop - 1] = np.linalg.qr(root[later, k : block.stop].T)[1].T
                turned[later, block.stop - 1] = 0
                for sign in (1, -1):
                    turned[k, k] = sign * small[k]
                    yield turned.copy()


def _is_balanced_least_squares(objective: Objective) -> bool:
    """Groups that all look alike give one maximum."""
    if (
        not objective.is_profiled
        or objective.theta_size > objective.root_size
        or np.ptp(objective.design.model.counts)
        or objective.design.model.observations.scale is not None
    ):
        return False
    for tier in objective.design.tiers:
        products = (tier.transposed @ objective.design.row_values).reshape(tier.width, tier.size, -1)
        if np.ptp(products, axis=1).max() > 1e-9 * np.abs(products).max():
            return False
    return True
