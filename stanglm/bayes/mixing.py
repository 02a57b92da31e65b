"""R-hat, effective sample sizes and Monte Carlo errors of Vehtari and others (2021), for many parameters at once.

The results equal ArviZ's, which works one parameter at a time and so takes longer than the fit on group effects.
Arrays here are (parameters, chains, draws).
"""

from functools import cache

import numpy as np
from scipy import fft, special

from stanglm.arrays import Array, blocks_of, sorted_quantiles
from stanglm.parallel import thread_map

MEASURES = ("mcse", "rhat", "ess_bulk", "ess_tail")


def mixing(values: Array, chains: int) -> dict[str, Array]:
    """`values` is (parameters, draws of all chains). A parameter that never moves gets NaN."""
    blocks = blocks_of(len(values), values.shape[1], 2**16)
    parts = thread_map(lambda rows: _measures(values[rows], chains), blocks, progress="Checking the chains")
    return dict(zip(MEASURES, np.hstack([np.empty((len(MEASURES), 0)), *parts])))


def _measures(values: Array, chains: int) -> Array:
    by_chain = values.reshape(len(values), chains, -1)
    half = by_chain.shape[2] // 2
    split = np.concatenate([by_chain[:, :, :half], by_chain[:, :, -half:]], axis=1)
    low, high = sorted_quantiles(np.sort(values), (0.05, 0.95))[:, :, None, None]
    median = np.median(split, axis=(1, 2), keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        normalised = _rank_normalised(split)
        measures = [
            values.std(axis=1, ddof=1) / np.sqrt(_ess(split)),
            np.maximum(_rhat(normalised), _rhat(_rank_normalised(np.abs(split - median)))),
            _ess(normalised),
            np.minimum(_ess(split <= low), _ess(split <= high)),
        ]
    return np.where(np.ptp(values, axis=1) > 0, measures, np.nan)


@cache
def _normal_scores(count: int) -> Array:
    """For every rank that ties can give: 1, 1.5, 2 and so on."""
    return special.ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4))


def _rank_normalised(split: Array) -> Array:
    flat = split.reshape(len(split), -1)
    count = flat.shape[1]
    order = np.argsort(flat) + count * np.arange(len(flat))[:, None]
    ordered = flat.ravel()[order]
    is_first = np.ones(flat.shape, dtype=bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=is_first[:, 1:])
    starts = np.flatnonzero(is_first)
    lengths = np.diff(starts, append=flat.size)
    scores = np.empty(flat.size)
    scores[order.ravel()] = np.repeat(_normal_scores(count)[2 * (starts % count) + lengths - 1], lengths)
    return scores.reshape(split.shape)


def _rhat(split: Array) -> Array:
    draws, within = split.shape[2], split.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt((draws - 1) / draws + split.mean(axis=2).var(axis=1, ddof=1) / within)


def _ess(split: Array) -> Array:
    """By Geyer's initial monotone sequence."""
    _, chains, draws = split.shape
    means = split.mean(axis=2)
    length = fft.next_fast_len(2 * draws, real=True)
    spectrum = fft.rfft(split - means[:, :, None], length)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), length)[:, :draws] / draws
    within, total = covariance[:, :1] * draws / (draws - 1), covariance[:, :1] + means.var(axis=1, ddof=1)[:, None]
    correlation = 1 - (within - covariance) / total
    correlation[:, 0] = 1
    count = max((draws - 1) // 2, 1)
    even = correlation[:, : 2 * count : 2]
    pairs = even + correlation[:, 1 : 2 * count : 2]
    is_summed = np.logical_and.accumulate(pairs > 0, axis=1)
    is_summed[:, -1] = False
    rows, last = np.arange(len(pairs)), is_summed.sum(axis=1)
    closing = np.where(pairs[rows, last] >= 0, even[rows, last], np.maximum(even[rows, last], 0))
    time = 2 * (np.minimum.accumulate(pairs, axis=1) * is_summed).sum(axis=1) - 1 + closing
    size = chains * draws
    return np.where(total[:, 0] > 0, size / np.maximum(time, 1 / np.log10(size)), size)
