"""A maximum-likelihood fit, with what is doubtful about it named."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from stanglm.arrays import Array
from stanglm.errors import EngineError
from stanglm.mle.design import Design
from stanglm.mle.freedom import counting_roots
from stanglm.mle.gaussian import GaussianLikelihood
from stanglm.mle.joint import freedom_of
from stanglm.mle.nodes import Nodes
from stanglm.mle.objective import Objective
from stanglm.mle.optimise import Iterate
from stanglm.mle.probed import ProbedFactor
from stanglm.mle.search import WIDE_EFFECTS, MLSettings, Optimum, search
from stanglm.mle.separation import separated_directions, separated_within_groups
from stanglm.mle.uncertainty import NUDGE, Uncertainty, uncertainty
from stanglm.mle.value import LikelihoodValue
from stanglm.model.labels import SPREAD_EFFECTS, block_names, labelled
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.notices import progress_bar
from stanglm.parallel import single_threaded_blas


@dataclass(frozen=True, eq=False)
class MLEstimate:
    #: Its effects are the conditional modes.
    parameters: Parameters
    #: By grouping: (columns, groups), from the curvature at the modes.
    mode_errors: tuple[Array, ...]
    vcov: Array
    #: The parameters after a nudge along each independent axis of uncertainty in all but beta, which follows them.
    nudged: Parameters
    #: Where `JointNormal.freedom` takes a variance, and what that gives for each coefficient.
    freedom_points: Parameters
    freedom: Array
    #: Standard errors of the SDs, correlations and the family's own parameters, in the order of `labelled`.
    variance_errors: Array
    loglik: float
    parameter_count: int
    method: str
    #: Quadrature nodes per column, by grouping.
    nodes: tuple[int, ...]
    laplace_reason: str
    #: Groupings whose small groups are likely to bias Laplace's approximation or PQL.
    biased: tuple[str, ...]
    singular: tuple[str, ...]
    separated: tuple[str, ...]
    #: (coefficients, directions in which they run off to infinity)
    separated_directions: Array
    #: The blocks' parameters that run off to a limit, by their names in `labelled`.
    unbounded: tuple[str, ...]
    #: Why the estimate is not known to be the maximum. Empty if it is.
    failure: str
    #: Whether the SDs and correlations get profile intervals, which need a likelihood at its maximum.
    has_profile: bool
    #: Where random probes stood in for the exact factorisation, the standard error that they left in the
    #: log-likelihood, and that in the estimates as a share of their own standard errors.
    probe_errors: tuple[float, ...]

    def nodes_by_tier(self, design: Design) -> Nodes:
        return tuple(self.nodes[tier.group] for tier in design.tiers) if self.nodes else ()


def estimate(
    model: Model, settings: MLSettings, find: Callable[[Design, MLSettings], Optimum] = search
) -> tuple[MLEstimate, Design]:
    try:
        with single_threaded_blas(), progress_bar("Fitting"):
            return _estimate(design := Design(model), find(design, settings)), design
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise EngineError(f"The likelihood could not be computed: {error}. Try a Bayesian fit.") from error


def _estimate(design: Design, optimum: Optimum) -> MLEstimate:
    model = design.model
    at, is_singular = optimum.objective.on_boundary(optimum.at, optimum.curvature)
    objective = Objective(optimum.objective.likelihood, frees_sigma=True)
    at = objective.iterate(point := at.point)
    within_groups = separated_within_groups(point)
    directions = (
        within_groups if within_groups.size else separated_directions(design, point.factor.information.diagonal)
    )
    reach = np.linalg.norm(design.to_beta @ directions, axis=1) / np.linalg.norm(design.to_beta, axis=1)
    spread = uncertainty(objective, at, directions)
    root = point.root * point.sigma
    parameters = design.parameters(point.beta[:, None], root[:, :, None], point.own[:, None], point.effects[:, None])
    points = _nudged(objective, at, spread)
    freedom_points, identity = _freedom_points(objective, point, points, is_singular), np.eye(len(point.beta))
    singular = [model.groups[tier.group].name for tier in design.tiers if is_singular[tier.columns].any()]
    nodes = dict(zip((tier.group for tier in design.tiers), optimum.nodes))
    failure = ""
    if within_groups.size:
        failure = "the predictors and groups together split the responses exactly, so the SDs have no finite estimate"
    elif not optimum.is_settled:
        failure = "PQL was still moving" if optimum.method == "PQL" else "the most nodes allowed were still too few"
    elif not spread.is_maximum:
        failure = "the search stopped short of a maximum"
    elif spread.is_flat and not singular and not directions.size:
        failure = "the likelihood is flat, so the data cannot tell some of the parameters apart"
    return MLEstimate(
        parameters=parameters,
        mode_errors=design.effect_sds(root, point.factor.variances()),
        vcov=design.to_beta @ spread.beta_covariance @ design.to_beta.T,
        nudged=points.select(slice(1, None)),
        freedom_points=freedom_points,
        freedom=freedom_of(point.working.information, freedom_points, lambda each: each.variances(identity), identity),
        variance_errors=_variance_errors(model, points),
        loglik=np.nan if optimum.method == "PQL" else point.loglik,
        parameter_count=objective.theta_size + len(point.beta),
        method=optimum.method,
        nodes=tuple(nodes[group] for group in sorted(nodes)),
        laplace_reason=optimum.reason,
        biased=_biased(optimum, point),
        singular=tuple(singular),
        separated=tuple(name for name, share in zip(model.fixed.names, reach) if share > 1e-6),
        separated_directions=design.to_beta @ directions,
        unbounded=_unbounded(design, spread.unbounded),
        failure=failure,
        has_profile=not failure and optimum.method != "PQL",
        probe_errors=_probe_errors(objective, point, spread),
    )


def _probe_errors(objective: Objective, point: LikelihoodValue, spread: Uncertainty) -> tuple[float, ...]:
    if not isinstance(factor := point.factor, ProbedFactor):
        return ()
    shifts = spread.theta_axes[: objective.root_size].T @ factor.root_gradient_errors()[objective.pattern]
    return factor.log_determinant_error / 2, float(np.linalg.norm(shifts)) / 2


def _nudged(objective: Objective, at: Iterate, spread: Uncertainty) -> Parameters:
    """The estimate, and then its nudge along each axis."""
    theta, beta = (NUDGE * np.pad(axes, ((0, 0), (1, 0))) for axes in (spread.theta_axes, spread.beta_drift))
    theta += at.x[: objective.theta_size, None]
    design, own = objective.design, theta[objective.root_size :]
    roots = np.stack([objective.root(column) for column in theta.T], axis=2) * design.own.sigma(own)
    return design.parameters(at.point.beta[:, None] + beta, roots, own)


def _freedom_points(objective: Objective, point: LikelihoodValue, nudged: Parameters, is_singular: Array) -> Parameters:
    """Under least squares, the observed curvature gives the axes, as in lmerTest. A perfect correlation leaves it
    too few, and other families' is not restricted, so there the expected one does."""
    design = objective.design
    has_lost_axes = any(is_singular[block].any() for block in design.blocks if block.stop - block.start > 1)
    estimates_residuals = design.family.is_least_squares and design.own.size > 0
    if estimates_residuals and not has_lost_axes:
        own = design.own_of(nudged)
        roots = design.root_of(nudged) / design.own.sigma(own)
    else:
        roots = counting_roots(point) if design.tiers else point.root[:, :, None]
        if design.own.is_relative:
            roots = np.dstack([roots, roots[:, :, :1]])
        own = np.outer(point.own, np.ones(roots.shape[2]))
        if design.own.is_relative:
            own[0, -1] += NUDGE / np.sqrt(2 * (design.row_count - len(point.beta)))
    beta = np.outer(point.beta, np.ones(roots.shape[2]))
    if estimates_residuals and isinstance(objective.likelihood, GaussianLikelihood):
        beta = np.transpose([objective.likelihood.best_beta(*pair) for pair in zip(roots.transpose(2, 0, 1), own.T)])
    return design.parameters(beta, roots * design.own.sigma(own), own)


