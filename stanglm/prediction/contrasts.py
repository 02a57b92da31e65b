"""Which levels each contrast compares, and what it is called."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from stanglm.arrays import Array
from stanglm.errors import StanglmError, require_choice
from stanglm.model import limits
from stanglm.model.model import Model
from stanglm.prediction.grids import codings_of

#: A name, or the weight of each level for each named contrast.
Method = str | Mapping[str, Sequence[float]] | Sequence[float]
_STEPPED = ("floor", "ceiling", "trunc", "round", "signif", "sign")


@dataclass(frozen=True, eq=False)
class Contrasts:
    names: list[str]
    #: (contrasts, levels)
    weights: sparse.csr_array

    def labels(self, sets: pd.DataFrame) -> pd.DataFrame:
        """All the contrasts for the first row of `sets`, then all for the next."""
        labels = sets.rename(columns={"contrast": "contrast_"}).iloc[np.arange(len(sets)).repeat(len(self.names))]
        labels.insert(0, "contrast", self.names * len(sets))
        return labels


def slope(step: float = 1) -> Contrasts:
    return Contrasts(["per unit"], sparse.csr_array([[-1 / step, 1 / step]]))


def slope_step(model: Model, name: str, values: Array, is_ratio: bool) -> tuple[Array, Array]:
    """Just below and just above. Steps in proportion keep a positive predictor positive, as log() needs."""
    if is_ratio:
        raise StanglmError(f"A ratio needs two values of {name} to compare.")
    codings = codings_of(model, name)
    is_in_offset = any(name in offset.names for offset in model.formula.offsets)
    if codings and not is_in_offset and all(c.levels or c.variable.function in _STEPPED for c in codings):
        raise StanglmError(
            f"{name} enters the model only in steps, through {codings[0].variable.text}, so it has no slope. "
            "Give two or more of its values to compare."
        )
    step = 1e-4 * np.minimum(model.frame[name].std(), np.where(values, np.abs(values), np.inf))
    return values - step * (values != 0), values + step


def among(levels: list[str], method: Method, is_ratio: bool) -> Contrasts:
    count = len(levels)
    if count < 2:
        raise StanglmError("A contrast needs at least two levels.")
    if not isinstance(method, str):
        given = method if isinstance(method, Mapping) else {"weighted": method}
        try:
            matrix = np.array(list(given.values()), dtype=float).reshape(len(given), count)
        except ValueError, TypeError:
            matrix = np.full((1, count), np.nan)
        if not matrix.size or not np.isfinite(matrix).all():
            raise StanglmError(f"Each contrast needs {count} numbers, one for each of {', '.join(levels[:12])}.")
        return Contrasts(list(map(str, given)), sparse.csr_array(matrix))
    require_choice("method", method, ("pairwise", "reference", "consecutive"))
    later = np.arange(1, count)
    earlier = later - 1 if method == "consecutive" else 0 * later
    if method == "pairwise":
        limits.check("pairs", count * (count - 1) // 2, limits.CONTRASTS, "Use method='reference'.")
        later, earlier = np.tril_indices(count, -1)
    picks, sign = sparse.eye_array(count, format="csr"), "/" if is_ratio else "-"
    return Contrasts([f"{levels[a]} {sign} {levels[b]}" for a, b in zip(later, earlier)], picks[later] - picks[earlier])
