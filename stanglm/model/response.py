"""The left side of a formula as numbers, checked against the family."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError, listing, unknown
from stanglm.model import limits
from stanglm.model.columns import as_labels, label_of, row_name
from stanglm.model.expressions import Evaluator
from stanglm.model.families import Family, find_family
from stanglm.model.formula import Formula
from stanglm.model.functions import Values
from stanglm.model.observations import Observations
from stanglm.model.spec import Spec
from stanglm.model.syntax import Expression
from stanglm.reading.numbers import NUMBER

_SUCCESS_WORDS = ("1", "true", "yes", "y")
_FAILURE_WORDS = ("0", "false", "no", "n")
_LARGEST_COUNT = 2**31 - 1  # Stan's integers


@dataclass(frozen=True, eq=False)
class Response:
    observations: Observations
    #: The value counted as 1, for a two-valued response.
    success: str | None = None
    categories: tuple[str, ...] = ()


def choose_family(formula: Formula, evaluate: Evaluator, spec: Spec) -> Family:
    name, values = spec.family, evaluate(formula.response)
    if name is None:
        if formula.trials or np.ndim(values) == 2:
            name = "binomial"
        elif spec.zeros:
            raise StanglmError(f"Name the family that goes with {spec.zeros}, such as family='poisson'.")
        elif _are_exposed_counts(formula, evaluate):
            raise StanglmError(
                f"{formula.response.text} holds counts and the formula has {formula.offsets[0].text}, so name the "
                "family: family='poisson' for a rate, or family='gaussian' if it is a measurement."
            )
        elif isinstance(values, pd.Categorical) or values.dtype == bool or len(pd.unique(values)) == 2:
            name = "bernoulli"
        else:
            name = "gaussian"
    return find_family(name, spec.link, spec.zeros)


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
    name, values, support = formula.response.text, evaluate(formula.response), family.support
    has_trials = formula.trials is not None or np.ndim(values) == 2
    trials, label, categories = np.ones(len(values)), None, tuple[str, ...]()
    if support.has_successes and not has_trials:
        y, label = _binary(name, values, success)
    elif success is not None:
        raise StanglmError(f"success applies to a response with two values, not to this {family.name} one.")
    elif has_trials:
        y, trials = _successes_and_trials(formula, evaluate)
        if not support.has_trials and (not support.has_successes or (trials > 1).any()):
            raise StanglmError(f"Successes out of trials need the binomial family, not {family.name}.")
    elif support.has_categories:
        y, categories = _ordered(formula.response, values, evaluate)
    elif isinstance(values, pd.Categorical):
        raise StanglmError(f"The {family.name} family needs numbers, but {name} holds {listing(values.categories)}.")
    elif support.is_discrete:
        y = whole_numbers(name, values.astype(np.float64), evaluate)
    elif not (is_inside := support.contains(y := values.astype(np.float64))).all():
        row = int(is_inside.argmin())
        raise StanglmError(
            f"The {family.name} family needs {support.description}, but {name} is {y[row]:g} in "
            f"{row_name(evaluate.frame.index, row)}.{' hurdle can model zeros apart.' * bool(y[row] == 0)}"
        )
    return Response(
        Observations(y, trials, _weights(formula, evaluate), known_scale(formula, evaluate)), label, categories
    )


def _weights(formula: Formula, evaluate: Evaluator) -> Array:
    if "weights" not in formula.additions:
        return np.ones(len(evaluate.frame))
    try:
        return whole_numbers(
            formula.additions["weights"].text, evaluate.numbers(formula.additions["weights"]), evaluate
        )
    except StanglmError as error:
        raise StanglmError(
            f"{error} weights(w) says that a row counts w times. If w divides a row's residual variance, as lmer's "
            "weights do, write precision(w). Sampling weights are not supported: used as either kind, they would give "
            "wrong standard errors."
        ) from None


def known_scale(formula: Formula, evaluate: Evaluator) -> Array | None:
    for name, power in (("se", 1), ("precision", -0.5)):
        if name in formula.additions:
            if not ((values := evaluate.numbers(formula.additions[name])) > 0).all():
                row = int(values.argmin())
                where = row_name(evaluate.frame.index, row)
                raise StanglmError(
                    f"{formula.additions[name].text} must be above 0, but is {values[row]:g} in {where}."
                )
            return values**power
    return None


def _ordered(response: Expression, values: Values, evaluate: Evaluator) -> tuple[Array, tuple[str, ...]]:
    labels = as_labels(values)
    is_plain_text = response.column and not isinstance(evaluate.frame[response.column].dtype, pd.CategoricalDtype)
    is_numbered = all(re.match(r"[+-]?\d", label) for label in labels.categories)
    if is_plain_text and isinstance(values, pd.Categorical) and not is_numbered:
        raise StanglmError(
            f"The order of {response.text}'s categories is not known: {listing(labels.categories)}. Give it, as in "
            f"ordered({response.text}, levels = c('low', 'middle', 'high')), or as a pandas Categorical."
        )
    if is_plain_text and isinstance(values, pd.Categorical):  # as in "2 seldom" and "10 always"
        numbers = {label: float(NUMBER.match(label)[0]) for label in labels.categories}  # type: ignore[index]
        labels = labels.reorder_categories(sorted(numbers, key=numbers.__getitem__))
    if len(labels.categories) < 2:
        raise StanglmError(f"{response.text} is always {labels[0]!r}, so there is nothing to model.")
    limits.check("categories of the response", len(labels.categories), limits.CATEGORIES, "Is it a measurement?")
    return labels.codes.astype(np.float64), tuple(labels.categories)


def _binary(name: str, values: Values, success: object) -> tuple[Array, str]:
    labels = as_labels(values)
    folded = np.array([label.strip().casefold() for label in labels.categories])
    spelling = dict(zip(folded[::-1].tolist(), labels.categories[::-1]))
    distinct = list(dict.fromkeys(folded.tolist()))
    if len(distinct) > 2:
        raise StanglmError(
            f"A binary response has two values, but {name} has {len(distinct):,}: "
            f"{listing(spelling[value] for value in distinct)}. Give counts as cbind(successes, failures), "
            f"choose the success as in I({name} == {labels.categories[-1]!r}), or use family='ordinal' for a rating."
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


def _successes_and_trials(formula: Formula, evaluate: Evaluator) -> tuple[Array, Array]:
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
    return whole_numbers(name, successes, evaluate), whole_numbers(name, trials, evaluate)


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
