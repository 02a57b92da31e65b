"""The evidence that a coefficient is not zero, as the ratio of its prior and posterior densities there."""

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.bayes.mixing import mixing
from stanglm.errors import StanglmError, require_choice
from stanglm.fitting.results import BayesResult
from stanglm.model.distributions import Distribution

#: On each side of zero, for its density to be estimated.
_FEWEST_DRAWS = 10
_BANDWIDTH = 0.5  # in posterior SDs


def bayes_factor(result: BayesResult, term: str) -> pd.Series:
    from stanglm.programs.prior_density import log_density  # scipy.stats is slow to import

    require_choice("coefficient", term, result.model.fixed.names)
    prior, draws = _stated_prior(result, term), result.parameters.beta[result.model.fixed.names.index(term)]
    is_bound = min((draws < 0).sum(), (draws > 0).sum()) < _FEWEST_DRAWS
    posterior = _most_density(draws, result.settings.chains) if is_bound else _density(draws, 0)
    height = float(np.exp(log_density(prior, np.zeros(()))))
    found = {"bayes_factor": height / posterior, "is_lower_bound": bool(is_bound)}
    return pd.Series(found | {"prior_density": height, "posterior_density": posterior}, name=term)


def _stated_prior(result: BayesResult, term: str) -> Distribution:
    place, coefficients = result.model.fixed.names.index(term), result.priors.coefficients
    prior = coefficients.priors[place]
    if prior.unadjusted is not None or prior.used.name == "flat":
        raise StanglmError(
            f"A Bayes factor depends on the prior's width, so it needs one that you chose for {term}, and not a "
            f"default or flat one. Fit again with, say, priors={{{f'b:{term}'!r}: 'normal(0, 0.5)'}}."
        )
    if np.count_nonzero(coefficients.combinations[place]) > 1:
        raise StanglmError(
            f"The prior for {term} is on its value at the predictors' means, so its own density at zero is not known."
        )
    return prior.used


def _density(draws: Array, at: float) -> float:
    """Local likelihood with a quadratic log-density (Loader, 1996), which has no smoothing bias for a normal."""
    spread = min(draws.std(), np.subtract(*np.quantile(draws, [0.75, 0.25])) / 1.34)
    weights = np.exp(-(((draws - at) / (_BANDWIDTH * spread)) ** 2) / 2)
    mean = np.average(draws - at, weights=weights)
    variance = np.average((draws - at - mean) ** 2, weights=weights)
    return float(weights.mean() * np.exp(-(mean**2) / variance / 2) / np.sqrt(2 * np.pi * variance))


def _most_density(draws: Array, chains: int) -> float:
    """A tail falls towards zero, so the density there is below that at any nearer point, and below its mean between."""
    ordered = np.sort(draws * np.sign(np.median(draws)))
    most = _density(ordered, ordered[min(_FEWEST_DRAWS, len(draws) // 2)])
    if ordered[0] > 0:  # by the rule of three, a stretch that no draw fell in holds at most 3 / ESS of the posterior
        most = min(most, 3 / mixing(draws[None], chains)["ess_tail"][0] / ordered[0])
    return most
