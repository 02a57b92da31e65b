"""Each outermost group's likelihood with all its effects integrated out, for many draws of the other parameters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.errors import StanglmError
from stanglm.mle.design import Design
from stanglm.mle.nest import Nest, NestFactor, rows_matrix, tiers_of
from stanglm.mle.nodes import Nodes, add_nodes, fewest_nodes, is_affordable
from stanglm.mle.quadrature import QuadratureLikelihood, node_count
from stanglm.model.blocks import own_keywords
from stanglm.model.model import Model
from stanglm.model.observations import RowLikelihood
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
    if model.series and not model.series.lies_within(model.groups[order[0]].codes):
        raise StanglmError(
            f"The series of ar() run across the groups of {model.groups[order[0]].name}, "
            "so those cannot be left out one by one."
        )
    if model.family.is_least_squares and not model.series and "dispersion" not in parameters.own:
        return _gaussian(model, order, parameters, rest)

    def stacked(draws: Array) -> _Stack:
        return _Stack(model, order, parameters.select(draws), rest(draws))

    trial = stacked(parameters.evenly_spaced(3))
    nodes = (1,) * len(order)
    if not model.family.is_least_squares and is_affordable(trial.design, fewest_nodes(trial.design)):
        nodes = add_nodes(trial.design, fewest_nodes(trial.design), trial.log_integrals, _agree)[0]
    count = min(max(_CELLS // (model.nobs * node_count(trial.design, nodes)), _FEWEST_DRAWS), parameters.count)
    draws = parameters.evenly_spaced(count)
    blocks = blocks_of(count, model.nobs * int(np.sqrt(node_count(trial.design, nodes))), 2**17)
    parts = thread_map(lambda block: stacked(draws[block]).log_integrals(nodes), blocks, progress="Integrating")
    return np.concatenate(parts).reshape(count, -1).T


def _agree(coarse: Array, fine: Array) -> bool:
    return bool(np.abs(coarse - fine).mean() < 0.003 and np.abs(coarse - fine).max() < 0.03)


def _gaussian(model: Model, order: list[int], parameters: Parameters, rest: Callable[[Array], Array]) -> Array:
    """Exactly: the residuals' density, raised by what the effects can explain and lowered by their determinant."""
    nest = Nest(tiers_of([(group, model.groups[group], model.groups[group].Z) for group in order]))
    observations, outer = model.observations, nest.tiers[-1]
    scale = np.ones(model.nobs) if observations.scale is None else observations.scale
    weights, y = observations.weights / scale**2, linear_response(model)
    cross_products, membership = (
        nest.cross_products(weights),
        rows_matrix(np.ones((model.nobs, 1)), outer.codes, outer.size).T,
    )
    constants = membership @ (observations.weights * model.family.constant(model.y, model.trials, sigma=scale))
    sigmas = parameters.own.get("sigma", np.ones((1, parameters.count)))[0]

    def integrals(block: slice) -> Array:
        draws = np.arange(block.start, block.stop)
        sigma, root = sigmas[draws], np.zeros((nest.width, nest.width, len(draws)))
        for tier in nest.tiers:
            root[tier.columns, tier.columns] = parameters.roots[tier.group][:, :, draws] / sigma
        residuals = (y[:, None] - rest(draws)) / sigma
        factor = NestFactor(nest, cross_products, root)
        totals = np.concatenate([tier.transposed @ (weights[:, None] * residuals) for tier in nest.tiers])
        explained = nest.split(factor.whiten(nest.times(root.transpose(1, 0, 2), totals)))
        deviance = membership @ (weights[:, None] * residuals**2) + np.outer(
            membership @ observations.weights, np.log(sigma**2)
        )
        for k, (part, pivot) in enumerate(zip(explained, factor.pivots)):
            deviance += nest.up(np.log(pivot) - part**2, k, nest.width - 1)
        return constants[:, None] - deviance / 2

    return np.hstack(thread_map(integrals, blocks_of(parameters.count, model.nobs, 2**20)))


class _Stack:
    """One copy of the data for each draw, rescaled so that the effects are standard normal."""

    def __init__(self, model: Model, order: list[int], parameters: Parameters, rest: Array) -> None:
        count, observations = parameters.count, model.observations
        own = own_keywords(model.blocks, parameters.own, observations)
        constants = model.family.constant(model.y[:, None], model.trials[:, None], **own) + np.zeros(rest.shape)
        columns = [np.einsum("ia,aks->kis", model.groups[group].Z, parameters.roots[group]) for group in order]
        y = linear_response(model)[:, None] if model.family.is_least_squares else model.y[:, None]
        if series := model.series:  # whitened, its rows are independent
            carried, sigma = series.carried(parameters.own["ar"][0]), own["sigma"]

            def whitened(values: Array) -> Array:
                scaled = values / sigma
                return (scaled - carried * scaled[..., series.previous, :]) / np.sqrt(1 - carried**2)

            y, rest, columns, own = (
                whitened(y),
                whitened(rest),
                list(map(whitened, columns)),
                {"sigma": np.ones((1, 1))},
            )
            constants -= np.log1p(-(carried**2)) / 2

        def flat(values: Array) -> Array:
            return np.broadcast_to(values, rest.shape).T.ravel()

        groups = []
        for grouping, Z in zip((model.groups[group] for group in order), columns):
            codes = flat(grouping.codes[:, None] + grouping.size * np.arange(count))
            groups.append(
                replace(grouping, keys=grouping.keys * count, codes=codes, Z=np.column_stack(list(map(flat, Z))))
            )
        copies = observations.take(np.tile(np.arange(model.nobs), count))
        stack = replace(
            model.at_beta(np.zeros(model.X.shape[1])),
            observations=copies,
            offset=flat(rest),
            X=np.empty((rest.size, 0)),
            groups=tuple(groups),
            blocks=(),
            series=None,
        )
        self.design = Design(stack, [np.eye(len(grouping.columns)) for grouping in groups], rescales=False)
        keywords = {name: flat(values) for name, values in own.items()}
        self.rows = RowLikelihood(self.design.family, flat(y), copies.trials, self.design.own.weights, keywords)
        self.constants = np.bincount(groups[-1].codes, flat(constants) * copies.weights)

    def log_integrals(self, nodes: Nodes) -> Array:
        likelihood = QuadratureLikelihood(self.design, nodes)
        modes = likelihood.modes_of(self.rows, np.eye(self.design.width), np.zeros(0))
        return likelihood.conditional(modes).log_integrals + self.constants


def linear_response(model: Model) -> Array:
    """Of a least-squares family, on the scale of its linear predictor."""
    assert model.family.to_linear
    return model.family.to_linear(model.y)
