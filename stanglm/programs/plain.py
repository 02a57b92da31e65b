"""The textbook non-centred program: for people to read, and the oracle for the tuned ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanglm.arrays import Array, column_units
from stanglm.model.distributions import Distribution
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.model.priors import Priors
from stanglm.programs.program import Program, render, response_data
from stanglm.programs.settings import SamplerSettings
from stanglm.seeds import Stream, generator


@dataclass(frozen=True)
class _Term:
    group: int
    block: slice
    spread: Distribution
    is_decov: bool

    @property
    def width(self) -> int:
        return self.block.stop - self.block.start


class PlainProgram(Program):
    strategy = "plain"
    default_warmup = 1000
    default_adapt_delta = 0.9
    digits = 17

    def __init__(self, model: Model, priors: Priors, prior_only: bool = False) -> None:
        self.model = model
        self.terms = [
            _Term(group, block, prior.spread.used, prior.is_decov)
            for group, (grouping, prior) in enumerate(zip(model.groups, priors.covariances))
            for block in grouping.blocks
        ]
        location, self.unit = model.family.prior_frame(model.y, model.trials, model.offset)
        is_constant, uncentre = model.fixed.constant_columns, np.linalg.inv(priors.combinations)
        X = model.X @ uncentre
        self.data = response_data(model.family, model.y, model.trials) | {
            "K": model.X.shape[1],
            "X": X,
            "uncentre": uncentre,
            "offsets": model.offset,
            "prior_only": int(prior_only),
            "beta_origin": is_constant * float(location),
            "beta_unit": self.unit / np.where(is_constant, 1, column_units(X, model.trials)),
        }
        used = [prior.used for prior in priors.coefficients]
        kinds = {distribution.name: distribution for distribution in sorted(used, key=lambda d: d.name)}
        for name in (name for name, distribution in kinds.items() if distribution.arguments):
            which = [k for k, distribution in enumerate(used) if distribution.name == name]
            arguments = np.array([used[k].arguments for k in which], dtype=float).T
            self.data |= {f"K_{name}": len(which), f"has_{name}": np.add(which, 1), f"prior_{name}": arguments}
        if priors.sigma and priors.sigma.used.arguments:
            self.data["prior_sigma"] = np.array(priors.sigma.used.arguments, dtype=float)
        for number, term in enumerate(self.terms, 1):
            self.data |= {f"{name}_{number}": value for name, value in self._term_data(term, priors).items()}
        self.code = render(
            self.strategy,
            family=model.family,
            terms=self.terms,
            coefficient_priors=list(kinds.values()),
            sigma_prior=priors.sigma and priors.sigma.used,
        )

    def _term_data(self, term: _Term, priors: Priors) -> dict[str, Any]:
        grouping, basis = self.model.groups[term.group], priors.bases[term.group][term.block, term.block]
        data = {"J": grouping.size, "group": grouping.codes + 1, "Z": grouping.Z[:, term.block] @ basis, "basis": basis}
        if term.spread.arguments:
            data["prior_sd"] = np.array(term.spread.arguments, dtype=float)
        if term.width > 1:
            data["prior_cor"] = priors.covariances[term.group].correlation.used.named["eta"]
        return data

    def inits(self, settings: SamplerSettings) -> list[dict[str, Any]]:
        return [self._start(generator(settings.seed, Stream.STARTS, chain)) for chain in range(settings.chains)]

    def _start(self, random: np.random.Generator) -> dict[str, Any]:
        """Scattered as Stan would, but on the data's scale."""
        origin, unit = self.data["beta_origin"], self.data["beta_unit"]
        start = {"beta": origin + unit * random.uniform(-1, 1, len(unit)) / np.sqrt(max(len(unit), 1))}
        if self.model.family.has_sigma:
            start["sigma"] = self.unit * np.exp(random.uniform(-1, 1))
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
        return Parameters(beta, roots, values["sigma"][0].copy() if "sigma" in values else np.ones(count), effects)
