"""The marginal and transport strategies: their data for Stan, and the way back from its draws to effects."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from stanglm.arrays import Array, blocks_of, slices
from stanglm.mle.nest import Nest, NestFactor
from stanglm.model.parameters import Parameters
from stanglm.parallel import thread_map
from stanglm.programs.acceptance import acceptance_target
from stanglm.programs.coordinates import Coordinates
from stanglm.programs.crossing import partial_totals, soft_directions
from stanglm.programs.pilot import Pilot
from stanglm.programs.program import Program, render, response_data
from stanglm.programs.rows import RowShape, likelihood_data
from stanglm.programs.settings import SamplerSettings
from stanglm.programs.subtotals import predictor_data
from stanglm.seeds import Stream, generator
from stanglm.spilling import room_for

#: A dense product costs this many times less for each entry than a sparse one.
_DENSE_GAIN = 12


def tuned_code(template: str, shape: RowShape, depths: Sequence[int]) -> str:
    """The source depends on nothing but this shape: the number of tiers in each nest that Stan factorises."""
    nests = [list(range(numbers.start + 1, numbers.stop + 1)) for numbers in slices(depths)]
    return render(
        template,
        family=shape.family,
        shape=shape,
        nests=nests,
        sampled=nests[1:] if template in ("marginal", "surrogate") else nests,
        tiers=bool(nests) or template in ("quadrature", "small_slopes"),
        is_attenuated=shape.is_attenuated and template != "surrogate",
    )


def _coupling_data(coupling: sparse.csr_array) -> dict[str, Any]:
    is_dense = math.prod(coupling.shape) < _DENSE_GAIN * coupling.nnz
    entries = sparse.csr_array(coupling.shape) if is_dense else coupling
    return {
        "is_dense": int(is_dense),
        "dense_coupling": coupling.toarray() if is_dense else [],
        "couplings": entries.nnz + 1,
        "coupling_value": np.append(0, entries.data),
        "coupling_at": np.insert(entries.indices, 0, 0) + 1,
        "coupling_bounds": entries.indptr + 1,
        "coupling_starts": np.insert(entries.indptr + 2, 0, 1),
        "has_quick_csr": 1,
    }


class TunedProgram(Program):
    """Effects before `first_sampled` are integrated out in Stan, and drawn here afterwards."""

    default_warmup = 100
    is_white = True
    digits = 8

    def __init__(self, coordinates: Coordinates, pilot: Pilot, first_sampled: int) -> None:
        self.coordinates, self.pilot, self.design = coordinates, pilot, coordinates.design
        self.first_sampled = first_sampled
        self.default_adapt_delta = acceptance_target(pilot, first_sampled)
        self.nests, self.cross_products, self.totals = self._working_model()
        self.first_factorised = self.design.effect_count - len(self.totals)
        self.soft: tuple[Array, Array] | None = None
        if len(self.nests) > 1:
            self.totals = np.vstack([self.totals[:first_sampled], partial_totals(pilot)[first_sampled:]])
            self.soft = soft_directions(pilot, first_sampled > 0)
        self.code = tuned_code(self.template, RowShape.of(self.design), [len(nest.tiers) for nest in self.nests])
        self.data = coordinates.data() | pilot.whitening.data() | self._effects_data()

    @property
    def template(self) -> str:
        return self.strategy

    def _working_model(self) -> tuple[list[Nest], list[list[Array]], Array]:
        return self.design.nests, self.pilot.factor.information.cross_products, self.pilot.totals

    @property
    def _attenuation_terms(self) -> tuple[float, Array]:
        """The square of the attenuation is the first, plus the second times the variances."""
        shares = self.pilot.attenuation_shares
        variances = np.exp(2 * self.pilot.whitening.theta_centre[: self.design.width])
        return 1 - float(np.sum(shares)), shares / variances

    def _attenuation(self, root: Array) -> Array:
        floor, slopes = self._attenuation_terms
        return np.sqrt(floor + slopes @ (root**2).sum(axis=1))

    def _effects_data(self) -> dict[str, Any]:
        first_own = 1 + self.design.X.shape[1]
        data: dict[str, Any] = {"E": len(self.totals), "ZWz": self.totals[:, 0], "ZWX": self.totals[:, 1:first_own]}
        data["ZW_own"] = self.totals[:, first_own:]
        data["attenuation_floor"], data["attenuation_slopes"] = self._attenuation_terms
        data["M"] = self.design.effect_count - self.first_sampled
        if self.soft:
            data |= {"R": len(self.soft[1]), "soft_directions": self.soft[0], "soft_stretch": self.soft[1]}
        first = 1
        for nest, blocks in zip(self.nests, self.cross_products):
            for number, (tier, block) in enumerate(zip(nest.tiers, blocks), first):
                parts = {
                    "J": tier.size,
                    "q": tier.width,
                    "Q": nest.columns.stop - tier.columns.start,
                    "col": tier.columns.start,
                    "pos": tier.effects.start - self.first_factorised,
                    "H": block,
                }
                data |= {f"{name}{number}": value for name, value in parts.items()}
            for (inner, outer), children in nest.children.items():
                links = {
                    "parent": nest.parents[inner, outer],
                    "children": np.insert(children.indices, 0, 0),
                    "bounds": children.indptr,
                }
                data |= {f"{name}{first + inner}_{first + outer}": value + 1 for name, value in links.items()}
            first += len(nest.tiers)
        return data

    def recover(self, values: Mapping[str, Array], settings: SamplerSettings) -> Parameters:
        none = np.empty((0, settings.total_draws))
        theta, beta = self.pilot.whitening(values.get("theta_white", none), values.get("beta_white", none))
        effects = room_for((self.design.effect_count, settings.total_draws))
        if self.design.nests:
            self._fill_effects(effects, theta, beta, values.get("effects_white", none), settings)
        return self.design.parameters(beta, self.coordinates.root(theta), theta[self.coordinates.own], effects)

    def _coefficients(self, theta: Array, beta: Array) -> Array:
        """Of the totals' columns after the first."""
        return np.vstack([beta, theta[self.coordinates.own]])[: self.totals.shape[1] - 1]

    def _fill_effects(self, effects: Array, theta: Array, beta: Array, white: Array, settings: SamplerSettings) -> None:
        root, sigma = self.coordinates.root(theta), self.coordinates.sigma(theta)
        coefficients = self._coefficients(theta, beta)

        def fill(draws: slice) -> None:
            part = np.array(white[:, draws])
            if self.soft:
                part += self.soft[0] @ (self.soft[1] @ part)
            random = generator(settings.seed, Stream.INTEGRATED_EFFECTS, draws.start)
            effects[:, draws] = self._effects(root[:, :, draws], sigma[draws], coefficients[:, draws], part, random)

        blocks = blocks_of(len(sigma), len(effects), cells=2**17, least=16)
        thread_map(fill, blocks, settings.cores, "Drawing the group effects")

    def _effects(self, root: Array, sigma: Array, beta: Array, white: Array, random: np.random.Generator) -> Array:
        """All effects, for a block of draws."""
        raise NotImplementedError

    def _residual_totals(self, beta: Array) -> Array:
        return self.totals[:, :1] - self.totals[:, 1:] @ beta

    def _transport(self, numbers: range, root: Array, scale: Array, totals: Array, white: Array) -> Array:
        """Equation (23) of docs/mathematics.md, for the effects of these nests, whose rows `white` holds."""
        effects, start = [white[:0]], 0
        for number in numbers:
            nest, own_root = self.nests[number], root[self.nests[number].columns, self.nests[number].columns]
            factor = NestFactor(nest, self.cross_products[number], own_root / scale)
            rows = slice(nest.effects.start - self.first_factorised, nest.effects.stop - self.first_factorised)
            mean = factor.whiten(nest.times(factor.root.transpose(1, 0, 2), totals[rows]))
            effects.append(nest.times(own_root, factor.colour(mean + white[start : start + len(mean)])))
            start += len(mean)
        return np.concatenate(effects)

    def _sampled_effects(self, root: Array, sigma: Array | float, beta: Array, white: Array) -> Array:
        """Where every nest of the working model is transported."""
        attenuation = self._attenuation(root)
        totals = self._residual_totals(beta / attenuation) / sigma
        return self._transport(range(len(self.nests)), root, sigma * attenuation, totals, white)


