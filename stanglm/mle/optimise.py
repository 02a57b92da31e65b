"""Quasi-Newton maximisation that starts from a known curvature, since each evaluation is a whole inner fit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.value import LikelihoodValue

_LONGEST_STEP = 1.5


@dataclass(frozen=True, eq=False)
class Iterate:
    x: Array
    value: float
    gradient: Array
    point: LikelihoodValue


Objective = Callable[[Array], Iterate]


def maximise(
    objective: Objective,
    here: Iterate,
    curvature: Array,
    tolerance: float,
    is_done: Callable[[Iterate], bool] = lambda here: False,
) -> tuple[Iterate, Array]:
    """Stops when less than `tolerance` is left to gain, or no step helps. Also returns the curvature it learnt."""
    curvature = positive_definite(curvature)
    for _ in range(300 + 10 * len(here.x)):
        try:
            step = np.linalg.solve(curvature, here.gradient)
        except np.linalg.LinAlgError:  # separation can take all curvature from a direction
            step = np.linalg.solve(curvature := positive_definite(curvature), here.gradient)
        if here.gradient @ step / 2 < max(tolerance, here.point.factor.slack**2 / 10) or is_done(here):
            break
        # Far from the start, as under separation, steps may grow with the distance already covered.
        step *= min(1, _LONGEST_STEP / np.max(np.abs(step) / np.maximum(1, np.abs(here.x) / 4)))
        there = _line_search(objective, here, step)
        if there is None:
            break
        curvature = _damped_bfgs(curvature, there.x - here.x, here.gradient - there.gradient)
        here = there
    return here, curvature


def _line_search(objective: Objective, here: Iterate, step: Array) -> Iterate | None:
    rounding = 1e-13 * abs(here.value) + here.point.rounding
    for _ in range(20):
        try:
            with np.errstate(all="ignore"):
                there = objective(here.x + step)
            gain = there.value - here.value
            if gain >= 1e-4 * (here.gradient @ step) - rounding and np.isfinite(there.gradient).all():
                return there
        except FloatingPointError, np.linalg.LinAlgError:
            pass  # a step too far
        step = step / 3
    return None


def _damped_bfgs(curvature: Array, step: Array, change: Array) -> Array:
    """Powell's damping keeps the matrix positive definite where the function is not concave."""
    predicted = curvature @ step
    expected, seen = step @ predicted, step @ change
    if seen < 0.2 * expected:
        share = 0.8 * expected / (expected - seen)
        change = share * change + (1 - share) * predicted
    return curvature - np.outer(predicted, predicted) / expected + np.outer(change, change) / (step @ change)


def curvature_at(objective: Objective, here: Iterate, last_block: Array, steps: Array | float = 1e-4) -> Array:
    """The negated Hessian, by differences of the exact gradient but for its given last block."""
    size, differenced = len(here.x), len(here.x) - len(last_block)
    curvature = np.empty((size, size))
    curvature[differenced:, differenced:] = last_block
    for k, step in enumerate(np.eye(differenced, size) * np.reshape(steps, (-1, 1))):
        curvature[k] = (here.gradient - objective(here.x + step).gradient) / step[k]
    curvature[differenced:, :differenced] = curvature[:differenced, differenced:].T
    return (curvature + curvature.T) / 2


def positive_definite(curvature: Array) -> Array:
    scale = np.sqrt(np.maximum(np.abs(curvature.diagonal()), 1e-12))
    values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
    vectors = vectors * scale[:, None]
    return (vectors * np.maximum(np.abs(values), 1e-13)) @ vectors.T
