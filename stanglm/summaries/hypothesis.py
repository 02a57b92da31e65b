"""Statements about the parameters: their posterior probabilities, or their tests."""

import ast
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse, special

from stanglm.arrays import Array
from stanglm.bayes.mixing import mixing
from stanglm.errors import StanglmError, require_choice
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Interval, summarise_one
from stanglm.fitting.results import BayesResult, MLResult, Result
from stanglm.mle.uncertainty import NUDGE
from stanglm.model import limits
from stanglm.model.expressions import Evaluator
from stanglm.model.labels import ALL_EFFECTS, MAIN_EFFECTS
from stanglm.model.matrices import INTERCEPT
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.syntax import Expression, parse_expression
from stanglm.prediction.plug_in import Linearised
from stanglm.prediction.sums import Sums
from stanglm.summaries.posterior import named_draws


def hypothesis(result: Result, text: str | Sequence[str], interval: Interval) -> pd.Series | pd.DataFrame:
    if isinstance(text, list | tuple) and text:
        return pd.DataFrame([hypothesis(result, each, interval) for each in text]).rename_axis("statement")
    if not isinstance(text, str):
        raise StanglmError(f"Write a statement as text, as in hypothesis('x > 0'), not a {type(text).__name__}.")
    limits.check_formula(text)
    statement = parse_expression(text)
    if isinstance(result, MLResult):
        return pd.Series(_test(result, statement, interval), name=text)
    return pd.Series(_probability(result, statement, interval), name=text)


def _evaluated(expression: Expression, model: Model, parameters: Parameters) -> Array:
    known = named_draws(model, parameters, ALL_EFFECTS if parameters.effects else MAIN_EFFECTS)
    # The parser takes the back-quotes off a name, and R users know the intercept without its brackets.
    known = {"Intercept" if name == INTERCEPT else name.strip("`"): draws for name, draws in known.items()} | known
    for name in expression.names:
        require_choice("parameter", name, known)
    return Evaluator(pd.DataFrame({n: known[n] for n in expression.names}, index=range(parameters.count)), {})(
        expression
    )


def _gap(comparison: ast.Compare) -> Expression:
    return Expression("the difference of its sides", ast.BinOp(comparison.left, ast.Sub(), comparison.comparators[0]))


def _probability(result: BayesResult, statement: Expression, interval: Interval) -> dict[str, float]:
    holds = _evaluated(statement, result.model, result.parameters)
    if any(isinstance(node, ast.Eq | ast.NotEq) for node in ast.walk(statement.tree)):
        raise StanglmError("Exact equality has probability zero. Ask about a range, as in abs(a - b) < 0.1.")
    if holds.dtype != bool:
        raise StanglmError(
            f"{statement.text} is not a statement. Compare it with something, as in {statement.text} > 0."
        )
    answer = dict.fromkeys(ESTIMATE_COLUMNS, np.nan)
    if isinstance(statement.tree, ast.Compare):
        answer = summarise_one(_evaluated(_gap(statement.tree), result.model, result.parameters), interval)
    error = mixing(holds[None].astype(float), result.settings.chains)["mcse"][0]
    return answer | {"probability": holds.mean(), "mcse": error}


def _test(result: MLResult, statement: Expression, interval: Interval) -> dict[str, float]:
    """By the delta method. A small p-value speaks for an inequality, and against an equality."""
    tree, model, fit = statement.tree, result.model, result.estimate
    if not isinstance(tree, ast.Compare) or len(tree.ops) > 1:
        raise StanglmError(f"An ML fit tests one comparison, such as a > b or a == 0, which {statement.text} is not.")
    steps = 1e-5 * np.sqrt(fit.vcov.diagonal())
    point = replace(fit.parameters.select(np.zeros(len(steps), dtype=np.intp)), effects=())
    by_beta = replace(point, beta=point.beta + np.diag(steps))
    points = fit.parameters.followed_by(by_beta).followed_by(fit.nudged)
    value, *others = _evaluated(_gap(tree), model, points)
    beta_changes, changes = np.split(np.array(others) - value, [len(steps)])
    slopes = beta_changes / steps
    own_slopes = (changes - slopes @ (fit.nudged.beta - fit.parameters.beta)) / NUDGE
    gap = Linearised(np.array([value]), slopes[None], sparse.csr_array((1, 1)), own_slopes[None])
    columns = {
        name: values[0] for name, values in Sums(gap, np.zeros((1, 0)), True).estimates(result, interval).items()
    }
    if not slopes.any():  # a function of the variances alone rests on the groups
        columns["df"] = result.between_groups_freedom
        columns["conf_low"], columns["conf_high"] = interval.of_t(value, columns["std_error"], columns["df"])[:, 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = value / columns["std_error"]
    below, above = special.stdtr(columns["df"], [statistic, -statistic])
    sides = {ast.Lt: below, ast.LtE: below, ast.Gt: above, ast.GtE: above}
    return columns | {"statistic": statistic, "p_value": sides.get(type(tree.ops[0]), 2 * min(below, above))}
