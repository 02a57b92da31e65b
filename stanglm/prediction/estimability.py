"""Quantities that the data say nothing of, such as the mean of a cell with no rows."""

import numpy as np

from stanglm.arrays import Array
from stanglm.errors import counted, listing
from stanglm.model.model import Model
from stanglm.notices import notify

_TOLERANCE = 1e-6


def inestimable(model: Model, excess: Array, noun: str) -> Array:
    """Marks them, from each one's `Encoding.excess`, and says so."""
    marks = np.abs(excess).max(axis=1, initial=0) > _TOLERANCE
    if marks.any():
        notify(
            f"{counted(int(marks.sum()), noun)} cannot be estimated, and will be NaN: "
            f"the data say nothing of {listing(model.fixed.aliased)}."
        )
    return marks
