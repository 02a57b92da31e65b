"""A model's estimates for new responses, found from those of a fit to similar ones."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.errors import StanglmError
from stanglm.mle.design import Design
from stanglm.mle.estimate import MLEstimate, estimate
from stanglm.mle.nodes import LADDER, Nodes, add_nodes
from stanglm.mle.objective import NEGLIGIBLE_LOSS, Objective, root_pattern
from stanglm.mle.optimise import Iterate
from stanglm.mle.refit.climbing import Heights, Surfaces, climb, mean_curvature
from stanglm.mle.refit.integrals import ManyIntegrals
from stanglm.mle.refit.squares import ManySquares
from stanglm.mle.restarts import highest_maximum
from stanglm.mle.search import LOGLIK_TOLERANCE, WIDE_EFFECTS, MLSettings, Optimum, likelihood_of, search
from stanglm.mle.separation import separated_directions, separated_within_groups
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.parallel import single_threaded_blas, thread_map

_CELLS_AT_ONCE = 250_000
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
        with single_threaded_blas():
            found = self._in_bulk(responses, cores)
            return [each or self._alone(with_response(self.model, y)) for each, y in zip(found, responses)]

    def fits(self, responses: Array, cores: int | None = None) -> Iterator[tuple[MLEstimate, Design]]:
        """With their standard errors and degrees of freedom. Those that cannot be computed are left out."""

        def find(known: Parameters | None, design: Design, settings: MLSettings) -> Optimum:
            return self._optimum(design, known) or search(design, settings)

        for known, y in zip(self._in_bulk(responses, cores), responses):
            try:
                found = estimate(with_response(self.model, y), self.settings, partial(find, known))
            except StanglmError:
                continue
            yield found

    def _in_bulk(self, responses: Array, cores: int | None) -> list[Parameters | None]:
        if not self.cells:
            return [None] * len(responses)
        blocks = (responses[block] for block in blocks_of(len(responses), self.cells, _CELLS_AT_ONCE))
        return [each for block in thread_map(self._together, blocks, cores) for each in block]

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
                    best.take(there := surfaces(x, runs), runs, highest[runs] - there.value < NEGLIGIBLE_LOSS)

    def _alone(self, model: Model) -> Parameters | None:
        try:
            if not (optimum := self._optimum(design := Design(model, self.design.bases))):
                whole = estimate(model, self.settings)[0]
                return None if whole.failure or whole.separated else replace(whole.parameters, effects=())
            point = optimum.objective.on_boundary(optimum.at, optimum.curvature)[0].point
        except StanglmError, FloatingPointError, np.linalg.LinAlgError:
            return None
        return design.parameters(point.beta[:, None], (point.root * point.sigma)[:, :, None], point.own[:, None])

    @cached_property
    def _curvature(self) -> Array:
        objective = self._objective(self.design, self.nodes)
        return objective.rough_curvature(objective(self._start(objective)))

    def _optimum(self, design: Design, known: Parameters | None = None) -> Optimum | None:
        """From the parent's estimate, or from one that was found in bulk. None if only a whole search will do."""
        if 1 in self.nodes:  # nodes for only some tiers stay where they were first placed
            return None
        objective, nodes, is_settled = self._objective(design, self.nodes), self.nodes, True
        try:
            start = objective(objective.x_of(known) if known else self._start(objective))
            at, curvature = objective.maximum(start, self._curvature)
            if not known:
                at, curvature = objective.maximum(*highest_maximum(objective, at, curvature))
            if nodes and self.settings.nagq == "auto":
                nodes, (objective, at), is_settled = add_nodes(
                    design, nodes, partial(self._under, objective, at), _agree
                )
                at, curvature = objective.maximum(at, curvature)
            is_level = at.gradient @ np.linalg.solve(curvature, at.gradient) < 1e-5
        except FloatingPointError, np.linalg.LinAlgError:
            return None
        point, parent = at.point, self.parent
        could_take_nodes = parent.laplace_reason and not nodes and not parent.biased
        is_doubtful = (
            not is_level
            or (not is_settled and not parent.laplace_reason)
            or (could_take_nodes and point.effect_variances().max() > WIDE_EFFECTS)
            or np.abs(point.own - start.point.own).max(initial=0) > _LONGEST_MOVE
            or separated_within_groups(point).size
            or separated_directions(design, point.factor.information.diagonal).size
        )
        return None if is_doubtful else Optimum(objective, at, curvature, parent.method, nodes, parent.laplace_reason)

    def _under(self, objective: Objective, at: Iterate, nodes: Nodes) -> tuple[Objective, Iterate]:
        """The same point, under these nodes in place of the parent's."""
        if nodes == self.nodes:
            return objective, at
        return (finer := self._objective(objective.design, nodes, at.point.modes)), finer(at.x)


def _agree(coarse: tuple[Objective, Iterate], fine: tuple[Objective, Iterate]) -> bool:
    return abs(coarse[1].value - fine[1].value) < LOGLIK_TOLERANCE


def _add_nodes(surfaces: ManyIntegrals, best: Heights, curvature: Array) -> None:
    """A response whose SD came out larger than the parent's may need more."""
    runs = np.arange(len(best.x))
    for count in (count for count in LADDER if count > surfaces.nodes):
        surfaces.nodes = count
        finer = surfaces(best.x[runs], runs)
        if not len(runs := runs[np.abs(finer.value - best.value[runs]) > LOGLIK_TOLERANCE]):
            return
        best.take(climb(surfaces, best.x[runs], runs, curvature), runs, np.ones(len(runs), dtype=bool))
    best.is_doubtful[runs] = True
