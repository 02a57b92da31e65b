"""Groups against each other."""

import numpy as np
import pandas as pd

from stanglm.errors import StanglmError
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Interval, estimates_of, summarise_one
from stanglm.fitting.results import MLResult, Result
from stanglm.model.lookup import find_column, find_grouping, find_level
from stanglm.summaries.group_effects import group_effects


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
        gap = np.array([[1.0, -1.0]]) @ group_effects(result, position, place[0], np.array(place[1]), with_fixed=False)
        answer["estimate"] = gap.values[0]
        if result.has_freedom:
            answer |= dict(zip(ESTIMATE_COLUMNS, gap.summaries(result, interval)[:, 0]))
    return pd.Series(answer, name=f"{first} - {second}")
