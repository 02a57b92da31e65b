"""Stata and SPSS files, whose columns hold codes with labels on some or all of them."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from stanglm.reading.options import ReadOptions

#: Keys of a table's `attrs`, each {column: {label: code}}: the codes of factors, and those that look like non-answers.
CODES, STRAY_CODES = "codes", "stray_codes"

Labels = Mapping[Any, str]
_NON_ANSWER = re.compile(
    r"refused|refusal|declined|missing|unknown|do(es)?\W?n.?t know|not (known|applicable|answered|asked|stated)"
    r"|no (answer|response)|prefer not|inapplicable|^(dk|na|n/a)$",
    re.IGNORECASE,
)
_CUSTOMARY_CODE = re.compile(r"9|9+[5-9]|77+|88+")


def read_stata(path: Path) -> tuple[pd.DataFrame, list[Labels]]:
    """The codes, and each column's labels."""
    with pd.read_stata(path, iterator=True, convert_categoricals=False) as reader:
        table, label_sets = reader.read(), reader.value_labels()
        # Columns share named sets of labels, and pandas has no public way to ask which uses which.
        return table, [label_sets.get(name, {}) for name in reader._lbllist]


def read_spss(path: Path) -> tuple[pd.DataFrame, list[Labels]]:
    """The codes, without those declared missing, and each column's labels."""
    import pyreadstat

    table, about = pyreadstat.read_sav(str(path))
    return table, [about.variable_value_labels.get(name, {}) for name in table.columns]


def with_labels(table: pd.DataFrame, labels: list[Labels], options: ReadOptions) -> pd.DataFrame:
    """A column becomes a factor, in the order of its codes, only if every value in it has a label."""
    found: dict[str, dict[str, Any]] = {CODES: {}, STRAY_CODES: {}}
    for position, ((name, column), given) in enumerate(zip(table.items(), labels, strict=True)):
        if not given or column.dtype.kind in "mM":
            continue
        absent = [code for code, label in given.items() if label.strip() in (options.missing or ())]
        column = column.mask(column.isin([*absent, ""]))
        codes = sorted(column.dropna().unique().tolist())
        label_of = _distinct({code: given[code].strip() for code in codes if given.get(code, "").strip()})
        is_numeric = column.dtype.kind in "iuf"
        strays = _strays(codes, label_of) if is_numeric and "" not in (options.missing or ()) else []
        if strays:
            found[STRAY_CODES][name] = {label_of[code]: _plain(code) for code in strays}
        if codes and len(label_of) == len(codes):
            column = column.map(label_of).astype(pd.CategoricalDtype(list(label_of.values()), ordered=True))
            if is_numeric:
                found[CODES][name] = {label: _plain(code) for code, label in label_of.items()}
        elif strays:  # as text, they cannot slip into anyone's arithmetic
            column = column.astype(object).mask(column.isin(strays), column.map(label_of))
        table.isetitem(position, column)
    table.attrs = {key: columns for key, columns in found.items() if columns}
    return table


def _plain(code: Any) -> Any:
    return int(code) if isinstance(code, float) and code.is_integer() else code


def _distinct(label_of: dict[Any, str]) -> dict[Any, str]:
    """Two codes with one label remain two levels, as they are in Stata and SPSS."""
    uses = Counter(label_of.values())
    return {code: label if uses[label] == 1 else f"{label} ({_plain(code)})" for code, label in label_of.items()}


def _strays(codes: list[float], label_of: Labels) -> list[float]:
    """The labelled codes that stand for no measurement, such as 99 for "refused". The ends of a scale do not."""
    named = [code for code, label in label_of.items() if _NON_ANSWER.search(label)]
    rest = [code for code in codes if code not in named]
    suspects = [code for code in rest if code in label_of and (code < 0 or _CUSTOMARY_CODE.fullmatch(f"{code:.15g}"))]
    ordinary = [code for code in rest if code not in suspects]
    if len(ordinary) < 2:
        return named
    # Below zero where the rest are not, or above them all, and by more than a step or two of a scale.
    apart = [c for c in suspects if (c < min(0, ordinary[0] - 1) and ordinary[0] >= 0) or c > max(0, ordinary[-1] + 2)]
    # Any other code must lie much further out. Zero is a real amount, however far the rest are.
    ends = [(rest[0], rest[1:]), (rest[-1], rest[:-1])] if len(rest) > 3 else []
    far = [end for end, others in ends if end and end in label_of and _gap(end, others) > 3 * (others[-1] - others[0])]
    return sorted({*named, *apart, *far})


def _gap(code: float, others: list[float]) -> float:
    """How far the code lies beyond the sorted others."""
    return max(others[0] - code, code - others[-1])
