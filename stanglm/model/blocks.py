"""Named blocks of parameters: all that a model has besides its coefficients and its group effects' covariances.

`Model.blocks` gives their order to the solvers, the samplers, the priors, the labels and saved fits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stanglm.arrays import Array
from stanglm.model.families.links import IDENTITY, Link
from stanglm.model.matrices import Encoding
from stanglm.model.observations import Observations

#: How far beyond the outermost thresholds the open ends are put.
_OPEN_END = 100.0


@dataclass(frozen=True, eq=False)
class Block:
    """Its reported values are `scale.inverse` of its linear values, which are `origin + basis @ inner(free)`.

    The solvers move the free values, which start at zero.
    """

    #: Its key among priors and parameters.
    name: str
    #: Its kind in `tidy`.
    effect: str
    labels: tuple[str, ...]
    #: The family's name for what it gives each row, and the link from its linear values to that.
    keyword: str
    link: Link
    origin: Array
    basis: Array
    #: For a linear predictor.
    encoding: Encoding | None = None
    #: For thresholds: the means of the fixed columns. The solvers' thresholds are those of the centred columns.
    centre: Array | None = None

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def is_single(self) -> bool:
        return self.encoding is None and self.centre is None

    @property
    def scale(self) -> Link:
        return self.link if self.is_single else IDENTITY

    @property
    def is_gap(self) -> Array:
        """Marks the free values that are logs of the gaps between thresholds."""
        return (np.arange(self.size) > 0) & (self.centre is not None)

    def inner(self, free: Array) -> Array:
        inner = free.copy()
        inner[self.is_gap] = np.exp(free[self.is_gap])
        return inner

    def values(self, free: Array, beta: Array) -> Array:
        """(size, draws)"""
        return self.scale.inverse(self.origin[:, None] + self.basis @ self.inner(free) + self.shift(beta))

    def free(self, values: Array, beta: Array) -> Array:
        free = np.linalg.solve(self.basis, self.scale.forward(values) - self.origin[:, None] - self.shift(beta))
        free[self.is_gap] = np.log(free[self.is_gap])
        return free

    def shift(self, beta: Array) -> Array | float:
        return self.centre @ beta if self.centre is not None and self.centre.size else 0.0

    def row_maps(self, observations: Observations) -> dict[str, tuple[Array, Array]]:
        """By keyword: the matrix and offset that take the linear values to each row's, or to one for all."""
        if self.centre is None:
            X = observations.predictors[self.name] if self.encoding else np.ones((1, 1))
            return {self.keyword: (X, np.zeros(1))}
        places, marks = observations.y.astype(np.intp), np.eye(self.size)
        return {
            "lower": (marks[np.maximum(places - 1, 0)], -_OPEN_END * (places == 0)),
            "upper": (marks[np.minimum(places, self.size - 1)], _OPEN_END * (places == self.size)),
        }

    def moved(self, change: float) -> Block:
        """With its start moved along the link."""
        return replace(self, origin=self.origin + change * (self.encoding.constant_columns if self.encoding else 1))


def single_block(name: str, link: Link, start: float) -> Block:
    effect, label = ("ran_pars", "sd__Observation") if name == "sigma" else ("family", name)
    return Block(name, effect, (label,), name, link, link.forward(np.array([start])), np.ones((1, 1)))


def own_keywords(
    blocks: Sequence[Block], own: Mapping[str, Array], observations: Observations, scores: Array | None = None
) -> dict[str, Array]:
    """A family's own parameters, each (rows or 1, draws), from the blocks' reported values.

    With `scores`, thresholds come whole and with those, for a mean of the categories' scores. Otherwise each row gets
    the two around its own category.
    """
    keywords = {}
    for block in (block for block in blocks if block.name != "ar"):
        if block.is_single:
            keywords[block.keyword] = own[block.name]
        elif block.centre is not None and scores is not None:
            keywords |= {"threshold": own[block.name], "scores": scores}
        else:
            for keyword, (X, offset) in block.row_maps(observations).items():
                keywords[keyword] = block.link.inverse(X @ own[block.name] + offset[:, None])
    if observations.scale is not None:
        keywords["sigma"] = keywords.get("sigma", np.ones((1, 1))) * observations.scale[:, None]
    return keywords
