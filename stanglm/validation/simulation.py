"""Responses simulated with new group effects, and ML refits to them."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from stanglm.arrays import Array
from stanglm.errors import StanglmError, counted, require_whole
from stanglm.executors import Workers
from stanglm.fitting.results import MLResult
from stanglm.mle.estimate import MLEstimate
from stanglm.mle.refit.refitter import Refitter, with_response
from stanglm.mle.search import MLSettings
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.rows import fitted_rows
from stanglm.notices import notify, progress_bar
from stanglm.prediction.predictor import Predictor, Treatment
from stanglm.seeds import Stream, generator, require_seed
from stanglm.validation.repeating import run_alike

_BATCH, _BULK_BATCH = 10, 250


def simulated_response(model: Model, point: Parameters, seed: int, run: int) -> Array:
    """As `Observations.y` holds it. Each run has its own stream, so that no result depends on the workers."""
    random = generator(seed, Stream.SIMULATIONS, run)
    effects = tuple(
        (root[:, :, 0] @ random.standard_normal((len(root), grouping.size)))[:, :, None]
        for grouping, root in zip(model.groups, point.roots)
    )
    predictor = Predictor(
        model, replace(point, effects=effects), fitted_rows(model), Treatment.of(model), int(random.integers(2**32))
    )
    return predictor.simulated(slice(0, model.nobs))[:, 0]


def _responses(model: Model, point: Parameters, seed: int, runs: range) -> list[Array]:
    """Less those that miss a category, whose thresholds would have no estimate."""
    drawn = (simulated_response(model, point, seed, run) for run in runs)
    return [y for y in drawn if not model.categories or len(np.unique(y)) == len(model.categories)]


def _estimates(
    model: Model,
    settings: MLSettings,
    parent: MLEstimate,
    measure: Callable[[Parameters], Array],
    seed: int,
    runs: range,
    cores: int | None,
) -> list[Array]:
    found = Refitter(model, settings, parent)(np.array(_responses(model, parent.parameters, seed, runs)), cores)
    return [measure(each) for each in found if each]


def bootstrapped(
    result: MLResult, measure: Callable[[Parameters], Array], runs: int, seed: int, workers: Workers
) -> Array:
    """(sound refits, measures of their estimates)"""
    fit = result.model.repeated(), result.settings, result.estimate
    size = _BULK_BATCH if Refitter(*fit).is_in_bulk else _BATCH
    return _gathered(partial(_estimates, *fit, measure), size, runs, seed, workers)


def _fits(
    model: Model,
    point: Parameters,
    settings: MLSettings,
    measure: Callable[[MLResult], Array],
    seed: int,
    runs: range,
    cores: int | None,
) -> list[Array]:
    found = []
    for y in _responses(model, point, seed, runs):
        try:
            refit = MLResult.fitted(with_response(model, y), settings)
        except StanglmError:
            continue
        if refit.is_reliable:
            found.append(measure(refit))
    return found


def refits(
    model: Model,
    point: Parameters,
    settings: MLSettings,
    measure: Callable[[MLResult], Array],
    runs: int,
    seed: int,
    workers: Workers,
) -> Array:
    """(sound refits, measures that may need their standard errors too)"""
    return _gathered(partial(_fits, model.repeated(), point, settings, measure), _BATCH, runs, seed, workers)


def _gathered(
    job: Callable[[int, range, int | None], list[Array]], size: int, runs: int, seed: int, workers: Workers
) -> Array:
    """Refits that fail or are separated are counted in a notice."""
    require_whole("runs", runs, 2, 1_000_000)
    require_seed(seed)
    batches = [range(start, min(start + size, runs)) for start in range(0, runs, size)]
    jobs, done = [partial(job, seed, batch) for batch in batches], {}
    with progress_bar("Refitting", runs) as advance, closing(run_alike(jobs, workers)) as finished:
        for position, found in finished:
            if isinstance(found, StanglmError):
                raise found
            done[position] = found
            advance(len(batches[position]))
    measures = np.array([each for position in sorted(done) for each in done[position]])
    if len(measures) < 2:
        raise StanglmError(
            "Hardly any of the simulated data sets could be fitted. The design is too small for this model."
        )
    if failed := runs - len(measures):
        notify(f"{counted(failed, 'refit')} of {runs:,} failed or had no finite estimate.")
    return measures
