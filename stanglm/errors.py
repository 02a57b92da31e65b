"""What stanglm raises, and the wording that its messages share."""

import difflib
import numbers
import re
from collections.abc import Collection, Iterable

# A near miss among these is usually another model, so only a plain slip of the pen gets a hint.
_MODEL_CHOICES = ("function", "family", "link", "prior distribution", "coding")
_SYNONYMS = {
    "negative_binomial": ("negbin", "negbinomial", "nbinom", "nbinom2", "nb", "nb2"),
    "student_t": ("student", "t", "tfamily"),
    "gaussian": ("normal",),
    "normal": ("gaussian",),
    "ordinal": ("cumulative",),
    "beta": ("betafamily",),
}


class StanglmError(Exception):
    """The root of stanglm's errors. Raised itself when the input is wrong."""


class EngineError(StanglmError):
    """Stan could not be installed, built or run, or a fit failed for a reason other than its input."""


class ConvergenceWarning(UserWarning):
    """A fit finished but failed its convergence checks."""


class ExtrapolationWarning(UserWarning):
    """A spline was evaluated beyond its boundary knots."""


def listing(values: Iterable[object], most: int = 8) -> str:
    shown = [repr(str(value)) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def unknown(kind: str, name: object, known: Iterable[str]) -> StanglmError:
    """The error for a name that is not among the known ones, with the nearest."""
    by_folded = {str(choice).casefold(): choice for choice in known}
    if kind in _MODEL_CHOICES:
        nearest = [choice for choice in by_folded if _is_misspelling(str(name).casefold(), choice)]
    else:
        nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    hint = f"Did you mean {by_folded[nearest[0]]!r}?" if nearest else f"Choose from {listing(by_folded.values(), 20)}."
    return StanglmError(f"There is no {kind} {name!r}. {hint if by_folded else 'This model has none.'}")


def _is_misspelling(typed: str, choice: str) -> bool:
    """The same word but for punctuation, or for one slip between its first and last letters."""
    synonyms = _SYNONYMS.get(choice, ())
    typed, choice = (re.sub(r"[\W_]", "", word) for word in (typed, choice))
    if typed == choice or typed in synonyms:
        return True
    if typed[:1] + typed[-1:] != choice[:1] + choice[-1:] or re.sub(r"\D", "", typed) != re.sub(r"\D", "", choice):
        return False
    shorter_typed, shorter_choice = ({word[:k] + word[k + 1 :] for k in range(len(word))} for word in (typed, choice))
    # In a short name, one changed letter makes another word: lag is no misspelling of log.
    is_long = len(choice) > 5
    return typed in shorter_choice or (is_long and (choice in shorter_typed or bool(shorter_typed & shorter_choice)))


def require_choice(kind: str, name: object, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise unknown(kind, name, known)


def require_whole(name: str, value: object, least: int, most: int = 10**9) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise StanglmError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")


def require_fraction(name: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise StanglmError(f"{name} must lie between 0 and 1, such as 0.95, not {value!r}.")
