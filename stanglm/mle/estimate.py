"""A maximum-likelihood fit, with what is doubtful about it named."""

from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array
from stanglm.errors import EngineError
from stanglm.mle.design import Design
from stanglm.mle.objective import Objective
from stanglm.mle.optimise import Iterate
from stanglm.mle.search import MLSettings, Optimum, search
from stanglm.mle.separation import separated_directions
from stanglm.mle.uncertainty import uncertainty
from stanglm.model.labels import labelled
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.parallel import single_threaded_blas


@dataclass(frozen=True, eq=False)
class MLEstimate:
    #: Its effects are the conditional modes.
    parameters: Parameters
    #: By grouping: (columns, groups), from the curvature at the modes.
    mode_errors: tuple[Array, ...]
    vcov: Array
    freedom: Array
    #: Standard errors of the SDs and correlations, in the order of `labelled`.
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
    #: Why the estimate is not known to be the maximum. Empty if it is.
    failure: str


def estimate(model: Model, settings: MLSettings) -> MLEstimate:
    try:
        with single_threaded_blas():
            return _estimate(Design(model), settings)
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise EngineError(f"The likelihood could not be computed: {error}. Try a Bayesian fit.") from error


def _estimate(design: Design, settings: MLSettings) -> MLEstimate:
    model, optimum = design.model, search(design, settings)
    objective, at = optimum.objective, optimum.objective.on_boundary(optimum.at)
    point = at.point
    directions = separated_directions(design, point.factor.information.weights)
    reach = np.linalg.norm(design.to_beta @ directions, axis=1) / np.linalg.norm(design.to_beta, axis=1)
    spread = uncertainty(objective, at, directions)
    sigma, root = np.array([point.sigma]), point.root * point.sigma
    singular = [model.groups[tier.group].name for tier in design.tiers if not root.diagonal()[tier.columns].all()]
    nodes = dict(zip((tier.group for tier in design.tiers), optimum.nodes))
    failure = ""
    if not optimum.is_settled:
        failure = "PQL was still moving" if optimum.method == "PQL" else "the most nodes allowed were still too few"
    elif not spread.is_maximum:
        failure = "the search stopped short of a maximum"
    elif spread.is_flat and not singular and not directions.size:
        failure = "the likelihood is flat, so the data cannot tell some of the parameters apart"
    return MLEstimate(
        parameters=design.parameters(point.beta[:, None], root[:, :, None], sigma, point.effects[:, None]),
        mode_errors=design.effect_sds(root, point.factor.variances()),
        vcov=design.to_beta @ spread.beta_covariance @ design.to_beta.T,
        freedom=spread.freedom,
        variance_errors=_variance_errors(objective, at, spread.variance_covariance),
        loglik=np.nan if optimum.method == "PQL" else point.loglik,
        parameter_count=objective.root_size + len(point.beta) + model.family.has_sigma,
        method=optimum.method,
        nodes=tuple(nodes[group] for group in sorted(nodes)),
        laplace_reason=optimum.reason,
        biased=_biased(optimum, at),
        singular=tuple(singular),
        separated=tuple(name for name, share in zip(model.fixed.names, reach) if share > 1e-6),
        separated_directions=design.to_beta @ directions,
        failure=failure,
    )


def _variance_errors(objective: Objective, at: Iterate, covariance: Array) -> Array:
    """By the delta method. A value on its boundary has none."""
    design, size, step = objective.design, objective.root_size, 1e-7
    x = np.append(at.x[:size], np.log(at.point.sigma))[: len(covariance)]
    moved = x[:, None] + step * np.eye(len(x), len(x) + 1)
    sigmas = np.exp(moved[size:].sum(axis=0))
    roots = np.stack([objective.root(column) for column in moved.T], axis=2) * sigmas
    beta, effects = (np.zeros((rows, len(sigmas))) for rows in (len(at.point.beta), design.effect_count))
    parts = labelled(design.model, design.parameters(beta, roots, sigmas, effects), "ran_pars")
    values = np.vstack([beta[:0], *(part.values for part in parts)])
    slopes = (values[:, :-1] - values[:, -1:]) / step
    errors = np.sqrt(np.einsum("ka,ab,kb->k", slopes, covariance, slopes))
    is_correlation = np.array([term.startswith("cor__") for part in parts for term in part.terms], dtype=bool)
    return np.where(np.where(is_correlation, np.abs(values[:, -1]) > 1 - 1e-9, values[:, -1] == 0), np.nan, errors)


def _biased(optimum: Optimum, at: Iterate) -> tuple[str, ...]:
    """Both methods take each effect's conditional distribution for normal, which a wide one is not."""
    design, point = optimum.objective.design, at.point
    if optimum.method not in ("Laplace", "PQL"):
        return ()
    names = []
    for tier, variance in zip(design.tiers, point.factor.variances()):
        scaled = tier.Z @ point.root[tier.columns, tier.columns]
        if np.einsum("ia,iab,ib->i", scaled, variance[tier.codes], scaled).mean() > 0.3:
            names.append(design.model.groups[tier.group].name)
    return tuple(names)
