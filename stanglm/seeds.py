"""Seeds, and the independent random streams that one seed gives."""

import secrets
from enum import IntEnum

import numpy as np

from stanglm.errors import require_whole


class Stream(IntEnum):
    """Each purpose has its own, so that no draw depends on the order of the work."""

    STARTS = 0
    INTEGRATED_EFFECTS = 1
    PRIOR = 2
    ML_DRAWS = 3
    NEW_GROUPS = 4
    RESPONSES = 5
    FOLDS = 6
    SERIES = 7
    SIMULATIONS = 8
    CHECKS = 9
    RESAMPLING = 20
    SHIFTS = 21


def generator(seed: int, stream: Stream, *part: int) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(stream, *part))))


def new_seed() -> int:
    return secrets.randbelow(10**9)


def require_seed(seed: object) -> None:
    require_whole("seed", seed, 0, 2**32 - 1)
