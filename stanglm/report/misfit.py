"""Which checks of a model its report has room and time for."""

import pandas as pd

from stanglm.executors import Workers
from stanglm.fitting.results import BayesResult, MLResult, Result
from stanglm.validation.checks import Checks
from stanglm.validation.influence import influence

_MOST_ROWS_TO_CHECK = 100_000
_MOST_REFITS, _MOST_ROWS_TO_REFIT = 30, 2000
_GROUPS_SHOWN = 5


def residual_checks(result: Result) -> Checks | None:
    is_prior = isinstance(result, BayesResult) and result.settings.prior_only
    is_large = result.model.observations.weights.sum() > _MOST_ROWS_TO_CHECK
    return None if is_prior or is_large or not result.is_reliable else Checks(result, seed=0)


def most_influential(result: Result) -> pd.DataFrame | None:
    """Only where all the refits take about a second."""
    model = result.model
    if not isinstance(result, MLResult) or not result.is_reliable or len(model.groups) != 1 or not model.fixed.names:
        return None
    (grouping,) = model.groups
    is_simple = len(grouping.columns) <= 1 + model.family.is_least_squares
    if not is_simple or not 2 < grouping.size <= _MOST_REFITS or model.nobs > _MOST_ROWS_TO_REFIT:
        return None
    return influence(result, None, Workers(1)).head(_GROUPS_SHOWN).reset_index(allow_duplicates=True)
