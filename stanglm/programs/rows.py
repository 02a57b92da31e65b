"""The rows' likelihood in a transport program: its Stan expressions, and their data.

Rows of one kind share their own parameters and their constant, which are computed once for each kind.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanglm.arrays import Array, distinct_rows
from stanglm.mle.design import Design
from stanglm.model.families import Family


def words(*expressions: str | None) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w*", " ".join(filter(None, expressions))))


@dataclass(frozen=True)
class RowShape:
    """All that the rows' Stan code depends on."""

    family: Family
    is_relative: bool = False
    has_own: bool = False
    has_series: bool = False
    is_wide: bool = False

    @classmethod
    def of(cls, design: Design) -> "RowShape":
        own = design.own
        return cls(
            design.family, own.is_relative, own.size > own.is_relative, design.model.series is not None, design.is_wide
        )

    @property
    def logged(self) -> list[str]:
        return [own.name for own in self.family.own]

    @property
    def keywords(self) -> list[str]:
        return [
            *self.logged,
            *["lower", "upper"] * self.family.support.has_categories,
            *["zero"] * bool(self.family.zeros),
        ]

    @property
    def glm(self) -> str | None:
        return None if self.keywords else self.family.stan.glm

    def needed(self, *expressions: str | None) -> list[str]:
        """The vectors of own parameters that these use."""
        return [
            name for name in [*self.keywords, *(f"log_{name}" for name in self.logged)] if name in words(*expressions)
        ]

    def over(self, expression: str, suffix: str) -> str:
        """For the vectors of one set of rows."""
        names = "|".join(["y", "trials", "eta", *self.keywords, *(f"log_{name}" for name in self.logged)])
        return re.sub(rf"\b({names})\b", rf"\1_{suffix}", expression)


def density_arguments(family: Family) -> list[str]:
    """Of the Stan function that gives one row's log-density, after y, trials and eta."""
    return [*(own.name for own in family.own), *["lower", "upper"] * family.support.has_categories]


def stan_names(expression: str) -> str:
    """Stan reserves the words for bounds."""
    return re.sub(r"\b(lower|upper)\b", r"\1_end", expression)


def likelihood_data(design: Design) -> dict[str, Any]:
    family, model, maps = design.family, design.model, design.own.row_maps
    rows, weights = len(design.y), model.observations.weights
    is_main = (design.y > 0) | (family.zeros is None)
    y = design.y if family.support.is_discrete else np.where(is_main, design.y, design.y.max())
    used = words(family.stan.constant)
    features: list[Array] = [values[:, None] for name, values in (("y", y), ("trials", design.trials)) if name in used]
    features += [part for m in maps.values() for part in (m.matrix, m.offset[:, None]) if len(part) > 1]
    examples, kinds = distinct_rows(np.hstack([np.zeros((rows, 1)), *features]))
    data: dict[str, Any] = {"is_weighted": int(model.observations.is_weighted), "U": len(examples)}
    for suffix, chosen in (("row", np.flatnonzero(is_main)), ("zero", np.flatnonzero(~is_main))):
        parts = {"y": y[chosen], "trials": design.trials[chosen], "weight": weights[chosen], "kind": kinds[chosen] + 1}
        data |= {
            f"{name}_{suffix}": values for name, values in (parts | {"N": len(chosen), "place": chosen + 1}).items()
        }
        data[f"{suffix}s_of_kind"] = np.bincount(kinds[chosen], weights[chosen], len(examples)).astype(float)
    data |= {"y_kind": y[examples], "trials_kind": design.trials[examples]}
    for name, m in maps.items():
        data[f"{name}_map"] = np.broadcast_to(m.matrix, (rows, design.own.size))[examples, design.own.is_relative :]
        data[f"{name}_offset"] = np.broadcast_to(m.offset, rows)[examples]
    if model.series:
        steps, places = np.unique(model.series.steps, return_inverse=True)
        data |= {
            "G": len(steps),
            "previous": model.series.previous + 1,
            "gap": places + 1,
            "rows_of_gap": np.bincount(places) * 1.0,
        }
        data |= {"is_odd": steps % 2 * 1.0, "is_even": (steps % 2 == 0) * (steps > 0) * 1.0, "pairs": steps // 2 * 1.0}
    return data
