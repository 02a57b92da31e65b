"""Chooses a program from the data's structure, never from timing, so that a seed fixes the result."""

from contextlib import suppress

import numpy as np

from stanglm.errors import EngineError, StanglmError
from stanglm.mle.design import Design
from stanglm.mle.gaussian import GaussianLikelihood
from stanglm.mle.laplace import LaplaceLikelihood
from stanglm.mle.quadrature import QuadratureLikelihood, node_count
from stanglm.mle.start import base_likelihood
from stanglm.model.model import Model
from stanglm.model.priors import Priors
from stanglm.notices import notify, progress_bar
from stanglm.programs import quadrature, surrogate
from stanglm.programs.coordinates import Coordinates
from stanglm.programs.pilot import Pilot, fit_pilot
from stanglm.programs.plain import PlainProgram
from stanglm.programs.program import InaccurateError, Program
from stanglm.programs.settings import SamplerSettings
from stanglm.programs.small_slopes import SmallSlopesProgram, has_small_slopes
from stanglm.programs.tuned import MarginalProgram, TransportProgram

_FEWEST_TINY_GROUPS = 30
_FEWEST_SLOPES = 100
_MANY_ROWS = 4000
#: Trials for each effect.
_SMALL_GROUP, _TINY_GROUP = 20, 8
_MOST_PILOT_NODES = 100


def choose_program(model: Model, priors: Priors, settings: SamplerSettings) -> Program:
    if settings.prior_only and settings.strategy not in ("auto", "plain"):
        raise StanglmError(f"The {settings.strategy} strategy needs the data, so it cannot serve prior_only.")
    if settings.strategy == "plain" or settings.prior_only:
        return PlainProgram(model, priors, settings.prior_only)
    design = Design(model, priors.bases)
    strategies, coordinates = _strategies(design, settings.strategy), Coordinates(design, priors)
    try:
        with np.errstate(all="ignore"), progress_bar("Fitting a pilot"):
            for strategy in strategies[:-1]:
                with suppress(InaccurateError, FloatingPointError, np.linalg.LinAlgError):
                    return _program(strategy, coordinates, settings)
            return _program(strategies[-1], coordinates, settings)
    except InaccurateError as error:
        raise StanglmError(f"The {settings.strategy} strategy cannot fit this model: {error}. Use 'auto'.") from error
    except (FloatingPointError, np.linalg.LinAlgError, EngineError) as error:
        problem = f"The pilot fit failed: {str(error).rstrip('.')}."
        if settings.strategy != "auto":
            raise EngineError(f"{problem} Use strategy 'auto' or 'plain'.") from error
        notify(f"{problem} Using the plain program, which is slower.")
        return PlainProgram(model, priors)


def _program(strategy: str, coordinates: Coordinates, settings: SamplerSettings) -> Program:
    if strategy == "surrogate" and has_small_slopes(coordinates.design):
        return SmallSlopesProgram(coordinates, _pilot(coordinates, "transport"), settings)
    pilot = _pilot(coordinates, strategy)
    if strategy == "quadrature":
        return quadrature.QuadratureProgram(coordinates, pilot, settings.total_draws)
    if strategy == "surrogate":
        return surrogate.SurrogateProgram(coordinates, pilot, settings)
    return (MarginalProgram if strategy == "marginal" else TransportProgram)(coordinates, pilot)


def _pilot(coordinates: Coordinates, strategy: str) -> Pilot:
    return fit_pilot(coordinates, _pilot_likelihood(coordinates.design, strategy), strategy == "transport")


def _strategies(design: Design, asked: str) -> list[str]:
    """In the order in which to try them."""
    has_fixed_weights = design.family.is_least_squares and design.own.size == design.own.is_relative
    if asked == "marginal" and not has_fixed_weights:
        raise StanglmError(
            "The marginal strategy is for Gaussian models with no dispersion formula or ar(). Use 'auto'."
        )
    obstacles = {"quadrature": quadrature.obstacle(design), "surrogate": surrogate.obstacle(design)}
    if reason := obstacles.get(asked):
        raise StanglmError(f"The {asked} strategy cannot fit this model: {reason}. Use 'auto'.")
    if asked != "auto":
        return [asked]
    if has_fixed_weights:
        return ["marginal"]
    if not obstacles["quadrature"] and design.tiers[0].size >= _FEWEST_TINY_GROUPS:
        return ["quadrature", "transport"]
    has_many_slopes = has_small_slopes(design) and design.tiers[0].size >= _FEWEST_SLOPES
    has_many_rows = not obstacles["surrogate"] and len(design.y) >= _MANY_ROWS
    return ["surrogate", "transport"] if has_many_slopes or has_many_rows else ["transport"]


def _pilot_likelihood(design: Design, strategy: str) -> GaussianLikelihood | LaplaceLikelihood:
    """Laplace's approximation misplaces the SD of small groups, so there the pilot takes a few nodes."""
    inner, total = design.tiers[0] if len(design.nests) == 1 else None, design.model.counts.sum()
    if inner and not design.family.to_linear and total < _SMALL_GROUP * inner.size * inner.width:
        are_tiny_and_binary = design.family.support.has_successes and total < _TINY_GROUP * inner.size * inner.width
        by_width = {1: 11, 2: 7} if are_tiny_and_binary else {1: 5 if strategy == "transport" else 11}
        innermost = by_width.get(inner.width, 3)
        for outer in (3, 1):
            nodes = [innermost] + [outer] * (len(design.tiers) - 1)
            if node_count(design, nodes) <= _MOST_PILOT_NODES:
                return QuadratureLikelihood(design, nodes)
    return LaplaceLikelihood(design) if strategy == "surrogate" else base_likelihood(design)
