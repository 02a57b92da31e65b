"""Probabilities of statements about the parameters."""

import ast

import numpy as np
import pandas as pd

from stanglm.bayes.mixing import mixing
from stanglm.errors import StanglmError, require_choice
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Interval, summarise_one
from stanglm.fitting.results import BayesResult
from stanglm.model import limits
from stanglm.model.expressions import Evaluator
from stanglm.model.matrices import INTERCEPT
from stanglm.model.syntax import Expression, parse_expression
from stanglm.summaries.posterior import named_draws


def hypothesis(result: BayesResult, text: str, interval: Interval) -> pd.Series:
    if not isinstance(text, str):
        raise StanglmError(f"Write one statement as text, as in hypothesis('x > 0'), not a {type(text).__name__}.")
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
