"""An F test for each fixed term, whatever its coding. See "Tests of several coefficients" in docs/mathematics.md."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special

from stanglm.arrays import Array, column_units, distinct_rows
from stanglm.errors import StanglmError, require_choice
from stanglm.fitting.results import MLResult
from stanglm.mle.kenward_roger import KenwardRoger
from stanglm.model.aliasing import independent_columns
from stanglm.model.expressions import Evaluator
from stanglm.model.matrices import Coding
from stanglm.model.model import Model
from stanglm.prediction.plug_in import Linearised


def check_options(kind: int, method: str) -> None:
    require_choice("type", str(kind), ("2", "3"))
    require_choice("df", method, ("satterthwaite", "kenward-roger"))


def anova(result: MLResult, kind: int, method: str) -> pd.DataFrame:
    check_options(kind, method)
    adjusted, beta, table = _kenward_roger(result) if method == "kenward-roger" else None, result.parameters.beta, []
    for term, rows in _hypotheses(result.model, int(kind)):
        if not len(rows) or result.depends_on_separated(rows).any():
            statistic, freedom = np.nan, np.nan
        else:
            statistic, freedom = adjusted.test(rows, beta[:, 0]) if adjusted else _satterthwaite(result, rows)
        table.append((term, statistic, len(rows), freedom, special.fdtrc(len(rows), min(freedom, 1e9), statistic)))
    return pd.DataFrame(table, columns=["term", "statistic", "df", "df_residual", "p_value"])


def _kenward_roger(result: MLResult) -> KenwardRoger:
    own = result.joint.design.own
    if result.estimate.method != "REML" or not own.size == own.is_relative == 1:
        raise StanglmError(
            "Kenward and Roger's test is for REML fits of Gaussian or lognormal responses, with no dispersion "
            "formula, se() or ar(). Use df='satterthwaite'."
        )
    return KenwardRoger(result.joint.spread.factor, float(np.ravel(result.joint.sigma)[0]))


def _satterthwaite(result: MLResult, rows: Array) -> tuple[float, float]:
    """Fai and Cornelius (1996): the rows are turned to be independent, and their t tests are pooled."""
    covariance = rows @ result.estimate.vcov @ rows.T
    units = np.sqrt(covariance.diagonal())
    units = units if units.max() > 1e4 * units.min() else np.ones(len(rows))  # or rounding would hide the smallest
    variances, axes = np.linalg.eigh(covariance / np.outer(units, units))
    rows = axes.T / units @ rows
    values, nothing = rows @ result.parameters.beta[:, 0], sparse.csr_array((len(rows), 1))
    freedom = np.broadcast_to(Linearised(values, rows, nothing, rows[:, :0]).freedom(result), len(rows))
    if freedom.min() <= 2 or np.isinf(freedom).all():
        return (values**2 / variances).mean(), freedom.min()
    return (values**2 / variances).mean(), 2 + 1 / np.mean(1 / (freedom - 2))


def _centred(coding: Coding) -> Coding:
    """Each level less the first, in columns that average to zero over the levels."""
    if coding.levels is None or len(coding.suffixes) == len(coding.levels):
        return coding
    if len(coding.suffixes) < len(coding.levels) - 1 and coding.contrasts is not None:
        return replace(coding, contrasts=coding.contrasts - coding.contrasts.mean(axis=0))
    return replace(coding, contrasts=np.eye(len(coding.levels))[:, 1:] - 1 / len(coding.levels))


def _hypotheses(model: Model, kind: int) -> Iterator[tuple[str, Array]]:
    """For each term, the rows that multiply beta."""
    fixed = model.fixed
    terms = tuple(tuple(map(_centred, term)) for term in fixed.terms)
    encoding = replace(fixed, terms=terms, kept=tuple(range(len(fixed.all_names))))
    examples, kinds = distinct_rows(model.X)
    weights = np.sqrt(np.bincount(kinds, model.observations.weights))[:, None]
    whole = encoding.matrix(Evaluator(model.frame, model.state))
    if fixed.aliased:  # whose rows may differ where X's do not
        examples, weights = np.arange(model.nobs), np.sqrt(model.observations.weights)[:, None]
    units = column_units(whole, model.counts)
    triangle = np.linalg.qr(np.hstack([whole[examples] / units, model.X[examples]]) * weights, mode="r")
    columns, targets = np.hsplit(triangle, [len(units)])
    places = [np.arange(part.start, part.stop) for part in encoding.term_columns]
    variables = [{coding.variable.text for coding in term} for term in terms]
    rank = len(fixed.kept) + fixed.absorbed
    left, sizes, right = np.linalg.svd(columns)
    coefficients = right[:rank].T / sizes[:rank] @ left[:, :rank].T @ targets
    for label, own, names in zip(fixed.term_labels, places, variables):
        if not names:
            continue
        lower = [k for place, other in zip(places, variables) if not names <= other for k in place]
        if kind == 2 and len(lower) + len(own) < len(units):
            ordered = columns[:, [*lower, *own]]
            kept = np.array(independent_columns(ordered, np.zeros(ordered.shape[1], dtype=bool)))
            axes, steps = np.linalg.qr(ordered[:, kept])
            is_own = kept >= len(lower)
            rows = (axes.T @ targets / steps.diagonal()[:, None])[is_own]
            yield label, rows / units[own[kept[is_own] - len(lower)], None]
        elif np.abs(unknown := right[rank:, own]).max(initial=0) > 1e-8:  # only the estimable part can be tested
            yield label, linalg.null_space(unknown, 1e-8).T @ coefficients[own]
        else:
            yield label, coefficients[own] / units[own, None]
