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
    def of(cls, design: Design) -> RowShape:
        own = design.own
        return cls(
            design.family, own.is_relative, own.size > own.is_relative, design.model.series is not None, design.is_wide
        )

    @property
    def is_attenuated(self) -> bool:
        """Whether the working model's weights fall as the SDs grow."""
        return self.family.support.has_successes and not self.has_own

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


def _merged_rows(design: Design, kinds: Array) -> tuple[Array, Array]:
    """One of each set of identical rows, and the set's weight."""
    model = design.model
    if model.series:
        return np.arange(model.nobs), model.observations.weights
    columns = [model.X, design.offset, design.row_effects, design.row_values, design.y, design.trials, kinds]
    rows, sets = distinct_rows(np.column_stack(columns))
    # Neighbours often share a group, and adding to one gradient twice in a row stalls the processor.
    order = np.argsort(np.arange(len(rows)) % (len(rows) // 8 + 1), kind="stable")
    return rows[order], np.bincount(sets, model.observations.weights)[order]


def likelihood_data(design: Design) -> tuple[Array, dict[str, Any]]:
    """The rows of the design that Stan gets, and their data."""
    family, model, maps = design.family, design.model, design.own.row_maps
    is_main = (design.y > 0) | (family.zeros is None)
    y = design.y if family.support.is_discrete else np.where(is_main, design.y, design.y.max())
    used = words(family.stan.constant)
    features: list[Array] = [values[:, None] for name, values in (("y", y), ("trials", design.trials)) if name in used]
    features += [part for m in maps.values() for part in (m.matrix, m.offset[:, None]) if len(part) > 1]
    examples, kinds = distinct_rows(np.hstack([np.zeros((model.nobs, 1)), *features]))
    rows, weights = _merged_rows(design, kinds)
    data: dict[str, Any] = {"U": len(examples), "y_kind": y[examples], "trials_kind": design.trials[examples]}
    for suffix, places in (("row", np.flatnonzero(is_main[rows])), ("zero", np.flatnonzero(~is_main[rows]))):
        chosen = rows[places]
        parts = {"y": y[chosen], "trials": design.trials[chosen], "weight": weights[places], "kind": kinds[chosen] + 1}
        data |= {
            f"{name}_{suffix}": values for name, values in (parts | {"N": len(chosen), "place": places + 1}).items()
        }
        data[f"{suffix}s_of_kind"] = np.bincount(kinds[chosen], weights[places], len(examples)).astype(float)
    for name, m in maps.items():
        data[f"{name}_map"] = np.broadcast_to(m.matrix, (model.nobs, design.own.size))[
            examples, design.own.is_relative :
        ]
        data[f"{name}_offset"] = np.broadcast_to(m.offset, model.nobs)[examples]
    if model.series:
        steps, places = np.unique(model.series.steps, return_inverse=True)
        data |= {
            "G": len(steps),
            "previous": model.series.previous + 1,
            "gap": places + 1,
            "rows_of_gap": np.bincount(places) * 1.0,
        }
        data |= {"is_odd": steps % 2 * 1.0, "is_even": (steps % 2 == 0) * (steps > 0) * 1.0, "pairs": steps // 2 * 1.0}
    return rows, data
