"""Response distributions. Each is one record, and nothing else branches on a family's name."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from stanglm.arrays import Array, weighted_moments
from stanglm.errors import StanglmError, listing, require_choice

Derivatives = tuple[Array, Array, Array]


@dataclass(frozen=True)
class Family:
    """Functions take the linear predictor `eta`, the response `y` and the trials `n` (ones where there are none)."""

    name: str
    link: str
    #: What the response holds: "numbers", "counts", "binary" or "trials".
    outcome: str
    #: The log-likelihood less `constant`, at unit residual SD.
    kernel: Callable[[Array, Array, Array], Array]
    constant: Callable[[Array, Array], Array]
    #: The kernel's slope, its negated curvature (the weight), and the weight's slope.
    derivatives: Callable[[Array, Array, Array], Derivatives]
    inverse_link: Callable[[Array], Array]
    to_link: Callable[[Array], Array]
    #: The inverse link averaged over a normal spread of eta, from (eta, its variance).
    marginal_mean: Callable[[Array, Array], Array]
    #: Of one trial, from its mean, at unit residual SD.
    variance: Callable[[Array], Array]
    #: The widest step in eta at which the trapezoid rule integrates this likelihood to about 1e-5.
    smoothness: float
    #: What exp(coefficient) is called, if it has a meaning.
    ratio: str | None
    #: (generator, mean per trial, n, sigma) to new responses.
    simulate: Callable[[np.random.Generator, Array, Array, Array], Array]
    #: (y, n, offset) to the centre and the unit of the default priors.
    prior_frame: Callable[[Array, Array, Array], tuple[float, float]]
    #: The distribution of y in Stan, whose linear predictor is X * beta + alpha.
    stan: str
    #: Residual variance on the link scale, given the mean of the inverse link. None where sigma gives it.
    latent_variance: Callable[[Array], Array | float] | None
    coefficient_prior_factor: float = 1.0
    #: Whether a trial's likelihood is odds^y / (1 + odds), with odds = exp(eta).
    has_odds_form: bool = False

    def __reduce__(self) -> tuple[object, ...]:
        return find_family, (self.name, self.link)

    def log_likelihood(self, eta: Array, y: Array, n: Array, sigma: Array) -> Array:
        if self.has_sigma:
            return self.kernel(eta / sigma, y / sigma, n) + (self.constant(y, n) - np.log(sigma))
        return self.kernel(eta, y, n) + self.constant(y, n)

    def mean(self, eta: Array, variance: Array | None = None) -> Array:
        """Averaged over a normal spread of eta, if a variance is given."""
        return self.inverse_link(eta) if variance is None else self.marginal_mean(eta, variance)

    @property
    def has_sigma(self) -> bool:
        return self.latent_variance is None

    @property
    def is_binomial(self) -> bool:
        return self.outcome in ("binary", "trials")


def _gaussian_frame(y: Array, n: Array, offset: Array) -> tuple[float, float]:
    mean, sd = weighted_moments(y - offset, n)
    return float(mean), float(sd)


def _averaged(inverse_link: Callable[[Array], Array], smoothness: float) -> Callable[[Array, Array], Array]:
    def marginal_mean(eta: Array, variance: Array) -> Array:
        sd = np.sqrt(variance)
        spacing = float(np.clip(smoothness / max(sd.max(initial=0), 1e-9), 0.02, 0.9))
        nodes = np.arange(-np.ceil(5 / spacing), np.ceil(5 / spacing) + 1) * spacing
        total = np.zeros(eta.shape)
        for node, weight in zip(nodes, special.softmax(-(nodes**2) / 2)):
            total += weight * inverse_link(eta + node * sd)
        return total

    return marginal_mean


def _logistic(eta: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-eta, 700)))  # several times faster than SciPy's expit


def _gumbel(eta: Array) -> Array:
    return -np.expm1(-_rate(eta))


def _logit_kernel(eta: Array, y: Array, n: Array) -> Array:
    return y * eta - n * (np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))))


def _logit_derivatives(eta: Array, y: Array, n: Array) -> Derivatives:
    odds = np.exp(np.clip(eta, -700, 700))
    q = 1 / (1 + odds)
    p = odds * q
    weight = n * p * q
    return y * q - (n - y) * p, weight, weight * (q - p)


def _log_normal_cdf_derivatives(x: Array) -> Derivatives:
    slope = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
    weight = slope * (x + slope)
    return slope, weight, slope - weight * (x + 2 * slope)


def _probit_derivatives(eta: Array, y: Array, n: Array) -> Derivatives:
    yes, no = _log_normal_cdf_derivatives(eta), _log_normal_cdf_derivatives(-eta)
    return y * yes[0] - (n - y) * no[0], y * yes[1] + (n - y) * no[1], y * yes[2] - (n - y) * no[2]


def _rate(eta: Array) -> Array:
    return np.exp(np.clip(eta, -300, 300))


def _cloglog_derivatives(eta: Array, y: Array, n: Array) -> Derivatives:
    rate = _rate(eta)
    slope = 1 / special.exprel(np.minimum(rate, 700))
    excess = rate + slope - 1
    weight = slope * excess
    failures = (n - y) * rate
    return y * slope - failures, y * weight + failures, y * (slope * (rate - weight) - weight * excess) + failures


def _poisson_derivatives(eta: Array, y: Array, n: Array) -> Derivatives:
    mean = n * _rate(eta)
    return y - mean, mean, mean


_GAUSSIAN = Family(
    name="gaussian",
    link="identity",
    outcome="numbers",
    kernel=lambda eta, y, n: -0.5 * (y - eta) ** 2,
    constant=lambda y, n: np.full(y.shape, -0.5 * np.log(2 * np.pi)),
    derivatives=lambda eta, y, n: (y - eta, np.ones_like(eta), np.zeros_like(eta)),
    inverse_link=lambda eta: eta,
    to_link=lambda mean: mean,
    marginal_mean=lambda eta, variance: eta,
    variance=np.ones_like,
    smoothness=np.inf,
    ratio=None,
    simulate=lambda generator, mean, n, sigma: mean + sigma * generator.standard_normal(mean.shape),
    prior_frame=_gaussian_frame,
    stan="normal_id_glm(X, alpha, beta, sigma)",
    latent_variance=None,
)
_LOGIT = Family(
    name="binomial",
    link="logit",
    outcome="trials",
    kernel=_logit_kernel,
    constant=lambda y, n: special.gammaln(n + 1) - special.gammaln(y + 1) - special.gammaln(n - y + 1),
    derivatives=_logit_derivatives,
    inverse_link=_logistic,
    to_link=special.logit,
    marginal_mean=_averaged(_logistic, 1.6),
    variance=lambda mean: mean * (1 - mean),
    smoothness=1.6,
    ratio="odds ratio",
    simulate=lambda generator, mean, n, sigma: generator.binomial(n.astype(np.int64), mean),
    prior_frame=lambda y, n, offset: (0.0 - float(n @ offset / n.sum()), 1.0),
    stan="binomial_logit_glm(trials, X, alpha, beta)",
    latent_variance=lambda mean: np.pi**2 / 3,
    has_odds_form=True,
)
_PROBIT = replace(
    _LOGIT,
    link="probit",
    kernel=lambda eta, y, n: y * special.log_ndtr(eta) + (n - y) * special.log_ndtr(-eta),
    derivatives=_probit_derivatives,
    inverse_link=special.ndtr,
    to_link=special.ndtri,
    marginal_mean=lambda eta, variance: special.ndtr(eta / np.sqrt(1 + variance)),
    smoothness=1.0,
    ratio=None,
    stan="binomial(trials, Phi(X * beta + alpha))",
    latent_variance=lambda mean: 1.0,
    coefficient_prior_factor=1.596,
    has_odds_form=False,
)
_CLOGLOG = replace(
    _LOGIT,
    link="cloglog",
    kernel=lambda eta, y, n: y * np.log(_gumbel(eta)) - (n - y) * _rate(eta),
    derivatives=_cloglog_derivatives,
    inverse_link=_gumbel,
    to_link=lambda mean: np.log(-np.log1p(-mean)),
    marginal_mean=_averaged(_gumbel, 0.8),
    smoothness=0.8,
    ratio="hazard ratio",
    stan="binomial(trials, inv_cloglog(X * beta + alpha))",
    latent_variance=lambda mean: np.pi**2 / 6,
    has_odds_form=False,
)
_POISSON = Family(
    name="poisson",
    link="log",
    outcome="counts",
    kernel=lambda eta, y, n: y * eta - n * _rate(eta),
    constant=lambda y, n: -special.gammaln(y + 1),
    derivatives=_poisson_derivatives,
    inverse_link=_rate,
    to_link=np.log,
    marginal_mean=lambda eta, variance: _rate(eta + variance / 2),
    variance=lambda mean: mean,
    smoothness=0.8,
    ratio="rate ratio",
    simulate=lambda generator, mean, n, sigma: generator.poisson(np.minimum(mean, 1e18)),
    prior_frame=lambda y, n, offset: (float(np.log(max(y.sum(), 0.5)) - special.logsumexp(offset)), 1.0),
    stan="poisson_log_glm(X, alpha, beta)",
    # Nakagawa, Johnson and Schielzeth's (2017) log-normal approximation.
    latent_variance=lambda mean: np.log1p(1 / np.maximum(mean, 1e-300)),
)

# The first link of each family is its default.
FAMILIES = (
    _GAUSSIAN,
    replace(_LOGIT, name="bernoulli", outcome="binary", stan="bernoulli_logit_glm(X, alpha, beta)"),
    replace(_PROBIT, name="bernoulli", outcome="binary"),
    replace(_CLOGLOG, name="bernoulli", outcome="binary"),
    _LOGIT,
    _PROBIT,
    _CLOGLOG,
    _POISSON,
)


def find_family(name: str, link: str | None = None) -> Family:
    require_choice("family", name, list(dict.fromkeys(family.name for family in FAMILIES)))
    links = {family.link: family for family in FAMILIES if family.name == name}
    if link is None:
        return next(iter(links.values()))
    if link not in list(links):
        raise StanglmError(f"The {name} family has no link {link!r}. Choose from {listing(links)}.")
    return links[link]


def family_for(outcome: str) -> str:
    """The family assumed for a kind of response."""
    return next(family.name for family in FAMILIES if family.outcome == outcome)
