"""The frozen `Model` that both fitters start from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from stanglm.arrays import Array, weighted_moments
from stanglm.model import limits
from stanglm.model.aliasing import KeepsAliased
from stanglm.model.blocks import Block
from stanglm.model.expressions import State
from stanglm.model.families import Family
from stanglm.model.formula import Formula
from stanglm.model.groups import Grouping
from stanglm.model.matrices import Encoding
from stanglm.model.observations import Observations
from stanglm.model.series import Series
from stanglm.model.spec import Spec
from stanglm.reading.numbers import NUMBER


@dataclass(frozen=True, eq=False)
class Model:
    spec: Spec
    formula: Formula
    family: Family
    #: The rows and columns used, on the table's index.
    frame: pd.DataFrame
    #: The whole table's index, and which of its rows those are.
    index: pd.Index
    is_used: Array
    observations: Observations
    success: str | None
    categories: tuple[str, ...]
    offset: Array
    X: Array
    fixed: Encoding
    groups: tuple[Grouping, ...]
    blocks: tuple[Block, ...]
    series: Series | None
    #: What scale(), poly() and the like learnt from these rows.
    state: State
    #: How many rows `subset` left out.
    excluded_rows: int = 0
    keeps_aliased: KeepsAliased = False

    @property
    def y(self) -> Array:
        return self.observations.y

    @property
    def trials(self) -> Array:
        return self.observations.trials

    @cached_property
    def counts(self) -> Array:
        """How many single observations each row stands for."""
        return self.trials * self.observations.weights

    @cached_property
    def scores(self) -> Array:
        """Each category as a number: its label if they all are numbers, and otherwise its place from 1."""
        is_numbered = all(map(NUMBER.fullmatch, self.categories))
        return np.array(self.categories, dtype=float) if is_numbered else np.arange(len(self.categories)) + 1.0

    def as_numbers(self, y: Array) -> Array:
        return self.scores[y.astype(np.intp)] if self.categories else y

    @property
    def prior_frame(self) -> tuple[float, float]:
        location, unit = self.family.prior_frame(self.y, self.trials, self.offset, self.observations.weights)
        return location, unit or self.typical_scale

    @property
    def typical_scale(self) -> float:
        scale = self.observations.scale
        return 1.0 if scale is None else float(np.exp(np.average(np.log(scale), weights=self.counts)))

    @property
    def nobs(self) -> int:
        return len(self.y)

    @property
    def dropped_rows(self) -> int:
        """For missing values, or for having no trials or no weight."""
        return len(self.is_used) - self.nobs - self.excluded_rows

    @property
    def aliased(self) -> list[str]:
        varying = [f"{name} by {g.name}" for g in self.groups for encoding in g.encodings for name in encoding.aliased]
        others = [
            f"{name} in {block.name}" for block in self.blocks if block.encoding for name in block.encoding.aliased
        ]
        return [*self.fixed.aliased, *varying, *others]

    @property
    def centre(self) -> Array:
        """What to subtract from each fixed column to centre it. Zeros unless an intercept or thresholds absorb that."""
        for block in self.blocks:
            if block.centre is not None:
                return block.centre
        is_constant = self.fixed.constant_columns
        if not np.all(self.X @ is_constant == 1):
            return np.zeros(self.X.shape[1])
        return np.where(is_constant, 0, weighted_moments(self.X, self.counts)[0])

    def at_beta(self, beta: Array) -> Model:
        """The model whose fixed part is known, and so has become its offset."""
        blocks = [
            b if b.centre is None else replace(b.moved(float(b.centre @ beta)), centre=beta[:0]) for b in self.blocks
        ]
        offset = self.offset + self.X @ beta
        return replace(self, X=self.X[:, :0], fixed=Encoding((), (), ()), offset=offset, blocks=tuple(blocks))

    def subset(self, rows: Array) -> Model:
        """Some of the rows, with the same columns. Groups left without rows go."""
        is_used = np.zeros_like(self.is_used)
        is_used[np.flatnonzero(self.is_used)[rows]] = True
        return replace(
            self,
            frame=self.frame.iloc[rows],
            is_used=is_used,
            observations=self.observations.take(rows),
            offset=self.offset[rows],
            X=self.X[rows],
            groups=tuple(grouping.subset(rows) for grouping in self.groups),
            series=self.series and self.series.take(rows),
        )

    def repeated(self) -> Model:
        """With each weighted row written out as many times as it counts."""
        if not self.observations.is_weighted:
            return self
        limits.check("rows, once repeated by their weights", int(self.observations.weights.sum()), limits.REPEATED_ROWS)
        rows = self.subset(np.repeat(np.arange(self.nobs), self.observations.weights.astype(np.intp)))
        observations = replace(rows.observations, weights=np.ones(rows.nobs))
        return replace(
            rows,
            observations=observations,
            index=rows.frame.index,
            is_used=np.ones(rows.nobs, dtype=bool),
            excluded_rows=0,
        )

    def uncentring(self, centre: Array) -> Array:
        """The matrix that takes the coefficients of X - centre to those of X."""
        return np.eye(len(centre)) - np.outer(self.fixed.constant_columns, centre)
