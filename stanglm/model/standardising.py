"""Columns freed of their predictors' origins and units, on which the default priors are put.

A product or power keeps only what it adds beyond its lower-order columns. Far outliers count in no mean or spread.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array, column_units
from stanglm.model.monomials import Monomial

#: In robust SDs from the median.
_FAR = 6
#: A column's spread is at most this many times that of what no other column explains.
_MOST_INFLATION = 5


@dataclass(frozen=True, eq=False)
class Standardised:
    #: matrix @ basis gives the standardised columns, still in their own units. Its determinant is one.
    basis: Array
    columns: Array
    spreads: Array
    is_typical: Array


def standardised_columns(
    matrix: Array, monomials: Sequence[Monomial], is_constant: Array, weights: Array
) -> Standardised:
    """`is_constant` marks the columns that add up to one, if any do."""
    is_constant = is_constant & np.all(matrix @ is_constant == 1)
    basis, columns = np.eye(len(monomials)), np.array(matrix, order="F")
    spreads, by_monomial = np.ones(len(monomials)), dict[tuple[object, ...], list[int]]()
    for k in sorted(np.flatnonzero(~is_constant).tolist(), key=lambda k: sum(monomials[k].degrees.values())):
        by_monomial.setdefault((monomials[k].factors, *sorted(monomials[k].degrees.items())), []).append(k)
    typical: dict[int, Array] = {}
    for alike in by_monomial.values():
        monomial, is_typical = monomials[alike[0]], np.ones(len(matrix), dtype=bool)
        lower = [k for k, other in enumerate(monomials) if other.factors or other.degrees if _is_lower(other, monomial)]
        recipes = np.column_stack([is_constant, basis[:, lower] / spreads[lower]])
        known = np.column_stack([np.full(len(matrix), is_constant.any()), columns[:, lower] / spreads[lower]])
        inherited = [typical[k] for k in lower if monomials[k].degrees]
        for rows in inherited:
            is_typical = is_typical & rows
        for _ in range(20):
            shares = _regression(known, matrix[:, alike], weights * is_typical)
            columns[:, alike] = matrix[:, alike] - known @ shares
            if inherited or not monomial.degrees:
                break
            is_near = ~np.any([_is_far(columns[:, k], weights) for k in alike], axis=0)
            if not (is_typical & ~is_near).any() or (is_typical & is_near).mean() < 0.5:
                break
            is_typical = is_typical & is_near
        basis[:, alike] -= recipes @ shares
        spreads[alike] = column_units(columns[:, alike], weights * is_typical)
        # A column that only the outliers move has nothing else to be measured by.
        whole = column_units(columns[:, alike], weights) if not is_typical.all() else spreads[alike]
        spreads[alike] = np.where(
            (spreads[alike] > 1e-12 * whole) & columns[is_typical][:, alike].any(axis=0), spreads[alike], whole
        )
        typical |= dict.fromkeys(alike, is_typical)
    return Standardised(basis, columns, spreads, np.all([np.ones(len(matrix), dtype=bool), *typical.values()], axis=0))


def _is_lower(lower: Monomial, higher: Monomial) -> bool:
    divides = all(degree <= higher.degrees.get(atom, 0) for atom, degree in lower.degrees.items())
    return divides and lower.degrees != higher.degrees and lower.factors <= higher.factors


def _regression(known: Array, columns: Array, weights: Array) -> Array:
    weighted = known.T * weights
    inverse = np.linalg.pinv(weighted @ known, 1e-12, hermitian=True)
    shares = inverse @ (weighted @ columns)
    return shares + inverse @ (weighted @ (columns - known @ shares))  # recovers the digits that a large mean cost


def _is_far(values: Array, weights: Array) -> Array:
    """The spread is that of the values off the median, so that a column of mostly zeros has one."""

    def median(values: Array, weights: Array) -> float:
        return np.quantile(values, 0.5, method="inverted_cdf", weights=weights if np.ptp(weights) else None)

    gaps = np.abs(values - median(values, weights))
    is_off = gaps > 1e-11 * gaps.max()
    return gaps > _FAR * 1.4826 * median(gaps[is_off], weights[is_off]) if is_off.any() else is_off


def unshared_spreads(standard: Standardised, weights: Array) -> Array:
    """The spreads, lowered where other columns nearly determine one, as they do a product that was made by hand."""
    weights = weights * standard.is_typical if standard.is_typical.mean() > 0.5 else weights
    scaled = standard.columns / standard.spreads
    values, vectors = np.linalg.eigh((scaled.T * weights) @ scaled / weights.sum())
    if values.min(initial=1) < 1e-14 or weights.sum() < 2 * len(values):
        return standard.spreads
    unshared = 1 / np.sqrt((vectors**2 / values).sum(axis=1))
    return standard.spreads * np.minimum(_MOST_INFLATION * unshared, 1)


def with_intercept(matrix: Array, monomials: Sequence[Monomial], weights: Array) -> Standardised:
    """For columns whose intercept is held by thresholds. It comes first."""
    is_first = np.arange(len(monomials) + 1) == 0
    return standardised_columns(
        np.insert(matrix, 0, 1, axis=1), [Monomial(frozenset(), {}), *monomials], is_first, weights
    )
