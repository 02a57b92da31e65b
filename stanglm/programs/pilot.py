"""The pilot fit: the mode and curvature of the posterior with the effects integrated out.

It only chooses the sampler's coordinates. A poor one costs speed, never correctness. See "The sampler's
coordinates" in docs/mathematics.md.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.gaussian import GaussianLikelihood
from stanglm.mle.information import Information
from stanglm.mle.laplace import LaplaceLikelihood
from stanglm.mle.optimise import Iterate, curvature_at, maximise, positive_definite
from stanglm.mle.precision import Factor
from stanglm.mle.quadrature import Conditional, QuadratureLikelihood
from stanglm.mle.start import starting_beta, starting_sds
from stanglm.mle.value import LikelihoodValue
from stanglm.programs.coordinates import Coordinates
from stanglm.programs.rows import RowShape
from stanglm.programs.whitening import STRIDE, Whitening, WideWhitening, fitted_tails

_COMPLEX_STEP = 1e-30
_NARROW = 0.15  # an entry of theta with a smaller posterior SD is close enough to normal
_TAIL_STEPS = np.array([-3.5, -1.5, 1.2, 2.8])
_DISCOUNT_POWER = 1.3
_LARGEST_THETA = 60  # beyond it, a log SD has run off


@dataclass(frozen=True, eq=False)
class Pilot:
    whitening: Whitening
    #: The model as weighted least squares: its factorisation at the mode, and Z'W [z, X].
    #: Outside least squares, a column follows for each own parameter, which moves the scores as a coefficient would.
    factor: Factor
    totals: Array
    #: How much the log of the attenuation grows with each log SD.
    attenuation_shares: Array | float = 0.0

    @property
    def levelling(self) -> list[int]:
        """The own parameters whose posterior reaches where the likelihood levels off, as for a large shape."""
        design = self.factor.design
        sds = np.linalg.norm(self.whitening.theta_spread[design.width :], axis=1)
        return [place for place in design.own.may_level_off if sds[place] > _NARROW]

    @cached_property
    def modes(self) -> Array:
        """Of u, under the working model."""
        whitening, design = self.whitening, self.factor.design
        own = whitening.theta_centre[design.width :][: design.own.size]
        contrast = np.concatenate([[1], -whitening.beta_centre, -own])[: self.totals.shape[1]]
        return self.factor.solve(design.times(self.factor.root.T, self.totals @ contrast)[:, None])[:, 0]


class _Posterior:
    def __init__(self, coordinates: Coordinates, likelihood: GaussianLikelihood | LaplaceLikelihood) -> None:
        self.coordinates, self.likelihood = coordinates, likelihood

    def __call__(self, x: Array) -> Iterate:
        coordinates, size = self.coordinates, self.coordinates.size
        theta, beta = x[:size], x[size:]
        # The imaginary parts carry exact derivatives through these small maps.
        thetas = theta[:, None] + 1j * _COMPLEX_STEP * np.eye(size, size + 1)
        sigmas, log_priors = coordinates.sigma(thetas), coordinates.theta_log_prior(thetas)
        roots = coordinates.root(thetas) / sigmas
        point = self.likelihood(roots[:, :, -1].real, theta[coordinates.own], beta)
        if coordinates.design.is_wide:
            # The joint mode would have sigma at zero. Integrating the coefficients out adds about this.
            log_priors = log_priors + coordinates.design.rank * np.log(sigmas)
        changes = (
            np.einsum("ab,abs->s", point.root_gradient, roots)
            + point.own_gradient @ thetas[coordinates.own]
            + log_priors
        )
        beta_prior, beta_gradient, _ = coordinates.beta_log_prior(beta)
        gradient = np.append(changes[:-1].imag / _COMPLEX_STEP, point.beta_gradient + beta_gradient)
        return Iterate(x, point.loglik + log_priors[-1].real + beta_prior, gradient, point)

    def beta_precision(self, point: LikelihoodValue) -> Array:
        prior_map, precisions = self.coordinates.beta_prior_map, self.coordinates.beta_log_prior(point.beta)[2]
        return point.beta_information() + prior_map.T @ (precisions[:, None] * prior_map)

    def curvature(self, here: Iterate, trusts_weights: bool = True) -> Array:
        """The coefficients' block comes from the working weights, or else from differences like the rest."""
        precision = self.beta_precision(here.point)
        steps = np.full(self.coordinates.size, 1e-4)
        steps[self.coordinates.sd_count : self.coordinates.own.stop] = 1e-3  # whose gradient comes from differences
        if not trusts_weights:
            steps, precision = np.append(steps, 1e-3 / np.sqrt(precision.diagonal())), precision[:0, :0]
        return positive_definite(curvature_at(self, here, precision, steps))


