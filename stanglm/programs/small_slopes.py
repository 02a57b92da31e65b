"""The surrogate for small groups of logit trials with two effects each. Its draws are always weighted.

See "Small groups with a slope" in docs/mathematics.md.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from stanglm.arrays import Array, blocks_of
from stanglm.mle.design import Design
from stanglm.mle.nest import Nest
from stanglm.parallel import thread_map
from stanglm.programs.averaged_odds import AveragedOdds, Regression, polynomial_terms
from stanglm.programs.coordinates import Coordinates
from stanglm.programs.pilot import Pilot
from stanglm.programs.program import HEAVY, MOST_HEAVY_SHARE, InaccurateError
from stanglm.programs.settings import SamplerSettings
from stanglm.programs.shifted_grids import ShiftedGrids
from stanglm.programs.tuned import TunedProgram
from stanglm.programs.whitening import STRIDE
from stanglm.seeds import Stream, generator
from stanglm.spilling import room_for

#: Trials in a group: on average, and at most. Past the latter a group's likelihood could underflow.
_MOST_MEAN_TRIALS, _MOST_TRIALS = 30, 80
_MOST_COEFFICIENTS = 20
#: Along each axis of a grid.
_NODE_COUNTS = (8, 10, 12, 16, 20)
#: SDs of the errors in the estimated log-likelihood, and in the surrogate. Resampling repeats 0.4 of this in draws.
_MOST_NOISE, _MOST_ERROR = 0.12, 0.22
_NOISE_POINTS = 24
#: The surrogate is fitted in rounds, each of which adds this share of its points.
_ROUNDS = (0.5, 0.25, 0.25)
_SPARE_POINTS, _POINTS_PER_TERM, _CANDIDATES_PER_POINT = 700, 2.5, 8
#: How many times as widely as the pilot the candidates spread.
_WIDENINGS = np.geomspace(1, 2.5, 12)
#: The points follow the posterior to this power, and the candidates to the rest, so that they cover the tails.
_TEMPERING = 0.4
#: The errors of a point this far down the log posterior count for half.
_HALVING_DROP = 4
#: The most that a thread takes: draws, and draws times rows.
_DRAWS_AT_ONCE, _CELLS_AT_ONCE = 250, 2_000_000


def has_small_slopes(design: Design) -> bool:
    if not design.family.has_odds_form or [tier.width for tier in design.tiers] != [2]:
        return False
    trials = np.bincount(design.tiers[0].codes, design.model.counts)
    are_small = trials.mean() <= _MOST_MEAN_TRIALS and trials.max() <= _MOST_TRIALS
    return bool(are_small) and design.X.shape[1] <= _MOST_COEFFICIENTS


@dataclass(frozen=True, eq=False)
class _Candidates:
    """Points around the pilot, the least widely spread first. Densities are in the sampler's coordinates."""

    root: Array
    beta: Array
    log_priors: Array
    log_pilot: Array
    #: Of the distribution that they came from.
    log_density: Array

    @classmethod
    def drawn(cls, coordinates: Coordinates, pilot: Pilot, count: int, random: np.random.Generator) -> _Candidates:
        size, widenings = coordinates.size + len(pilot.whitening.beta_centre), _WIDENINGS[:, None]
        white = (widenings * random.standard_normal((size, len(widenings), count // len(widenings)))).reshape(size, -1)
        theta_white, log_pilot = white[: coordinates.size] / STRIDE, -(white**2).sum(axis=0) / 2
        theta, beta = pilot.whitening(theta_white, white[coordinates.size :])
        log_priors = coordinates.log_prior(theta, beta) + pilot.whitening.log_jacobians(theta_white)
        log_density = special.logsumexp(log_pilot / widenings**2 - size * np.log(widenings), axis=0)
        return cls(coordinates.root(theta), beta, log_priors, log_pilot, log_density)


class SmallSlopesProgram(TunedProgram):
    strategy = "surrogate"
    is_rough = True

    def __init__(self, coordinates: Coordinates, pilot: Pilot, settings: SamplerSettings) -> None:
        """Raises `InaccurateError` if the weights would be too uneven."""
        super().__init__(coordinates, pilot, first_sampled=coordinates.design.effect_count)
        self.default_adapt_delta = 0.9  # short steps cost little beside the weights
        self.grids, self.cores, random = ShiftedGrids(pilot), settings.cores, np.random.default_rng(0)
        points = _SPARE_POINTS + int(_POINTS_PER_TERM * polynomial_terms(self.design.X.shape[1]).shape[1])
        candidates = _Candidates.drawn(coordinates, pilot, _CANDIDATES_PER_POINT * points, random)
        self.nodes = self._fewest_nodes(
            candidates.root[:, :, :_NOISE_POINTS], candidates.beta[:, :_NOISE_POINTS], random
        )
        self.odds = AveragedOdds(pilot, candidates.root[:, :, : 2 * points], candidates.beta[:, : 2 * points])
        self.regression = self._regression(candidates, points, random)
        self.data |= self.odds.data(self.regression)

    @property
    def template(self) -> str:
        return "small_slopes"

    def _working_model(self) -> tuple[list[Nest], list[list[Array]], Array]:
        return [], [], self.pilot.totals[:0]

    def _fewest_nodes(self, root: Array, beta: Array, random: np.random.Generator) -> int:
        for nodes in _NODE_COUNTS:
            first, second = (self.grids(nodes, root, beta, random)[0] for _ in range(2))
            if ((first - second) ** 2).sum(axis=0).mean() / 2 < _MOST_NOISE**2:
                return nodes
        raise InaccurateError("no grid is fine enough for the groups' likelihood")

    def _estimates(self, root: Array, beta: Array, seed: int, u: Array | None = None) -> Array:
        """Of the log-likelihood. They come with draws of u, which go into `u` if it is given."""

        def estimate(draws: slice) -> Array:
            random = generator(seed, Stream.SHIFTS, draws.start, u is None)
            logliks, drawn = self.grids(self.nodes, root[:, :, draws], beta[:, draws], random)
            if u is not None:
                u[:, draws] = drawn
            return logliks.sum(axis=0)

        at_once = min(_CELLS_AT_ONCE // len(self.design.y), _DRAWS_AT_ONCE, -(-beta.shape[1] // 2))
        blocks = blocks_of(beta.shape[1], 1, at_once, least=8)
        step = "Fitting a surrogate" if u is None else "Computing the exact likelihood"
        return np.concatenate(thread_map(estimate, blocks, self.cores, step))

    def _regression(self, candidates: _Candidates, points: int, random: np.random.Generator) -> Regression:
        """Each round adds points where the last one's posterior is high, which also pulls down any false peak."""
        features, log_posterior = self.odds.features(candidates.root, candidates.beta), candidates.log_pilot
        chosen, logliks, rates = np.zeros(0, int), np.zeros(0), np.zeros(len(log_posterior))
        for number, share in enumerate(_ROUNDS):
            log_ratios = np.nan_to_num(log_posterior - candidates.log_density, nan=-np.inf)
            # The ceiling keeps one false peak from taking all of a round.
            chances = special.softmax(_TEMPERING * np.minimum(log_ratios, np.quantile(log_ratios, 0.99)))
            rates += share * points * chances
            new = np.setdiff1d(random.choice(len(chances), int(share * points), p=chances), chosen)
            if not new.size:
                break
            estimates = self._estimates(candidates.root[:, :, new], candidates.beta[:, new], number)
            is_finite = np.isfinite(estimates + candidates.log_priors[new])
            chosen, logliks = np.append(chosen, new[is_finite]), np.append(logliks, estimates[is_finite])
            heights = logliks + candidates.log_priors[chosen]
            drops = np.maximum(np.quantile(heights, 0.6) - heights, 0)
            regression = self.odds.regress(features[chosen], logliks, 1 / (1 + (drops / _HALVING_DROP) ** 1.5))
            log_posterior = regression(features) + candidates.log_priors
        masses = special.softmax(heights - candidates.log_density[chosen]) / -np.expm1(-rates[chosen])
        _require_even_weights(regression.shortfalls, masses / masses.sum())
        return regression

    def weighted(self, values: Mapping[str, Array], settings: SamplerSettings) -> tuple[Mapping[str, Array], Array]:
        theta, beta = self.pilot.whitening(values["theta_white"], values.get("beta_white", values["theta_white"][:0]))
        root, u = self.coordinates.root(theta), room_for((self.design.effect_count, theta.shape[1]))
        blocks = blocks_of(theta.shape[1], len(self.odds.X))
        rough = np.concatenate([self.regression(self.odds.features(root[:, :, at], beta[:, at])) for at in blocks])
        return {**values, "effects_white": u}, self._estimates(root, beta, settings.seed, u) - rough

    def _effects(self, root: Array, sigma: Array, beta: Array, white: Array, random: np.random.Generator) -> Array:
        return self.design.nests[0].times(root, white)


def _require_even_weights(shortfalls: Array, masses: Array) -> None:
    """`masses` are the points' shares of the posterior. A run could not show a tail that it never visits."""
    spread, missed = np.sqrt(masses @ shortfalls.clip(-HEAVY, HEAVY) ** 2), masses @ (shortfalls > HEAVY)
    if not (spread < _MOST_ERROR and missed < MOST_HEAVY_SHARE):
        raise InaccurateError("no surrogate is close enough to the exact likelihood")
