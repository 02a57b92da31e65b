"""Array types, and the few array operations that several layers need."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]


def weighted_moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """Column means and SDs with each row counted `weights` times, so counts agree with their expanded rows."""
    total = weights.sum()
    mean = weights @ values / total
    return mean, np.sqrt(weights @ (values - mean) ** 2 / max(total - 1, 1))


def column_units(values: Array, weights: Array) -> Array:
    """Each column's SD, or its size if it is constant."""
    mean, sd = weighted_moments(values, weights)
    return np.where(sd > 1e-13 * np.abs(mean), sd, np.abs(mean) + (mean == 0))


def slices(sizes: Any) -> list[slice]:
    """Consecutive slices of the given lengths."""
    ends = np.cumsum(sizes, dtype=int).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends)]


def blocks_of(count: int, cells_each: int, cells: int = 2**15, least: int = 1) -> list[slice]:
    """Slices of range(count) that each cover about `cells` cells, so that temporaries stay in the processor's cache."""
    step = max(least, cells // max(cells_each, 1))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def distinct_rows(matrix: Array) -> tuple[Array, Array]:
    """The first row of each distinct kind, and each row's kind."""
    kinds = np.zeros(len(matrix), dtype=np.int64)
    for column in matrix.T:
        codes, values = pd.factorize(column)
        kinds, seen = pd.factorize(kinds * len(values) + codes)
        if len(seen) == len(matrix):
            break
    return np.flatnonzero(np.diff(np.maximum.accumulate(kinds), prepend=-1)), kinds


def sorted_quantiles(ordered: Array, probabilities: tuple[float, ...]) -> Array:
    """NumPy's default quantiles of rows that are already sorted: (probabilities, rows)."""
    places = np.multiply(probabilities, ordered.shape[1] - 1)
    below, above = ordered[:, np.floor(places).astype(int)], ordered[:, np.ceil(places).astype(int)]
    return (below + (above - below) * (places % 1)).T
