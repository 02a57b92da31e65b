"""Independent draws from the priors, which need no sampler."""

import numpy as np
from scipy import special

from stanglm.arrays import Array
from stanglm.model.blocks import Block
from stanglm.model.distributions import Distribution
from stanglm.model.families.links import LOG
from stanglm.model.groups import Grouping
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.priors import CovariancePrior, Priors, VectorPrior
from stanglm.programs.coordinates import correlation_root, lkj_powers


def draw_from_priors(model: Model, priors: Priors, count: int, random: np.random.Generator) -> Parameters:
    beta = _vector(priors.coefficients, count, random)
    roots = [
        np.tensordot(basis, _root(grouping, prior, count, random), 1)
        for grouping, prior, basis in zip(model.groups, priors.covariances, priors.bases)
    ]
    effects = [
        np.einsum("aks,kjs->ajs", root, random.standard_normal((len(root), grouping.size, count)))
        for grouping, root in zip(model.groups, roots)
    ]
    own = {block.name: _block(block, priors.own[block.name], beta, random) for block in model.blocks}
    return Parameters(beta, tuple(roots), own, tuple(effects))


def _vector(prior: VectorPrior, count: int, random: np.random.Generator) -> Array:
    return np.linalg.solve(
        prior.combinations, np.array([_draw(each.used, (count,), random) for each in prior.priors]).reshape(-1, count)
    )


def _block(block: Block, prior: VectorPrior, beta: Array, random: np.random.Generator) -> Array:
    if block.is_single:
        return _draw(prior.priors[0].used, (1, beta.shape[1]), random, (0, np.inf) if block.scale is LOG else (-1, 1))
    values = _vector(prior, beta.shape[1], random)
    return values if block.centre is None else np.sort(values, axis=0) + block.shift(beta)


def _draw(
    prior: Distribution,
    shape: tuple[int, ...],
    random: np.random.Generator,
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> Array:
    named = prior.named
    if "rate" in named:
        return random.gamma(named.get("shape", 1), 1 / named["rate"], shape)
    if "log_scale" in named:
        return random.lognormal(named["log_location"], named["log_scale"], shape)
    if not named:
        return random.uniform(*bounds, shape)
    freedom = np.inf if prior.name == "normal" else named.get("df", 1)
    above_low, above_high = special.stdtr(freedom, (named["location"] - np.array(bounds)) / named["scale"])
    shares = above_high + (above_low - above_high) * (1 - random.random(shape))
    return named["location"] - named["scale"] * special.stdtrit(freedom, shares)


def _root(grouping: Grouping, prior: CovariancePrior, count: int, random: np.random.Generator) -> Array:
    root = np.zeros((len(grouping.columns), len(grouping.columns), count))
    for block in grouping.blocks:
        width = block.stop - block.start
        if prior.is_decov:
            _, concentration, shape, scale = prior.spreads[0].used.arguments
            shares = random.dirichlet([concentration] * width, count).T
            sds = random.gamma(shape, scale, count) * np.sqrt(width * shares)
        else:
            sds = np.array([_draw(spread.used, (count,), random, (0, np.inf)) for spread in prior.spreads[block]])
        powers, partials = lkj_powers(width, prior.correlation.used.named["eta"]), np.zeros((width, width, count))
        shapes = np.repeat(powers[powers > 0, None], count, axis=1)
        partials[powers > 0] = (2 * random.beta(shapes, shapes) - 1) * (1 - 1e-15)
        root[block, block] = sds[:, None] * correlation_root(partials)
    return root
