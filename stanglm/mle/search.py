"""Finds the estimate by the method that the model and the user's settings call for."""

from dataclasses import dataclass, replace

import numpy as np

from stanglm.arrays import Array
from stanglm.errors import EngineError, StanglmError, require_choice, require_whole
from stanglm.mle.design import Design
from stanglm.mle.gaussian import GaussianLikelihood
from stanglm.mle.hybrid import HybridLikelihood, suits_hybrid
from stanglm.mle.laplace import LaplaceLikelihood
from stanglm.mle.nodes import LADDER, MOST_CELLS, MOST_NODES, Nodes, add_nodes, fewest_nodes, is_affordable
from stanglm.mle.objective import TOLERANCE, Likelihood, Objective
from stanglm.mle.optimise import Iterate
from stanglm.mle.quadrature import QuadratureLikelihood, node_count
from stanglm.mle.restarts import highest_maximum
from stanglm.mle.separation import separated_within_groups
from stanglm.mle.start import starting_beta
from stanglm.model.model import Model

#: The conditional variance of a row's effects past which they are too far from normal for Laplace's approximation.
WIDE_EFFECTS = 0.3
LOGLIK_TOLERANCE = 0.002
_SHIFT_TOLERANCE = 0.004  # in standard errors


@dataclass(frozen=True)
class MLSettings:
    nagq: int | str = "auto"
    reml: bool = True
    method: str = "ml"

    def __post_init__(self) -> None:
        require_choice("method", self.method, ("ml", "pql"))
        if self.nagq != "auto":
            require_whole("nagq, unless it is 'auto',", self.nagq, 1, LADDER[-1])
            object.__setattr__(self, "nagq", int(self.nagq))
            if self.method == "pql":
                raise StanglmError("nagq does not apply to penalised quasi-likelihood, which integrates nothing.")
        if not isinstance(self.reml, bool):
            raise StanglmError(f"reml must be True or False, not {self.reml!r}.")


@dataclass(frozen=True, eq=False)
class Optimum:
    objective: Objective
    at: Iterate
    curvature: Array
    #: One of ML, REML, Laplace, quadrature and PQL.
    method: str
    #: By tier. One node among others is Laplace's approximation for that tier.
    nodes: Nodes = ()
    #: Why quadrature was not used, or not in full.
    reason: str = ""
    #: False if more nodes than the ladder has, or more rounds of PQL, would still move the estimate.
    is_settled: bool = True


def check_settings(model: Model, settings: MLSettings) -> None:
    if model.family.is_least_squares and (settings.method == "pql" or settings.nagq not in ("auto", 1)):
        raise StanglmError("A Gaussian likelihood is exact, so neither nagq nor method='pql' applies to it.")
    if settings.method == "pql" and model.blocks:
        raise StanglmError(f"method='pql' cannot estimate this model's {model.blocks[0].name}. Use method='ml'.")
    if model.family.own and not model.family.support.is_discrete and model.counts.sum() <= model.X.shape[1]:
        raise StanglmError(f"{model.nobs} rows leave no residual after {model.X.shape[1]} coefficients.")


def likelihood_of(design: Design, method: str, nodes: Nodes, start: Array | None = None) -> Likelihood:
    if design.family.is_least_squares:
        return GaussianLikelihood(design, method == "REML")
    if not nodes:
        return LaplaceLikelihood(design, start)
    return (HybridLikelihood if 1 in nodes else QuadratureLikelihood)(design, nodes, start)


def search(design: Design, settings: MLSettings) -> Optimum:
    if design.family.is_least_squares:
        objective = Objective(GaussianLikelihood(design, settings.reml))
        return Optimum(objective, *_highest(objective, objective.start()), "REML" if settings.reml else "ML")
    if settings.method == "pql" and design.tiers:
        return _by_pql(design)
    nodes, reason = _first_nodes(design, settings.nagq)
    laplace = Objective(LaplaceLikelihood(design))
    if nodes:
        at, curvature = laplace.maximum(laplace.start(), tolerance=0.5)
    else:
        at, curvature = _highest(laplace, laplace.start())
        nodes = _hybrid_nodes(design, at) if reason and not separated_within_groups(at.point).size else ()
    if not nodes:
        return Optimum(laplace, at, curvature, "Laplace" if design.tiers else "ML", reason=reason)
    if settings.nagq == "auto":
        return _adding_nodes(design, nodes, at, curvature, reason)
    objective = Objective(QuadratureLikelihood(design, nodes, at.point.modes))
    return Optimum(objective, *_highest(objective, objective(at.x), curvature), "quadrature", nodes)


def _highest(
    objective: Objective, start: Iterate, curvature: Array | None = None, tolerance: float = TOLERANCE
) -> tuple[Iterate, Array]:
    return objective.maximum(*highest_maximum(objective, *objective.maximum(start, curvature, tolerance)), tolerance)


