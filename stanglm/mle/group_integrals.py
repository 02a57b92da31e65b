"""Each outermost group's likelihood with all its effects integrated out, for many draws of the other parameters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.mle.chain import Chain, ChainFactor, levels_of, rows_matrix
from stanglm.mle.design import Design
from stanglm.mle.nodes import Nodes, add_nodes, fewest_nodes, is_affordable
from stanglm.mle.quadrature import QuadratureLikelihood, node_count
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.parallel import thread_map

_CELLS = 300_000_000
_FEWEST_DRAWS = 600


def group_log_integrals(model: Model, nest: list[int], parameters: Parameters, rest: Callable[[Array], Array]) -> Array:
    """(groups of the last of `nest`, draws). `nest` lists nested groupings from the inside out.

    `rest` gives the remainder of the linear predictor at the chosen draws. A costly integral uses evenly spaced draws.
    """
    if model.family.has_sigma:
        return _gaussian(model, nest, parameters, rest)

    def stacked(draws: Array) -> Design:
        return _stacked(model, nest, parameters, draws, rest(draws))

    def integrals(design: Design, nodes: Nodes) -> Array:
        likelihood = QuadratureLikelihood(design, nodes)
        return likelihood.conditional(likelihood.modes(np.eye(design.width), np.zeros(0))).log_integrals

    trial = stacked(parameters.evenly_spaced(3))
    nodes = (1,) * len(nest)
    if is_affordable(trial, fewest_nodes(trial)):
        nodes = add_nodes(trial, fewest_nodes(trial), lambda n: integrals(trial, n), _agree)[0]
    count = min(max(_CELLS // (model.nobs * node_count(trial, nodes)), _FEWEST_DRAWS), parameters.count)
    draws, outer = parameters.evenly_spaced(count), model.groups[nest[-1]]
    blocks = blocks_of(count, model.nobs * int(np.sqrt(node_count(trial, nodes))), 2**17)
    values = np.concatenate(thread_map(lambda block: integrals(stacked(draws[block]), nodes), blocks))
    constants = np.bincount(outer.codes, model.family.constant(model.y, model.trials))[:, None]
    return values.reshape(count, -1).T + constants


def _agree(coarse: Array, fine: Array) -> bool:
    return bool(np.abs(coarse - fine).mean() < 0.003 and np.abs(coarse - fine).max() < 0.03)


def _gaussian(model: Model, nest: list[int], parameters: Parameters, rest: Callable[[Array], Array]) -> Array:
    """Exactly: the residuals' density, raised by what the effects can explain and lowered by their determinant."""
    chain = Chain(levels_of([(group, model.groups[group], model.groups[group].Z) for group in nest]))
    cross_products, outer = chain.cross_products(np.ones(model.nobs)), chain.levels[-1]
    membership = rows_matrix(np.ones((model.nobs, 1)), outer.codes, outer.size).T

    def integrals(block: slice) -> Array:
        draws = np.arange(block.start, block.stop)
        sigma, root = parameters.sigma[draws], np.zeros((chain.width, chain.width, len(draws)))
        for level in chain.levels:
            root[level.columns, level.columns] = parameters.roots[level.group][:, :, draws] / sigma
        residuals = (model.y[:, None] - rest(draws)) / sigma
        factor = ChainFactor(chain, cross_products, root)
        totals = np.concatenate([level.transposed @ residuals for level in chain.levels])
        explained = chain.split(factor.whiten(chain.times(root.transpose(1, 0, 2), totals)))
        deviance = membership @ residuals**2 + np.outer(np.bincount(outer.codes), np.log(2 * np.pi * sigma**2))
        for k, (part, pivot) in enumerate(zip(explained, factor.pivots)):
            deviance += chain.up(np.log(pivot) - part**2, k, chain.width - 1)
        return -deviance / 2

    return np.hstack(thread_map(integrals, blocks_of(parameters.count, model.nobs, 2**20)))


def _stacked(model: Model, nest: list[int], parameters: Parameters, draws: Array, rest: Array) -> Design:
    """One copy of the data for each draw, rescaled so that the effects are standard normal."""
    groups = []
    for group in nest:
        grouping = model.groups[group]
        Z = np.einsum("ia,aks->sik", grouping.Z, parameters.roots[group][:, :, draws])
        codes = grouping.codes + grouping.size * np.arange(len(draws))[:, None]
        groups.append(replace(grouping, keys=grouping.keys * len(draws), codes=codes.ravel(), Z=np.vstack(Z)))
    copies = replace(
        model.at_beta(np.zeros(model.X.shape[1])),
        y=np.tile(model.y, len(draws)),
        trials=np.tile(model.trials, len(draws)),
        offset=rest.T.ravel(),
        X=np.empty((rest.size, 0)),
        groups=tuple(groups),
    )
    return Design(copies, [np.eye(len(grouping.columns)) for grouping in groups])
