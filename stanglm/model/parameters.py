"""Values of a model's parameters, in the data's own units."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array


@dataclass(frozen=True, eq=False)
class Parameters:
    """Every array ends in an axis of draws, chain after chain. A point estimate is one draw."""

    #: (columns of X, draws)
    beta: Array
    #: By grouping: a square root of the effects' covariance, (columns, columns, draws).
    roots: tuple[Array, ...]
    #: By block: (its labels, draws).
    own: Mapping[str, Array]
    #: By grouping: (columns, groups, draws).
    effects: tuple[Array, ...]

    @property
    def count(self) -> int:
        return self.beta.shape[1]

    @property
    def covariances(self) -> list[Array]:
        return [np.einsum("aks,bks->abs", root, root) for root in self.roots]

    def evenly_spaced(self, count: int) -> Array:
        """The positions of `count` draws, spread over all chains."""
        return np.linspace(0, self.count - 1, count).astype(int)

    def select(self, draws: slice | Array) -> Parameters:
        return Parameters(
            self.beta[:, draws],
            tuple(root[..., draws] for root in self.roots),
            {name: values[:, draws] for name, values in self.own.items()},
            tuple(effects[..., draws] for effects in self.effects),
        )

    def mean(self) -> Parameters:
        """As one draw, whose covariances are the mean ones."""
        own = {name: values.mean(axis=1, keepdims=True) for name, values in self.own.items()}
        roots = []
        for covariance in self.covariances:
            values, vectors = np.linalg.eigh(covariance.mean(axis=2))
            roots.append((vectors * np.sqrt(np.maximum(values, 0)))[:, :, None])
        effects = tuple(values.mean(axis=2, keepdims=True) for values in self.effects)
        return Parameters(self.beta.mean(axis=1, keepdims=True), tuple(roots), own, effects)

    def followed_by(self, others: Parameters) -> Parameters:
        """Both sets of draws, without their effects."""
        roots = tuple(np.concatenate(pair, axis=2) for pair in zip(self.roots, others.roots))
        own = {name: np.hstack([values, others.own[name]]) for name, values in self.own.items()}
        return Parameters(np.hstack([self.beta, others.beta]), roots, own, ())
