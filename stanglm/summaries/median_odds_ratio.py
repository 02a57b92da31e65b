"""The groups' spread as an odds ratio (Larsen and Merlo, 2005)."""

import numpy as np
import pandas as pd
from scipy import special

from stanglm.errors import StanglmError
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Interval, estimates_of
from stanglm.fitting.results import MLResult, Result
from stanglm.model.matrices import INTERCEPT
from stanglm.model.model import Model
from stanglm.summaries.tidy import tidy

_PER_SD = np.sqrt(2) * special.ndtri(0.75)


def has_median_odds_ratio(model: Model) -> bool:
    return model.family.ratio == "odds ratio" and any(INTERCEPT in grouping.columns for grouping in model.groups)


def median_odds_ratios(result: Result, interval: Interval) -> pd.DataFrame:
    """For each grouping factor whose intercepts vary."""
    model = result.model
    if not has_median_odds_ratio(model):
        raise StanglmError("A median odds ratio needs the logit link, and intercepts that vary by group.")
    if isinstance(result, MLResult):
        sds = tidy(result, "ran_pars", interval, with_details=False).set_index("group")
        table = sds.loc[sds["term"] == f"sd__{INTERCEPT}", ESTIMATE_COLUMNS] * _PER_SD
        return np.exp(table).assign(std_error=table["std_error"] * np.exp(table["estimate"]))
    draws = {
        grouping.name: np.exp(_PER_SD * np.linalg.norm(root[grouping.columns.index(INTERCEPT)], axis=0))
        for grouping, root in zip(model.groups, result.parameters.roots)
        if INTERCEPT in grouping.columns
    }
    found = estimates_of(np.sort(list(draws.values())), interval)
    return pd.DataFrame(found.T, pd.Index(list(draws), name="group"), ESTIMATE_COLUMNS)
