"""Draws of group effects, to and from a NetCDF file a few groups at a time, since they may not fit in memory."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.notices import with_progress
from stanglm.spilling import room_for

_CHUNK_CELLS = 2**15
_BLOCK_CELLS = 2**19


class _QuietFile(io.FileIO):
    """HDF5 crashes when a write fails, so this keeps the error from it."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.error = error
            return len(data)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.error else super().truncate(size)


@contextmanager
def open_for_hdf5(path: Path) -> Iterator[BinaryIO]:
    """Raises any failed write as the block ends."""
    raw = _QuietFile(path, "r+")
    try:
        with io.BufferedRandom(raw) as file:
            yield file
    finally:
        if raw.error:
            raise raw.error


def write_effects(group: Any, name: str, effects: Any) -> None:
    """`effects` is a DataArray by chain, draw, level and term."""
    values = effects.to_numpy()
    chains, draws, levels, terms = values.shape
    chunk = blocks_of(levels, chains * draws * terms, _CHUNK_CELLS)[0].stop
    stored = group.create_variable(name, effects.dims, float, fillvalue=np.nan, chunks=(chains, draws, chunk, terms))
    blocks = blocks_of(levels, 1, chunk * _BLOCK_CELLS // _CHUNK_CELLS)
    for block in with_progress("Saving", blocks, len(blocks)):
        stored[:, :, block] = values[:, :, block]


def read_effects(stored: Any) -> Array:
    """By term, level and draw."""
    chains, draws, levels, terms = stored.shape
    effects, blocks = room_for((terms, levels, chains * draws)), blocks_of(levels, chains * draws * terms, _BLOCK_CELLS)
    for block in with_progress("Loading", blocks, len(blocks)):
        effects[:, block] = stored[:, :, block].to_numpy().reshape(chains * draws, -1, terms).T
    return effects
