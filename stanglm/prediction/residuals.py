"""Residuals of the fitted rows."""

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError, require_choice
from stanglm.fitting.results import Result
from stanglm.model.blocks import own_keywords
from stanglm.model.model import Model
from stanglm.model.rows import fitted_rows
from stanglm.prediction.predictor import Predictor, Treatment

_ALL = slice(None)


def residuals(result: Result, kind: str) -> pd.Series:
    require_choice("kind of residual", kind, ("response", "pearson", "deviance"))
    model, family = result.model, result.model.family
    predictor = Predictor(model, result.parameters, fitted_rows(model), Treatment.of(model), seed=None)
    mean = np.concatenate(predictor.map(lambda block: predictor.mean(block).mean(axis=1)))[:, None]
    trials, centre = model.trials[:, None], predictor.at(result.parameters.mean())
    values = model.as_numbers(model.y)[:, None] / trials - mean
    eta = centre.linear(_ALL) if family.own_mean else _on_link(model, mean)
    if kind == "pearson":
        values = values / np.sqrt(np.maximum(family.variance(eta, trials, **centre.own(_ALL)), 1e-300) / trials)
    elif kind == "deviance":
        if family.zeros:
            raise StanglmError(f"Deviance residuals are not defined with {family.zeros}. Ask for 'pearson' ones.")
        y, own = model.y[:, None], own_keywords(model.blocks, centre.parameters.own, model.observations)
        if model.categories:  # whose best probability is one
            loss = -family.log_likelihood(eta, y, trials, **own)
        else:
            best = family.to_linear(y) if family.to_linear else _on_link(model, y / trials)
            values = best - eta
            loss = family.kernel(best, y, trials, **own) - family.kernel(eta, y, trials, **own)
        values = np.sign(values) * np.sqrt(2 * np.maximum(loss, 0))
    return pd.Series(predictor.rows.on_index(values[:, 0]), index=model.index, name="residual")


def _on_link(model: Model, means: Array) -> Array:
    low, high = model.family.support.bounds
    return model.family.link.forward(np.clip(means, low + 1e-15, high - 1e-15))
