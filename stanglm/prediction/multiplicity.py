"""Tests and intervals that allow for how many contrasts were made together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from stanglm.arrays import Array, blocks_of
from stanglm.errors import require_choice

_WIDTHS = np.arange(0, 40, 0.05)
_NEARLY_NORMAL = 1e6


@dataclass(frozen=True)
class Adjustment:
    """Tukey's is for all pairs of `means`. Other sets of contrasts get Šidák's in its place."""

    name: str
    #: Contrasts in each set.
    size: int
    means: int | None = None

    def __post_init__(self) -> None:
        require_choice("adjustment", self.name, ("tukey", "holm", "bonferroni", "none"))

    @property
    def _is_by_range(self) -> bool:
        return self.name == "tukey" and self.means is not None and self.size > 1

    def p_values(self, statistics: Array, freedom: Array) -> Array:
        """The contrasts come set after set."""
        if self._is_by_range:
            return self._range_tail(np.abs(statistics) * np.sqrt(2), freedom)
        raw = 2 * special.stdtr(freedom, -np.abs(statistics))
        if self.name == "tukey":
            with np.errstate(divide="ignore"):
                return -np.expm1(self.size * np.log1p(-raw))
        if self.name != "holm":
            return np.minimum(raw * (1 if self.name == "none" else self.size), 1)
        sets = raw.reshape(-1, self.size)
        order = np.argsort(sets, axis=1)
        stepped = np.maximum.accumulate(np.take_along_axis(sets, order, 1) * np.arange(self.size, 0, -1), axis=1)
        return np.minimum(np.take_along_axis(stepped, np.argsort(order, axis=1), 1), 1).ravel()

    def reach(self, level: float, freedom: Array) -> Array:
        """Half an interval, in standard errors. Holm's method has no intervals, and takes Bonferroni's."""
        if not self._is_by_range:
            missed = {"none": 1 - level, "tukey": 1 - level ** (1 / self.size)}.get(self.name, (1 - level) / self.size)
            return special.stdtrit(freedom, 1 - missed / 2)
        inverse = 1 / np.clip(np.nan_to_num(freedom, nan=1), 1, _NEARLY_NORMAL)
        knots = np.linspace(inverse.min(), inverse.max(), 40)
        logs = np.zeros(len(knots))
        for step in 16 / 2 ** np.arange(32):
            logs += np.where(self._range_tail(np.exp(logs), 1 / knots) > 1 - level, step, -step)
        return np.exp(np.interp(inverse, knots, logs)) / np.sqrt(2)

    @cached_property
    def _log_normal_tail(self) -> Array:
        """The chance that the range of the means passes each of `_WIDTHS`, were their SD known."""
        assert self.means
        top = np.arange(-8, 28, 0.1)[:, None]
        log_below = special.log_ndtr(top)
        with np.errstate(divide="ignore"):
            is_wider = -np.expm1((self.means - 1) * np.log1p(-np.exp(special.log_ndtr(top - _WIDTHS) - log_below)))
        density = np.exp((self.means - 1) * log_below - top**2 / 2)
        return np.log((density * is_wider).sum(axis=0) / density.sum())

    def _range_tail(self, ranges: Array, freedom: Array) -> Array:
        """The studentised range, by the trapezoid rule in the log of the estimated SD. SciPy's takes a hundredth of a
        second for each value, and a factor of 300 levels has 44,850."""
        tails = np.empty(len(ranges))
        for block in blocks_of(len(ranges), 128, 2**17):
            width, half = ranges[block, None], np.minimum(freedom[block, None], _NEARLY_NORMAL) / 2
            steps = np.linspace(-14, 8, 128) / np.sqrt(4 * half)
            logs = steps - np.log1p(width**2 / (4 * half)) / 2
            log_density = half * (np.log(half) + 2 * logs - np.exp(2 * logs)) - special.gammaln(half)
            log_tail = np.interp(width * np.exp(logs), _WIDTHS, self._log_normal_tail, right=-np.inf)
            tails[block] = 2 * np.exp(log_density + log_tail).sum(axis=1) * (steps[:, 1] - steps[:, 0])
        return np.minimum(tails, 1)
