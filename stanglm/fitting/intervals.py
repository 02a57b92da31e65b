"""Means, spreads and intervals of draws."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from stanglm.arrays import Array, blocks_of, sorted_quantiles
from stanglm.errors import StanglmError, require_choice, require_fraction
from stanglm.model.families.links import IDENTITY, Link
from stanglm.parallel import thread_map

Columns = dict[str, Array]
ESTIMATE_COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]
_NORMAL_MAD = 1.4826
_STEP = 1e-4


@dataclass(frozen=True)
class Interval:
    level: float = 0.95
    kind: str = "central"
    #: Whether to leave out an ML fit's profile intervals if they would take more than a few seconds.
    is_quick: bool = False

    def __post_init__(self) -> None:
        require_fraction("level", self.level)
        require_choice("kind of interval", self.kind, ("central", "hpd"))

    def require_central(self) -> None:
        if self.kind != "central":
            raise StanglmError("A highest-density interval needs a Bayesian fit.")

    def of_t(self, centres: Array, errors: Array, freedom: Array | float = np.inf) -> Array:
        """(2, rows)"""
        return np.ravel(centres) + np.outer([-1, 1], np.ravel(errors) * special.stdtrit(freedom, (1 + self.level) / 2))

    def on_link(self, link: Link, values: Array, errors: Array, freedom: Array | float) -> Array:
        """(2, rows), symmetric on the link's scale, so that they stay within its range."""
        if link is IDENTITY:
            return self.of_t(values, errors, freedom)
        centres = link.forward(np.clip(values, 1e-300, link.inverse(np.array(np.inf)) * (1 - 1e-15)))
        slopes = (link.inverse(centres + _STEP) - link.inverse(centres - _STEP)) / (2 * _STEP)
        return link.inverse(self.of_t(centres, errors / np.where(slopes, slopes, np.inf), freedom))

    def of_sorted(self, ordered: Array) -> Array:
        """(2, rows)"""
        if self.kind == "central":
            return sorted_quantiles(ordered, ((1 - self.level) / 2, (1 + self.level) / 2))
        span, rows = int(self.level * ordered.shape[1]), np.arange(len(ordered))
        first = (ordered[:, span:] - ordered[:, : ordered.shape[1] - span]).argmin(axis=1)
        return np.array([ordered[rows, first], ordered[rows, first + span]])


def estimates_of(ordered: Array, interval: Interval) -> Array:
    """The `ESTIMATE_COLUMNS` of rows of sorted draws."""
    mean = ordered.mean(axis=1)
    centred = ordered - mean[:, None]
    sd = np.sqrt(np.einsum("ij,ij->i", centred, centred) / max(ordered.shape[1] - 1, 1))
    return np.vstack([mean, sd, interval.of_sorted(ordered)])


def summarise_one(draws: Array, interval: Interval) -> dict[str, float]:
    return dict(zip(ESTIMATE_COLUMNS, estimates_of(np.sort(draws)[None], interval)[:, 0]))


def summarise_draws(values: Array, interval: Interval) -> Columns:
    """`values` is (parameters, draws)."""

    def summarise(rows: slice) -> Array:
        ordered = np.sort(values[rows])
        median = sorted_quantiles(ordered, (0.5,))
        deviation = sorted_quantiles(np.sort(np.abs(ordered - median.T)), (0.5,))
        return np.vstack([estimates_of(ordered, interval), median, _NORMAL_MAD * deviation])

    names = [*ESTIMATE_COLUMNS, "median", "mad_sd"]
    parts = thread_map(summarise, blocks_of(len(values), values.shape[1], 2**16), progress="Summarising")
    return dict(zip(names, np.hstack([np.empty((len(names), 0)), *parts])))
