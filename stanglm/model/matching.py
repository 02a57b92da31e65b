"""The labels of new rows, spelt as the fitted ones are. One that failed to match would silently be a new group."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from stanglm.errors import StanglmError
from stanglm.model.columns import as_labels, refuse_spreadsheet_errors
from stanglm.model.spellings import are_random_codes, composed, is_coded_by_case, plain_forms
from stanglm.reading.numbers import NUMBER

_YEAR_FIRST = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[ T](\d\d?)(:.+))?")
_OTHER_DATE = re.compile(
    r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
    r"|(\d\d?\W*)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*(\d\d?\W+)?\d{2,4})"
    r"([ T]\d\d?:.*)?",
    re.IGNORECASE,
)


def like_fitted(fitted: pd.Series, new: pd.Series, is_declared: bool) -> pd.Series:
    """An ID is the same whether it comes as 100000, 100000.0 or "100000", and a day as a date or as text.

    In a declared factor, labels that differ by case or punctuation are meant to.
    """
    if fitted.dtype.kind in "if" and new.dtype.kind not in "ifb":
        if all(map(NUMBER.fullmatch, as_labels(new).categories)):
            return pd.to_numeric(new.astype("string"))
    elif fitted.dtype.kind not in "ifb" and new.dtype.kind in "if":
        _refuse_numbers_for_labels(as_labels(fitted).categories, new)
    elif fitted.dtype.kind not in "ifb" and new.dtype.kind != "b":
        known, labels = as_labels(fitted).categories, as_labels(new)
        if unseen := labels.categories.difference(known).tolist():
            refuse_spreadsheet_errors(new[~labels.isin(known)])
            matches = _matches(str(new.name), unseen, known.tolist(), is_declared)
            if matches:
                return pd.Series(labels, index=new.index, name=new.name).map(lambda label: matches.get(label, label))
    return new


def _refuse_numbers_for_labels(known: pd.Index, new: pd.Series) -> None:
    by_value = {float(label): label for label in sorted(known) if NUMBER.fullmatch(label)}
    for label in as_labels(new).categories.difference(known):
        if float(label) in by_value and abs(float(label)) < 2**53:
            raise StanglmError(
                f"{new.name} is the number {label} here, but the model was fitted to the label "
                f"{by_value[float(label)]!r}. Read that column as text."
            )
        if all(map(_moment, known)):
            raise StanglmError(f"{new.name} is the number {label} here, but the model was fitted to dates.")


def _matches(name: str, unseen: list[str], known: list[str], is_declared: bool) -> dict[str, str]:
    """From the loosest kind of likeness to the strictest, which has the last word."""
    matches: dict[str, str] = {}

    def match(unseen_forms: Sequence[Any], known_forms: Sequence[Any]) -> None:
        uses, by_form = Counter(known_forms), dict(zip(known_forms, known))
        matches.update({label: by_form[form] for label, form in zip(unseen, unseen_forms) if form and uses[form] == 1})

    if not is_declared:
        plain = plain_forms(unseen), plain_forms(known)
        if not are_random_codes(plain[1]):
            match(*([None if is_coded_by_case(form) else form.casefold() for form in forms] for forms in plain))
        match(*plain)
    asked, fitted = list(map(_moment, unseen)), list(map(_moment, known))
    is_zoned = all(any(moment and moment.tzinfo for moment in moments) for moments in (asked, fitted))
    match(*([moment and _comparable(moment, is_zoned) for moment in moments] for moments in (asked, fitted)))
    match(list(map(composed, unseen)), list(map(composed, known)))
    known_moment = next((label for label, moment in zip(known, fitted) if moment), None)
    known_date = known_moment or next(filter(_OTHER_DATE.fullmatch, known), None)
    for label, moment in zip(unseen, asked):
        is_written_otherwise = not known_moment if moment else known_moment and _OTHER_DATE.fullmatch(label)
        if known_date and is_written_otherwise and label not in matches:
            raise StanglmError(
                f"{name} is {label!r} here, but the model was fitted to dates written like {known_date!r}. "
                "Write them in the same way."
            )
    return matches


def _moment(label: str) -> datetime | None:
    """Only with the year first: 01/02/2020 could be either of two days."""
    if found := _YEAR_FIRST.fullmatch(label.strip()):
        year, month, day, hour, rest = found.groups("")
        with suppress(ValueError):
            return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2} {hour:0>2}{rest}")
    return None


def _comparable(moment: datetime, is_zoned: bool) -> datetime:
    """Unless both sides name their time zones, the clock's reading is compared."""
    return moment.astimezone(UTC) if is_zoned and moment.tzinfo else moment.replace(tzinfo=None)
