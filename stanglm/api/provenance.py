"""What a fit depended on."""

import hashlib
import platform
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

import stanglm
from stanglm.analysis.results import BayesResult, Result
from stanglm.model.columns import column_values
from stanglm.model.model import Model


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "pandas", "formulaic")}
    return {"stanglm": stanglm.__version__, "python": platform.python_version(), **libraries}


def data_hash(model: Model) -> str:
    """Of the values and labels in the rows and columns used, whatever file they came from."""
    digest = hashlib.sha256()
    for name, column in model.frame.items():
        values = column_values(column)
        is_labels = isinstance(values, pd.Categorical)
        digest.update(repr((name, len(values), list(values.categories) if is_labels else values.dtype.str)).encode())
        digest.update((values.codes.astype(np.int64) if is_labels else values).tobytes())
    return digest.hexdigest()


def record(result: Result) -> dict[str, Any]:
    model = result.model
    about = {
        "formula": model.formula.text,
        "family": model.family.name,
        "link": model.family.link,
        "success": model.success,
        "data": {"sha256": data_hash(model), "rows_used": model.nobs, "rows_dropped": model.dropped_rows},
    }
    if not isinstance(result, BayesResult):
        settings = vars(result.options) | {"method_used": result.estimate.method, "nodes": result.estimate.nodes}
        return about | {"settings": settings, "versions": versions()}
    posterior = result.posterior
    used = vars(posterior.tuning) | {"strategy": posterior.strategy, "reruns": posterior.reruns}
    return about | {
        "priors": result.priors.given,
        "settings": result.settings.affecting_draws() | {"used": used},
        "versions": versions() | {"engine": posterior.engine_version},
    }