def fit_pilot(
    coordinates: Coordinates, likelihood: GaussianLikelihood | LaplaceLikelihood, is_for_transport: bool
) -> Pilot:
    design, size, posterior = coordinates.design, coordinates.size, _Posterior(coordinates, likelihood)
    theta = np.append(np.log(starting_sds(design)), np.zeros(size - design.width))
    here = posterior(np.append(theta, starting_beta(design)))
    mode = maximise(posterior, here, posterior.curvature(here), tolerance=1e-3)[0]
    whitening = _whitening(posterior, mode)
    is_finite = all(np.isfinite(part).all() for part in whitening.data().values())
    if not is_finite or np.abs(mode.x[:size]).max(initial=0) > _LARGEST_THETA:
        raise FloatingPointError("the posterior has no mode")
    is_attenuated = is_for_transport and RowShape.of(design).is_attenuated and design.nests
    shares = _attenuation_shares(posterior, whitening) if is_attenuated else 0.0
    pilot = Pilot(whitening, *_working_model(design, likelihood, mode.point, is_for_transport), shares)
    for place in pilot.levelling:  # along which a straight line would move the effects ever further
        column = pilot.totals[:, 1 + design.X.shape[1] + place]
        pilot.totals[:, 0] -= column * mode.point.own[place]
        column[:] = 0
    return pilot


def pinned_pilot(coordinates: Coordinates, root: Array, own: Array) -> Pilot:
    """Holds Lambda and the own parameters fixed, for a design with no coefficients."""
    theta, likelihood = coordinates.theta(root, own), LaplaceLikelihood(coordinates.design)
    none, size = np.zeros(0), len(theta)
    whitening = Whitening(
        theta,
        np.zeros((size, size)),
        np.outer([1, 0, 0, 0], theta),
        none,
        np.zeros((0, size)),
        np.zeros((0, 0)),
        none,
        np.zeros((0, len(root))),
    )
    point = likelihood(coordinates.root(theta[:, None])[:, :, 0], own, none)
    return Pilot(whitening, *_working_model(coordinates.design, likelihood, point))


def _whitening(posterior: _Posterior, mode: Iterate) -> Whitening:
    # In small groups with slopes, the weights at the effects' modes can miss half of the coefficients' precision.
    has_small_slopes = (
        isinstance(posterior.likelihood, QuadratureLikelihood) and posterior.likelihood.nest.tiers[0].width > 1
    )
    size, curvature = posterior.coordinates.size, posterior.curvature(mode, trusts_weights=not has_small_slopes)
    response = -np.linalg.solve(curvature[size:, size:], curvature[size:, :size])
    values, vectors = np.linalg.eigh(curvature[:size, :size] + curvature[:size, size:] @ response)
    # Where the mode is flat, a log SD of 2 is as wide as a useful start can be.
    theta_spread = (vectors / np.sqrt(np.maximum(values, 0.25))) @ vectors.T
    spread, floor, slope = _beta_widths(posterior, mode)
    if has_small_slopes:
        values, vectors = np.linalg.eigh(spread.T @ curvature[size:, size:] @ spread)
        spread = spread @ (vectors / np.sqrt(values)) @ vectors.T
    covariance = np.vstack([np.eye(size), response]) @ theta_spread @ theta_spread.T
    tails = np.reshape([_tails(posterior, mode, covariance[:, k], k) for k in range(size)], (size, 4)).T
    # The coefficients spread out as the SDs grow, which puts the SDs' mass above the joint mode.
    tilt = slope.sum(axis=0) * np.exp(2 * mode.x[: slope.shape[1]]) * (not posterior.coordinates.design.is_wide)
    shift = covariance[:, : len(tilt)] @ tilt
    shift /= max(1, np.linalg.norm(theta_spread[: len(tilt)].T @ tilt) / 3)
    tails[0] += shift[:size]
    drift = STRIDE * response @ theta_spread
    whitening = Whitening(mode.x[:size], theta_spread, tails, mode.x[size:] + shift[size:], drift, spread, floor, slope)
    return _widened(whitening, posterior, mode.point) if posterior.coordinates.design.is_wide else whitening


def _tails(posterior: _Posterior, mode: Iterate, covariances: Array, k: int) -> Array:
    """The coefficients of `tail_terms` that make one entry of theta close to normal. An SD near zero has a long tail
    to the left, and one of few groups to the right."""
    sd = np.sqrt(covariances[k])
    straight = np.array([mode.x[k], sd, 0, 0])
    if sd < _NARROW:
        return straight
    is_own, scores = np.arange(len(mode.x)) == k, []
    for step in _TAIL_STEPS:
        # The other parameters follow only so far, since an SD soon stops mattering to them as it falls.
        bend = np.tanh(step / 2)
        try:
            there = posterior(mode.x + covariances / sd * np.where(is_own, step, 2 * bend))
        except FloatingPointError, np.linalg.LinAlgError:
            return straight
        slope = there.gradient @ (covariances / sd * np.where(is_own, 1, 1 - bend**2))
        root = np.sign(step) * np.sqrt(2 * (mode.value - there.value))
        scores.append(root + np.log(-slope / root) / root)
    if not (np.diff(scores) > 0).all():
        return straight
    return fitted_tails(np.array(scores), mode.x[k] + sd * _TAIL_STEPS, least_slope=sd / 3)


