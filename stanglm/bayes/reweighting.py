"""Checks a run of an approximate log-density against the exact one, and mends small errors by resampling."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from stanglm.arrays import Array
from stanglm.notices import notify
from stanglm.programs.program import (
    HEAVY,
    MOST_HEAVY_SHARE,
    InaccurateError,
    Program,
    checked_draws,
    error_spread,
    log_density_tolerance,
)
from stanglm.programs.settings import SamplerSettings
from stanglm.seeds import Stream, generator
from stanglm.spilling import room_for

#: Errors spread more widely than this would leave under nine draws in ten effective.
_MOST_ERROR = 0.3


def corrected(program: Program, values: Mapping[str, Array], settings: SamplerSettings) -> Mapping[str, Array]:
    """Raises `InaccurateError` if the draws are too far from the exact posterior to be mended."""
    if not program.is_rough:
        spread = _checked_spread(program, values, settings)
        if spread < log_density_tolerance(settings.total_draws):
            return values
        _require(spread < _MOST_ERROR, program)
        if settings.progress:
            notify(f"Weighting the draws by the exact likelihood, which the {program.strategy} strategy approximates.")
    values, log_weights = program.weighted(values, settings)
    _require(log_weights.std() < _MOST_ERROR, program)
    _require(special.softmax(log_weights) @ (log_weights > np.median(log_weights) + HEAVY) < MOST_HEAVY_SHARE, program)
    return _select(values, resampled(log_weights.reshape(settings.chains, -1), settings.seed))


def _checked_spread(program: Program, values: Mapping[str, Array], settings: SamplerSettings) -> float:
    chosen, counts = checked_draws(
        values["theta_white"][0] if "theta_white" in values else np.zeros(settings.total_draws)
    )
    errors = program.log_density_errors(_select(values, chosen), settings)
    return 0.0 if errors is None else error_spread(errors, counts)


def _require(is_close: bool | np.bool, program: Program) -> None:
    if not is_close:
        raise InaccurateError(f"the {program.strategy} strategy strayed from the exact likelihood")


def _select(values: Mapping[str, Array], draws: Array) -> dict[str, Array]:
    # Any mode but the default writes straight into `out`.
    return {name: each.take(draws, 1, room_for((len(each), len(draws))), "clip") for name, each in values.items()}


def resampled(log_weights: Array, seed: int) -> Array:
    """Systematic resampling keeps each chain's order, and repeats or drops as few draws as the weights allow."""
    chains, draws = log_weights.shape
    marks = np.arange(chains * draws) + generator(seed, Stream.RESAMPLING).random()
    return np.searchsorted(np.cumsum(special.softmax(log_weights, axis=1) * draws), marks).clip(max=len(marks) - 1)
