"""A function of Lambda and beta that can be fitted closely to the log-likelihood of small groups with a slope.

It is equation (30) of docs/mathematics.md, and small_slopes.stan.j2 computes it too.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import special

from stanglm.arrays import Array, distinct_rows
from stanglm.mle.design import Design
from stanglm.programs.pilot import Pilot
from stanglm.programs.polynomial import Polynomial, damped_terms
from stanglm.programs.quadrature import LOGIT_ATTENUATION

_TYPICAL_ROWS = 300
#: The polynomial's degree in the covariance, in the terms that have none, one and two factors from the coefficients.
_COVARIANCE_DEGREES = (4, 2, 1)
#: How far past a typical point's distance from zero the polynomial is damped.
_REACH = 4.5
#: It holds at zero the terms of a variable that never moves, as where there is no correlation.
_RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Features:
    """By point."""

    #: The polynomial's, close to standard normal.
    variables: Array
    #: The log-likelihood if rows were independent.
    independent: Array

    def __getitem__(self, points: Array) -> Features:
        return Features(self.variables[:, points], self.independent[points])


@dataclass(frozen=True, eq=False)
class Regression:
    level: float
    independence: float
    polynomial: Polynomial
    #: How far it falls below each point when that point is left out.
    shortfalls: Array

    def __call__(self, features: Features) -> Array:
        return self.level + self.independence * features.independent + self.polynomial(features.variables)


class AveragedOdds:
    def __init__(self, pilot: Pilot, root: Array, beta: Array) -> None:
        """The variables are standardised over these points."""
        design = pilot.factor.design
        rows, self.trials = _typical_rows(design)
        self.X, self.offset, (first, second) = design.X[rows], design.offset[rows], design.tiers[0].Z[rows].T
        self.attenuation_slopes = LOGIT_ATTENUATION * np.array([first**2, second**2, 2 * first * second])
        self.noise = np.linalg.inv(pilot.factor.information.cross_products[0][0].mean(axis=0).reshape(2, 2))
        if len(design.blocks) == 2:
            self.noise *= np.eye(2)
        chances = special.expit(self._eta(pilot.factor.root[:, :, None], pilot.whitening.beta_centre[:, None])[:, 0])
        self.successes = self.trials * chances
        self.marginal_of_eta = self.X.T * (self.successes * (1 - chances))
        raw = self._raw_variables(root, self._eta(root, beta))
        self.standardising = _standardising(raw)
        self.variable_origin = -self.standardising @ raw.mean(axis=1)
        self.terms = polynomial_terms(len(beta))

    def _eta(self, root: Array, beta: Array) -> Array:
        """Equation (29): each typical row's log-odds, averaged over the effects."""
        return (self.offset[:, None] + self.X @ beta) / np.sqrt(1 + self.attenuation_slopes.T @ _covariance(root))

    def _raw_variables(self, root: Array, eta: Array) -> Array:
        first, second, both = _covariance(root) + self.noise[[0, 1, 1], [0, 1, 0], None]
        regression = both / first
        shape = np.log(second / first - regression**2)
        return np.vstack([1 / (first + second), shape, regression, self.marginal_of_eta @ eta])

    def features(self, root: Array, beta: Array) -> Features:
        eta = self._eta(root, beta)
        variables = self.variable_origin[:, None] + self.standardising @ self._raw_variables(root, eta)
        return Features(variables, self.successes @ eta + self.trials @ special.log_expit(-eta))

    def regress(self, features: Features, logliks: Array, weights: Array) -> Regression:
        """`weights` multiply the errors."""
        reach = np.sqrt(len(features.variables)) + _REACH
        columns = np.vstack([np.ones(len(logliks)), damped_terms(self.terms, features.variables, reach)]) * weights
        ridge = np.diag(np.append(0, np.full(len(columns) - 1, _RIDGE)))
        solver = np.linalg.solve(columns @ columns.T + ridge, columns)
        targets = (np.array([logliks, features.independent]) * weights).T
        explained = solver @ targets
        left, independent_left = (targets - columns.T @ explained).T
        # Below zero, the function would rise without end as beta left the data behind.
        independence = np.clip(left @ independent_left / (independent_left @ independent_left + _RIDGE), 0, 1)
        level, *coefficients = explained @ [1, -independence]
        shortfalls = (left - independence * independent_left) / weights / (1 - (solver * columns).sum(axis=0))
        polynomial = Polynomial.of_terms(self.terms, np.array(coefficients), reach)
        return Regression(level, independence, polynomial, shortfalls)

    def data(self, regression: Regression) -> dict[str, Any]:
        names = ("X", "attenuation_slopes", "marginal_of_eta", "noise", "variable_origin")
        return {
            **{name: getattr(self, name) for name in names},
            **regression.polynomial.data(),
            "N": len(self.X),
            "offsets": self.offset,
            "successes": regression.independence * self.successes,
            "trials": regression.independence * self.trials,
            "variable_of_covariance": self.standardising[:, :3].T,
            "variable_of_marginal": self.standardising[:, 3:],
        }


def polynomial_terms(coefficients: int) -> Array:
    """(4, terms): places among 1, the covariance's three variables and those of so many coefficients."""
    terms = [
        (*(0,) * (4 - count - degree), *of_covariance, *of_coefficients)
        for count, degree in enumerate(_COVARIANCE_DEGREES)
        for of_covariance in combinations_with_replacement(range(4), degree)
        for of_coefficients in combinations_with_replacement(range(4, 4 + coefficients), count)
    ]
    return np.transpose(terms[1:])


def _typical_rows(design: Design) -> tuple[Array, Array]:
    """A few hundred rows, and the trials that each stands for. Rows far from the rest are the likeliest to be kept."""
    examples, patterns = distinct_rows(np.column_stack([design.model.X, design.offset, design.tiers[0].Z]))
    trials = np.bincount(patterns, design.model.counts)
    if len(examples) <= _TYPICAL_ROWS:
        return examples, trials
    sizes = trials * (1 + (design.X[examples] ** 2).sum(axis=1))
    chances = np.minimum(_TYPICAL_ROWS * sizes / sizes.sum(), 1)
    is_kept = np.random.default_rng(0).random(len(sizes)) < chances
    return examples[is_kept], trials[is_kept] / chances[is_kept]


def _covariance(root: Array) -> Array:
    """The two variances, and then the covariance."""
    return (root[[0, 1, 1]] * root[[0, 1, 0]]).sum(axis=1)


def _standardising(raw: Array) -> Array:
    """Lower triangular, so that the coefficients stay out of the covariance's variables."""
    sds = raw.std(axis=1)
    sds[sds < 1e-9] = 1
    return np.linalg.inv(np.linalg.cholesky(np.cov(raw / sds[:, None]) + _RIDGE * np.eye(len(sds)))) / sds
