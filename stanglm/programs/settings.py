"""The sampler's settings, checked."""

import os
import sys
from dataclasses import dataclass, field, fields
from typing import Any

from stanglm.errors import require_choice, require_fraction, require_whole
from stanglm.seeds import require_seed

ENGINES = ("cmdstan", "stanli")
STRATEGIES = ("auto", "plain", "marginal", "transport", "quadrature", "surrogate")
_BOUNDS = {
    "chains": (1, 1000),
    "draws": (4, 10**7),
    "warmup": (20, 10**7),
    "thin": (1, 10**4),
    "max_treedepth": (1, 20),
    "cores": (1, 10**4),
}


def default_engine() -> str:
    """CmdStan needs a C++ toolchain, which on Windows only the user can supply."""
    if named := os.environ.get("STANGLM_ENGINE"):
        require_choice("engine in STANGLM_ENGINE", named, ENGINES)
        return named
    return "stanli" if sys.platform == "win32" and not os.environ.get("CMDSTAN") else "cmdstan"


@dataclass(frozen=True)
class SamplerSettings:
    """None leaves the choice to stanglm. `cores` and `progress` never change the draws."""

    seed: int
    chains: int = 4
    draws: int = 1000
    warmup: int | None = None
    thin: int | None = None
    adapt_delta: float | None = None
    max_treedepth: int | None = None
    prior_only: bool = False
    engine: str = field(default_factory=default_engine)
    strategy: str = "auto"
    cores: int | None = field(default=None, compare=False)
    progress: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        require_seed(self.seed)
        object.__setattr__(self, "seed", int(self.seed))
        for name, (least, most) in _BOUNDS.items():
            if (value := getattr(self, name)) is not None or name in ("chains", "draws"):
                require_whole(name, value, least, most)
                object.__setattr__(self, name, int(value))
        if self.adapt_delta is not None:
            require_fraction("adapt_delta", self.adapt_delta)
        require_choice("engine", self.engine, ENGINES)
        require_choice("strategy", self.strategy, STRATEGIES)

    def affecting_draws(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.compare}

    @property
    def total_draws(self) -> int:
        return self.chains * self.draws

    @property
    def draws_directly(self) -> bool:
        return self.prior_only and self.strategy == "auto"

    @property
    def allows_reruns(self) -> bool:
        """A user who tunes the sampler, or asks for a short run, gets exactly that run."""
        tuning = (self.warmup, self.thin, self.adapt_delta, self.max_treedepth)
        return all(value is None for value in tuning) and self.total_draws >= 4000


@dataclass(frozen=True)
class Tuning:
    """What one run uses."""

    warmup: int
    thin: int
    adapt_delta: float
    max_treedepth: int
