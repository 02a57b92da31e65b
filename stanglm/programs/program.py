"""What a strategy hands to an engine, and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import orjson

from stanglm.arrays import Array, slices
from stanglm.errors import EngineError
from stanglm.model.families import Family
from stanglm.model.parameters import Parameters
from stanglm.programs.rows import density_arguments, stan_names, words
from stanglm.programs.settings import SamplerSettings, Tuning

STATISTICS = ("lp", "accept_stat", "stepsize", "treedepth", "n_leapfrog", "divergent", "energy")
# Uniform starts within this radius are more spread out than a standard normal posterior, as R-hat needs.
INIT_RADIUS = 2.5
FIRST_STEP_SIZE = 0.4
#: At how many points an approximate log-density is compared with a more exact one.
_CHECKED_DRAWS = 24
#: A draw whose log weight is this far over the median shows a tail that the run hardly visited. Such tails may hold
#: this share of the posterior, which is less than one such draw in 4,000.
HEAVY, MOST_HEAVY_SHARE = 1.5, 0.001


class InaccurateError(EngineError):
    """An approximate log-density is too far from the exact one."""


def checked_draws(key: Array) -> tuple[Array, Array]:
    """Draws that each stand for a stretch of the key's ranks, and its length. Stretches shorten towards the ends."""
    edges = np.unique(np.round(len(key) * np.sin(np.linspace(0, np.pi / 2, _CHECKED_DRAWS + 1)) ** 2).astype(int))
    return np.argsort(key, kind="stable")[(edges[:-1] + edges[1:]) // 2], np.diff(edges)


def error_spread(errors: Array, counts: Array) -> float:
    return float(np.sqrt(np.cov(errors, fweights=counts))) if np.isfinite(errors).all() else np.inf


def log_density_tolerance(draws: int) -> float:
    """An error e in the log-density moves an estimate by at most sd(e) posterior SDs. This is a tenth of its MCSE."""
    return 0.1 / np.sqrt(draws)


@dataclass(frozen=True, eq=False)
class Run:
    #: By Stan variable: (elements in column-major order, draws of all chains).
    values: Mapping[str, Array]
    #: The sampler's own, by name: (chains, draws).
    statistics: Mapping[str, Array]


def named_columns(names: Sequence[str], values: Array) -> dict[str, Array]:
    """Splits rows named a.1, a.2 or a[1], a[2] by variable."""
    runs = [(name, len(list(run))) for name, run in groupby(n.replace("[", ".").partition(".")[0] for n in names)]
    return {name: values[rows] for (name, _), rows in zip(runs, slices([length for _, length in runs]))}


class Program:
    """A Stan program with its data. A strategy subclasses it, and knows how to read its draws."""

    strategy: str
    code: str
    data: dict[str, Any]
    default_warmup: int
    default_adapt_delta: float
    #: Significant digits that the output needs.
    digits: int
    #: Whether a pilot fit has made the posterior close to standard normal.
    is_white = False
    #: Whether its draws need weights, whatever a check might find.
    is_rough = False

    def learns_metric(self, tuning: Tuning) -> bool:
        """A short warm-up would estimate the posterior's scales less well than the pilot did."""
        return not self.is_white or tuning.warmup >= 200

    def inits(self, settings: SamplerSettings) -> list[dict[str, Any]] | None:
        """Each chain's starting values. None starts them at random in a box around the origin."""
        return None

    def recover(self, values: Mapping[str, Array], settings: SamplerSettings) -> Parameters:
        raise NotImplementedError

    def log_density_errors(self, values: Mapping[str, Array], settings: SamplerSettings) -> Array | None:
        """Where the program approximates the log-density: by draw, how far it lies above the exact one."""
        return None

    def weighted(self, values: Mapping[str, Array], settings: SamplerSettings) -> tuple[Mapping[str, Array], Array]:
        """A run's values, with any that were drawn along with the weights, and the log weights that make them exact."""
        errors = self.log_density_errors(values, settings)
        assert errors is not None
        return values, -errors


@cache
def _templates() -> jinja2.Environment:
    # A wheel holds the templates inside the package; a checkout holds them beside it.
    package = Path(__file__).parents[1]
    loader = jinja2.FileSystemLoader([package / "stan_templates", package.parent / "stan_templates"])
    environment = jinja2.Environment(
        loader=loader,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals |= {"words": words, "density_arguments": density_arguments}
    environment.filters["stan_names"] = stan_names
    return environment


def render(strategy: str, **shape: Any) -> str:
    return _templates().get_template(f"{strategy}.stan.j2").render(shape, strategy=strategy)


def response_data(family: Family, y: Array, trials: Array) -> dict[str, Any]:
    data = {"N": len(y), "y": y.astype(np.int64) if family.support.is_discrete else y}
    return data | ({"trials": trials.astype(np.int64)} if family.support.has_successes else {})


def to_json(data: Mapping[str, Any]) -> bytes:
    def contiguous(value: Any) -> Any:
        # Stan wants [] for an array with no elements, whatever its shape.
        return value if not isinstance(value, np.ndarray) else np.ascontiguousarray(value) if value.size else []

    return orjson.dumps({name: contiguous(value) for name, value in data.items()}, option=orjson.OPT_SERIALIZE_NUMPY)
