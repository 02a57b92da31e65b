"""Room for the draws of the group effects, which can be larger than the memory."""

import math
import shutil
import tempfile

import numpy as np

from stanglm.arrays import Array
from stanglm.errors import EngineError

MOST_BYTES_IN_MEMORY = 2**31


def room_for(shape: tuple[int, ...]) -> Array:
    """A large array is a nameless temporary file, of which the system keeps in memory only what there is room for."""
    size = 8 * math.prod(shape)
    if size <= MOST_BYTES_IN_MEMORY:
        return np.empty(shape)
    if shutil.disk_usage(folder := tempfile.gettempdir()).free < size:
        raise EngineError(
            f"The draws of the group effects need {size / 1e9:.1f} GB, and {folder} has less free. "
            "Set TMPDIR to a folder with more, or ask for fewer draws."
        )
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, float, "w+", shape=shape))
