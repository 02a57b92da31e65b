"""Z'WZ under one set of weights, and the choice of how to factorise the precision that it gives."""

from functools import cached_property

import numpy as np

from stanglm.arrays import Array
from stanglm.errors import EngineError
from stanglm.mle.design import Design
from stanglm.mle.nest import Weights, weigh
from stanglm.mle.precision import CrossedFactor, DenseFactor, Factor, NestedFactor

MOST_CROSSED_EFFECTS = 10_000
MOST_COUPLING_CELLS = 300_000_000
_CELLS_WORTH_SPARSITY = 30_000


class Information:
    """Z'WZ, in the pieces that a factorisation needs."""

    def __init__(self, design: Design, weights: Weights) -> None:
        self.design, self.weights = design, weights
        #: Correlated residuals that run across groups couple them, which leaves no nest to eliminate.
        self.is_dense = not isinstance(weights, np.ndarray) and not all(
            len(design.nests) == 1 and design.model.series and design.model.series.lies_within(tier.codes)
            for tier in design.tiers
        )
        if self.is_dense:
            if design.effect_count > MOST_CROSSED_EFFECTS:
                raise EngineError(
                    f"The series of ar() run across groups, and {design.effect_count:,} effects are too many "
                    "for the dense factorisation that this needs."
                )
            self.coupling = (design.Zt @ weigh(weights, design.Z)).toarray()
            return
        self.blocks = design.nests[0].cross_products(weights) if design.nests else []
        if len(design.nests) > 1:
            first_crossed = design.nests[1].effects.start
            crossed = design.effect_count - first_crossed
            if crossed > MOST_CROSSED_EFFECTS or crossed * design.effect_count > MOST_COUPLING_CELLS:
                raise EngineError(
                    f"{crossed:,} effects cross the {first_crossed:,} of the largest grouping factor, "
                    "which is too many for the likelihood's dense factorisation."
                )
            coupling = (design.Zt @ weigh(weights, design.Z[:, first_crossed:])).tocsr()
            self.coupling = coupling if crossed * design.effect_count > _CELLS_WORTH_SPARSITY else coupling.toarray()

    @cached_property
    def fixed_products(self) -> tuple[Array, Array]:
        """X'WX and Z'WX."""
        weighted = weigh(self.weights, self.design.X)
        return self.design.X.T @ weighted, self.design.Zt @ weighted

    @property
    def diagonal(self) -> Array:
        return self.weights if isinstance(self.weights, np.ndarray) else self.weights.diagonal()

    @cached_property
    def positive(self) -> "Information":
        """With no weight below zero, so that it serves at any Lambda. Each innermost group keeps its total."""
        if self.diagonal.min() >= 0:
            return self
        clipped = np.maximum(self.weights, 0)
        codes = self.design.tiers[0].codes if self.design.tiers else np.zeros(len(clipped), dtype=np.intp)
        shares = np.bincount(codes, self.weights) / np.maximum(np.bincount(codes, clipped), 1e-300)
        return Information(self.design, clipped * np.clip(shares, 0.2, 1)[codes])

    @cached_property
    def noise(self) -> Array:
        """By column of Lambda: the standard error of a typical group's effect, were it estimated alone."""
        groups = np.repeat([t.size for t in self.design.tiers], [t.width for t in self.design.tiers]).astype(float)
        return np.sqrt(groups / np.maximum(self.diagonal @ self.design.row_values**2, 1e-3))

    def factor(self, root: Array) -> Factor:
        if self.is_dense:
            return DenseFactor(self, root)
        return (Factor, NestedFactor, CrossedFactor)[min(len(self.design.nests), 2)](self, root)
