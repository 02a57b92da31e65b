"""Each outermost group's likelihood with all its effects integrated out, for many draws of the other parameters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.mle.design import Design
from stanglm.mle.nest import Nest, NestFactor, rows_matrix, tiers_of
from stanglm.mle.nodes import Nodes, add_nodes, fewest_nodes, is_affordable
from stanglm.mle.quadrature import QuadratureLikelihood, node_count
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.parallel import thread_map

_CELLS = 300_000_000
_FEWEST_DRAWS = 600


def group_log_integrals(
    model: Model, order: list[int], parameters: Parameters, rest: Callable[[Array], Array]
) -> Array:
    """(groups of the last of `order`, draws). `order` lists nested groupings from the inside out.

    `rest` gives the remainder of the linear predictor at the chosen draws. A costly integral uses evenly spaced draws.
    """
    if model.family.has_sigma:
        return _gaussian(model, order, parameters, rest)

    def stacked(draws: Array) -> Design:
        return _stacked(model, order, parameters, draws, rest(draws))

    def integrals(design: Design, nodes: Nodes) -> Array:
        likelihood = QuadratureLikelihood(design, nodes)
        return likelihood.conditional(likelihood.modes(np.eye(design.width), np.zeros(0))).log_integrals

    trial = stacked(parameters.evenly_spaced(3))
    nodes = (1,) * len(order)
    if is_affordable(trial, fewest_nodes(trial)):
        nodes = add_nodes(trial, fewest_nodes(trial), lambda n: integrals(trial, n), _agree)[0]
    count = min(max(_CELLS // (model.nobs * node_count(trial, nodes)), _FEWEST_DRAWS), parameters.count)
    draws, outer = parameters.evenly_spaced(count), model.groups[order[-1]]
    blocks = blocks_of(count, model.nobs * int(np.sqrt(node_count(trial, nodes))), 2**17)
    values = np.concatenate(thread_map(lambda block: integrals(stacked(draws[block]), nodes), blocks))
    constants = np.bincount(outer.codes, model.family.constant(model.y, model.trials))[:, None]
    return values.reshape(count, -1).T + constants


def _agree(coarse: Array, fine: Array) -> bool:
    return bool(np.abs(coarse - fine).mean() < 0.003 and np.abs(coarse - fine).max() < 0.03)


def _gaussian(model: Model, order: list[int], parameters: Parameters, rest: Callable[[Array], Array]) -> Array:
    """Exactly: the residuals' density, raised by what the effects can explain and lowered by their determinant."""
    nest = Nest(tiers_of([(group, model.groups[group], model.groups[group].Z) for group in order]))
    cross_products, outer = nest.cross_products(np.ones(model.nobs)), nest.tiers[-1]
    membership = rows_matrix(np.ones((model.nobs, 1)), outer.codes, outer.size).T

    def integrals(block: slice) -> Array:
        draws = np.arange(block.start, block.stop)
        sigma, root = parameters.sigma[draws], np.zeros((nest.width, nest.width, len(draws)))
        for tier in nest.tiers:
            root[tier.columns, tier.columns] = parameters.roots[tier.group][:, :, draws] / sigma
        residuals = (model.y[:, None] - rest(draws)) / sigma
        factor = NestFactor(nest, cross_products, root)
        totals = np.concatenate([tier.transposed @ residuals for tier in nest.tiers])
        explained = nest.split(factor.whiten(nest.times(root.transpose(1, 0, 2), totals)))
        deviance = membership @ residuals**2 + np.outer(np.bincount(outer.codes), np.log(2 * np.pi * sigma**2))
        for k, (part, pivot) in enumerate(zip(explained, factor.pivots)):
            deviance += nest.up(np.log(pivot) - part**2, k, nest.width - 1)
        return -deviance / 2

    return np.hstack(thread_map(integrals, blocks_of(parameters.count, model.nobs, 2**20)))


def _stacked(model: Model, order: list[int], parameters: Parameters, draws: Array, rest: Array) -> Design:
    """One copy of the data for each draw, rescaled so that the effects are standard normal."""
    groups = []
    for group in order:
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
