"""Independent draws from the priors, which need no sampler."""

import numpy as np
from scipy import special

from stanglm.arrays import Array
from stanglm.model.distributions import Distribution
from stanglm.model.groups import Grouping
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.priors import CovariancePrior, Priors
from stanglm.programs.coordinates import correlation_root, lkj_powers


def draw_from_priors(model: Model, priors: Priors, count: int, random: np.random.Generator) -> Parameters:
    centred = np.array([_draw(prior.used, (count,), random) for prior in priors.coefficients]).reshape(-1, count)
    roots = [
        np.tensordot(basis, _root(grouping, prior, count, random), 1)
        for grouping, prior, basis in zip(model.groups, priors.covariances, priors.bases)
    ]
    effects = [
        np.einsum("aks,kjs->ajs", root, random.standard_normal((len(root), grouping.size, count)))
        for grouping, root in zip(model.groups, roots)
    ]
    sigma = _draw(priors.sigma.used, (count,), random, positive=True) if priors.sigma else np.ones(count)
    return Parameters(np.linalg.solve(priors.combinations, centred), tuple(roots), sigma, tuple(effects))


def _draw(prior: Distribution, shape: tuple[int, ...], random: np.random.Generator, positive: bool = False) -> Array:
    named = prior.named
    if "rate" in named:
        return random.gamma(named.get("shape", 1), 1 / named["rate"], shape)
    freedom = np.inf if prior.name == "normal" else named.get("df", 1)
    above_zero = special.stdtr(freedom, named["location"] / named["scale"]) if positive else 1
    return named["location"] - named["scale"] * special.stdtrit(freedom, above_zero * (1 - random.random(shape)))


def _root(grouping: Grouping, prior: CovariancePrior, count: int, random: np.random.Generator) -> Array:
    root = np.zeros((len(grouping.columns), len(grouping.columns), count))
    for block in grouping.blocks:
        width = block.stop - block.start
        if prior.is_decov:
            _, concentration, shape, scale = prior.spread.used.arguments
            shares = random.dirichlet([concentration] * width, count).T
            sds = random.gamma(shape, scale, count) * np.sqrt(width * shares)
        else:
            sds = _draw(prior.spread.used, (width, count), random, positive=True)
        powers, partials = lkj_powers(width, prior.correlation.used.named["eta"]), np.zeros((width, width, count))
        shapes = np.repeat(powers[powers > 0, None], count, axis=1)
        partials[powers > 0] = (2 * random.beta(shapes, shapes) - 1) * (1 - 1e-15)
        root[block, block] = sds[:, None] * correlation_root(partials)
    return root
