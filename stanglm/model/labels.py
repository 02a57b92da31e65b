"""The names of a model's parameters, beside their values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import require_choice
from stanglm.model.blocks import Block
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters

#: The kinds that are on a link scale, and have tests.
LINEAR_EFFECTS = ("fixed", "threshold", "dispersion", "zero_inflation", "hurdle")
SPREAD_EFFECTS = ("ran_pars", "family")
MAIN_EFFECTS = (*LINEAR_EFFECTS, *SPREAD_EFFECTS)
ALL_EFFECTS = (*MAIN_EFFECTS, "ran_vals")


@dataclass(frozen=True, eq=False)
class Labelled:
    """Parameters of one kind and group. `values` is (parameters, draws)."""

    effect: str
    group: str | None
    levels: Sequence[str | None]
    terms: Sequence[str]
    values: Array

    @property
    def names(self) -> list[str]:
        if self.group is None:
            is_plain = self.effect in ("fixed", "threshold", "family")
            return [term if is_plain else f"{self.effect}__{term}" for term in self.terms]
        places = [self.group if level is None else f"{self.group}={level}" for level in self.levels]
        return [f"{term}[{place}]" for term, place in zip(self.terms, places)]


def labelled(model: Model, parameters: Parameters, effects: Sequence[str] | str = MAIN_EFFECTS) -> list[Labelled]:
    effects = [effects] if isinstance(effects, str) else effects
    for effect in effects:
        require_choice("kind of effect", effect, ALL_EFFECTS)
    return list(_labelled(model, parameters, effects))


def _labelled(model: Model, parameters: Parameters, effects: Sequence[str]) -> Iterator[Labelled]:
    if "fixed" in effects:
        yield Labelled("fixed", None, [None] * len(parameters.beta), model.fixed.names, parameters.beta)
    yield from _blocks(model, parameters, [effect for effect in effects if effect in LINEAR_EFFECTS])
    if "ran_pars" in effects:
        for grouping, covariance in zip(model.groups, parameters.covariances):
            columns, pairs = grouping.columns, grouping.correlated_pairs
            sds = np.sqrt(np.einsum("kks->ks", covariance))
            with np.errstate(invalid="ignore"):  # an SD of zero leaves its correlations undefined
                correlations = [np.clip(covariance[a, b] / (sds[a] * sds[b]), -1, 1) for a, b in pairs]
            terms = [*(f"sd__{name}" for name in columns), *(f"cor__{columns[a]}.{columns[b]}" for a, b in pairs)]
            yield Labelled("ran_pars", grouping.name, [None] * len(terms), terms, np.vstack([sds, *correlations]))
    yield from _blocks(model, parameters, [effect for effect in effects if effect not in LINEAR_EFFECTS])
    if "ran_vals" in effects:
        for grouping, values in zip(model.groups, parameters.effects):
            for column, part in zip(grouping.columns, values):
                yield Labelled("ran_vals", grouping.name, grouping.levels, [column] * grouping.size, part)


def _of_block(block: Block, values: Array) -> Labelled:
    return Labelled(
        block.effect, "Residual" if block.effect == "ran_pars" else None, [None] * block.size, block.labels, values
    )


def block_names(block: Block) -> list[str]:
    return _of_block(block, block.origin).names


def _blocks(model: Model, parameters: Parameters, effects: Sequence[str]) -> Iterator[Labelled]:
    return (_of_block(block, parameters.own[block.name]) for block in model.blocks if block.effect in effects)


def label_frame(parts: Sequence[Labelled]) -> pd.DataFrame:
    rows = [(part.effect, part.group, *place) for part in parts for place in zip(part.levels, part.terms)]
    return pd.DataFrame(rows, columns=["effect", "group", "level", "term"], dtype="str")
