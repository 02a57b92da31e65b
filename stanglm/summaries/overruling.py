"""The parameters whose priors overrule what the data clearly say."""

from collections.abc import Iterator
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np

from stanglm.arrays import Array
from stanglm.errors import StanglmError
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import BayesResult, MLResult
from stanglm.fitting.spread_intervals import SpreadIntervals
from stanglm.mle.search import MLSettings, check_settings
from stanglm.mle.uncertainty import NUDGE
from stanglm.model.blocks import Block
from stanglm.model.labels import SPREAD_EFFECTS, block_names, labelled
from stanglm.model.parameters import Parameters
from stanglm.model.priors import Prior, VectorPrior

#: A prior that moves an estimate by two SEs has a pull of at least twice this.
_FELT = 0.6
#: In SEs. A median this near the estimate is inside the interval, which then need not be profiled.
_SURELY_INSIDE = 1
_found: WeakKeyDictionary[BayesResult, dict[str, tuple[float, Array]]] = WeakKeyDictionary()


def overruled(result: BayesResult) -> dict[str, tuple[float, Array]]:
    """By name: a posterior median that lies outside the likelihood's own 95% interval, and that interval.

    The likelihood is maximised only if some prior is narrow enough, or far enough away, to have done that.
    """
    if result not in _found:
        try:
            candidates = () if result.settings.prior_only else _candidates(result)
            _found[result] = {
                n: (median, ends) for n, median, ends in candidates if median < ends[0] or median > ends[1]
            }
        except StanglmError:  # with no ML estimate, the data say nothing clearly
            _found[result] = {}
    return _found[result]


def _is_felt(prior: Prior, draws: Array) -> bool:
    centre, spread = prior.used.centre_and_spread
    draws = np.log(draws) if "log_scale" in prior.used.named else draws
    distances = np.abs(draws.mean(axis=-1) - centre) / spread
    if prior.used.name in ("exponential", "gamma", "decov"):  # whose tails pull no harder far out
        distances = np.minimum(distances, centre / spread)
    return bool(np.any(draws.std(axis=-1) / spread * np.maximum(distances, 1) > _FELT))


def _candidates(result: BayesResult) -> Iterator[tuple[str, float, Array]]:
    model, priors, parameters, interval = result.model, result.priors, result.parameters, Interval()

    @cache
    def ml() -> MLResult:
        check_settings(model, MLSettings())
        if not model.fixed.has_full_rank:
            raise StanglmError("only the priors tell some coefficients apart")
        if not (fit := MLResult.fitted(model, MLSettings())).is_sound:
            raise StanglmError(fit.estimate.failure)
        return fit

    for k, (prior, row) in enumerate(zip(priors.coefficients.priors, priors.coefficients.combinations)):
        if _is_felt(prior, draws := row @ parameters.beta) and not ml().depends_on_separated(row[None])[0]:
            fit = ml().estimate
            ends = interval.of_t(row @ fit.parameters.beta, np.sqrt(row @ fit.vcov @ row), fit.freedom[k])
            yield model.fixed.names[k], np.median(draws), ends[:, 0]

    for block in (block for block in model.blocks if not block.is_single):
        vector = priors.own[block.name]

        def combined(points: Parameters, block: Block = block, vector: VectorPrior = vector) -> Array:
            return vector.combinations @ (points.own[block.name] - block.shift(points.beta))

        for k, (name, prior, draws) in enumerate(zip(block_names(block), vector.priors, combined(parameters))):
            if _is_felt(prior, draws) and name not in (fit := ml().estimate).unbounded:
                centre = combined(fit.parameters)[k]
                yield (
                    name,
                    np.median(draws),
                    interval.of_t(centre, np.linalg.norm(combined(fit.nudged)[k] - centre) / NUDGE)[:, 0],
                )

    parts = labelled(model, parameters, SPREAD_EFFECTS)
    is_felt = []
    for part, covariance, basis, root in zip(parts, priors.covariances, priors.bases, parameters.roots):
        sds = np.linalg.norm(np.tensordot(np.linalg.inv(basis), root, 1), axis=1)
        is_lkj_felt = covariance.correlation.used.named["eta"] != 1 and _is_felt(
            covariance.correlation, part.values[len(sds) :]
        )
        is_felt += list(map(_is_felt, covariance.spreads, sds)) + [is_lkj_felt] * (len(part.terms) - len(sds))
    is_felt += [_is_felt(priors.own[b.name].priors[0], parameters.own[b.name]) for b in model.blocks if b.is_single]
    if any(is_felt):
        spreads = SpreadIntervals(model, ml().estimate, interval)
        named = [pair for part in parts for pair in zip(part.names, part.values)]
        for position in np.flatnonzero(is_felt).tolist():
            name, median = named[position][0], np.median(named[position][1])
            if not spreads.wald_distance(position, median) < _SURELY_INSIDE:
                yield name, median, spreads[position]
