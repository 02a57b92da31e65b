"""Chooses a program from the data's structure, never from timing, so that a seed fixes the result."""

import numpy as np

from stanglm.errors import EngineError, StanglmError
from stanglm.mle.design import Design
from stanglm.mle.gaussian import GaussianLikelihood
from stanglm.mle.laplace import LaplaceLikelihood
from stanglm.mle.quadrature import QuadratureLikelihood, node_count
from stanglm.mle.start import base_likelihood
from stanglm.model.model import Model
from stanglm.model.priors import Priors
from stanglm.notices import notify
from stanglm.programs import quadrature
from stanglm.programs.coordinates import Coordinates
from stanglm.programs.pilot import fit_pilot
from stanglm.programs.plain import PlainProgram
from stanglm.programs.program import Program
from stanglm.programs.settings import SamplerSettings
from stanglm.programs.tuned import MarginalProgram, TransportProgram

_FEWEST_TINY_GROUPS = 30
_SMALL_GROUP = 20
_MOST_PILOT_NODES = 100


def choose_program(model: Model, priors: Priors, settings: SamplerSettings) -> Program:
    if settings.prior_only and settings.strategy not in ("auto", "plain"):
        raise StanglmError(f"The {settings.strategy} strategy needs the data, so it cannot serve prior_only.")
    if settings.strategy == "plain" or settings.prior_only:
        return PlainProgram(model, priors, settings.prior_only)
    design = Design(model, priors.bases)
    strategy, coordinates = _strategy(design, settings.strategy), Coordinates(design, priors)
    try:
        with np.errstate(all="ignore"):
            pilot = fit_pilot(coordinates, _pilot_likelihood(design, strategy))
            if strategy == "quadrature":
                return quadrature.QuadratureProgram(coordinates, pilot, settings.total_draws)
            return (MarginalProgram if strategy == "marginal" else TransportProgram)(coordinates, pilot)
    except (FloatingPointError, np.linalg.LinAlgError, EngineError) as error:
        problem = f"The pilot fit failed: {str(error).rstrip('.')}."
        if settings.strategy != "auto":
            raise EngineError(f"{problem} Use strategy 'auto' or 'plain'.") from error
        notify(f"{problem} Using the plain program, which is slower.")
        return PlainProgram(model, priors)


def _strategy(design: Design, asked: str) -> str:
    has_fixed_weights = design.family.is_least_squares and design.own.size == design.own.is_relative
    if asked == "marginal" and not has_fixed_weights:
        raise StanglmError(
            "The marginal strategy is for Gaussian models with no dispersion formula or ar(). Use 'auto'."
        )
    if asked == "quadrature" and (reason := quadrature.obstacle(design)):
        raise StanglmError(f"The quadrature strategy cannot fit this model: {reason}. Use 'auto'.")
    if asked != "auto":
        return asked
    if has_fixed_weights:
        return "marginal"
    has_tiny_groups = quadrature.obstacle(design) is None and design.tiers[0].size >= _FEWEST_TINY_GROUPS
    return "quadrature" if has_tiny_groups else "transport"


def _pilot_likelihood(design: Design, strategy: str) -> GaussianLikelihood | LaplaceLikelihood:
    """Laplace's approximation misplaces the SD of small groups, so there the pilot takes a few nodes."""
    inner = design.tiers[0] if len(design.nests) == 1 else None
    if inner and not design.family.to_linear and design.model.counts.sum() < _SMALL_GROUP * inner.size * inner.width:
        innermost = 11 if strategy == "quadrature" else 5 if inner.width == 1 else 3
        for outer in (3, 1):
            nodes = [innermost] + [outer] * (len(design.tiers) - 1)
            if node_count(design, nodes) <= _MOST_PILOT_NODES:
                return QuadratureLikelihood(design, nodes)
    return base_likelihood(design)
