"""The functions that make factors, or take them apart. Unused levels stay until the design is coded."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError, listing, require_choice
from stanglm.model import limits
from stanglm.model.columns import as_labels, label_of, with_reference
from stanglm.model.functions import SUMMARIES, Learnt, Values, as_numbers, present, sequence, whole

#: Those whose levels are the distinct values of their first argument.
DECLARING = ("factor", "as.factor", "ordered", "as.ordered", "as.character", "relevel", "droplevels", "C")
CONVERSIONS = ("as.numeric", "as.double", "as.integer")


def as_factor(x: Any) -> pd.Categorical:
    return x if isinstance(x, pd.Categorical) else as_labels(np.ravel(x))


def _labels(values: Any) -> list[str]:
    return [label_of(value) for value in np.ravel(np.asarray(values, dtype=object))]


def _coded(codes: Array, labels: list[str], ordered: bool = False) -> pd.Categorical:
    """Codes that share a label become one level, and -1 is missing."""
    levels = pd.Index(list(dict.fromkeys(labels)), dtype=object)
    return pd.Categorical.from_codes(np.append(levels.get_indexer(labels), -1)[codes], levels, ordered=bool(ordered))


def _on_levels(values: pd.Categorical, levels: list[str], problem: str) -> Array:
    if left_out := [label for label in values.remove_unused_categories().categories if label not in levels]:
        raise StanglmError(f"{problem} {listing(left_out)}")
    return np.append(pd.Index(levels).get_indexer(values.categories), -1)[values.codes]


def _fitted_positions(state: Learnt, values: pd.Categorical) -> Array:
    return _on_levels(values, state.setdefault("levels", list(values.categories)), "the fitted levels do not include")


def factor(state: Learnt, x: Any, levels: Any = None, labels: Any = None, ordered: Any = None) -> pd.Categorical:
    values = as_factor(x).remove_unused_categories()
    ordered = values.ordered if ordered is None else ordered
    if levels is not None:
        names = list(dict.fromkeys(_labels(levels)))
        codes = _on_levels(values, names, "its levels leave out")
    elif labels is None and not ordered:
        codes, names = values.codes, list(values.categories)
    else:
        codes, names = _fitted_positions(state, values), state["levels"]
    if labels is not None:
        given = _labels(labels)
        if len(given) not in (1, len(names)):
            raise StanglmError(f"it has {len(given)} labels for {len(names)} levels")
        names = given if len(given) == len(names) else [f"{given[0]}{k + 1}" for k in range(len(names))]
    return _coded(codes, names, ordered)


def relevel(state: Learnt, x: Any, ref: Any) -> pd.Categorical:
    """A number is a position among a factor's levels. Text, or a number for a column of numbers, is a label."""
    labels = as_factor(x)
    if not state:
        if np.size(ref) != 1:
            raise StanglmError("ref must be one level")
        first = _labels(ref)[0]
        if isinstance(x, pd.Categorical) and not isinstance(ref, str | pd.Categorical):
            count = len(labels.categories)
            if first not in map(str, range(1, count + 1)):
                raise StanglmError(f'a number is a position among the {count} levels; for a label, write "{first}"')
            first = labels.categories[int(first) - 1]
        with_reference(labels, first)
        state["first"] = first
    # New rows are matched to the fitted levels by label, and need not include the reference.
    return with_reference(labels, state["first"]) if state["first"] in labels.categories else labels


def _as_numeric(state: Learnt, x: Any) -> Array:
    if not isinstance(x, pd.Categorical):
        return as_numbers(x)
    return np.where(x.codes < 0, np.nan, _fitted_positions(state, x) + 1)


def _as_character(x: Any) -> pd.Categorical:
    """Text sorts as text, so 10 comes before 2."""
    labels = as_factor(x).remove_unused_categories().as_unordered()
    return labels.reorder_categories(sorted(labels.categories, key=lambda label: (label.casefold(), label.swapcase())))


def _cut(
    state: Learnt,
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: Any = 3,
    ordered_result: bool = False,
) -> Values:
    values = as_numbers(x)
    if not state:
        state["breaks"] = np.sort(as_numbers(breaks)) if np.size(breaks) > 1 else _even_breaks(values, breaks)
    if not (np.diff(edges := state["breaks"]) > 0).all():
        raise StanglmError("its breaks are not distinct")
    codes = np.searchsorted(edges, values, side="left" if right else "right") - 1
    if include_lowest:
        codes[values == edges[0 if right else -1]] = 0 if right else len(edges) - 2
    codes[codes == len(edges) - 1] = -1
    if (is_outside := (codes < 0) & ~np.isnan(values)).any():
        advice = "; give include.lowest = TRUE" if values[is_outside][0] in edges else "; end them with -Inf and Inf"
        raise StanglmError(f"{values[is_outside][0]:g} is outside its breaks, {edges[0]:g} to {edges[-1]:g}{advice}")
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1)
    names = (
        _intervals(edges, right, include_lowest, whole("dig.lab", dig_lab, 22)) if labels is None else _labels(labels)
    )
    if len(names) != len(edges) - 1:
        raise StanglmError(f"it has {len(names)} labels for {len(edges) - 1} intervals")
    return _coded(codes, names, ordered_result)


