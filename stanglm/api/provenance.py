"""What a fit depended on."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

import stanglm
from stanglm.fitting.results import BayesResult, Result
from stanglm.fitting.tasks import Task
from stanglm.model.columns import column_values
from stanglm.model.level_codes import CODES
from stanglm.model.model import Model
from stanglm.programs.settings import SamplerSettings


@cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "pandas", "formulaic")}
    return {"stanglm": stanglm.__version__, "python": platform.python_version(), **libraries}


def data_hash(model: Model) -> str:
    """Of the values and labels in the rows and columns used, whatever file they came from."""
    digest = hashlib.sha256(repr(codes).encode() if (codes := model.frame.attrs.get(CODES)) else b"")
    for name, column in model.frame.sort_index(axis=1).items():
        values = column_values(column)
        is_labels = isinstance(values, pd.Categorical)
        digest.update(repr((name, len(values), list(values.categories) if is_labels else values.dtype.str)).encode())
        digest.update((values.codes.astype(np.int64) if is_labels else values).tobytes())
    return digest.hexdigest()


def inputs(task: Task) -> dict[str, Any]:
    model, settings = task.model, task.settings
    return {
        **model.spec.arguments,
        "formula": model.formula.text,
        "family": model.family.name,
        "link": model.family.link.name,
        "success": model.success,
        "priors": task.priors and task.priors.given,
        "data": {"sha256": data_hash(model), "rows_used": model.nobs},
        "settings": settings.affecting_draws() if isinstance(settings, SamplerSettings) else dict(vars(settings)),
        "versions": dict(versions()),
    }


def record(result: Result) -> dict[str, Any]:
    """The inputs, and what stanglm chose where they left it a choice."""
    about = inputs(Task.of(result))
    about["data"]["rows_dropped"] = result.model.dropped_rows
    if isinstance(result, BayesResult):
        posterior = result.posterior
        about["settings"]["used"] = vars(posterior.tuning) | {
            "strategy": posterior.strategy,
            "reruns": list(posterior.reruns),
        }
        about["versions"]["engine"] = posterior.engine_version
    else:
        about["settings"]["used"] = {"method": result.estimate.method, "nodes": list(result.estimate.nodes)}
    return about | {"converged": result.is_sound, "reliable": result.is_reliable}
