"""What a family must say about itself. docs/architecture.md shows how to add one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array
from stanglm.model.families.links import Link
from stanglm.model.families.supports import Support

Derivatives = tuple[Array, Array, Array]


@dataclass(frozen=True)
class Own:
    """A positive parameter of the family's own. One named sigma is in the units of the linear predictor."""

    name: str
    #: Its default prior. Sigma's is scaled to the data.
    prior: str
    #: A rough value, from (y, trials).
    start: Callable[[Array, Array], float] = lambda y, n: 1.0
    #: What it means that ML sends it to infinity.
    at_infinity: str = ""


SIGMA = Own("sigma", "exponential(1)")
#: 95% of it lies between 0.02 and 2,600.
WEAK_SHAPE = "lognormal(2, 3)"


@dataclass(frozen=True)
class StanFamily:
    """Stan expressions in y, trials, eta and the family's own parameters. Only `density` is required."""

    #: One row's log-density.
    density: str
    #: The same for vectors, where log_NAME is a parameter's log. It is split as the Python functions are, and may
    #: leave out whatever depends only on the data. Write log(x + 1): stanc turns log(1 + x) into log1p, which is not
    #: vectorised.
    kernel: str | None = None
    constant: str | None = None
    #: The log-probability of a count of zero, for vectors.
    log_zero: str | None = None
    #: A quicker distribution for unweighted rows, whose linear predictor is X * beta + alpha.
    glm: str | None = None


@dataclass(frozen=True)
class Family:
    """Functions take the linear predictor `eta`, the response `y`, the trials `n` (ones where there are none), and
    the family's own parameters by name. All are arrays that broadcast together."""

    name: str
    link: Link
    support: Support
    #: (eta, y, n): the log-likelihood less `constant`, which takes (y, n).
    kernel: Callable[..., Array]
    constant: Callable[..., Array]
    #: (eta, y, n): the kernel's slope in eta, its negated curvature (the weight), and the weight's slope.
    derivatives: Callable[..., Derivatives]
    #: (eta, n): the variance of y, over n.
    variance: Callable[..., Array]
    #: (generator, eta, n): new responses.
    simulate: Callable[..., Array]
    stan: StanFamily
    #: (y, n, offset, weights) to the centre and the unit of the default priors.
    prior_frame: Callable[[Array, Array, Array, Array], tuple[float, float]]
    #: The first is the one that a dispersion formula predicts.
    own: tuple[Own, ...] = ()
    #: (the mean response): the residual variance on the link scale. None where ICC and R2 are undefined.
    latent_variance: Callable[..., Array | float] | None = None
    #: How the report writes the distribution of one y, in HTML.
    notation: str = ""
    #: What exp(coefficient) is called, if it has a meaning.
    ratio: str | None = None
    #: (eta, the variance of eta or None): the mean for one trial, where that is not just the inverse link.
    own_mean: Callable[..., Array] | None = None
    #: The scale for intervals of a mean that eta alone cannot move over its whole range.
    mean_link: Link | None = None
    #: Takes y to the scale on which it is eta plus sigma times noise, if there is one.
    to_linear: Callable[[Array], Array] | None = None
    #: Whether that noise is normal.
    is_least_squares: bool = False
    is_log_concave: bool = False
    #: Whether a trial's likelihood is odds^y / (1 + odds), with odds = exp(eta).
    has_odds_form: bool = False
    #: The families that are special cases of this one.
    includes: tuple[str, ...] = ()
    #: What to fit instead if the data vary more than this family allows.
    remedy: str | None = None
    #: "zero_inflation" or "hurdle", if one was added to it.
    zeros: str | None = None

    def __reduce__(self) -> tuple[object, ...]:
        from stanglm.model.families import find_family

        return find_family, (self.name, self.link.name, self.zeros)

    def log_likelihood(self, eta: Array, y: Array, n: Array, **own: Array) -> Array:
        return self.kernel(eta, y, n, **own) + self.constant(y, n, **own)

    def mean(self, eta: Array, variance: Array | None = None, **own: Array) -> Array:
        """Averaged over a normal spread of eta, if a variance is given."""
        return self.own_mean(eta, variance, **own) if self.own_mean else self.link.mean(eta, variance)

    @property
    def has_linear_mean(self) -> bool:
        return self.link.name == "identity" and self.own_mean is None

    def sides(self, y: Array, n: Array) -> Array:
        """1 where a row's likelihood only rises with eta, -1 where it only falls, and otherwise 0."""
        if not self.support.is_discrete:
            return np.zeros(len(y))
        top = y.max() if self.support.has_categories else n if self.support.has_successes else np.inf
        return (y == top).astype(float) - (y <= (self.zeros == "hurdle"))


#: The first link of each family is its default.
FAMILIES: list[Family] = []


def add_family(*families: Family) -> None:
    """One of the same name and link is replaced, so that a notebook's cell can run again."""
    added = {(family.name, family.link.name) for family in families}
    FAMILIES[:] = [*(old for old in FAMILIES if (old.name, old.link.name) not in added), *families]
