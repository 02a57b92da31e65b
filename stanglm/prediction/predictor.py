"""The linear predictor by draw, a block of rows at a time, so that no rows-by-draws array need exist."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.errors import StanglmError, require_choice
from stanglm.model.blocks import own_keywords
from stanglm.model.lookup import find_column, find_grouping
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.rows import Rows
from stanglm.parallel import thread_map
from stanglm.seeds import Stream, generator

Include = Sequence[str] | Mapping[str, Sequence[str]] | str | None
Block = slice | Array


@dataclass(frozen=True)
class Treatment:
    """By grouping, the columns whose effects are each group's own, and those averaged over. The rest are zero."""

    own: tuple[tuple[int, ...], ...]
    averaged: tuple[tuple[int, ...], ...]
    #: Of ordered categories, the one whose probability is the mean. None for the mean of their scores.
    category: int | None = None

    @classmethod
    def of(cls, model: Model, groups: str = "conditional", include: Include = None) -> Treatment:
        require_choice("choice of groups", groups, ("conditional", "zero", "marginal"))
        if include is None:
            include = [grouping.name for grouping in model.groups] if groups == "conditional" else []
        own: list[tuple[int, ...]] = [()] * len(model.groups)
        for name in [include] if isinstance(include, str) else include:
            grouping = model.groups[position := find_grouping(model, name)]
            terms = include[name] if isinstance(include, Mapping) else grouping.columns
            own[position] = tuple(
                sorted({find_column(grouping, t) for t in ([terms] if isinstance(terms, str) else terms)})
            )
        averaged = []
        for grouping, kept in zip(model.groups, own):
            averaged.append(tuple(k for k in range(len(grouping.columns)) if k not in kept and groups == "marginal"))
            if any((a in averaged[-1]) != (b in averaged[-1]) for a, b in grouping.correlated_pairs):
                raise StanglmError(
                    f"Correlated effects of {grouping.name} must be averaged over together, or not at all."
                )
        return cls(tuple(own), tuple(averaged))

    @property
    def identified(self) -> list[int]:
        return [position for position, columns in enumerate(self.own) if columns]

    def varied(self, model: Model, kind: str) -> list[int]:
        """The groupings whose effects bear on this kind of prediction. An average of zero-mean effects may not."""
        averages_count = kind == "response" or (kind == "mean" and not model.family.has_linear_mean)
        return [
            k for k, (own, averaged) in enumerate(zip(self.own, self.averaged)) if own or (averaged and averages_count)
        ]


