"""Standard errors and degrees of freedom, from the curvature of the likelihood at the estimate."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from stanglm.arrays import Array
from stanglm.mle.gaussian import GaussianLikelihood
from stanglm.mle.objective import Objective
from stanglm.mle.optimise import Iterate, curvature_at


@dataclass(frozen=True, eq=False)
class Uncertainty:
    #: Of the design's beta.
    beta_covariance: Array
    #: Of Lambda's entries, relative to sigma, and then any log sigma.
    variance_covariance: Array
    #: For each of the model's coefficients. Infinite where the test is a z test.
    freedom: Array
    #: Whether the curvature is that of a maximum, and leaves nothing to gain.
    is_maximum: bool
    #: Whether the likelihood is level along some change in the variance parameters.
    is_flat: bool


def uncertainty(objective: Objective, at: Iterate, separated: Array) -> Uncertainty:
    if isinstance(objective.likelihood, GaussianLikelihood):
        return _by_least_squares(objective, objective.likelihood, at)
    size, coefficients = objective.root_size, at.point.beta.size
    curvature = curvature_at(objective, at, np.zeros((0, 0)), _steps(at.x))
    # The separated directions have no curvature and no finite estimate, and the rest are estimated without them.
    kept = linalg.block_diag(np.eye(size), linalg.null_space(separated.T) if separated.size else np.eye(coefficients))
    covariance, is_maximum, is_flat = _inverse(kept.T @ curvature @ kept, at.gradient @ kept, at.x @ kept)
    covariance = kept @ covariance @ kept.T
    return Uncertainty(
        covariance[size:, size:], covariance[:size, :size], np.full(coefficients, np.inf), is_maximum, is_flat
    )


def _steps(x: Array) -> Array:
    return 1e-5 * np.maximum(np.abs(x), 0.1)


def _by_least_squares(objective: Objective, likelihood: GaussianLikelihood, at: Iterate) -> Uncertainty:
    """Beta's covariance takes the variances as known, as in lme4. Satterthwaite's freedom then allows for them."""
    to_beta, size, has_sigma = likelihood.design.to_beta, objective.root_size, objective.sigma is None
    variances: list[Array] = []

    def unprofiled(x: Array) -> Iterate:
        point = likelihood(objective.root(x), sigma=np.exp(x[size:].sum()))
        variances.append((np.linalg.solve(point.beta_information(), to_beta.T) * to_beta.T).sum(axis=0))
        gradient = np.append(point.root_gradient[objective.pattern], [point.log_sigma_gradient] if has_sigma else [])
        return Iterate(x, point.loglik, gradient, point)

    here = unprofiled(np.append(at.x, [np.log(at.point.sigma)] if has_sigma else []))
    steps = _steps(here.x)
    curvature = curvature_at(unprofiled, here, np.zeros((0, 0)), steps)
    covariance, is_maximum, is_flat = _inverse(curvature, here.gradient, here.x)
    slopes = (np.array(variances[1:]) - variances[0]) / steps[:, None]
    freedom = np.full(len(to_beta), np.inf)
    if has_sigma:
        freedom = 2 * variances[0] ** 2 / np.einsum("ak,ab,bk->k", slopes, covariance, slopes)
    return Uncertainty(np.linalg.inv(at.point.beta_information()), covariance, freedom, is_maximum, is_flat)


def _inverse(curvature: Array, gradient: Array, x: Array) -> tuple[Array, bool, bool]:
    """Level directions are left out: on the boundary, several Lambdas give one covariance."""
    scale = np.sqrt(np.maximum(np.abs(curvature.diagonal()), 1e-3 / np.maximum(x**2, 1)))
    values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
    is_curved = values > 5e-5
    vectors = vectors[:, is_curved] / scale[:, None]
    covariance = (vectors / values[is_curved]) @ vectors.T
    is_maximum = values.min(initial=0) > -1e-2 and gradient @ covariance @ gradient < 1e-4
    return covariance, bool(is_maximum), not is_curved.all()
