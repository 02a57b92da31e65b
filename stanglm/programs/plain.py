"""The textbook non-centred program: for people to read, and the oracle for the tuned ones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stanglm.arrays import Array, column_units
from stanglm.mle.group_integrals import linear_response
from stanglm.model.blocks import Block
from stanglm.model.distributions import Distribution
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.priors import Prior, Priors, VectorPrior
from stanglm.programs.program import Program, render, response_data
from stanglm.programs.settings import SamplerSettings
from stanglm.seeds import Stream, generator


@dataclass(frozen=True)
class _Term:
    group: int
    block: slice
    #: By column, or one if they share it.
    spreads: tuple[Distribution, ...]
    is_decov: bool

    @property
    def width(self) -> int:
        return self.block.stop - self.block.start


def _distinct(priors: tuple[Prior, ...]) -> tuple[Distribution, ...]:
    used = tuple(prior.used for prior in priors)
    return used[:1] if len(set(used)) == 1 else used


def _kinds(prior: VectorPrior) -> list[Distribution]:
    """One of each kind that takes arguments."""
    used = sorted(
        (each.used for each in prior.priors if each.used.arguments), key=lambda distribution: distribution.name
    )
    return list({distribution.name: distribution for distribution in used}.values())


def _vector_data(prior: VectorPrior, suffix: str) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for kind in _kinds(prior):
        which = [k for k, each in enumerate(prior.priors) if each.used.name == kind.name]
        arguments = np.array([prior.priors[k].used.arguments for k in which], dtype=float).T
        parts = {"K": len(which), "has": np.add(which, 1), "prior": arguments}
        data |= {f"{name}_{kind.name}{suffix}": value for name, value in parts.items()}
    return data


class PlainProgram(Program):
    strategy = "plain"
    default_warmup = 1000
    default_adapt_delta = 0.9
    digits = 17

    def __init__(self, model: Model, priors: Priors, prior_only: bool = False) -> None:
        self.model = model
        self.terms = [
            _Term(group, block, _distinct(prior.spreads[block]), prior.is_decov)
            for group, (grouping, prior) in enumerate(zip(model.groups, priors.covariances))
            for block in grouping.blocks
        ]
        location, self.unit = model.prior_frame
        is_constant, uncentre = model.fixed.constant_columns, np.linalg.inv(priors.coefficients.combinations)
        X = (model.X - model.centre * bool(model.categories)) @ uncentre
        self.data = response_data(model.family, model.y, model.trials) | {
            "K": model.X.shape[1],
            "X": X,
            "uncentre": uncentre,
            "offsets": model.offset,
            "prior_only": int(prior_only),
            "beta_origin": is_constant * float(location),
            "beta_unit": self.unit / np.where(is_constant, 1, column_units(X, model.counts)),
        }
        self.data |= _vector_data(priors.coefficients, "") | self._rows_data()
        for block in model.blocks:
            self.data |= self._block_data(block, priors.own[block.name])
        for number, term in enumerate(self.terms, 1):
            self.data |= {f"{name}_{number}": value for name, value in self._term_data(term, priors).items()}
        self.code = render(
            self.strategy,
            family=model.family,
            terms=self.terms,
            coefficient_priors=_kinds(priors.coefficients),
            blocks=[(block, _kinds(priors.own[block.name])) for block in model.blocks],
            is_weighted=model.observations.is_weighted,
            has_scale=model.observations.scale is not None,
            has_series=model.series is not None,
        )

    def _rows_data(self) -> dict[str, Any]:
        observations, series = self.model.observations, self.model.series
        data: dict[str, Any] = {"weights": observations.weights} if observations.is_weighted else {}
        if observations.scale is not None:
            data["known_scale"] = observations.scale
        if series:
            data |= {"previous": series.previous + 1, "steps": series.steps, "linear_y": linear_response(self.model)}
        return data

    def _block_data(self, block: Block, prior: VectorPrior) -> dict[str, Any]:
        name = block.name
        if block.encoding is None:
            data: dict[str, Any] = (
                {f"prior_{name}": np.array(prior.priors[0].used.arguments, dtype=float)} if _kinds(prior) else {}
            )
            return data if block.centre is None else data | {"thresholds": block.size, "X_means": block.centre}
        uncentre = np.linalg.inv(prior.combinations)
        parts = {"K": block.size, "X": self.model.observations.predictors[name] @ uncentre, "uncentre": uncentre}
        return {f"{part}_{name}": value for part, value in parts.items()} | _vector_data(prior, f"_{name}")

    def _term_data(self, term: _Term, priors: Priors) -> dict[str, Any]:
        grouping, basis = self.model.groups[term.group], priors.bases[term.group][term.block, term.block]
        data = {"J": grouping.size, "group": grouping.codes + 1, "Z": grouping.Z[:, term.block] @ basis, "basis": basis}
        for column, spread in enumerate(term.spreads, 1):
            if spread.arguments:
                data[f"prior_sd{column if len(term.spreads) > 1 else ''}"] = np.array(spread.arguments, dtype=float)
        if term.width > 1:
            data["prior_cor"] = priors.covariances[term.group].correlation.used.named["eta"]
        return data

    def inits(self, settings: SamplerSettings) -> list[dict[str, Any]]:
        return [self._start(generator(settings.seed, Stream.STARTS, chain)) for chain in range(settings.chains)]

    def _start(self, random: np.random.Generator) -> dict[str, Any]:
        """Scattered as Stan would, but on the data's scale."""
        origin, unit = self.data["beta_origin"], self.data["beta_unit"]
        start = {"beta": origin + unit * random.uniform(-1, 1, len(unit)) / np.sqrt(max(len(unit), 1))}
        for block in self.model.blocks:
            moved = block.moved(np.log(self.unit / self.model.typical_scale) * (block.keyword == "sigma"))
            values = replace(moved, centre=None if block.centre is None else block.centre[:0]).values(
                random.uniform(-1, 1, (block.size, 1)) / np.sqrt(block.size), origin
            )[:, 0]
            if block.encoding:
                values = np.linalg.solve(self.data[f"uncentre_{block.name}"], values)
            start[block.name] = values[0] if block.is_single else values
        for number, term in enumerate(self.terms, 1):
            size = np.sqrt(np.mean(self.data[f"Z_{number}"] ** 2, axis=0))
            scales = self.unit / size * np.exp(random.uniform(-2, 0, term.width))
            if term.is_decov and term.width > 1:
                start[f"tau_{number}"] = np.sqrt(np.mean(scales**2))
                start[f"share_{number}"] = scales**2 / (scales @ scales)
            else:
                start[f"scale_{number}"] = scales
            if term.width > 1:
                start[f"L_{number}"] = np.eye(term.width)
            start[f"z_{number}"] = random.uniform(-1, 1, (self.data[f"J_{number}"], term.width))
        return start

    def recover(self, values: Mapping[str, Array], settings: SamplerSettings) -> Parameters:
        count, groups = settings.total_draws, self.model.groups
        roots = tuple(np.zeros((len(g.columns), len(g.columns), count)) for g in groups)
        effects = tuple(np.empty((len(g.columns), g.size, count)) for g in groups)
        for number, term in enumerate(self.terms, 1):
            root = values[f"root_{number}"].reshape(term.width, term.width, count)
            roots[term.group][term.block, term.block] = root.transpose(1, 0, 2)
            effects[term.group][term.block] = values[f"effects_{number}"].reshape(term.width, -1, count)
        beta = values.get("coefficients", np.empty((0, count))).copy()
        own = {b.name: values[b.name if b.is_single else f"{b.name}_reported"].copy() for b in self.model.blocks}
        return Parameters(beta, roots, own, effects)
