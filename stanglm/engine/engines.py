"""Hands a program to the chosen engine, with a progress bar."""

import re
from contextlib import nullcontext, redirect_stdout
from importlib.metadata import version
from typing import Any

import numpy as np
from tqdm import tqdm

from stanglm.engine import builds, toolchain
from stanglm.errors import EngineError
from stanglm.parallel import usable_cores
from stanglm.programs.program import INIT_RADIUS, STATISTICS, Program, Run, named_columns, to_json
from stanglm.programs.settings import SamplerSettings, Tuning


def engine_version(engine: str) -> str:
    if engine == "stanli":
        return f"stanli {version(_stanli().__name__)}"
    return builds.describe(toolchain.find_toolchain())


def run_program(program: Program, settings: SamplerSettings, tuning: Tuning) -> Run:
    cores = min(settings.cores or usable_cores(), settings.chains)
    if settings.engine == "stanli":
        with _Progress(settings, tuning) as progress:
            return _run_stanli(program, settings, tuning, cores, progress)
    from stanglm.engine import cmdstan  # cmdstanpy is slow to import

    executable = builds.executable(toolchain.find_toolchain(), program.code)
    with _Progress(settings, tuning) as progress:
        return cmdstan.run(executable, program, settings, tuning, cores, progress.report)


class _Progress:
    def __init__(self, settings: SamplerSettings, tuning: Tuning) -> None:
        self.done = [0] * settings.chains
        total = settings.chains * (tuning.warmup + settings.draws * tuning.thin)
        self.bar = tqdm(desc="Sampling", total=total, leave=False, delay=0.5) if settings.progress else None

    def __enter__(self) -> "_Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar:
            self.bar.close()

    def report(self, chain: int, line: str) -> None:
        if self.bar and (match := re.search(r"Iteration:\s*(\d+)", line)):
            gained, self.done[chain] = int(match[1]) - self.done[chain], int(match[1])
            self.bar.update(gained)

    def write(self, text: str) -> None:
        """Stands in for standard output, where stanli prints its progress."""
        if match := re.match(r"Chain \[(\d+)\]", text):
            self.report(int(match[1]) - 1, text)

    def flush(self) -> None:
        """Nothing is buffered."""


def _stanli() -> Any:
    try:
        import stanli
    except ImportError:
        raise EngineError("The stanli engine is not installed. Install it with: pip install stanli") from None
    return stanli


def stanli_model(code: str, data: dict[str, Any]) -> Any:
    return _stanli().Model(stan_code=code, data=to_json(data).decode())


def _run_stanli(program: Program, settings: SamplerSettings, tuning: Tuning, cores: int, progress: Any) -> Run:
    try:
        model, inits = stanli_model(program.code, program.data), program.inits(settings)
        with redirect_stdout(progress) if settings.progress else nullcontext():
            fit = model.sample(
                chains=settings.chains,
                seed=settings.seed,
                warmup=tuning.warmup,
                samples=settings.draws * tuning.thin,
                thin=tuning.thin,
                delta=tuning.adapt_delta,
                max_depth=tuning.max_treedepth,
                inits=inits and np.array([model.unconstrain(to_json(start).decode()) for start in inits]),
                init_radius=INIT_RADIUS,
                parallel_chains=cores,
                refresh=50 if settings.progress else 0,
            )
    except (RuntimeError, ValueError) as error:
        raise EngineError(f"stanli failed: {error}") from error
    values = named_columns(fit.names, np.ascontiguousarray(fit.draws().reshape(-1, len(fit.names)).T))
    statistics = {name: fit[f"{name}__"].reshape(settings.chains, -1) for name in STATISTICS}
    return Run(values, statistics)
