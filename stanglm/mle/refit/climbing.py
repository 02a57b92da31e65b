"""Many small maximisations in step, so that each NumPy call serves them all."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.objective import TOLERANCE
from stanglm.mle.optimise import positive_definite

_MOST_EVALUATIONS = 150
_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Heights:
    """Each array has a row for each response. The log-likelihoods leave out their constants."""

    x: Array
    value: Array
    gradient: Array
    beta: Array
    own: Array
    #: Whether a fit of its own should judge it, because some estimate may be running off to infinity.
    is_doubtful: Array

    def take(self, others: Heights, places: Array, is_taken: Array) -> None:
        """`others` are of the responses at `places`."""
        for name, values in vars(self).items():
            values[places[is_taken]] = getattr(others, name)[is_taken]


#: From each response's x, and the positions of those responses.
Surfaces = Callable[[Array, Array], Heights]


def mean_curvature(surfaces: Surfaces, x: Array, runs: Array) -> Array:
    """At one x. Where the responses were simulated from near there, it estimates the expected information."""
    points = np.vstack([x, x + _STEP * np.eye(len(x))])
    gradients = surfaces(points.repeat(len(runs), axis=0), np.tile(runs, len(points))).gradient
    base, *moved = gradients.reshape(len(points), len(runs), len(x)).mean(axis=1)
    changes = (base - np.array(moved)) / _STEP
    return positive_definite((changes + changes.T) / 2)


def climb(surfaces: Surfaces, x: Array, runs: Array, curvature: Array, tolerance: float = TOLERANCE) -> Heights:
    """BFGS on the inverse curvature. A response leaves when it has less than `tolerance` to gain."""
    here = surfaces(x.copy(), runs)
    inverses, shares = np.tile(np.linalg.inv(curvature), (len(x), 1, 1)), np.ones(len(x))
    active = np.arange(len(x))
    for _ in range(_MOST_EVALUATIONS):
        steps = np.einsum("rab,rb->ra", inverses[active], here.gradient[active])
        slopes = (steps * here.gradient[active]).sum(axis=1)
        goes_on = ~(slopes / 2 < tolerance)
        if not len(active := active[goes_on]):
            break
        steps, slopes = steps[goes_on], slopes[goes_on]
        lengths = shares[active] / np.maximum(1, np.abs(steps).max(axis=1))
        steps *= lengths[:, None]
        there = surfaces(here.x[active] + steps, runs[active])
        is_higher = there.value - here.value[active] >= 1e-4 * lengths * slopes - 1e-13 * np.abs(there.value)
        moved = active[is_higher]
        predicted = here.gradient[moved] * lengths[is_higher, None]
        changes = here.gradient[moved] - there.gradient[is_higher]
        inverses[moved] = _updated(inverses[moved], steps[is_higher], changes, predicted)
        here.take(there, active, is_higher)
        shares[active] = np.where(is_higher, 1, shares[active] / 3)
    here.is_doubtful[active] = True
    return here


def _updated(inverses: Array, steps: Array, changes: Array, predicted: Array) -> Array:
    """With Powell's damping, which keeps them positive definite."""
    expected, seen = ((steps * each).sum(axis=1, keepdims=True) for each in (predicted, changes))
    share = 0.8 * expected / np.maximum(expected - seen, 0.8 * expected)
    changes = share * changes + (1 - share) * predicted
    scaled = steps / (steps * changes).sum(axis=1, keepdims=True)
    turns = np.eye(steps.shape[1]) - scaled[:, :, None] * changes[:, None]
    return turns @ inverses @ turns.transpose(0, 2, 1) + scaled[:, :, None] * steps[:, None]