def _widened(whitening: Whitening, posterior: _Posterior, point: LikelihoodValue) -> WideWhitening:
    from_data, axes = linalg.eigh(point.beta_information(), posterior.beta_precision(point))
    from_data, variance = np.clip(from_data, 0, 1), point.sigma**2
    gradients = axes.T @ np.column_stack(
        [posterior.coordinates.beta_log_prior(point.beta)[1], point.beta_gradient * variance]
    )
    precisions = np.column_stack([1 - from_data, from_data * variance])
    return WideWhitening(
        **vars(whitening) | {"beta_spread": axes}, beta_precisions=precisions, beta_gradients=gradients
    )


def _beta_widths(posterior: _Posterior, mode: Iterate) -> tuple[Array, Array, Array]:
    """Axes for beta, and its variance along each as a linear function of the variance components."""
    coordinates, point = posterior.coordinates, mode.point
    count, theta = coordinates.sd_count, mode.x[: coordinates.size]
    thetas = theta[:, None] + np.eye(len(theta), count) * np.log(2) / 2
    roots, sigmas = coordinates.root(thetas), coordinates.sigma(thetas)
    precision = np.linalg.cholesky(posterior.beta_precision(point))
    growths = np.empty((count, *precision.shape))
    for k in range(count):
        factor = point.working.information.factor(roots[:, :, k] / sigmas[k])
        doubled = replace(point, factor=factor, own=thetas[coordinates.own, k])
        relative = precision.T @ np.linalg.solve(posterior.beta_precision(doubled), precision)
        growths[k] = relative - np.eye(len(precision))
    # Unequal weights tell apart the directions that belong to different SDs.
    width = coordinates.design.width
    axes = np.linalg.eigh(np.einsum("k,kab->ab", 1 + np.arange(width), growths[:width]))[1]
    shares = np.maximum(((growths @ axes) * axes).sum(axis=1).T, 0)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True) / 0.99, 1)
    return np.linalg.inv(precision).T @ axes, 1 - shares.sum(axis=1), shares / np.exp(2 * theta[:count])


def _working_model(
    design: Design, likelihood: Any, point: LikelihoodValue, is_for_transport: bool = False
) -> tuple[Factor, Array]:
    if isinstance(likelihood, GaussianLikelihood):
        return point.factor, likelihood.products(point.own).totals
    modes = likelihood.modes(point.root, point.own, point.beta)
    information, eta, scores = modes.factor.information, modes.eta, modes.scores
    if isinstance(likelihood, QuadratureLikelihood):
        # Averages over the effects centre the working model on their means, which skewness parts from their modes.
        conditional = likelihood.conditional(modes)
        scores, weights = (likelihood.derivative_moments(conditional, order)[:, 0] for order in (0, 1))
        eta = eta + design.Z @ design.times(point.root, likelihood.effect_moments(conditional)[:, 0] - modes.u)
        if is_for_transport and design.family.is_log_concave:
            weights = _discounted(weights, likelihood, conditional)
        information = Information(design, weights)
    factor, by_own = (
        information.positive.factor(point.root),
        design.own.row_gradients(point.own, lambda rows: rows.derivatives(eta)[0]),
    )
    weights = factor.information.weights
    columns = [weights * (eta - design.offset) + scores - by_own @ point.own, weights[:, None] * design.X, -by_own]
    return factor, design.Zt @ np.column_stack(columns)


def _discounted(weights: Array, likelihood: QuadratureLikelihood, conditional: Conditional) -> Array:
    """See "Effects" in docs/mathematics.md."""
    squares = likelihood.row_moments(
        conditional, lambda rows, eta: conditional.rows.in_columns(rows).derivatives(eta)[1] ** 2
    )[:, 0]
    return weights * np.divide(weights**2, squares, out=np.ones(len(weights)), where=squares > 0) ** _DISCOUNT_POWER


def _attenuation_shares(posterior: _Posterior, whitening: Whitening) -> Array:
    """From how the total weight changes over a step each way along theta. See "Attenuation" in docs/mathematics.md."""
    design, steps = posterior.coordinates.design, np.eye(posterior.coordinates.size)
    thetas, betas = whitening(np.hstack([steps, -steps]), np.zeros((design.X.shape[1], 2 * len(steps))))
    factors = (
        _working_model(design, posterior.likelihood, posterior(x).point)[0] for x in np.vstack([thetas, betas]).T
    )
    logs = -np.log([factor.information.weights.sum() for factor in factors]) / 2
    shares = np.linalg.solve(np.subtract(*np.vsplit(thetas.T, 2)), np.subtract(*np.split(logs, 2)))[: design.width]
    return shares.clip(0) / max(shares.clip(0).sum() / 0.99, 1)
