"""Weighted sums as tables: their labels, and then their estimates."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from stanglm.arrays import Array, blocks_of
from stanglm.fitting.intervals import Columns, Interval
from stanglm.fitting.results import MLResult, Result
from stanglm.model.families.links import ATANH, IDENTITY, LOG, Link
from stanglm.prediction.estimability import inestimable
from stanglm.prediction.multiplicity import Adjustment
from stanglm.prediction.plug_in import Linearised
from stanglm.prediction.prediction import Request
from stanglm.prediction.predictor import Treatment
from stanglm.prediction.sums import Sums

#: Estimates, and the excess of each.
Part = tuple[Columns, Array]


def answers(
    result: Result, request: Request, labels: pd.DataFrame, part_of: Callable[[Treatment], Part]
) -> pd.DataFrame:
    """An ordinal response gets a row for each category."""
    model = result.model
    treatments = request.by_category(model, Treatment.of(model, request.groups, request.include))
    parts, excesses = zip(*map(part_of, treatments))
    is_blank = inestimable(model, excesses[0], "estimate")
    columns = {name: np.where(is_blank, np.nan, [part[name] for part in parts]).T.ravel() for name in parts[0]}
    labels = labels.rename(columns={name: f"{name}_" for name in [*columns, *["category"] * (len(parts) > 1)]})
    table = labels.iloc[np.arange(len(labels)).repeat(len(parts))].reset_index(drop=True)
    if len(parts) > 1:
        table["category"] = list(model.categories) * len(labels)
    return table.assign(**columns)


def _mean_link(result: Result, request: Request) -> Link:
    family = result.model.family
    if request.kind == "linear" or family.has_linear_mean:
        return IDENTITY
    return family.mean_link or (LOG if family.link is IDENTITY else family.link)  # a lognormal's link is on the log


def contrast_link(result: Result, request: Request, is_ratio: bool, is_difference: bool) -> Link:
    """The scale on which a contrast is tested. On their own, differences of probabilities cover too seldom."""
    if is_ratio:
        return LOG
    is_probability = _mean_link(result, request).inverse(np.array(np.inf)) == 1
    has_freedom = isinstance(result, MLResult) and result.has_freedom
    return ATANH if is_difference and is_probability and has_freedom else IDENTITY


def means_part(result: Result, request: Request, sums: Sums, interval: Interval) -> Part:
    """Their intervals stay within the range of the mean."""
    columns = sums.estimates(result, interval, _mean_link(result, request))
    columns.pop("probability", None)
    return columns, sums.excess


def contrasts_part(
    result: Result, sums: Sums, weights: sparse.csr_array, adjustment: Adjustment, interval: Interval, link: Link
) -> Part:
    """A posterior needs no adjustment, and gives the probability of a positive difference instead of a test."""
    is_ratio = link is LOG
    sums = sums.logs() if is_ratio else sums
    if not isinstance(sums.values, Linearised):
        pieces, excesses = [], []
        for block in blocks_of(weights.shape[0], sums.values.shape[1], 2**22):
            some = sums.combined(weights[block])
            shown = Sums(np.exp(np.asarray(some.values)), some.excess, False) if is_ratio else some
            pieces.append(
                shown.estimates(result, interval) | {"probability": (np.asarray(some.values) > 0).mean(axis=1)}
            )
            excesses.append(some.excess)
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}, np.vstack(excesses)
    contrasts = sums.combined(weights)
    columns = contrasts.estimates(result, interval)
    values, errors, freedom = (columns[name] for name in ("estimate", "std_error", "df"))
    with np.errstate(divide="ignore", invalid="ignore"):  # a contrast that the model fixes at zero has no test
        if is_ratio:
            columns |= {"estimate": np.exp(values), "std_error": errors * np.exp(values)}
        elif link is ATANH:
            values, errors = np.arctanh(values), errors / (1 - values**2)
        reach = errors * adjustment.reach(interval.level, freedom)
        columns |= {"conf_low": link.inverse(values - reach), "conf_high": link.inverse(values + reach)}
        columns["statistic"] = values / errors
    columns["p_value"] = adjustment.p_values(columns["statistic"], freedom)
    return columns, contrasts.excess
