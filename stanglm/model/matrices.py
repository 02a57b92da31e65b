"""Design matrices with R's coding and column names, replayable on new rows."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from stanglm.arrays import Array, slices
from stanglm.errors import StanglmError, listing
from stanglm.model import limits
from stanglm.model.columns import as_labels, row_name
from stanglm.model.expressions import Evaluator
from stanglm.model.syntax import Expression
from stanglm.model.terms import Terms

INTERCEPT = "(Intercept)"
ALIAS_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Coding:
    """How one variable enters one term. `levels` is None for numbers."""

    variable: Expression
    levels: tuple[str, ...] | None
    suffixes: tuple[str, ...]

    def columns(self, evaluate: Evaluator) -> Array:
        values = evaluate(self.variable)
        if self.levels is None:
            if isinstance(values, pd.Categorical):
                raise StanglmError(
                    f"{self.variable.text} was fitted as numbers, but now holds {listing(values.categories, 4)}."
                )
            return values.astype(np.float64).reshape(len(values), -1)
        labels = as_labels(values)
        codes = pd.Index(self.levels).get_indexer(labels.categories)[labels.codes]
        if (codes < 0).any():
            row = int(codes.argmin())
            raise StanglmError(
                f"{self.variable.text} is {labels[row]!r} in {row_name(evaluate.frame.index, row)}, "
                f"but the model was fitted to the levels {listing(self.levels)}."
            )
        return codes[:, None] == np.arange(len(self.levels) - len(self.suffixes), len(self.levels))


@dataclass(frozen=True)
class Encoding:
    """A recipe for a design matrix. `kept` leaves out the aliased columns."""

    terms: tuple[tuple[Coding, ...], ...]
    all_names: tuple[str, ...]
    kept: tuple[int, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.all_names[column] for column in self.kept)

    @property
    def aliased(self) -> tuple[str, ...]:
        return tuple(name for column, name in enumerate(self.all_names) if column not in self.kept)

    @property
    def term_columns(self) -> list[slice]:
        return slices([math.prod(len(coding.suffixes) for coding in term) for term in self.terms])

    @property
    def constant_columns(self) -> Array:
        """Marks the columns that add up to one: the intercept, or the factor that stands in for it."""
        marks = np.zeros(len(self.all_names), dtype=bool)
        for term, columns in zip(self.terms, self.term_columns):
            if all(coding.levels == coding.suffixes for coding in term):
                marks[columns] = True
                break
        return marks[list(self.kept)]

    def matrix(self, evaluate: Evaluator) -> Array:
        rows = len(evaluate.frame)
        matrix = np.empty((rows, len(self.all_names)), order="F")
        for term, columns in zip(self.terms, self.term_columns):
            block = np.ones((rows, 1))
            for coding in term:
                block = (coding.columns(evaluate)[:, :, None] * block[:, None, :]).reshape(rows, -1)
            matrix[:, columns] = block
        return matrix if len(self.kept) == len(self.all_names) else matrix[:, self.kept]


def encode(terms: Terms, evaluate: Evaluator, what: str, most_columns: int) -> tuple[Encoding, Array]:
    coded: list[tuple[Coding, ...]] = [()] if terms.intercept else []
    spans_constant = terms.intercept
    for position, term in enumerate(terms.terms):
        codings = []
        for variable in term:
            # A factor loses its first level where an earlier term already spans the rest of this one.
            rest = set(term) - {variable}
            has_reference = not rest or any(rest <= set(earlier) for earlier in terms.terms[:position])
            codings.append(_coding(variable, evaluate, has_reference and spans_constant))
            spans_constant = spans_constant or codings[-1].levels is not None
        coded.append(tuple(codings))
    width = sum(math.prod(len(coding.suffixes) for coding in term) for term in coded)
    limits.check(what, width, most_columns, "A column with many labels usually belongs after a bar, as in (1 | g).")
    limits.check("cells in the design matrix", width * len(evaluate.frame), limits.DESIGN_CELLS)
    encoding = Encoding(tuple(coded), _column_names(coded), tuple(range(width)))
    matrix = encoding.matrix(evaluate)
    kept = _independent_columns(matrix, encoding.constant_columns)
    return replace(encoding, kept=kept), matrix if len(kept) == width else matrix[:, kept]


def _coding(variable: Expression, evaluate: Evaluator, has_reference: bool) -> Coding:
    values = evaluate(variable)
    if isinstance(values, pd.Categorical) or values.dtype == bool:
        levels = tuple(as_labels(values).categories)
        # A factor with one level keeps its column, to be dropped and named as aliased.
        return Coding(variable, levels, levels[1:] if has_reference and len(levels) > 1 else levels)
    return Coding(variable, None, ("",) if values.ndim == 1 else tuple(str(k + 1) for k in range(values.shape[1])))


def _column_names(terms: list[tuple[Coding, ...]]) -> tuple[str, ...]:
    def spell(bracketed: bool) -> list[str]:
        names = []
        for term in terms:
            parts = [[f"{c.variable.text}{f'[{s}]' if bracketed and s else s}" for s in c.suffixes] for c in term]
            names += [":".join(reversed(choice)) or INTERCEPT for choice in product(*reversed(parts))]
        return names

    plain = spell(bracketed=False)
    uses = Counter(plain)
    # Level 1 of v beside a column v1 becomes v[1].
    names = [name if uses[name] == 1 else other for name, other in zip(plain, spell(bracketed=True))]
    if len(set(names)) < len(names):
        raise StanglmError(f"Two columns would be named {Counter(names).most_common(1)[0][0]!r}. Rename a level.")
    return tuple(names)


def _independent_columns(matrix: Array, is_constant: Array) -> tuple[int, ...]:
    """Keeps each column that the kept ones before it do not span."""
    if not matrix.size:
        return ()
    # Without centring, a time stamp would pass for a multiple of the intercept.
    centred = matrix - np.where(is_constant, 0, matrix.mean(axis=0)) if is_constant[0] else matrix
    rounding = 1e-13 * np.linalg.norm(matrix, axis=0)
    triangle = np.asarray(np.linalg.qr(centred, mode="r"))
    basis = np.empty((len(triangle), matrix.shape[1]), order="F")
    kept: list[int] = []
    for position, column in enumerate(triangle.T):
        spanned, residual = basis[:, : len(kept)], column
        for _ in range(2):
            residual = residual - spanned @ (residual @ spanned)
        if (size := np.linalg.norm(residual)) > ALIAS_TOLERANCE * np.linalg.norm(column) + rounding[position]:
            basis[:, len(kept)] = residual / size
            kept.append(position)
    return tuple(kept)
