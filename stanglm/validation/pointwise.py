"""Log-likelihoods of rows and of groups, by draw, in the forms that importance sampling can leave out."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.mle.group_integrals import group_log_integrals, linear_response
from stanglm.model.blocks import own_keywords
from stanglm.model.model import Model
from stanglm.prediction.predictor import Block, Predictor, Treatment

SMALL_GROUP = 10
_MOST_NODES = 2000
_REACH = 6

#: Rows, and the function that gives their log-likelihoods.
Piece = tuple[Array, Callable[[Array], Array]]


def row_log_likelihood(model: Model, predictor: Predictor, rows: Block) -> Array:
    """`model` holds the responses of the predictor's rows."""
    y, trials = model.y[rows, None], model.trials[rows, None]
    return model.family.log_likelihood(predictor.linear(rows), y, trials, **_own(model, predictor, rows))


def _own(model: Model, predictor: Predictor, rows: Block) -> dict[str, Array]:
    return own_keywords(model.blocks, predictor.parameters.own, model.observations.take(rows))


def series_log_likelihood(model: Model, predictor: Predictor, rows: Array, is_known: Array) -> Array:
    """Of rows with correlated residuals, given the known rows. Only the nearest on each side matters."""
    assert model.series
    return _between_neighbours(model, predictor, model.series.neighbours(is_known), rows)


def _between_neighbours(
    model: Model, predictor: Predictor, neighbours: list[tuple[Array, Array]], rows: Array
) -> Array:
    rows, y, precision, pull = rows.ravel(), linear_response(model)[:, None], np.ones(1), np.zeros(1)
    for nearest, steps in ((nearest[rows], steps[rows, None]) for nearest, steps in neighbours):
        carried = predictor.parameters.own["ar"] ** steps * (steps > 0)
        residuals = (y[nearest] - predictor.linear(nearest)) / _own(model, predictor, nearest)["sigma"]
        precision, pull = precision + carried**2 / (1 - carried**2), pull + carried * residuals / (1 - carried**2)
    sigma = _own(model, predictor, rows)["sigma"]
    eta = predictor.linear(rows) + sigma * pull / precision
    return model.family.log_likelihood(eta, model.y[rows, None], np.ones(1), sigma=sigma / np.sqrt(precision))


def loo_pieces(model: Model, predictor: Predictor) -> list[Piece]:
    """One row of a small group moves that group's effects too far for importance sampling. There the innermost effects
    are integrated out, which gives the row's likelihood given the rest of its group.
    """
    batches: list[Piece] = []
    if model.series:
        neighbours = model.series.neighbours(np.ones(model.nobs, dtype=bool))
        batches = [(np.arange(model.nobs)[:, None], partial(_between_neighbours, model, predictor, neighbours))]
    elif model.groups:
        group = max(range(len(model.groups)), key=lambda position: model.groups[position].size)
        batches = (_Normal if model.family.is_least_squares and not model.observations.is_weighted else _OnGrid)(
            model, predictor, group
        ).batches()
    is_plain = np.ones(model.nobs, dtype=bool)
    for rows, _ in batches:
        is_plain[rows] = False
    batches.append((np.flatnonzero(is_plain)[:, None], lambda rows: row_log_likelihood(model, predictor, rows.ravel())))
    return [
        (rows[block], function)
        for rows, function in batches
        for block in blocks_of(len(rows), rows.shape[1] * predictor.parameters.count, 2**15)
    ]


class _SmallGroups:
    def __init__(self, model: Model, predictor: Predictor, group: int) -> None:
        self.model, self.predictor, self.grouping = model, predictor, model.groups[group]
        self.root, self.effects = predictor.parameters.roots[group], predictor.parameters.effects[group]

    def rows_by(self, kinds: Array) -> Iterator[tuple[Array, int]]:
        """Rows (groups, rows of each) of the small groups that share a size and a kind."""
        sizes, order = np.bincount(self.grouping.codes), np.argsort(self.grouping.codes, kind="stable")
        starts = np.cumsum(sizes) - sizes
        for size, kind in np.unique(np.column_stack([sizes, kinds])[sizes <= SMALL_GROUP], axis=0):
            yield order[starts[(sizes == size) & (kinds == kind), None] + np.arange(size)], kind

    def own(self, rows: Array) -> dict[str, Array]:
        """Each (groups, rows, draws)."""
        keywords = _own(self.model, self.predictor, rows.ravel())
        return {
            name: values.reshape(*rows.shape, -1) if len(values) > 1 else values for name, values in keywords.items()
        }

    def linear(self, rows: Array) -> tuple[Array, Array]:
        """The linear predictor (groups, rows, draws), and the groups' effects (columns, groups, draws)."""
        eta = self.predictor.linear(rows.ravel()).reshape(*rows.shape, -1)
        return eta, self.effects[:, self.grouping.codes[rows[:, 0]]]


