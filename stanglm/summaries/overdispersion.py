"""Whether counts vary more than a family with no dispersion of its own allows."""

import numpy as np

from stanglm.fitting.results import Result
from stanglm.model.rows import fitted_rows
from stanglm.prediction.predictor import Predictor, Treatment

_SMALLEST_RATIO = 1.2
_SMALLEST_Z = 3.5


def overdispersion(result: Result) -> float | None:
    """Pearson's statistic over its degrees of freedom, if that is clearly above 1."""
    model, family, weights = result.model, result.model.family, result.model.observations.weights
    if family.remedy is None or (family.support.has_successes and model.trials.max() == 1):
        return None
    point = result.parameters.mean()
    eta = Predictor(model, point, fitted_rows(model), Treatment.of(model), None).linear(slice(None))[:, 0]
    variances = np.maximum(model.trials * family.variance(eta, model.trials), 1e-12)
    # The square of a residual is noisy where few events are expected, so those rows count for less.
    trust = weights * variances / (variances + 0.5)
    squares = (model.y - model.trials * family.mean(eta)) ** 2 / variances
    spent = float(model.X.shape[1])
    for grouping, covariance in zip(model.groups, point.covariances):
        for z, variance in zip(grouping.Z.T, covariance[:, :, 0].diagonal()):
            information = variance * np.bincount(
                grouping.codes, weights * family.derivatives(eta, model.y, model.trials)[1] * z**2
            )
            spent += (information / (1 + information)).sum()
    expected = trust.sum() * max(1 - spent / weights.sum(), 0.5)
    error = np.sqrt((trust**2 / weights * (2 + 1 / variances)).sum())
    ratio = float(trust @ squares / expected)
    return ratio if ratio > _SMALLEST_RATIO and (ratio - 1) * expected > _SMALLEST_Z * error else None
