"""Expected log predictive density, and its differences between models."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from stanglm.arrays import Array, weighted_moments
from stanglm.errors import StanglmError
from stanglm.model.model import Model
from stanglm.validation.comparison import require_same_rows


def largest_k(draws: int) -> float:
    """The Pareto k up to which so many draws can be trusted (Vehtari and others, 2024)."""
    return min(0.7, 1 - 1 / float(np.log10(draws)))


@dataclass(frozen=True, eq=False)
class Elpd:
    """`pointwise` has each row's or group's `elpd`, and from `loo` its `pareto_k`, `p_loo` and `refitted`."""

    scheme: str
    pointwise: pd.DataFrame
    model: Model = field(repr=False)
    largest_k: float = 0.7

    @property
    def weights(self) -> Array:
        """How many times each term counts."""
        return self.pointwise["weight"].to_numpy() if "weight" in self.pointwise else np.ones(len(self.pointwise))

    @property
    def elpd(self) -> float:
        return float(self.weights @ self.pointwise["elpd"])

    @property
    def se(self) -> float:
        return _error_of_sum(self.pointwise["elpd"].to_numpy(), self.weights)

    @property
    def p_loo(self) -> float:
        """The effective number of parameters, of those that were not integrated out."""
        return float(self.weights @ self.pointwise["p_loo"]) if "p_loo" in self.pointwise else np.nan

    @property
    def unreliable(self) -> int:
        """How many terms have a Pareto k above `largest_k`, and were not refitted."""
        if "pareto_k" not in self.pointwise:
            return 0
        return int(((self.pointwise["pareto_k"] > self.largest_k) & ~self.pointwise["refitted"]).sum())

    def __repr__(self) -> str:
        text = f"{self.scheme}: elpd {self.elpd:.1f} (SE {self.se:.1f})"
        if "pareto_k" not in self.pointwise:
            return text
        refitted = int(self.pointwise["refitted"].sum())
        checks = [
            f"Pareto k is above {self.largest_k:.2g} for {self.unreliable + refitted:,} of {len(self.pointwise):,}."
        ]
        if refitted:
            checks.append(f"Of those, {refitted} came from refits instead.")
        if self.unreliable:
            checks.append(f"That leaves {self.unreliable:,} unreliable, and likely too high; kfold() refits for all.")
        return f"{text}, p_loo {self.p_loo:.1f}\n{' '.join(checks)}"


def _error_of_sum(values: Array, weights: Array) -> float:
    return float(np.sqrt(weights.sum()) * weighted_moments(values, weights)[1])


def units_of(model: Model, group: int | None) -> pd.Index:
    return model.frame.index if group is None else pd.Index(model.groups[group].levels, name=model.groups[group].name)


def elpd_differences(scores: Mapping[str, Elpd]) -> pd.DataFrame:
    """Best first. A difference's standard error comes from the pointwise differences."""
    require_same_rows([score.model for score in scores.values()])
    if len({(score.scheme, len(score.pointwise)) for score in scores.values()}) > 1:
        raise StanglmError(f"These were scored in different ways: {'; '.join(s.scheme for s in scores.values())}.")
    ranked = sorted(scores, key=lambda name: -scores[name].elpd)
    rows = []
    for score in map(scores.__getitem__, ranked):
        gaps = score.pointwise["elpd"].to_numpy() - scores[ranked[0]].pointwise["elpd"].to_numpy()
        rows.append(
            (
                score.weights @ gaps,
                _error_of_sum(gaps, score.weights),
                score.elpd,
                score.se,
                score.p_loo,
                score.unreliable,
            )
        )
    columns = ["elpd_diff", "se_diff", "elpd", "se", "p_loo", "unreliable"]
    return pd.DataFrame(rows, index=pd.Index(ranked, name="model"), columns=columns)
