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
from stanglm.mle.search import MLSettings
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.rows import fitted_rows
from stanglm.notices import notify, progress_bar
from stanglm.prediction.predictor import Predictor, Treatment
from stanglm.seeds import Stream, generator, require_seed

_BATCH = 25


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


def _batch(
    model: Model,
    point: Parameters,
    settings: MLSettings,
    measure: Callable[[MLResult], Array],
    seed: int,
    runs: range,
    cores: int | None,
) -> list[Array]:
    found = []
    for run in runs:
        y = simulated_response(model, point, seed, run)
        if model.categories and len(np.unique(y)) < len(model.categories):
            continue
        try:
            refit = MLResult.fitted(replace(model, observations=replace(model.observations, y=y)), settings)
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
    """(sound refits, measures). Those that fail or are separated are counted in a notice."""
    require_whole("runs", runs, 2, 1_000_000)
    require_seed(seed)
    batches = [range(start, min(start + _BATCH, runs)) for start in range(0, runs, _BATCH)]
    jobs = [partial(_batch, model.repeated(), point, settings, measure, seed, batch) for batch in batches]
    done = {}
    with progress_bar("Refitting", runs) as advance, closing(workers.run(jobs)) as finished:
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
