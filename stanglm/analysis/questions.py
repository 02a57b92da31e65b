"""Probabilities of statements about the parameters, and ranks of groups."""

import ast

import numpy as np
import pandas as pd

from stanglm.analysis.posterior import named_draws
from stanglm.analysis.results import BayesResult, MLResult, Result
from stanglm.analysis.summaries import ESTIMATE_COLUMNS, Interval, estimates_of, summarise_one
from stanglm.bayes.mixing import mixing
from stanglm.errors import StanglmError, require_choice
from stanglm.model import limits
from stanglm.model.expressions import Evaluator
from stanglm.model.lookup import find_column, find_grouping, find_level
from stanglm.model.matrices import INTERCEPT
from stanglm.model.syntax import Expression, parse_expression


def hypothesis(result: BayesResult, text: str, interval: Interval) -> pd.Series:
    limits.check_formula(text)
    statement, known = parse_expression(text), named_draws(result.model, result.parameters)
    # The parser takes the back-quotes off a name, and R users know the intercept without its brackets.
    known = {"Intercept" if name == INTERCEPT else name.strip("`"): draws for name, draws in known.items()} | known
    for name in statement.names:
        require_choice("parameter", name, known)
    if any(isinstance(node, ast.Eq | ast.NotEq) for node in ast.walk(statement.tree)):
        raise StanglmError("Exact equality has probability zero. Ask about a range, as in abs(a - b) < 0.1.")
    evaluate = Evaluator(pd.DataFrame({n: known[n] for n in statement.names}, index=range(result.parameters.count)), {})
    holds = evaluate(statement)
    if holds.dtype != bool:
        raise StanglmError(f"{text} is not a statement. Compare it with something, as in {text} > 0.")
    answer = dict.fromkeys(ESTIMATE_COLUMNS, np.nan)
    if isinstance(statement.tree, ast.Compare):
        sides = ast.BinOp(statement.tree.left, ast.Sub(), statement.tree.comparators[0])
        answer = summarise_one(evaluate(Expression("the difference of its sides", sides)), interval)
    error = mixing(holds[None].astype(float), result.settings.chains)["mcse"][0]
    return pd.Series(answer | {"probability": holds.mean(), "mcse": error}, name=text)


def ranks(result: Result, group: str | None, term: str | None, interval: Interval) -> pd.DataFrame:
    """Rank 1 is the highest effect."""
    grouping = result.model.groups[position := find_grouping(result.model, group)]
    effects = result.draws.effects[position][find_column(grouping, term)]
    if not effects.any():
        raise StanglmError("The SD of these effects is estimated as zero, so they have no order.")
    drawn = np.empty(effects.shape[::-1], dtype=np.int32)
    np.put_along_axis(drawn, np.argsort(-effects.T), np.arange(1, grouping.size + 1, dtype=np.int32)[None], axis=1)
    ordered = np.sort(np.ascontiguousarray(drawn.T))
    table = pd.DataFrame(estimates_of(ordered, interval).T, columns=ESTIMATE_COLUMNS)
    table = table.assign(p_highest=(ordered == 1).mean(axis=1), p_lowest=(ordered == grouping.size).mean(axis=1))
    return table.set_axis(pd.Index(grouping.levels, name="level")).sort_values("estimate", kind="stable")


def difference(
    result: Result, first: object, second: object, group: str | None, term: str | None, interval: Interval
) -> pd.Series:
    grouping = result.model.groups[position := find_grouping(result.model, group)]
    place = find_column(grouping, term), [find_level(grouping, first), find_level(grouping, second)]
    draws = np.subtract(*result.draws.effects[position][place])
    answer = summarise_one(draws, interval) | {"probability": float((draws > 0).mean())}
    if isinstance(result, MLResult):
        answer["estimate"] = np.subtract(*result.parameters.effects[position][place])[0]
    return pd.Series(answer, name=f"{first} - {second}")
