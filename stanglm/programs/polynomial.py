"""A polynomial in variables that are close to standard normal, fitted to a function's gradients."""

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


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Equation (28) of docs/mathematics.md. Variables and gradients are (variables, points)."""

    #: (3, monomials): places among 1 and the variables.
    factor_at: Array
    coefficients: Array

    @classmethod
    def fitted(cls, variables: Array, gradients: Array, degree: int) -> Polynomial:
        factor_at = np.transpose(list(combinations_with_replacement(range(len(variables) + 1), degree - 1)))
        factor_at = np.pad(factor_at, ((4 - degree, 0), (0, 0)))
        monomials = _monomials(factor_at, variables)
        slopes = np.linalg.solve(monomials @ monomials.T, monomials @ gradients.T).T
        return cls(factor_at, slopes / (1 + (factor_at > 0).sum(axis=0)))

    @property
    def squared_reach(self) -> float:
        return 16 * (np.sqrt(len(self.coefficients)) + 3) ** 2

    def __call__(self, variables: Array) -> Array:
        damping = (1 + ((variables**2).sum(axis=0) / self.squared_reach) ** 4) ** -0.125
        return (variables * (self.coefficients @ _monomials(self.factor_at, damping * variables))).sum(axis=0)

    def data(self) -> dict[str, Any]:
        sizes = dict(zip("VF", self.coefficients.shape))
        return sizes | {
            "factor_at": self.factor_at + 1,
            "polynomial": self.coefficients,
            "squared_reach": self.squared_reach,
        }
