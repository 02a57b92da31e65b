"""Design matrices with R's coding and column names, replayable on new rows."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
import pandas as pd

from stanglm.arrays import Array, slices
from stanglm.errors import StanglmError, listing
from stanglm.model import limits
from stanglm.model.aliasing import KeepsAliased, independent_columns, null_directions
from stanglm.model.codings import contrast_matrix
from stanglm.model.columns import as_labels, row_name
from stanglm.model.expressions import Evaluator
from stanglm.model.syntax import Expression
from stanglm.model.terms import Terms

INTERCEPT = "(Intercept)"


@dataclass(frozen=True)
class Coding:
    """How one variable enters one term. `levels` is None for numbers."""

    variable: Expression
    levels: tuple[str, ...] | None
    suffixes: tuple[str, ...]
    #: A row for each level. None where the columns mark the last levels, one each.
    contrasts: Array | None = field(default=None, compare=False)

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
        if self.contrasts is not None:
            return self.contrasts[codes]
        return codes[:, None] == np.arange(len(self.levels) - len(self.suffixes), len(self.levels))


@dataclass(frozen=True)
class Encoding:
    """A recipe for a design matrix. `kept` leaves out the aliased columns."""

    terms: tuple[tuple[Coding, ...], ...]
    all_names: tuple[str, ...]
    kept: tuple[int, ...]
    #: For each dropped column, a combination of all columns that is zero in the fitted rows. None skips `excess`.
    null_directions: Array | None = field(default=None, compare=False)
    #: False if aliased columns were kept, for their priors to tell apart.
    has_full_rank: bool = True
    #: How many first columns something else stands in for.
    absorbed: int = 0

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.all_names[column] for column in self.kept)

    @property
    def aliased(self) -> tuple[str, ...]:
        return tuple(
            name for column, name in enumerate(self.all_names) if column not in self.kept and column >= self.absorbed
        )

    @property
    def term_labels(self) -> list[str]:
        return [":".join(coding.variable.text for coding in term) or INTERCEPT for term in self.terms]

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

    def without_intercept(self) -> Encoding:
        """The intercept is its first column. Whatever takes its place leaves the same rows estimable."""
        return replace(self, kept=self.kept[1:], absorbed=1)

    def matrix(self, evaluate: Evaluator) -> Array:
        matrix = self._all_columns(evaluate)
        return matrix if len(self.kept) == len(self.all_names) else matrix[:, self.kept]

    def excess(self, evaluate: Evaluator) -> Array:
        """Each row's dropped columns, less what its kept ones imply for them.

        A weighted sum of rows is estimable if and only if the same sum of these is within about 1e-6 of zero.
        """
        if self.null_directions is None:
            return np.zeros((len(evaluate.frame), 0))
        return self._all_columns(evaluate) @ self.null_directions

    def _all_columns(self, evaluate: Evaluator) -> Array:
        rows = len(evaluate.frame)
        matrix = np.empty((rows, len(self.all_names)), order="F")
        for term, columns in zip(self.terms, self.term_columns):
            block = np.ones((rows, 1))
            for coding in term:
                block = (coding.columns(evaluate)[:, :, None] * block[:, None, :]).reshape(rows, -1)
            matrix[:, columns] = block
        return matrix


def encode(
    terms: Terms, evaluate: Evaluator, what: str, most_columns: int, keeps_aliased: KeepsAliased = False
) -> tuple[Encoding, Array]:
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
    independent = independent_columns(matrix, encoding.constant_columns)
    if len(independent) == width:
        return encoding, matrix
    kept = tuple(sorted({*independent, *_left_to_priors(encoding, matrix, keeps_aliased)}))
    dropped, units = np.setdiff1d(range(width), kept), _numeric_sizes(encoding, evaluate)
    directions = null_directions(matrix, encoding.constant_columns, independent, dropped, units)
    return replace(encoding, kept=kept, null_directions=directions, has_full_rank=kept == independent), matrix[:, kept]


def _left_to_priors(encoding: Encoding, matrix: Array, keeps_aliased: KeepsAliased) -> list[int]:
    may_stay = np.full(matrix.shape[1], bool(keeps_aliased) and matrix.shape[1] > len(matrix))
    for term, columns in zip(encoding.terms, encoding.term_columns):
        may_stay[columns] |= keeps_aliased == "numeric" and all(coding.levels is None for coding in term)
    return np.flatnonzero(may_stay & (np.ptp(matrix, axis=0) > 1e-13 * np.abs(matrix).max(axis=0))).tolist()


def _numeric_sizes(encoding: Encoding, evaluate: Evaluator) -> Array:
    """How large each column can be, judged by its term's numeric variables alone."""
    sizes = np.ones(len(encoding.all_names))
    for term, columns in zip(encoding.terms, encoding.term_columns):
        sizes[columns] = math.prod(np.abs(c.columns(evaluate)).max() or 1 for c in term if c.levels is None)
    return sizes


def _coding(variable: Expression, evaluate: Evaluator, has_reference: bool) -> Coding:
    values = evaluate(variable)
    if isinstance(values, pd.Categorical) or values.dtype == bool:
        levels = tuple(as_labels(values).categories)
        if has_reference and len(levels) > 1 and (coding := evaluate.coding_of(variable)) not in (None, "treatment"):
            limits.check(f"levels of {variable.text} to code", len(levels), limits.FIXED_COLUMNS)
            contrasts, suffixes = contrast_matrix(coding, levels, variable.text)
            return Coding(variable, levels, suffixes, contrasts)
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
