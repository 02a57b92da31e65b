"""Grouping factors, each with all the effects that vary over it."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from stanglm.arrays import Array, slices
from stanglm.errors import StanglmError
from stanglm.model import limits
from stanglm.model.columns import as_labels
from stanglm.model.expressions import Evaluator
from stanglm.model.matrices import INTERCEPT, Encoding, encode
from stanglm.model.monomials import monomials
from stanglm.model.standardising import standardised_columns
from stanglm.model.terms import GroupTerm, Term

Key = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Grouping:
    """Effects are correlated within each of `blocks`, which are slices of `columns`, and independent between them."""

    variables: Term
    keys: tuple[Key, ...]
    codes: Array
    encodings: tuple[Encoding, ...]
    Z: Array
    blocks: tuple[slice, ...]

    @property
    def name(self) -> str:
        return ":".join(variable.label for variable in self.variables)

    @property
    def size(self) -> int:
        return len(self.keys)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for encoding in self.encodings for name in encoding.names)

    @cached_property
    def levels(self) -> list[str]:
        if len(self.variables) == 1:
            return [key[0] for key in self.keys]
        # Quoting keeps ("p:q", "r") apart from ("p", "q:r").
        return [":".join(repr(part) if {":", "'", '"'} & set(part) else part for part in key) for key in self.keys]

    @property
    def correlated_pairs(self) -> list[tuple[int, int]]:
        return [pair for block in self.blocks for pair in combinations(range(block.start, block.stop), 2)]

    def parents(self, outer: Grouping) -> Array | None:
        """The group of `outer` that holds each group, or None if they are not nested."""
        parents = np.empty(self.size, dtype=np.intp)
        parents[self.codes] = outer.codes
        return parents if np.array_equal(parents[self.codes], outer.codes) else None

    def subset(self, rows: Array) -> Grouping:
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        return replace(self, keys=tuple(self.keys[code] for code in kept), codes=codes, Z=self.Z[rows])

    def standard_basis(self, weights: Array) -> Array:
        """B such that Z @ B is standardised within each block. A column of two values becomes one of 0 and 1."""
        basis, kinds = np.eye(len(self.columns)), [m for encoding in self.encodings for m in monomials(encoding)]
        constants = np.concatenate([encoding.constant_columns for encoding in self.encodings])
        for block in self.blocks:
            Z, is_constant = self.Z[:, block], constants[block]
            numeric = [k for k, monomial in enumerate(kinds[block]) if monomial.degrees]
            if not numeric:
                continue
            is_constant = is_constant & np.all(Z @ is_constant == 1)
            standard = standardised_columns(Z, kinds[block], is_constant, weights)
            for k in numeric:
                low, high, column = Z[:, k].min(), Z[:, k].max(), basis[block, block.start + k]
                is_alone = sum(kinds[block][k].degrees.values()) + len(kinds[block][k].factors) == 1
                if is_alone and low < high and ((Z[:, k] == low) | (Z[:, k] == high)).all():
                    column[:] = (column - low * is_constant) / (high - low)
                else:
                    column[:] = standard.basis[:, k] / standard.spreads[k]
        return basis


def group_keys(variables: Term, evaluate: Evaluator) -> tuple[tuple[Key, ...], Array]:
    """The distinct combinations of labels, sorted, and which one each row has."""
    if any(np.ndim(evaluate(variable)) != 1 for variable in variables):
        raise StanglmError("A grouping factor must be a single column.")
    factors = [as_labels(evaluate(variable)) for variable in variables]
    codes = factors[0].codes.astype(np.intp)
    for factor in factors[1:]:
        codes = pd.factorize(codes * len(factor.categories) + factor.codes, sort=True)[0]
    example_rows = np.empty(codes.max() + 1, dtype=np.intp)
    example_rows[codes] = np.arange(len(codes))
    return tuple(zip(*(np.asarray(factor[example_rows]).tolist() for factor in factors))), codes


def build_groupings(terms: tuple[GroupTerm, ...], evaluate: Evaluator) -> tuple[Grouping, ...]:
    by_factor: dict[frozenset[object], list[GroupTerm]] = {}
    for term in terms:
        by_factor.setdefault(frozenset(term.group), []).append(term)
    return tuple(_grouping(shared, evaluate) for shared in by_factor.values())


def _grouping(terms: list[GroupTerm], evaluate: Evaluator) -> Grouping:
    what = "columns in the terms of one grouping factor"
    encodings, matrices = zip(*(encode(term.effects, evaluate, what, limits.GROUP_COLUMNS) for term in terms))
    sizes: list[int] = []
    for term, matrix in zip(terms, matrices):
        sizes += [matrix.shape[1]] if term.correlated else [1] * matrix.shape[1]
    limits.check(what, sum(sizes), limits.GROUP_COLUMNS)
    keys, codes = group_keys(terms[0].group, evaluate)
    grouping = Grouping(terms[0].group, keys, codes, encodings, np.hstack(matrices), tuple(slices(sizes)))
    name = grouping.name
    if not all(matrix.size for matrix in matrices):
        raise StanglmError(f"A term that varies by {name} has only columns of zeros.")
    if grouping.size < 2:
        raise StanglmError(
            f"The grouping factor {name} has only one level ({grouping.levels[0]!r}) in the rows used, "
            "so there is no variation between groups to estimate."
        )
    column, uses = Counter(grouping.columns).most_common(1)[0]
    if uses > 1:
        slopes = list(dict.fromkeys(":".join(v.text for v in t) for term in terms for t in term.effects.terms))
        apart = [f"({'0 + ' if position else ''}{slope} | {name})" for position, slope in enumerate(slopes)]
        if len(slopes) == 1:
            apart = [f"(1 | {name})", f"(0 + {slopes[0]} | {name})"]
        raise StanglmError(
            f"{'The intercept' if column == INTERCEPT else column} varies by {name} twice. "
            f"Write ({' + '.join(slopes) or 1} | {name})"
            + (f" for correlated effects, or {' + '.join(apart)} for independent terms." if slopes else " once.")
        )
    return grouping
