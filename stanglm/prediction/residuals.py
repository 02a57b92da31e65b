"""Residuals of the fitted rows."""

import numpy as np
import pandas as pd

from stanglm.errors import require_choice
from stanglm.fitting.results import Result
from stanglm.model.rows import fitted_rows
from stanglm.prediction.predictor import Predictor, Treatment


def residuals(result: Result, kind: str) -> pd.Series:
    require_choice("kind of residual", kind, ("response", "pearson", "deviance"))
    model, family = result.model, result.model.family
    predictor = Predictor(model, result.parameters, fitted_rows(model), Treatment.of(model), seed=None)
    mean = np.concatenate(predictor.map(lambda block: predictor.mean(block).mean(axis=1)))
    observed = model.y / model.trials
    values, sigma = observed - mean, result.parameters.sigma.mean()
    if kind == "pearson":
        values = values / np.sqrt(np.maximum(family.variance(mean), 1e-300) / model.trials) / sigma
    elif kind == "deviance":
        low, high = (-np.inf, np.inf) if family.has_sigma else (1e-15, 1 - 1e-15 if family.is_binomial else np.inf)
        best, ours = (family.to_link(np.clip(means, low, high)) for means in (observed, mean))
        loss = family.kernel(best, model.y, model.trials) - family.kernel(ours, model.y, model.trials)
        values = np.sign(values) * np.sqrt(2 * np.maximum(loss, 0)) / sigma
    return pd.Series(predictor.rows.on_index(values), index=model.index, name="residual")
