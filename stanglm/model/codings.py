"""How a factor's levels become columns: R's contrasts, under R's column names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError, listing, require_choice
from stanglm.model.columns import label_of
from stanglm.model.factors import factor
from stanglm.model.functions import Learnt, whole

CODINGS = ("treatment", "sum", "helmert", "difference", "poly")
_OTHER_NAMES = {
    **{spelling: name for name in CODINGS for spelling in (name, f"contr.{name}", name.capitalize())},
    **{"contr.sdif": "difference", "Diff": "difference"},
}
del _OTHER_NAMES["contr.difference"], _OTHER_NAMES["Difference"]
_MOST_POLYNOMIAL_LEVELS = 95


@dataclass(frozen=True)
class Contrast:
    """A named coding, as C() can refine it."""

    name: str
    #: The treatment coding's reference: a label, or a position from 0, which counts from the end if negative.
    base: str | int = 0
    #: R calls the levels 1, 2, 3 when a contr. function is given their number, as in contr.sdif(3).
    is_numbered: bool = False


def plain_coding(coding: Any) -> Any:
    """The `coding` argument, checked, as JSON."""
    if coding is None or isinstance(coding, str):
        return coding if coding is None else _known(coding)
    if not isinstance(coding, Mapping):
        raise StanglmError("coding must be a name such as 'sum', or a dictionary such as {'arm': 'sum'}.")
    return {
        str(name): _known(one) if isinstance(one, str) else _plain_matrix(name, one) for name, one in coding.items()
    }


def _known(name: str) -> str:
    require_choice("coding", name := _OTHER_NAMES.get(name, name), CODINGS)
    return name


def _plain_matrix(name: str, matrix: Any) -> dict[str, Any]:
    """By column name, the values in the levels' order or else by level."""
    try:
        table = pd.DataFrame(matrix).astype(float)
        if not table.size or not np.isfinite(table.to_numpy()).all():
            raise ValueError
    except TypeError, ValueError:
        raise StanglmError(
            f"The coding of {name} must be one of {listing(CODINGS)}, or a matrix of numbers with a row for each level."
        ) from None
    if isinstance(table.columns, pd.RangeIndex):
        table = table.set_axis(table.columns + 1, axis=1)
    by_position = isinstance(table.index, pd.RangeIndex)
    return {str(key): c.tolist() if by_position else c.rename(label_of).to_dict() for key, c in table.items()}


def contrast_matrix(coding: Any, levels: Sequence[str], name: str) -> tuple[Array, tuple[str, ...]]:
    """A row for each level, and the suffix of each column's name."""
    if isinstance(coding, Mapping):
        return _given_matrix(coding, levels, name), tuple(coding)
    contrast, count = Contrast(coding) if isinstance(coding, str) else coding, len(levels)
    numbers = [str(k + 1) for k in range(count)]
    labels = numbers if contrast.is_numbered else levels
    row, column = np.indices((count, count - 1))
    match contrast.name:
        case "sum":
            return (row == column) - 1.0 * (row == count - 1), tuple(numbers[:-1])
        case "helmert":
            return (column + 1.0) * (row == column + 1) - (row <= column), tuple(numbers[:-1])
        case "difference":
            return (column + 1) / count - (row <= column), tuple(f"{b}-{a}" for a, b in pairwise(labels))
        case "poly":
            return _polynomials(count, name), (".L", ".Q", ".C", *(f"^{k}" for k in range(4, count)))[: count - 1]
    if isinstance(base := contrast.base, str):
        require_choice(f"level of {name} called", base, levels)
        base = levels.index(base)
    if not -count <= base < count:
        raise StanglmError(f"The reference of {name} is past its {count} levels.")
    others = np.delete(np.arange(count), base)
    return np.eye(count)[:, others], tuple(labels[k] for k in others.tolist())


def _polynomials(count: int, name: str) -> Array:
    if count > _MOST_POLYNOMIAL_LEVELS:
        raise StanglmError(f"{name} has {count:,} levels, too many for polynomial contrasts. Use it as a number.")
    scores, columns = np.arange(count) - (count - 1) / 2, np.full((count, 1), count**-0.5)
    for _ in range(count - 1):
        higher = scores * columns[:, -1]
        for _ in range(2):
            higher -= columns @ (higher @ columns)
        columns = np.column_stack([columns, higher / np.linalg.norm(higher)])
    return np.where(np.abs(columns) < 1e-15, 0, columns)[:, 1:]


def _given_matrix(columns: Mapping[str, Any], levels: Sequence[str], name: str) -> Array:
    table = pd.DataFrame(columns)
    by_position = isinstance(table.index, pd.RangeIndex)
    if len(table) != len(levels) if by_position else not set(levels) <= set(table.index):
        raise StanglmError(f"The coding of {name} needs a row for each of its levels: {listing(levels)}.")
    matrix = (table if by_position else table.loc[list(levels)]).to_numpy(np.float64)
    if np.linalg.matrix_rank(matrix - matrix.mean(axis=0)) < matrix.shape[1]:
        raise StanglmError(
            f"The coding of {name} can have at most {len(levels) - 1} columns, "
            "and none may be constant or follow from the others."
        )
    return matrix


def _coded_factor(
    state: Learnt, x: Any, contr: Any = None, *, contrast: Any = None, base: Any = None, levels: Any = None
) -> pd.Categorical:
    """C(). The design reads the coding from its state."""
    values, given = factor({}, x, levels), contrast if contr is None else contr
    if state or (given is None and base is None):
        return values
    if base is not None:
        if given not in (None, "treatment", "contr.treatment"):
            raise StanglmError("base applies only to contr.treatment")
        given = PLAIN["contr.treatment"](base=base)
    elif isinstance(given, str):
        given = PLAIN[given]() if given in PLAIN else Contrast(_known(given))
    elif not isinstance(given, Contrast):
        given = _plain_matrix("C()", given)
        if len(given) != (needed := len(values.remove_unused_categories().categories) - 1):
            raise StanglmError(f"its matrix needs {needed} columns; coding= takes one with fewer")
    state["coding"] = given
    return values


def _r_contrast(name: str, base: int, n: Any = None) -> Contrast:
    return Contrast(name, base, is_numbered=n is not None)


PLAIN: dict[str, Callable[..., Any]] = {
    **{key: partial(_r_contrast, name, 0) for key, name in _OTHER_NAMES.items() if key not in CODINGS},
    "contr.treatment": lambda n=None, base=1: _r_contrast("treatment", whole("base", base, 10**6) - 1, n),
    "contr.SAS": partial(_r_contrast, "treatment", -1),
    "Treatment": lambda reference=0: Contrast("treatment", reference if isinstance(reference, str) else int(reference)),
}
STATEFUL: dict[str, Callable[..., Any]] = {"C": _coded_factor}