class TransportProgram(TunedProgram):
    strategy = "transport"

    def __init__(self, coordinates: Coordinates, pilot: Pilot) -> None:
        super().__init__(coordinates, pilot, first_sampled=0)
        rows, rows_data = likelihood_data(self.design)
        self.data |= rows_data | predictor_data(self.design, rows)
        self.data |= response_data(self.design.family, self.design.y[rows], self.design.trials[rows])

    def _effects(self, root: Array, sigma: Array, beta: Array, white: Array, random: np.random.Generator) -> Array:
        return self._sampled_effects(root, sigma, beta, white)


class MarginalProgram(TunedProgram):
    strategy = "marginal"

    def __init__(self, coordinates: Coordinates, pilot: Pilot) -> None:
        design, weights = coordinates.design, pilot.factor.information.weights
        super().__init__(coordinates, pilot, first_sampled=design.nests[0].effects.stop if design.nests else 0)
        self.data |= {"N": design.row_count, "y_squares": weights @ design.y**2, "X_squares": weights @ design.X**2}
        coupling = pilot.factor.information.whole[:, self.first_sampled :]
        self.coupling = coupling[: self.first_sampled]
        if self.soft:
            crossed = pilot.totals[self.first_sampled :]
            self.data |= {"crossed_Zy": crossed[:, 0], "crossed_ZX": crossed[:, 1:]} | _coupling_data(coupling)

    def _effects(self, root: Array, sigma: Array, beta: Array, white: Array, random: np.random.Generator) -> Array:
        totals = self._residual_totals(beta) / sigma
        crossed = self._transport(range(1, len(self.nests)), root, sigma, totals, white)
        if self.soft:
            totals[: self.first_sampled] -= self.coupling @ crossed / sigma
        # For Gaussian data the working model is exact, so fresh noise gives exact conditional draws.
        noise = random.standard_normal((self.first_sampled, len(sigma)))
        return np.concatenate([self._transport(range(1), root, sigma, totals, noise), crossed])
