"""The log-density of the priors at some parameters. The group effects' own distribution is no part of it."""

import numpy as np
from scipy import stats

from stanglm.arrays import Array
from stanglm.model.distributions import Distribution
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.priors import CovariancePrior, Priors, VectorPrior


def log_density(prior: Distribution, values: Array) -> Array:
    """Without the constant that cutting it at a bound would add."""
    named = prior.named
    if "rate" in named:
        return stats.gamma.logpdf(values, named.get("shape", 1), scale=1 / named["rate"])
    if "log_scale" in named:
        return stats.lognorm.logpdf(values, named["log_scale"], scale=np.exp(named["log_location"]))
    if not named:
        return np.zeros(np.shape(values))
    freedom = np.inf if prior.name == "normal" else named.get("df", 1)
    return stats.t.logpdf(values, freedom, named["location"], named["scale"])


def log_priors(model: Model, priors: Priors, parameters: Parameters) -> dict[str, Array]:
    """By coefficients, grouping and block: one value for each draw, up to a constant."""
    found = {"b": _of_vector(priors.coefficients, parameters.beta)} if model.fixed.names else {}
    for grouping, prior, basis, root in zip(model.groups, priors.covariances, priors.bases, parameters.roots):
        standard = np.tensordot(np.linalg.inv(basis), root, 1)
        parts = (_of_covariance(prior, block, standard[block]) for block in grouping.blocks)
        found[f"cov_{grouping.name.replace('/', '_')}"] = sum(parts, np.zeros(parameters.count))
    for block in model.blocks:
        found[block.name] = _of_vector(
            priors.own[block.name], parameters.own[block.name] - block.shift(parameters.beta)
        )
    return found


def _of_vector(vector: VectorPrior, values: Array) -> Array:
    return np.sum([log_density(prior.used, row) for prior, row in zip(vector.priors, vector.combinations @ values)], 0)


def _of_covariance(prior: CovariancePrior, block: slice, root: Array) -> Array:
    variances = (root**2).sum(axis=1)
    log_determinant = np.linalg.slogdet(np.einsum("aks,bks->sab", root, root)).logabsdet - np.log(variances).sum(axis=0)
    total = (prior.correlation.used.named["eta"] - 1) * log_determinant
    if not prior.is_decov:
        return total + sum(log_density(each.used, sds) for each, sds in zip(prior.spreads[block], np.sqrt(variances)))
    _, concentration, shape, scale = prior.spreads[0].used.arguments
    total += (concentration - 1) * np.log(variances / variances.sum(axis=0)).sum(axis=0)
    return total + stats.gamma.logpdf(np.sqrt(variances.mean(axis=0)), shape, scale=scale)
