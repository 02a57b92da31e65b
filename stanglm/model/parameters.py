"""Values of a model's parameters, in the data's own units."""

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
    #: (draws,), and ones outside the Gaussian family.
    sigma: Array
    #: By grouping: (columns, groups, draws).
    effects: tuple[Array, ...]

    @property
    def count(self) -> int:
        return len(self.sigma)

    @property
    def covariances(self) -> list[Array]:
        return [np.einsum("aks,bks->abs", root, root) for root in self.roots]

    def evenly_spaced(self, count: int) -> Array:
        """The positions of `count` draws, spread over all chains."""
        return np.linspace(0, self.count - 1, count).astype(int)

    def select(self, draws: slice | Array) -> "Parameters":
        return Parameters(
            self.beta[:, draws],
            tuple(root[..., draws] for root in self.roots),
            self.sigma[draws],
            tuple(effects[..., draws] for effects in self.effects),
        )

    def followed_by(self, others: "Parameters") -> "Parameters":
        """Both sets of draws, without their effects."""
        roots = tuple(np.concatenate(pair, axis=2) for pair in zip(self.roots, others.roots))
        return Parameters(np.hstack([self.beta, others.beta]), roots, np.append(self.sigma, others.sigma), ())
