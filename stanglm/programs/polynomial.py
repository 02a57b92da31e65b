"""A polynomial in variables that are close to standard normal, and that is damped far from zero."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from stanglm.arrays import Array


def monomial_count(variables: int, degree: int) -> int:
    """In the gradient of a polynomial of this degree."""
    return math.comb(variables + degree - 1, variables)


def _monomials(factor_at: Array, variables: Array) -> Array:
    return np.vstack([np.ones(variables.shape[1]), variables])[factor_at].prod(axis=0)


def _damped(variables: Array, reach: float) -> Array:
    return variables * (1 + ((variables**2).sum(axis=0) / reach**2) ** 4) ** -0.125


def damped_terms(terms: Array, variables: Array, reach: float) -> Array:
    """What `Polynomial.of_terms` multiplies by its coefficients: (terms, points)."""
    return variables[terms[3] - 1] * _monomials(terms[:3], _damped(variables, reach))


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Equation (28) of docs/mathematics.md. Variables and gradients are (variables, points)."""

    #: (3, monomials): places among 1 and the variables.
    factor_at: Array
    coefficients: Array
    #: Past this distance from zero it grows no faster than a line.
    reach: float

    @classmethod
    def fitted(cls, variables: Array, gradients: Array, degree: int) -> Polynomial:
        factor_at = np.transpose(list(combinations_with_replacement(range(len(variables) + 1), degree - 1)))
        factor_at = np.pad(factor_at, ((4 - degree, 0), (0, 0)))
        monomials = _monomials(factor_at, variables)
        slopes = np.linalg.solve(monomials @ monomials.T, monomials @ gradients.T).T
        return cls(factor_at, slopes / (1 + (factor_at > 0).sum(axis=0)), 4 * (np.sqrt(len(variables)) + 3))

    @classmethod
    def of_terms(cls, terms: Array, coefficients: Array, reach: float) -> Polynomial:
        """`terms` is (4, terms): rising places among 1 and the variables."""
        factor_at, monomial = np.unique(terms[:3], axis=1, return_inverse=True)
        by_variable = np.zeros((terms.max(), factor_at.shape[1]))
        by_variable[terms[3] - 1, monomial] = coefficients
        return cls(factor_at, by_variable, reach)

    def __call__(self, variables: Array) -> Array:
        return (variables * (self.coefficients @ _monomials(self.factor_at, _damped(variables, self.reach)))).sum(
            axis=0
        )

    def data(self) -> dict[str, Any]:
        sizes = dict(zip("VF", self.coefficients.shape))
        return sizes | {
            "factor_at": self.factor_at + 1,
            "polynomial": self.coefficients,
            "squared_reach": self.reach**2,
        }
