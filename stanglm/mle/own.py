"""A model's blocks as the one vector, `own`, that the solvers move."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from stanglm.arrays import Array, slices
from stanglm.model.families import Family
from stanglm.model.families.links import LOG, Link
from stanglm.model.model import Model
from stanglm.model.observations import RowLikelihood

_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class RowMap:
    """One of the family's parameters is `link.inverse(matrix @ inner + offset)`, for each row or once for all."""

    matrix: Array
    offset: Array
    link: Link


class OwnParameters:
    """`family` and `y` are a design's. So is sigma, which is measured in `unit`s and starts at 1 for a typical row."""

    def __init__(self, model: Model, family: Family, y: Array, unit: float) -> None:
        self.model, self.family, self.y, self.unit = model, family, y, unit
        change = np.log(unit / model.typical_scale)
        self.blocks = [block.moved(change) if block.keyword == "sigma" else block for block in model.blocks]
        self.places = dict(zip((block.name for block in self.blocks), slices([block.size for block in self.blocks])))
        self.size = sum(block.size for block in self.blocks)
        self.is_gap = np.concatenate([np.zeros(0, dtype=bool), *(block.is_gap for block in self.blocks)])
        names = [own.name for own in family.own if own.at_infinity]
        #: The places of parameters whose likelihood is level at infinity, and the free values at which they are 1.
        self.may_level_off = {
            self.places[block.name].start: -float(block.origin[0] / block.basis[0, 0])
            for block in self.blocks
            if block.is_single and block.name in names
        }
        #: Whether `own` begins with log sigma, and Lambda is relative to sigma.
        self.is_relative = family.is_least_squares and "sigma" in self.places
        self.weights = model.observations.weights if model.observations.is_weighted else None

    def sigma(self, own: Array) -> Array:
        """What Lambda is relative to."""
        return np.exp(own[: int(self.is_relative)].sum(axis=0))

    def values(self, own: Array, beta: Array) -> dict[str, Array]:
        """In the model's units, which are `beta`'s too."""
        return {block.name: block.values(own[self.places[block.name]], beta) for block in self.blocks}

    def free(self, values: Mapping[str, Array], beta: Array) -> Array:
        return np.vstack([beta[:0], *(block.free(values[block.name], beta) for block in self.blocks)])

    @cached_property
    def row_maps(self) -> dict[str, RowMap]:
        observations, maps = self.model.observations, {}
        for block in (block for block in self.blocks if block.name != "ar"):
            for keyword, (X, offset) in block.row_maps(observations).items():
                matrix = np.zeros((len(X), self.size))
                matrix[:, self.places[block.name]] = X @ block.basis
                maps[keyword] = RowMap(matrix, offset + X @ block.origin, block.link)
        if "sigma" in maps or observations.scale is not None:
            sigma = maps.get("sigma", RowMap(np.zeros((1, self.size)), np.zeros(1), LOG))
            scale = 1 if observations.scale is None else observations.scale
            maps["sigma"] = RowMap(sigma.matrix, sigma.offset + np.log(scale / self.unit), LOG)
        return maps

    def _inner(self, own: Array) -> Array:
        return np.where(self.is_gap, np.exp(own * self.is_gap), own)

    def rows(self, own: Array, rows: Array | slice = slice(None)) -> RowLikelihood:
        """If `own` has a column for each draw, the likelihood takes an eta with a row for each."""
        keywords, inner = {}, self._inner(own.T)
        for name, m in self.row_maps.items():
            matrix, offset = (part[rows] if len(part) > 1 else part for part in (m.matrix, m.offset))
            keywords[name] = m.link.inverse(inner @ matrix.T + offset)
        weights = None if self.weights is None else self.weights[rows]
        return RowLikelihood(self.family, self.y[rows], self.model.trials[rows], weights, keywords)

    def row_gradients(self, own: Array, function: Callable[[RowLikelihood], Array]) -> Array:
        """(rows, own): of a function that gives each row a value from that row's parameters.

        Central differences in those are exact to about 1e-9, so a family need not supply these derivatives.
        """
        rows, inner, gradients = self.rows(own), self._inner(own), np.zeros((len(self.y), self.size))
        for name, m in self.row_maps.items():
            if m.matrix.any():
                moved = (m.link.inverse(m.matrix @ inner + m.offset + step) for step in (_STEP, -_STEP))
                above, below = (function(rows.with_own(name, values)) for values in moved)
                gradients += ((above - below) / (2 * _STEP))[:, None] * m.matrix
        return gradients * np.where(self.is_gap, inner, 1)

    def correlation(self, own: Array) -> Array:
        return self.blocks[-1].values(own[-1:, None], own[:0])[0]

    def precision(self, own: Array) -> tuple[Array | sparse.csr_array, float]:
        """Of normal residuals, relative to sigma, and the log-determinant of that of the rows written out."""
        sigmas = self.rows(own * (np.arange(self.size) >= self.is_relative)).own["sigma"]
        counts = self.model.observations.weights
        weights, log_determinant = counts / sigmas**2, -2 * float((counts * np.log(sigmas)).sum())
        if self.model.series is None:
            return weights, log_determinant
        whitening = self.model.series.whitening(self.correlation(own)[0])
        scaled = whitening @ sparse.diags_array(np.sqrt(weights))
        return (scaled.T @ scaled).tocsr(), log_determinant + 2 * float(np.log(whitening.diagonal()).sum())
