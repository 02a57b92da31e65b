"""Log-likelihoods of rows and of groups, by draw, in the forms that importance sampling can leave out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stanglm.analysis.predictor import Block, Predictor, Treatment
from stanglm.mle.group_integrals import group_log_integrals
from stanglm.model.arrays import Array, blocks_of
from stanglm.model.model import Model

SMALL_GROUP = 10
_MOST_NODES = 2000
_REACH = 6

Piece = Callable[[], tuple[Array, Array]]


def row_log_likelihood(model: Model, predictor: Predictor, rows: Block) -> Array:
    """`model` holds the responses of the predictor's rows."""
    y, trials = model.y[rows, None], model.trials[rows, None]
    return model.family.log_likelihood(predictor.linear(rows), y, trials, predictor.parameters.sigma)


def loo_pieces(model: Model, predictor: Predictor) -> list[Piece]:
    """Each piece gives some rows and their log-likelihoods.

    One row of a small group moves that group's effect too far for importance sampling. There the first effect of the
    innermost grouping is integrated out, which gives the row's likelihood given the rest of its group.
    """
    pieces: list[Piece] = []
    is_plain, count = np.ones(model.nobs, dtype=bool), predictor.parameters.count
    if model.groups:
        integrator = _Integrator(model, predictor)
        for rows, spacing in integrator.batches():
            is_plain[rows] = False
            for block in blocks_of(len(rows), rows.shape[1] * count, 2**15):
                pieces.append(lambda r=rows[block], h=spacing: (r.ravel(), integrator.leave_each_out(r, h)))  # type: ignore[misc]
    plain = np.flatnonzero(is_plain)
    for block in blocks_of(len(plain), count, 2**16):
        pieces.append(lambda r=plain[block]: (r, row_log_likelihood(model, predictor, r)))  # type: ignore[misc]
    return pieces


class _Integrator:
    def __init__(self, model: Model, predictor: Predictor) -> None:
        self.model, self.predictor = model, predictor
        group = max(range(len(model.groups)), key=lambda position: model.groups[position].size)
        self.grouping, self.effects = model.groups[group], predictor.parameters.effects[group]
        # The first effect is normal given its group's others, with a row of the precision as its coefficients.
        inverse = np.linalg.inv(predictor.parameters.roots[group].transpose(2, 0, 1))
        precision = np.einsum("ska,sk->as", inverse, inverse[:, :, 0])
        self.sd, self.to_residual = 1 / np.sqrt(precision[0]), precision / precision[0]

    def batches(self) -> list[tuple[Array, float]]:
        """Rows (groups, rows of each) that share a size and a grid spacing."""
        model, codes, z, parameters = self.model, self.grouping.codes, self.grouping.Z[:, 0], self.predictor.parameters
        some = parameters.select(np.linspace(0, parameters.count - 1, 16).astype(int))
        eta = Predictor(model, some, self.predictor.rows, self.predictor.treatment, None).linear(slice(None))
        weights = model.family.derivatives(eta, model.y[:, None], model.trials[:, None])[1].max(axis=1)
        sd, sizes, reach = (
            np.quantile(self.sd / parameters.sigma, 0.99),
            np.bincount(codes),
            np.zeros(self.grouping.size),
        )
        np.maximum.at(reach, codes, np.abs(z))
        finest = np.maximum(
            np.sqrt(1 + sd**2 * np.bincount(codes, weights * z**2)), sd * reach / model.family.smoothness
        )
        steps = np.ceil(3 * np.log2(np.maximum(finest / 1.5, 1)))
        order, starts, found = np.argsort(codes, kind="stable"), np.cumsum(sizes) - sizes, []
        for size, step in np.unique(np.column_stack([sizes, steps])[sizes <= SMALL_GROUP], axis=0):
            if 2 * _REACH * 2 ** (step / 3) <= _MOST_NODES:
                groups = np.flatnonzero((sizes == size) & (steps == step))
                found.append((order[starts[groups, None] + np.arange(int(size))], 2 ** (-step / 3)))
        return found

    def leave_each_out(self, rows: Array, spacing: float) -> Array:
        model, family, sigma = self.model, self.model.family, self.predictor.parameters.sigma
        y, trials, z = (values[rows, None] for values in (model.y, model.trials, self.grouping.Z[:, 0]))
        eta = self.predictor.linear(rows.ravel()).reshape(*rows.shape, -1)
        residual = np.einsum("ajs,as->js", self.effects[:, self.grouping.codes[rows[:, 0]]], self.to_residual)
        # Sums are kept relative to their terms at the draw's own effect, which is never far out in their tails.
        constant = family.log_likelihood(eta, y, trials, sigma)
        y, eta, slope = y / sigma, eta / sigma, z * self.sd / sigma
        at_draw, own = family.kernel(eta, y, trials), residual / self.sd
        whole, without = np.zeros(own.shape), np.zeros(eta.shape)
        for node in np.arange(-np.ceil(_REACH / spacing), np.ceil(_REACH / spacing) + 1) * spacing:
            terms = family.kernel(eta + slope * (node - own)[:, None], y, trials) - at_draw
            total = terms.sum(axis=1) + (own**2 - node**2) / 2
            whole += np.exp(total)
            without += np.exp(np.minimum(total[:, None] - terms, 700))
        return (constant + np.log(whole[:, None] / without)).reshape(rows.size, -1)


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