def _even_breaks(values: Array, count: Any) -> Array:
    low, high = present(values).min(), present(values).max()
    edges = np.linspace(low, high, whole("the number of intervals", np.ravel(count)[0], limits.FIXED_COLUMNS) + 1)
    edges[[0, -1]] = low - (high - low) / 1000, high + (high - low) / 1000
    return edges


def _intervals(edges: Array, right: bool, include_lowest: bool, least_digits: int) -> list[str]:
    for digits in range(least_digits, 23):
        ends = [f"{edge + 0:.{digits}g}".replace("inf", "Inf") for edge in edges]
        if len(set(ends)) == len(ends):
            break
    ends[-1] = ends[-1].replace("Inf", " Inf")
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if include_lowest:
        names[0 if right else -1] = f"[{names[0 if right else -1][1:-1]}]"
    return names


def _combined(factors: tuple[Any, ...], sep: str, first_is_fastest: bool) -> pd.Categorical:
    parts = [as_factor(part) for part in factors]
    codes = np.column_stack(np.broadcast_arrays(*(part.codes for part in parts)))
    order = slice(None, None, -1 if first_is_fastest else 1)
    distinct, kinds = np.unique(codes[:, order], axis=0, return_inverse=True)
    names = [sep.join(part.categories[code] for part, code in zip(parts, row[order])) for row in distinct]
    return _coded(np.where((codes < 0).any(axis=1), -1, kinds.ravel()), names)


def _colon(left: Any, right: Any) -> Values:
    if isinstance(left, pd.Categorical) and isinstance(right, pd.Categorical):
        return _combined((left, right), ":", first_is_fastest=False)
    return sequence(left, right)


def _ave(state: Learnt, x: Any, *groups: Any, FUN: str = "mean") -> Array:
    """A fitted group keeps its fitted value, and a new one takes that of its new rows."""
    require_choice("function", FUN, SUMMARIES)
    values = as_numbers(x).reshape(len(x))
    # This separator is in no label, so distinct combinations keep distinct names.
    keys = _combined(groups or (np.zeros(len(values)),), "\x1f", first_is_fastest=False)
    by_group = pd.Series(values).groupby(keys, observed=True)
    own = (by_group.mean() if FUN == "mean" else by_group.agg(lambda part: SUMMARIES[FUN](present(part)))).to_dict()
    known = own | state.setdefault("values", own)
    return np.array([*(known.get(key, np.nan) for key in keys.categories), np.nan])[keys.codes]


def _ifelse(test: Any, yes: Any, no: Any) -> Values:
    is_missing = np.isnan(test := as_numbers(test))
    if isinstance(yes, pd.Categorical | str) or isinstance(no, pd.Categorical | str):
        chosen = np.where(test, np.asarray(yes, dtype=object), np.asarray(no, dtype=object))
        return as_labels(np.where(is_missing, np.array(None), chosen))
    return np.where(is_missing, np.nan, np.where(test, yes, no)) if is_missing.any() else np.where(test, yes, no)


PLAIN: dict[str, Callable[..., Any]] = {
    "ifelse": _ifelse,
    "as.character": _as_character,
    "droplevels": lambda x: as_factor(x).remove_unused_categories(),
    "interaction": lambda *factors, sep=".", drop=True: _combined(factors, sep, first_is_fastest=True),
    "paste": lambda *parts, sep=" ": _as_character(_combined(parts, sep, first_is_fastest=False)),
    "paste0": lambda *parts: _as_character(_combined(parts, "", first_is_fastest=False)),
    ":": _colon,
}
STATEFUL: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("factor", "as.factor"), factor),
    **dict.fromkeys(("ordered", "as.ordered"), partial(factor, ordered=True)),
    "relevel": relevel,
    **dict.fromkeys(("as.numeric", "as.double"), _as_numeric),
    "as.integer": lambda state, x: np.trunc(_as_numeric(state, x)),
    "cut": _cut,
    "ave": _ave,
}
