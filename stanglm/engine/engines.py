"""Hands a program to the chosen engine, with a progress bar."""

import re
from importlib.metadata import version
from typing import Any

import numpy as np

from stanglm.engine import builds, cmdstan, toolchain
from stanglm.errors import EngineError
from stanglm.notices import progress_bar, showing_bars
from stanglm.parallel import usable_cores
from stanglm.programs.program import FIRST_STEP_SIZE, INIT_RADIUS, STATISTICS, Program, Run, named_columns, to_json
from stanglm.programs.settings import SamplerSettings, Tuning


def engine_version(engine: str) -> str:
    if engine == "stanli":
        return f"stanli {version(_stanli().__name__)}"
    return builds.describe(toolchain.find_toolchain())


def run_program(program: Program, settings: SamplerSettings, tuning: Tuning) -> Run:
    cores = min(settings.cores or usable_cores(), settings.chains)
    with showing_bars(None if settings.progress else False):
        if settings.engine == "stanli":
            # stanli tells its progress only by printing, and standard output is shared by all threads.
            with progress_bar("Sampling"):
                return _run_stanli(program, settings, tuning, cores)
        return _run_cmdstan(program, settings, tuning, cores)


def _run_cmdstan(program: Program, settings: SamplerSettings, tuning: Tuning, cores: int) -> Run:
    tools = toolchain.find_toolchain()
    executable = builds.executable(tools, program.code)
    done = [0] * settings.chains
    with progress_bar("Sampling", settings.chains * (tuning.warmup + settings.draws * tuning.thin)) as advance:

        def report(chain: int, line: str) -> None:
            if match := re.search(r"Iteration:\s*(\d+)", line):
                advance(int(match[1]) - done[chain])
                done[chain] = int(match[1])

        return cmdstan.run(executable, tools.variables, program, settings, tuning, cores, report)


def _stanli() -> Any:
    try:
        import stanli
    except ImportError:
        raise EngineError("The stanli engine is not installed. Install it with: pip install stanli") from None
    return stanli


def stanli_model(code: str, data: dict[str, Any]) -> Any:
    return _stanli().Model(stan_code=code, data=to_json(data | {"has_quick_csr": 0}).decode())


def _run_stanli(program: Program, settings: SamplerSettings, tuning: Tuning, cores: int) -> Run:
    try:
        model, inits = stanli_model(program.code, program.data), program.inits(settings)
        fit = model.sample(
            chains=settings.chains,
            seed=settings.seed,
            warmup=tuning.warmup,
            samples=settings.draws * tuning.thin,
            thin=tuning.thin,
            delta=tuning.adapt_delta,
            max_depth=tuning.max_treedepth,
            inits=inits and np.array([model.unconstrain(to_json(start).decode()) for start in inits]),
            metric="diag_e" if program.learns_metric(tuning) else "unit_e",
            step_size=FIRST_STEP_SIZE,
            init_radius=INIT_RADIUS,
            parallel_chains=cores,
            refresh=0,
        )
    except (RuntimeError, ValueError) as error:
        raise EngineError(f"stanli failed: {error}") from error
    values = named_columns(fit.names, np.ascontiguousarray(fit.draws().reshape(-1, len(fit.names)).T))
    statistics = {name: fit[f"{name}__"].reshape(settings.chains, -1) for name in STATISTICS}
    return Run(values, statistics)
