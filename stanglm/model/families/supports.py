"""The values that a response can take."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array


@dataclass(frozen=True)
class Support:
    #: As in "the family needs ...".
    description: str
    is_discrete: bool
    #: Of a continuous response.
    contains: Callable[[Array], Array] = np.isfinite
    #: The bounds of the mean, for one trial.
    bounds: tuple[float, float] = (-np.inf, np.inf)
    #: Whether y counts successes, and whether a row may have more than one trial.
    has_successes: bool = False
    has_trials: bool = False
    #: Whether y is a place among ordered categories, whose thresholds stand in for the intercept.
    has_categories: bool = False


NUMBERS = Support("numbers", False)
POSITIVE = Support("numbers above 0", False, lambda y: y > 0, (0, np.inf))
SHARES = Support("numbers strictly between 0 and 1", False, lambda y: (y > 0) & (y < 1), (0, 1))
COUNTS = Support("counts", True, bounds=(0, np.inf))
BINARY = Support("two values", True, bounds=(0, 1), has_successes=True)
TRIALS = Support("successes out of trials", True, bounds=(0, 1), has_successes=True, has_trials=True)
CATEGORIES = Support("ordered categories", True, has_categories=True)
