"""How far the coefficients move when each group is left out."""

from functools import partial

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError, counted
from stanglm.executors import Workers
from stanglm.fitting.results import Result
from stanglm.fitting.tasks import Task
from stanglm.model import limits
from stanglm.model.lookup import find_grouping
from stanglm.notices import notify, progress_bar
from stanglm.validation.repeating import run_alike

_MOST_REFITS = 2000


def _without(task: Task, group: int, code: int, cores: int | None) -> Array:
    refit = task.on_rows(task.model.groups[group].codes != code).run(cores)
    return refit.parameters.beta.mean(axis=1) * (1 if refit.is_reliable else np.nan)


def influence(result: Result, group: str | None, workers: Workers) -> pd.DataFrame:
    model, position = result.model, find_grouping(result.model, group)
    grouping, beta, vcov = model.groups[position], result.parameters.beta.mean(axis=1), result.vcov
    limits.check("groups to refit without", grouping.size, _MOST_REFITS)
    if not len(beta) or np.isnan(vcov).any():
        raise StanglmError("Influence is measured on the fixed coefficients, which must exist and be finite.")
    shifts = np.full((grouping.size, len(beta)), np.nan)
    with progress_bar("Refitting", grouping.size) as advance:
        jobs = [partial(_without, Task.of(result), position, code) for code in range(grouping.size)]
        for code, found in run_alike(jobs, workers):
            shifts[code] = np.nan if isinstance(found, StanglmError) else (beta - found) / np.sqrt(vcov.diagonal())
            advance(1)
    if failed := int(np.isnan(shifts).any(axis=1).sum()):
        notify(f"{counted(failed, 'refit')} failed, and gave NaN. A coefficient may rest on one group alone.")
    correlations = vcov / np.sqrt(np.outer(vcov.diagonal(), vcov.diagonal()))
    table = pd.DataFrame(shifts, pd.Index(grouping.levels, name=grouping.name), list(model.fixed.names))
    table.insert(
        0, "cooks_distance", (shifts @ np.linalg.inv(correlations) * shifts).mean(axis=1), allow_duplicates=True
    )
    return table.iloc[np.argsort(-table.iloc[:, 0].to_numpy(), kind="stable")]
