"""The left side of a formula as numbers, checked against the family."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError, listing, unknown
from stanglm.model.columns import as_labels, label_of, row_name
from stanglm.model.expressions import Evaluator
from stanglm.model.families import Family, family_for, find_family
from stanglm.model.formula import Formula
from stanglm.model.functions import Values

_SUCCESS_WORDS = ("1", "true", "yes", "y")
_FAILURE_WORDS = ("0", "false", "no", "n")
_LARGEST_COUNT = 2**31 - 1  # Stan's integers


@dataclass(frozen=True, eq=False)
class Response:
    y: Array
    #: Ones, outside the binomial family.
    trials: Array
    #: The value counted as 1, for a two-valued response.
    success: str | None = None


def choose_family(formula: Formula, evaluate: Evaluator, name: str | None, link: str | None) -> Family:
    if name is None:
        values = evaluate(formula.response)
        if formula.trials or np.ndim(values) == 2:
            name = family_for("trials")
        elif _are_exposed_counts(formula, evaluate):
            raise StanglmError(
                f"{formula.response.text} holds counts and the formula has {formula.offsets[0].text}, so name the "
                "family: family='poisson' for a rate, or family='gaussian' if it is a measurement."
            )
        elif isinstance(values, pd.Categorical) or values.dtype == bool or len(pd.unique(values)) == 2:
            name = family_for("binary")
        else:
            name = family_for("numbers")
    return find_family(name, link)


def _are_exposed_counts(formula: Formula, evaluate: Evaluator) -> bool:
    """An offset of whole numbers that is no logarithm is a baseline score, which suits the Gaussian family."""
    values = evaluate(formula.response)
    if not formula.offsets or isinstance(values, pd.Categorical) or values.dtype == bool:
        return False
    return bool(((values >= 0) & (values % 1 == 0)).all() and values.max() > 1) and any(
        re.search(r"\b(log|ln)", offset.text, re.IGNORECASE) or (evaluate.numbers(offset) % 1).any()
        for offset in formula.offsets
    )


def read_response(formula: Formula, evaluate: Evaluator, family: Family, success: object = None) -> Response:
    name, values = formula.response.text, evaluate(formula.response)
    has_trials = formula.trials is not None or np.ndim(values) == 2
    ones = np.ones(len(values))
    if family.is_binomial and not has_trials:
        y, label = _binary(name, values, success)
        return Response(y, ones, label)
    if success is not None:
        raise StanglmError(f"success applies to a response with two values, not to this {family.name} one.")
    if has_trials:
        response = _successes_and_trials(formula, evaluate)
        if family.outcome != "trials" and (family.outcome != "binary" or (response.trials > 1).any()):
            raise StanglmError(f"Successes out of trials need the binomial family, not {family.name}.")
        return response
    if isinstance(values, pd.Categorical):
        raise StanglmError(f"The {family.name} family needs numbers, but {name} holds {listing(values.categories)}.")
    y = values.astype(np.float64)
    return Response(whole_numbers(name, y, evaluate) if family.outcome == "counts" else y, ones)


def _binary(name: str, values: Values, success: object) -> tuple[Array, str]:
    labels = as_labels(values)
    folded = np.array([label.strip().casefold() for label in labels.categories])
    spelling = dict(zip(folded[::-1].tolist(), labels.categories[::-1]))
    distinct = list(dict.fromkeys(folded.tolist()))
    if len(distinct) > 2:
        raise StanglmError(
            f"A binary response has two values, but {name} has {len(distinct):,}: "
            f"{listing(spelling[value] for value in distinct)}. Give counts as cbind(successes, failures), "
            f"or choose the success as in I({name} == {labels.categories[-1]!r})."
        )
    if success is not None:
        chosen = label_of(success).strip().casefold()
        if chosen not in distinct and len(distinct) == 2:
            raise unknown(f"value of {name} called", label_of(success), spelling.values())
    elif len(distinct) == 2:
        is_number_pair = "1" in distinct and "0" not in distinct  # of 1 and 2, the larger is the success
        words = [value for value in distinct if value in _SUCCESS_WORDS and not is_number_pair]
        chosen = words[0] if words else distinct[1]
    elif distinct[0] in _SUCCESS_WORDS + _FAILURE_WORDS:
        chosen = dict(zip(_FAILURE_WORDS, _SUCCESS_WORDS)).get(distinct[0], distinct[0])
    else:
        raise StanglmError(f"{name} is always {labels[0]!r}, so there is nothing to model.")
    return (folded == chosen)[labels.codes].astype(np.float64), spelling.get(chosen, chosen)


def _successes_and_trials(formula: Formula, evaluate: Evaluator) -> Response:
    name = formula.response.text
    if formula.trials:
        successes = evaluate.numbers(formula.response)
        trials = whole_numbers(formula.trials.text, evaluate.numbers(formula.trials), evaluate)
    else:
        pair = np.asarray(evaluate(formula.response))
        if pair.shape[1] != 2:
            raise StanglmError(f"{name} must have two columns: successes and failures.")
        successes, trials = pair[:, 0], pair.sum(axis=1)
    if (successes > trials).any():
        row = int((successes > trials).argmax())
        raise StanglmError(
            f"There are more successes ({successes[row]:g}) than trials ({trials[row]:g}) "
            f"in {row_name(evaluate.frame.index, row)}."
        )
    return Response(whole_numbers(name, successes, evaluate), whole_numbers(name, trials, evaluate))


def whole_numbers(name: str, values: Array, evaluate: Evaluator) -> Array:
    rounded = np.round(values)
    is_count = (np.abs(values - rounded) < 1e-7) & (rounded >= 0) & (rounded <= _LARGEST_COUNT)
    if not is_count.all():
        row = int(is_count.argmin())
        raise StanglmError(
            f"{name} must hold whole numbers from 0 to {_LARGEST_COUNT:,}, "
            f"but gives {values[row]:g} in {row_name(evaluate.frame.index, row)}."
        )
    return rounded
