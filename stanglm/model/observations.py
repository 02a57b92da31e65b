"""What is known of each row apart from its linear predictor, and the rows' likelihood."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stanglm.arrays import Array
from stanglm.model.families.record import Derivatives, Family


@dataclass(frozen=True, eq=False)
class Observations:
    #: For ordered categories, each one's place from 0.
    y: Array
    #: Ones, where the family has none.
    trials: Array
    #: How many times each row counts.
    weights: Array
    #: What sigma is multiplied by: a known SE, or one over the root of a precision.
    scale: Array | None = None
    #: The design matrices of the dispersion, zero_inflation and hurdle formulas.
    predictors: Mapping[str, Array] = field(default_factory=dict)

    def take(self, rows: Any) -> Observations:
        scale = None if self.scale is None else self.scale[rows]
        predictors = {name: X[rows] for name, X in self.predictors.items()}
        return Observations(self.y[rows], self.trials[rows], self.weights[rows], scale, predictors)

    @property
    def is_weighted(self) -> bool:
        return bool((self.weights != 1).any())


@dataclass(frozen=True, eq=False)
class RowLikelihood:
    """A family at given values of its own parameters. Each of those has a value for every row, or one for all."""

    family: Family
    y: Array
    trials: Array
    #: None if every row counts once.
    weights: Array | None
    own: Mapping[str, Array]

    def _weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def kernel(self, eta: Array) -> Array:
        return self._weighted(self.family.kernel(eta, self.y, self.trials, **self.own))

    def constant(self) -> Array:
        return self._weighted(self.family.constant(self.y, self.trials, **self.own))

    def derivatives(self, eta: Array) -> Derivatives:
        score, weight, slope = map(self._weighted, self.family.derivatives(eta, self.y, self.trials, **self.own))
        return score, weight, slope

    def in_columns(self, rows: Any = slice(None)) -> RowLikelihood:
        """These rows, ready for several values of eta each."""
        own = {name: values[rows, None] if len(values) > 1 else values for name, values in self.own.items()}
        weights = None if self.weights is None else self.weights[rows, None]
        return RowLikelihood(self.family, self.y[rows, None], self.trials[rows, None], weights, own)

    def astype(self, precision: type[np.floating]) -> RowLikelihood:
        own = {name: values.astype(precision) for name, values in self.own.items()}
        weights = None if self.weights is None else self.weights.astype(precision)
        return RowLikelihood(self.family, self.y.astype(precision), self.trials.astype(precision), weights, own)

    def with_own(self, name: str, values: Array) -> RowLikelihood:
        return replace(self, own={**self.own, name: values})