def _first_nodes(design: Design, nagq: int | str) -> tuple[Nodes, str]:
    if nagq == 1 or not design.tiers:
        return (), ""
    # Three nodes alone would gain little over Laplace's approximation, so five must be within reach.
    needed, allowance = (nagq, 10) if isinstance(nagq, int) else (LADDER[1], 1)
    nodes = (needed,) * len(design.tiers)
    if len(design.nests) > 1:
        first, second = (design.model.groups[nest.tiers[0].group].name for nest in design.nests[:2])
        reason = f"{first} and {second} are crossed"
    elif not is_affordable(design, nodes, allowance):
        reason = (
            f"{needed} nodes in each of {design.width} dimensions make {node_count(design, nodes):,} points for "
            f"each of {len(design.y):,} rows, past the limit of {MOST_NODES * allowance:,} a row or "
            f"{MOST_CELLS * allowance:,} in all"
        )
    else:
        return fewest_nodes(design) if nagq == "auto" else nodes, ""
    if nagq != "auto":
        raise StanglmError(f"nagq={nagq} is not possible here: {reason}. Use nagq='auto'.")
    return (), reason


def _hybrid_nodes(design: Design, at: Iterate) -> Nodes:
    """Nodes for the tier that Laplace's approximation serves worst, if it serves any badly."""
    variances = at.point.effect_variances()
    for depth in np.argsort(-variances):
        nodes = tuple(LADDER[1] if other == depth else 1 for other in range(len(variances)))
        if (
            variances[depth] > WIDE_EFFECTS
            and suits_hybrid(design, design.tiers[depth])
            and is_affordable(design, nodes)
        ):
            return nodes
    return ()


def _adding_nodes(design: Design, nodes: Nodes, at: Iterate, curvature: Array, reason: str) -> Optimum:
    """The nodes needed depend on the estimate, and the estimate on the nodes, so the two take turns."""

    def evaluate(nodes: Nodes) -> tuple[Objective, Iterate]:
        objective = Objective(likelihood_of(design, "quadrature", nodes, at.point.modes))
        return objective, objective(at.x)

    def agree(coarse: tuple[Objective, Iterate], fine: tuple[Objective, Iterate]) -> bool:
        change = fine[1].gradient - coarse[1].gradient
        squared_shift = change @ np.linalg.solve(curvature, change)
        tolerance = LOGLIK_TOLERANCE + fine[1].point.rounding
        return abs(fine[1].value - coarse[1].value) < tolerance and squared_shift < _SHIFT_TOLERANCE**2

    # The first turn uses few nodes, to get near the estimate cheaply.
    depth = int(np.argmax(nodes))
    rough = tuple(7 if k == depth and design.tiers[k].width == 1 else count for k, count in enumerate(nodes))
    objective, at = evaluate(rough if is_affordable(design, rough) else nodes)
    if 1 in nodes:  # Laplace's search had its restarts, and these nodes stay where they were placed
        at, curvature = objective.maximum(at, curvature, tolerance=0.01)
    else:
        at, curvature = _highest(objective, at, curvature, tolerance=1e-3)
    for _ in range(20):
        previous, value = nodes, at.value
        nodes, (objective, at), is_settled = add_nodes(design, nodes, evaluate, agree)
        at, curvature = objective.maximum(at, curvature)
        if nodes == previous and abs(at.value - value) < LOGLIK_TOLERANCE + at.point.rounding:
            break
    if not is_settled and LADDER[-1] not in nodes:
        reason = " and ".join(filter(None, [reason, "more nodes would take too long"]))
    return Optimum(objective, at, curvature, "quadrature", nodes, reason, is_settled or LADDER[-1] not in nodes)


def _by_pql(design: Design) -> Optimum:
    """Breslow and Clayton's (1993) iteration of weighted linear mixed models, with the dispersion held at one."""
    family, fitted, x, curvature = design.family, design.X @ starting_beta(design), None, None
    rows = design.own.rows(np.zeros(0))
    for _ in range(200):
        eta = design.offset + fitted
        scores = rows.derivatives(eta)[0]
        weights = replace(rows, y=design.trials * family.mean(eta)).derivatives(eta)[1]
        if not weights.min() > 1e-12:
            raise EngineError("PQL broke down, because some fitted values reached their bounds. Use method='ml'.")
        objective = Objective(GaussianLikelihood(design, working=(fitted + scores / weights, weights)))
        # Zero is a stationary point that no gradient leaves.
        start = objective.start() if x is None else objective(np.where(np.abs(x) < 1e-3, 1e-3, x))
        at, curvature = objective.maximum(start, curvature, tolerance=1e-12)
        x, step = at.x, design.X @ at.point.beta + design.Z @ at.point.effects - fitted
        fitted = fitted + step / max(1, np.abs(step).max() / 3)
        if is_settled := bool(np.abs(step).max() < 1e-5):
            break
    assert curvature is not None
    return Optimum(objective, at, curvature, "PQL", is_settled=is_settled)
