"""Z'WZ under one set of weights, and the choice of how to factorise the precision that it gives."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from stanglm.arrays import Array
from stanglm.errors import EngineError
from stanglm.mle.design import Design
from stanglm.mle.nest import Weights, weigh
from stanglm.mle.precision import CrossedFactor, DenseFactor, Factor, NestedFactor
from stanglm.mle.probed import ProbedFactor

MOST_DENSE_EFFECTS = 10_000
_MOST_DENSE_CELLS = 300_000_000
_CELLS_WORTH_SPARSITY = 30_000
#: Up to this many crossed effects, the exact factorisation is quick whatever their pattern.
FEW_CROSSED_EFFECTS = 1500
_PROBES = (8, 512)
#: The standard error that probes may leave in a log-likelihood.
_LOGLIK_ERROR = 0.1


def probe_count(design: Design) -> int:
    """Zero where the exact factorisation serves. It follows from the design alone, so that a fit can be repeated."""
    if design.probes is None:
        crossed = design.effect_count - design.nests[0].effects.stop if design.nests else 0
        design.probes = _tried_probe_count(design, crossed) if crossed > FEW_CROSSED_EFFECTS else 0
    return design.probes


def _tried_probe_count(design: Design, crossed: int) -> int:
    can_factorise = crossed <= MOST_DENSE_EFFECTS and crossed * design.effect_count <= _MOST_DENSE_CELLS
    # Large SDs couple the nests most strongly, and so need the most probes and iterations.
    root = np.diag(1.5 / np.sqrt(np.mean(design.row_values**2, axis=0)))
    try:
        trial = ProbedFactor(Information(design, design.model.counts), root, _PROBES[0])
        count = int(np.clip(_PROBES[0] * (trial.log_determinant_error / 2 / _LOGLIK_ERROR) ** 2, *_PROBES))
    except FloatingPointError:
        if can_factorise:
            return 0
        raise
    couplings = trial.coupling.with_first.nnz + trial.coupling.among_rest.nnz
    # In nanoseconds for one evaluation, roughly.
    exact, iterative = crossed * (crossed**2 / 20 + couplings), 2 * couplings * trial.iterations * (count + 10)
    return 0 if can_factorise and exact < 2 * iterative else count


class Information:
    """Z'WZ, in the pieces that a factorisation needs."""

    def __init__(self, design: Design, weights: Weights) -> None:
        self.design, self.weights = design, weights
        #: Correlated residuals that run across groups couple them, which leaves no nest to eliminate.
        self.is_dense = not isinstance(weights, np.ndarray) and not all(
            len(design.nests) == 1 and design.model.series and design.model.series.lies_within(tier.codes)
            for tier in design.tiers
        )
        if self.is_dense and design.effect_count > MOST_DENSE_EFFECTS:
            raise EngineError(
                f"The series of ar() run across groups, and {design.effect_count:,} effects are too many "
                "for the dense factorisation that this needs."
            )

    @cached_property
    def cross_products(self) -> list[list[Array]]:
        """The part within each nest."""
        return [nest.cross_products(self.weights) for nest in self.design.nests]

    @cached_property
    def coupling(self) -> Any:
        """The columns of the effects that cross the first nest, or all of them if no nest can be eliminated."""
        design = self.design
        columns = design.Z if self.is_dense else design.crossed_Z
        coupling = design.Z_by_effect @ weigh(self.weights, columns)
        is_small = columns.shape[1] * design.effect_count <= _CELLS_WORTH_SPARSITY
        return coupling.toarray() if self.is_dense or is_small else coupling

    @cached_property
    def between_nests(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The part that couples the first nest with the others, and the part that couples those with each other."""
        first, *others = self.design.nests
        coupling = sparse.csr_array(self.coupling[:, first.effects.stop :] if self.is_dense else self.coupling)
        among = coupling[first.effects.stop :].tocoo()
        rows, columns = np.searchsorted(
            [nest.effects.stop - first.effects.stop for nest in others], among.coords, "right"
        )
        among.data = among.data * (rows != columns)
        among.eliminate_zeros()
        return coupling[: first.effects.stop], among.tocsr()

    @cached_property
    def own_squares(self) -> Array:
        """Its diagonal."""
        tiers = zip(self.design.tiers, (block for blocks in self.cross_products for block in blocks))
        return np.concatenate([block[:, :: block.shape[1] // tier.width + 1].T.ravel() for tier, block in tiers])

    @cached_property
    def whole(self) -> sparse.csr_array:
        return self.design.Z_by_effect @ weigh(self.weights, self.design.Z)

    @cached_property
    def fixed_products(self) -> tuple[Array, Array]:
        """X'WX and Z'WX."""
        weighted = weigh(self.weights, self.design.X)
        return self.design.X.T @ weighted, self.design.Zt @ weighted

    @property
    def diagonal(self) -> Array:
        return self.weights if isinstance(self.weights, np.ndarray) else self.weights.diagonal()

    @cached_property
    def positive(self) -> Information:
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
        if probes := probe_count(self.design):
            return ProbedFactor(self, root, probes)
        return (Factor, NestedFactor, CrossedFactor)[min(len(self.design.nests), 2)](self, root)
