"""A model's estimates for new responses, found from those of a fit to similar ones."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.errors import StanglmError
from stanglm.mle.design import Design
from stanglm.mle.estimate import MLEstimate, estimate
from stanglm.mle.nodes import LADDER, Nodes, add_nodes
from stanglm.mle.objective import Objective, root_pattern
from stanglm.mle.optimise import Iterate
from stanglm.mle.refit.climbing import Heights, Surfaces, climb, mean_curvature
from stanglm.mle.refit.integrals import ManyIntegrals
from stanglm.mle.refit.squares import ManySquares
from stanglm.mle.restarts import highest_maximum
from stanglm.mle.search import WIDE_EFFECTS, MLSettings, likelihood_of
from stanglm.mle.separation import separated_directions, separated_within_groups
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.parallel import single_threaded_blas, thread_map

_CELLS_AT_ONCE = 250_000
_NEGLIGIBLE_LOSS = 1e-7
_NODES_AGREE = 0.002
#: On a log or logit scale, past which a family's own parameter may be running off to a limit.
_LONGEST_MOVE = 2


def with_response(model: Model, y: Array) -> Model:
    return replace(model, observations=replace(model.observations, y=y))


class Refitter:
    """Small models are solved many responses at a time. Whatever a quick way is unsure of goes to the next, and in the
    end to a whole fit. The rows must be unweighted."""

    def __init__(self, model: Model, settings: MLSettings, parent: MLEstimate) -> None:
        self.model, self.settings, self.parent, self.design = model, settings, parent, Design(model)
        self.nodes, self.pattern = parent.nodes_by_tier(self.design), root_pattern(self.design)
        ways = (ManySquares, ManyIntegrals) if self.design.tiers else ()
        self.cells = next((way.cells(self.design) for way in ways if way.suits(self.design)), None)

    @property
    def is_in_bulk(self) -> bool:
        return self.cells is not None

    def __call__(self, responses: Array, cores: int | None = None) -> list[Parameters | None]:
        """Without effects, and None where the fit fails or a coefficient has no finite estimate."""
        found: list[Parameters | None] = [None] * len(responses)
        with single_threaded_blas():
            if self.cells:
                blocks = (responses[block] for block in blocks_of(len(responses), self.cells, _CELLS_AT_ONCE))
                found = [each for block in thread_map(self._together, blocks, cores) for each in block]
            return [each or self._alone(with_response(self.model, y)) for each, y in zip(found, responses)]

    @cached_property
    def _units(self) -> Array:
        return 1 / np.sqrt(np.mean(self.design.row_values**2, axis=0))

    def _lifted(self, roots: Array, height: float) -> Array:
        """Off the boundary, where the gradient is zero whether or not the likelihood rises."""
        return np.linalg.cholesky(roots @ roots.swapaxes(-1, -2) + np.diag((height * self._units) ** 2))

    def _roots(self, x: Array) -> Array:
        roots = np.zeros((len(x), *self.pattern.shape))
        roots[:, self.pattern] = x[:, : self.pattern.sum()]
        return roots

    def _with_roots(self, x: Array, roots: Array) -> Array:
        return np.hstack([roots[:, self.pattern], x[:, self.pattern.sum() :]])

    def _objective(self, design: Design, nodes: Nodes, modes: Array | None = None) -> Objective:
        return Objective(likelihood_of(design, self.parent.method, nodes, modes))

    def _start(self, objective: Objective) -> Array:
        x = objective.x_of(self.parent.parameters)
        return objective.with_root(x, self._lifted(objective.root(x), 0.1))

    def _together(self, responses: Array) -> list[Parameters | None]:
        design, runs = self.design, np.arange(len(responses))
        surfaces: ManySquares | ManyIntegrals
        if design.family.is_least_squares:
            surfaces = ManySquares(design, responses, self.parent.method == "REML")
        else:
            surfaces = ManyIntegrals(design, responses, max(self.nodes, default=1))
        start = self._start(self._objective(design, self.nodes))
        try:
            with np.errstate(all="ignore"):
                curvature = mean_curvature(surfaces, start, runs[:8])
                best = climb(surfaces, np.tile(start, (len(runs), 1)), runs, curvature)
                self._try_other_starts(surfaces, best, curvature)
                if isinstance(surfaces, ManyIntegrals) and self.nodes and self.settings.nagq == "auto":
                    _add_nodes(surfaces, best, curvature)
                self._settle_on_boundary(surfaces, best)
        except np.linalg.LinAlgError:
            return [None] * len(runs)
        roots = self._roots(best.x).transpose(1, 2, 0) * design.own.sigma(best.own.T)
        found = design.parameters(best.beta.T, roots, best.own.T)
        return [None if best.is_doubtful[run] else found.select(slice(run, run + 1)) for run in runs]

    def _try_other_starts(self, surfaces: Surfaces, best: Heights, curvature: Array) -> None:
        roots = self._roots(best.x)
        runs = np.flatnonzero((np.abs(roots.diagonal(axis1=1, axis2=2)) < 0.02 * self._units).any(axis=1))
        if len(runs):
            other = climb(surfaces, self._with_roots(best.x[runs], self._lifted(roots[runs], 0.3)), runs, curvature)
            best.take(other, runs, other.value > best.value[runs])

    def _settle_on_boundary(self, surfaces: Surfaces, best: Heights) -> None:
        """Zeroes the SDs and diagonal entries that the likelihood does not need, as a whole fit does."""
        highest, (rows, columns) = best.value.copy(), np.nonzero(self.pattern)
        for k, unit in enumerate(self._units):
            for entries in (rows == k, (rows == k) & (columns == k)):
                sizes = np.abs(best.x[:, places := np.flatnonzero(entries)]).max(axis=1)
                if len(runs := np.flatnonzero((sizes > 0) & (sizes < 0.02 * unit))):
                    x = best.x[runs]
                    x[:, places] = 0
                    best.take(there := surfaces(x, runs), runs, highest[runs] - there.value < _NEGLIGIBLE_LOSS)

    def _alone(self, model: Model) -> Parameters | None:
        try:
            # Nodes for only some tiers stay where they were first placed, and so cannot start from the parent.
            if 1 not in self.nodes and (found := self._from_parent(Design(model, self.design.bases))):
                return found
        except (StanglmError, FloatingPointError, np.linalg.LinAlgError):
            pass
        try:
            whole = estimate(model, self.settings)[0]
        except StanglmError:
            return None
        return None if whole.failure or whole.separated else replace(whole.parameters, effects=())

    @cached_property
    def _curvature(self) -> Array:
        objective = self._objective(self.design, self.nodes)
        return objective.rough_curvature(objective(self._start(objective)))

    def _from_parent(self, design: Design) -> Parameters | None:
        objective = self._objective(design, self.nodes)
        start = objective(self._start(objective))
        at, curvature = objective.maximum(start, self._curvature)
        at, curvature = objective.maximum(*highest_maximum(objective, at, curvature))
        if self.nodes and self.settings.nagq == "auto":

            def evaluate(nodes: Nodes) -> tuple[Objective, Iterate]:
                finer = objective if nodes == self.nodes else self._objective(design, nodes, at.point.modes)
                return finer, at if finer is objective else finer(at.x)

            _, (objective, at), _ = add_nodes(
                design, self.nodes, evaluate, lambda coarse, fine: abs(coarse[1].value - fine[1].value) < _NODES_AGREE
            )
            at, curvature = objective.maximum(at, curvature)
        is_level = at.gradient @ np.linalg.solve(curvature, at.gradient) < 1e-5
        point = objective.on_boundary(at, curvature)[0].point
        could_take_nodes = self.parent.laplace_reason and not self.nodes and not self.parent.biased
        if (
            not is_level
            or (could_take_nodes and point.effect_variances().max() > WIDE_EFFECTS)
            or np.abs(point.own - start.point.own).max(initial=0) > _LONGEST_MOVE
            or separated_within_groups(point).size
            or separated_directions(design, point.factor.information.diagonal).size
        ):
            return None
        return design.parameters(point.beta[:, None], (point.root * point.sigma)[:, :, None], point.own[:, None])


def _add_nodes(surfaces: ManyIntegrals, best: Heights, curvature: Array) -> None:
    """A response whose SD came out larger than the parent's may need more."""
    runs = np.arange(len(best.x))
    for count in (count for count in LADDER if count > surfaces.nodes):
        surfaces.nodes = count
        finer = surfaces(best.x[runs], runs)
        if not len(runs := runs[np.abs(finer.value - best.value[runs]) > _NODES_AGREE]):
            return
        best.take(climb(surfaces, best.x[runs], runs, curvature), runs, np.ones(len(runs), dtype=bool))
    best.is_doubtful[runs] = True