def _unbounded(design: Design, directions: Array) -> tuple[str, ...]:
    names: list[str] = []
    for block in design.own.blocks:
        reach = np.linalg.norm(block.basis @ directions[design.own.places[block.name]], axis=1)
        names += compress(block_names(block), reach > 1e-3 * np.linalg.norm(block.basis, axis=1))
    return tuple(names)


def _variance_errors(model: Model, points: Parameters) -> Array:
    """By the delta method. A value on its boundary has none."""
    parts = labelled(model, points, SPREAD_EFFECTS)
    values = np.vstack([points.beta[:0], *(part.values for part in parts)])
    errors = np.linalg.norm(values[:, 1:] - values[:, :1], axis=1) / NUDGE
    is_correlation = np.array([term.startswith("cor__") for part in parts for term in part.terms], dtype=bool)
    return np.where(np.where(is_correlation, np.abs(values[:, 0]) > 1 - 1e-9, values[:, 0] == 0), np.nan, errors)


def _biased(optimum: Optimum, point: LikelihoodValue) -> tuple[str, ...]:
    """Laplace's approximation and PQL take an effect's conditional distribution for normal, which a wide one is not."""
    design = optimum.objective.design
    if optimum.method not in ("Laplace", "PQL") and 1 not in optimum.nodes:
        return ()
    is_laplace, variances = np.equal(optimum.nodes or [1] * len(design.tiers), 1), point.effect_variances()
    # Effects that are integrated out smooth the likelihood of the rest.
    is_wide = variances > WIDE_EFFECTS * (1 + variances[~is_laplace].sum())
    return tuple(design.model.groups[tier.group].name for tier in compress(design.tiers, is_laplace & is_wide))
