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

_BATCH, _FITS_BATCH, _BULK_BATCH = 10, 25, 250
_TOO_SMALL = "Hardly any of the simulated data sets could be fitted. The design is too small for this model."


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
    measure: Callable[[Parameters], Array], refitter: Refitter, responses: Array, cores: int | None
) -> list[Array]:
    return [measure(each) for each in refitter(responses, cores) if each]


def _fits(measure: Callable[[MLResult], Array], refitter: Refitter, responses: Array, cores: int | None) -> list[Array]:
    fits = (MLResult(design.model, refitter.settings, fit, design) for fit, design in refitter.fits(responses, cores))
    return [measure(fit) for fit in fits if fit.is_reliable]


def bootstrapped(
    result: MLResult, measure: Callable[[Parameters], Array], runs: int, seed: int, workers: Workers
) -> Array:
    """(sound refits, measures of their estimates)"""
    parent = result.model.repeated(), result.settings, result.estimate
    size = _BULK_BATCH if Refitter(*parent).is_in_bulk else _BATCH
    return _gathered(
        partial(_batch, parent, result.parameters, partial(_estimates, measure)), size, runs, seed, workers
    )


def refits(
    model: Model,
    point: Parameters,
    settings: MLSettings,
    measure: Callable[[MLResult], Array],
    runs: int,
    seed: int,
    workers: Workers,
) -> Array:
    """(sound refits, measures that may need their standard errors too). The first sound one is the others' parent."""
    _require_runs(runs, seed)
    model = model.repeated()
    for y in (y for run in range(runs) for y in _responses(model, point, seed, range(run, run + 1))):
        try:
            first = MLResult.fitted(with_response(model, y), settings)
        except StanglmError:
            continue
        if first.is_reliable:
            job = partial(_batch, (first.model, settings, first.estimate), point, partial(_fits, measure))
            return _gathered(job, _FITS_BATCH, runs, seed, workers)
    raise StanglmError(_TOO_SMALL)


def _batch(
    parent: tuple[Model, MLSettings, MLEstimate],
    point: Parameters,
    measures: Callable[[Refitter, Array, int | None], list[Array]],
    seed: int,
    runs: range,
    cores: int | None,
) -> list[Array]:
    return measures(Refitter(*parent), np.array(_responses(parent[0], point, seed, runs)), cores)


def _require_runs(runs: int, seed: int) -> None:
    require_whole("runs", runs, 2, 1_000_000)
    require_seed(seed)


def _gathered(
    job: Callable[[int, range, int | None], list[Array]], size: int, runs: int, seed: int, workers: Workers
) -> Array:
    """Refits that fail or are separated are counted in a notice."""
    _require_runs(runs, seed)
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
        raise StanglmError(_TOO_SMALL)
    if failed := runs - len(measures):
        notify(f"{counted(failed, 'refit')} of {runs:,} failed or had no finite estimate.")
    return measures