class Predictor:
    """Without a `seed`, a new group's effects are averaged over instead of drawn."""

    def __init__(
        self, model: Model, parameters: Parameters, rows: Rows, treatment: Treatment, seed: int | None
    ) -> None:
        self.model, self.parameters, self.rows, self.treatment, self.seed = model, parameters, rows, treatment, seed
        self.covariances = parameters.covariances

    def at(self, parameters: Parameters) -> Predictor:
        return Predictor(self.model, parameters, self.rows, self.treatment, self.seed)

    def map(self, function: Callable[[slice], Any], count: int | None = None, least: int = 4) -> list[Any]:
        """Over blocks of all the rows, or of `count`, with at `least` so many in each."""
        blocks = blocks_of(len(self.rows.X) if count is None else count, self.parameters.count, 2**16, least)
        return thread_map(function, blocks, progress="Predicting")

    def linear(self, block: Block) -> Array:
        eta = self.rows.X[block] @ self.parameters.beta
        eta += self.rows.offset[block, None]
        for group in self.treatment.identified:
            Z, effects = self.rows.groups[group].Z[block], self._effects(group, block)
            for column in self.treatment.own[group]:
                eta += effects[column] if (Z[:, column] == 1).all() else Z[:, column, None] * effects[column]
        return eta

    def _codes(self, group: int, block: Block) -> Array:
        codes = self.rows.groups[group].codes
        assert codes is not None
        return codes[block]

    def _effects(self, group: int, block: Block) -> Array:
        codes, known = self._codes(group, block), self.parameters.effects[group]
        effects = known[:, np.minimum(codes, known.shape[1] - 1)]
        for code in np.unique(codes[codes >= known.shape[1]]):
            effects[:, codes == code] = self._new_effects(group, code - known.shape[1])[:, None]
        return effects

    def _new_effects(self, group: int, position: int) -> Array:
        """Seeded by the group's label, so that they are the same in every row and whatever rows come with it."""
        root = self.parameters.roots[group]
        if self.seed is None:
            return np.zeros(root.shape[1:])
        label = hashlib.sha256(repr(self.rows.groups[group].new_keys[position]).encode()).digest()
        white = generator(self.seed, Stream.NEW_GROUPS, group, int.from_bytes(label[:12])).standard_normal(
            root.shape[1:]
        )
        return np.einsum("aks,ks->as", root, white)

    def _variance(self, block: Block, masks: Mapping[int, Array]) -> Array | None:
        """Of the effects that each grouping's mask picks, if there are any."""
        parts = []
        for group, mask in masks.items():
            if mask.any():
                Z = self.rows.groups[group].Z[block] * mask
                products = (Z[:, :, None] * Z[:, None]).reshape(len(Z), Z.shape[1] ** 2)
                parts.append(products @ self.covariances[group].reshape(-1, self.parameters.count))
        return np.maximum(sum(parts[1:], parts[0]), 0) if parts else None

    def _picks(self, group: int, columns: Sequence[int]) -> Array:
        return np.isin(range(len(self.model.groups[group].columns)), columns)

    def averaged_variance(self, block: Block) -> Array | None:
        return self._variance(block, {g: self._picks(g, columns) for g, columns in enumerate(self.treatment.averaged)})

    def new_group_variance(self, block: Block) -> Array | None:
        masks = {}
        for group in self.treatment.identified:
            is_new = self._codes(group, block) >= self.model.groups[group].size
            masks[group] = is_new[:, None] & self._picks(group, self.treatment.own[group])
        return self._variance(block, masks)

    def to_mean(self, eta: Array, block: Block) -> Array:
        variances = [self.averaged_variance(block), self.new_group_variance(block) if self.seed is None else None]
        present = [variance for variance in variances if variance is not None]
        return self.model.family.mean(eta, np.sum(present, axis=0) if present else None, **self.own(block))

    def own(self, block: Block) -> dict[str, Array]:
        """The family's own parameters, for a mean or a new response."""
        model, category = self.model, self.treatment.category
        if not model.family.own and not model.blocks:
            return {}
        scores = model.scores if category is None else np.eye(len(model.categories))[category]
        return own_keywords(model.blocks, self.parameters.own, self.rows.observations.take(block), scores)

    def mean(self, block: Block) -> Array:
        return self.to_mean(self.linear(block), block)

    def response(self, block: slice) -> Array:
        return self.model.as_numbers(self.simulated(block))

    def simulated(self, block: slice) -> Array:
        """As `Observations.y` holds it."""
        assert self.seed is not None
        family, random = self.model.family, generator(self.seed, Stream.RESPONSES, block.start)
        eta, variance, own = self.linear(block), self.averaged_variance(block), self.own(block)
        if variance is not None:  # each row comes from a group of its own
            eta += np.sqrt(variance) * random.standard_normal(eta.shape)
        if self.rows.series:
            eta, own["sigma"] = eta + own["sigma"] * self._correlated_noise[block], np.zeros(1)
        return family.simulate(random, eta, self.rows.observations.trials[block, None], **own).astype(np.float64)

    @cached_property
    def _correlated_noise(self) -> Array:
        assert self.seed is not None and self.rows.series
        white = generator(self.seed, Stream.SERIES).standard_normal((len(self.rows.X), self.parameters.count))
        return self.rows.series.correlated(white, self.parameters.own["ar"][0])
