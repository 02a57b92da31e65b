"""An ML fit's intervals for its SDs, its correlations and its family's own parameters."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from stanglm.arrays import Array
from stanglm.fitting.intervals import Interval
from stanglm.mle.design import Design
from stanglm.mle.estimate import MLEstimate
from stanglm.mle.profile import Profiles
from stanglm.model.labels import SPREAD_EFFECTS, labelled
from stanglm.model.model import Model
from stanglm.notices import progress_bar
from stanglm.parallel import single_threaded_blas

#: Below this standard error, on the log or atanh scale, Wald's ends are within about 2% of the width of the profile's.
_WALD_AGREES = 0.06
#: Below this they are still a fair guide.
_WALD_GUIDES = 0.3
_MANY_ROWS = 2000
#: Intervals, times parameters, times rows and nodes. It is a few seconds' worth.
_MOST_QUICK_WORK = 3_000_000
_OVERHEAD_CELLS = 20_000


class SpreadIntervals:
    """In the order of `labelled`. Each is profiled when it is first asked for."""

    def __init__(self, model: Model, estimate: MLEstimate, interval: Interval, allows_wald: bool = True) -> None:
        self.model, self.estimate, self.interval, self.allows_wald = model, estimate, interval, allows_wald
        parts = labelled(model, estimate.parameters, SPREAD_EFFECTS)
        self.values = np.concatenate([[], *(part.values[:, 0] for part in parts)])
        self.is_positive = np.array(
            [not term.startswith("cor__") and term != "ar" for part in parts for term in part.terms], dtype=bool
        )
        is_unbounded = [name in estimate.unbounded for part in parts for name in part.names]
        self.reported_errors = np.where(is_unbounded, np.nan, estimate.variance_errors)
        with np.errstate(all="ignore"):
            self.errors = self.reported_errors / np.where(self.is_positive, self.values, 1 - self.values**2)
            free = interval.of_t(np.where(self.is_positive, np.log(self.values), np.arctanh(self.values)), self.errors)
            self.wald = np.where(self.is_positive, np.exp(free), np.tanh(free))
        self._known: dict[int, Array] = {}
        self._ways: list[Callable[[], Array]] = []
        for group, grouping in enumerate(model.groups):
            first = len(self._ways)
            self._ways += [partial(self._sd, group, column) for column in range(len(grouping.columns))]
            self._ways += [partial(self._correlation, group, pair, first) for pair in grouping.correlated_pairs]
        self._ways += [partial(self._single, block.name) for block in model.blocks if block.is_single]

    @cached_property
    def _profiles(self) -> Profiles:
        return Profiles(Design(self.model), self.estimate, self.interval.level)

    def _single(self, name: str) -> Array:
        return self._profiles.single(name)

    def _sd(self, group: int, column: int) -> Array:
        return self._profiles.sd(group, column)

    def _correlation(self, group: int, pair: tuple[int, int], first: int) -> Array:
        if min(self[first + column][0] for column in pair) == 0:  # with that SD at zero, any correlation fits
            return np.array([-1.0, 1.0])
        return self._profiles.correlation(group, pair)

    def wald_distance(self, position: int, value: float) -> float:
        """From the estimate, in SEs on the log or atanh scale. NaN where those are no guide."""
        with np.errstate(all="ignore"):
            there, here = (np.log if self.is_positive[position] else np.arctanh)([value, self.values[position]])
            return float(abs(there - here) / self.errors[position]) if self.errors[position] < _WALD_GUIDES else np.nan

    def _needs_profile(self, position: int) -> bool:
        agrees = self.allows_wald and self.errors[position] < _WALD_AGREES and self.model.nobs > _MANY_ROWS
        return self.estimate.has_profile and not agrees and not np.isnan(self.values[position])

    @cached_property
    def is_slow(self) -> bool:
        count, widths = len(self.values), (len(grouping.columns) for grouping in self.model.groups)
        cells = self.model.nobs * math.prod(nodes**width for nodes, width in zip(self.estimate.nodes, widths))
        if self.model.family.is_least_squares and len(self.model.groups) < 2:
            cells = self.model.nobs // 100
        return sum(map(self._needs_profile, range(count))) * count * (cells + _OVERHEAD_CELLS) > _MOST_QUICK_WORK

    def __getitem__(self, position: int) -> Array:
        if not self._needs_profile(position):
            return self.wald[:, position]
        if position not in self._known:
            with single_threaded_blas(), progress_bar("Profiling"):
                self._known[position] = self._ways[position]()
        return self._known[position]
