"""Residuals that correlate within series, as `ar` to the power of their distance in whole steps of time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from stanglm.arrays import Array
from stanglm.errors import StanglmError
from stanglm.model.columns import row_name
from stanglm.model.expressions import Evaluator
from stanglm.model.groups import group_keys
from stanglm.model.syntax import Expression
from stanglm.model.terms import Term


@dataclass(frozen=True, eq=False)
class Series:
    codes: Array
    times: Array
    #: Each row's predecessor in its series, and the steps since then. A first row has itself, and no steps.
    previous: Array
    steps: Array

    @classmethod
    def of(cls, codes: Array, times: Array) -> Series:
        order, previous = np.lexsort((times, codes)), np.arange(len(codes))
        follows = codes[order[1:]] == codes[order[:-1]]
        previous[order[1:][follows]] = order[:-1][follows]
        return cls(codes, times, previous, times - times[previous])

    def take(self, rows: Array) -> Series:
        return Series.of(self.codes[rows], self.times[rows])

    def carried(self, ar: Array) -> Array:
        """Each row's correlation with its predecessor: (rows, draws)."""
        steps, kinds = np.unique(self.steps, return_inverse=True)
        return (ar ** steps[:, None] * (steps[:, None] > 0))[kinds]

    def whitening(self, ar: float) -> sparse.csr_array:
        """The matrix that makes residuals of unit variance independent."""
        carried, rows = self.carried(np.array([ar]))[:, 0], np.arange(len(self.codes))
        values = np.append(np.ones(len(rows)), -carried) / np.tile(np.sqrt(1 - carried**2), 2)
        return sparse.csr_array((values, (np.tile(rows, 2), np.append(rows, self.previous))))

    def correlated(self, white: Array, ar: Array) -> Array:
        """Independent standard normals (rows, draws), given the series' correlation."""
        carried, noise = self.carried(ar), white.copy()
        order = np.lexsort((self.times, self.codes))
        places = np.arange(len(order)) - np.searchsorted(self.codes[order], self.codes[order])
        by_place = order[np.argsort(places, kind="stable")]
        for rows in np.split(by_place, np.cumsum(np.bincount(places)))[1:-1]:
            noise[rows] = carried[rows] * noise[self.previous[rows]] + np.sqrt(1 - carried[rows] ** 2) * white[rows]
        return noise

    def neighbours(self, is_known: Array) -> list[tuple[Array, Array]]:
        """Before and after each row, the nearest known one in its series, and the steps to it or 0 if there is none."""
        found, forwards = [], np.lexsort((self.times, self.codes))
        for order in (forwards, forwards[::-1]):
            latest = np.maximum.accumulate(np.append(-1, np.where(is_known[order], np.arange(len(order)), -1)[:-1]))
            nearest = np.empty_like(order)
            nearest[order] = np.where(latest < 0, order, order[latest])
            found.append((nearest, np.abs(self.times - self.times[nearest]) * (self.codes == self.codes[nearest])))
        return found

    def lies_within(self, codes: Any) -> bool:
        """Whether no series has rows in two of these groups."""
        return bool(np.array_equal(codes, codes[self.previous]))


def read_series(time: Expression, variables: Term, evaluate: Evaluator) -> Series:
    times, index = evaluate.numbers(time), evaluate.frame.index
    if (is_between := np.abs(times - np.round(times)) > 1e-7).any():
        row = int(is_between.argmax())
        raise StanglmError(
            f"ar() counts whole steps of time, but {time.text} is {times[row]:g} in {row_name(index, row)}. "
            "Give time in units of one step."
        )
    series = Series.of(group_keys(variables, evaluate)[1], np.round(times).astype(np.int64))
    if (is_repeat := (series.steps == 0) & (series.previous != np.arange(len(times)))).any():
        row = int(is_repeat.argmax())
        raise StanglmError(
            f"ar() needs one row for each time in a series, but {row_name(index, row)} and "
            f"{row_name(index, series.previous[row])} both have {time.text} = {times[row]:g}."
        )
    if not series.steps.any():
        raise StanglmError("ar() needs a series with more than one row.")
    return series