class _Normal(_SmallGroups):
    """All of a group's effects, exactly."""

    @cached_property
    def y(self) -> Array:
        return linear_response(self.model)

    def batches(self) -> list[Piece]:
        return [(rows, self.leave_each_out) for rows, _ in self.rows_by(np.zeros(self.grouping.size, dtype=int))]

    def leave_each_out(self, rows: Array) -> Array:
        (eta, effects), Z, sigma = self.linear(rows), self.grouping.Z[rows], self.own(rows)["sigma"]
        residuals = (self.y[rows, None] - eta + np.einsum("jia,ajs->jis", Z, effects)) / sigma
        # The rows' precision is I - sum(v v'), with one v for each column of Z Lambda / sigma (Sherman and Morrison).
        directions: list[Array] = []
        for column in np.einsum("jia,aks->kjis", Z, self.root) / sigma:
            solved = column - sum(v * (v * column).sum(axis=1, keepdims=True) for v in directions)
            directions.append(solved / np.sqrt(1 + (column * solved).sum(axis=1, keepdims=True)))
        precision = 1 - sum(v**2 for v in directions)
        solved = residuals - sum(v * (v * residuals).sum(axis=1, keepdims=True) for v in directions)
        constants = self.model.family.constant(self.model.y[rows, None], np.ones(1), sigma=sigma)
        return (constants + (np.log(precision) - solved**2 / precision) / 2).reshape(rows.size, -1)


class _OnGrid(_SmallGroups):
    """A group's first effect, given its others, by the trapezoid rule."""

    def __init__(self, model: Model, predictor: Predictor, group: int) -> None:
        super().__init__(model, predictor, group)
        inverse = np.linalg.inv(self.root.transpose(2, 0, 1))
        precision = np.einsum("ska,sk->as", inverse, inverse[:, :, 0])
        self.sd, self.to_standard = 1 / np.sqrt(precision[0]), precision / np.sqrt(precision[0])

    def batches(self) -> list[Piece]:
        """The nodes are closer where a group's likelihood is sharper."""
        model, codes, z, predictor = self.model, self.grouping.codes, self.grouping.Z[:, 0], self.predictor
        some = predictor.parameters.select(predictor.parameters.evenly_spaced(16))
        eta, own = predictor.at(some).linear(slice(None)), _own(model, predictor.at(some), slice(None))
        weights = np.abs(model.family.derivatives(eta, model.y[:, None], model.trials[:, None], **own)[1]).max(axis=1)
        # A likelihood that is not concave can be sharper elsewhere than at these draws.
        weights *= model.observations.weights * (1 if model.family.is_log_concave else 3)
        sd, reach = np.quantile(self.sd, 0.99), np.zeros(self.grouping.size)
        np.maximum.at(reach, codes, np.abs(z))
        sharpness = np.sqrt(1 + sd**2 * np.bincount(codes, weights * z**2))
        nodes_per_sd = np.maximum(np.maximum(sharpness, sd * reach / model.family.link.smoothness) / 1.5, 1)
        return [
            (rows, partial(self.leave_each_out, spacing=2 ** (-step / 3)))
            for rows, step in self.rows_by(np.ceil(3 * np.log2(nodes_per_sd)).astype(int))
            if 2 * _REACH * 2 ** (step / 3) <= _MOST_NODES
        ]

    def leave_each_out(self, rows: Array, spacing: float) -> Array:
        family, (eta, effects) = self.model.family, self.linear(rows)
        y, trials, z = (values[rows, None] for values in (self.model.y, self.model.trials, self.grouping.Z[:, 0]))
        # Sums are kept relative to their terms at the draw's own effect, which is never far out in their tails.
        own, keywords = np.einsum("ajs,as->js", effects, self.to_standard), self.own(rows)
        at_draw, slope = family.kernel(eta, y, trials, **keywords), z * self.sd
        copies = self.model.observations.weights[rows, None] if self.model.observations.is_weighted else None
        whole, without = np.zeros(own.shape), np.zeros(eta.shape)
        for node in np.arange(-np.ceil(_REACH / spacing), np.ceil(_REACH / spacing) + 1) * spacing:
            terms = family.kernel(eta + slope * (node - own)[:, None], y, trials, **keywords) - at_draw
            total = (terms if copies is None else copies * terms).sum(axis=1) + (own**2 - node**2) / 2
            whole += np.exp(total)
            without += np.exp(np.minimum(total[:, None] - terms, 700))
        return (at_draw + family.constant(y, trials, **keywords) + np.log(whole[:, None] / without)).reshape(
            rows.size, -1
        )


def group_log_likelihood(model: Model, predictor: Predictor, group: int) -> Array:
    """(groups, draws), with each group's own effects, and those nested in it, integrated out."""
    nest = [group]
    for other in sorted(range(len(model.groups)), key=lambda position: model.groups[position].size):
        if other not in nest and model.groups[other].parents(model.groups[nest[0]]) is not None:
            nest.insert(0, other)
    own = tuple(() if position in nest else columns for position, columns in enumerate(predictor.treatment.own))
    parameters, treatment = predictor.parameters, replace(Treatment.of(model), own=own)

    def rest(draws: Array) -> Array:
        # Seeding by the block keeps any new outer group's effects independent between blocks of draws.
        seed = (predictor.seed or 0) + int(draws[0])
        return Predictor(predictor.model, parameters.select(draws), predictor.rows, treatment, seed).linear(slice(None))

    return group_log_integrals(model, nest, parameters, rest)
