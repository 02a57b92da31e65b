"""The group effects' distribution given the data, with all other parameters at their estimates."""

from dataclasses import replace

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.laplace import LaplaceLikelihood
from stanglm.mle.nodes import Nodes, add_nodes, fewest_nodes, is_affordable
from stanglm.mle.quadrature import QuadratureLikelihood
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters

Moments = tuple[tuple[Array, ...], tuple[Array, ...]]


def means_by_quadrature(model: Model, point: Parameters) -> Moments | None:
    """Means and SDs by grouping, each (columns, groups). None where quadrature cannot give them."""
    design = Design(model.at_beta(point.beta[:, 0]), rescales=False)
    if len(design.nests) > 1 or not is_affordable(design, fewest_nodes(design)):
        return None
    root, own = design.root_of(point)[:, :, 0], design.own_of(point)
    modes = LaplaceLikelihood(design).modes(root, own[:, 0], np.zeros(0))

    def moments(nodes: Nodes) -> tuple[Array, list[Array]]:
        likelihood = QuadratureLikelihood(design, nodes)
        conditional = likelihood.conditional(modes)
        products, variances = likelihood.effect_moments(conditional), []
        for tier in design.tiers:
            own, maps = (a[tier.effects].reshape(tier.width, tier.size, -1) for a in (products, conditional.u_map))
            variances.append(np.einsum("ajc,bjc->jab", own, maps) - np.einsum("aj,bj->jab", own[:, :, 0], own[:, :, 0]))
        return products[:, 0], variances

    def agree(coarse: tuple[Array, list[Array]], fine: tuple[Array, list[Array]]) -> bool:
        return all(np.abs(a - b).max() < 2e-4 for a, b in zip([coarse[0], *coarse[1]], [fine[0], *fine[1]]))

    _, (means, variances), is_settled = add_nodes(design, fewest_nodes(design), moments, agree)
    if not is_settled:
        return None
    converted = design.parameters(point.beta[:0], root[:, :, None], own, design.times(root, means)[:, None])
    return tuple(effects[:, :, 0] for effects in converted.effects), design.effect_sds(root, variances)


def log_density(model: Model, point: Parameters, group: int, level: int, column: int, values: Array) -> Array:
    """Of one effect, up to a constant. The others are integrated out by quadrature if nested, or else by Laplace."""
    covariance, grouping = point.covariances[group][:, :, 0], model.groups[group]
    regression = covariance[column] / covariance[column, column]
    # Given this effect, its group's other effects shift by their regression on it, and lose that much freedom.
    slope = np.where(grouping.codes == level, grouping.Z @ regression, 0)
    groups = list(model.groups)
    groups[group] = replace(grouping, Z=grouping.Z - np.outer(slope, np.eye(len(regression))[column]))
    known = replace(model.at_beta(point.beta[:, 0]), groups=tuple(groups))
    bases = [np.eye(len(other.columns)) for other in groups]
    design = Design(known, bases, rescales=False)
    is_nested = len(design.nests) == 1
    if is_nested:
        outermost = design.tiers[-1].codes
        rows = np.flatnonzero(outermost == outermost[grouping.codes == level][0])
        known, slope = known.subset(rows), slope[rows]

    def loglik(value: float, nodes: Nodes) -> float:
        design = Design(replace(known, offset=known.offset + slope * value), bases, rescales=False)
        likelihood = QuadratureLikelihood(design, nodes) if nodes else LaplaceLikelihood(design)
        return likelihood.integral(
            likelihood.modes(design.root_of(point)[:, :, 0], design.own_of(point)[:, 0], np.zeros(0))
        ).value

    design, nodes = Design(known, bases, rescales=False), Nodes()
    if is_nested and is_affordable(design, fewest_nodes(design)):
        middle = values[len(values) // 2]
        nodes = add_nodes(design, fewest_nodes(design), lambda n: loglik(middle, n), lambda a, b: abs(a - b) < 1e-4)[0]
    return np.array([loglik(value, nodes) for value in values]) - values**2 / (2 * covariance[column, column])
