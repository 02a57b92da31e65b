"""Runs a built program's chains in CmdStan, one process each.

The processes are run here and not by cmdstanpy, so that an interrupt stops them, progress stays off standard output,
and each chain's draws are read while the others still run.
"""

import os
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import orjson

from stanglm.arrays import Array
from stanglm.engine.processes import Children
from stanglm.errors import EngineError
from stanglm.parallel import as_finished
from stanglm.programs.program import FIRST_STEP_SIZE, INIT_RADIUS, STATISTICS, Program, Run, named_columns, to_json
from stanglm.programs.settings import SamplerSettings, Tuning


def run(
    executable: Path,
    variables: Mapping[str, str],
    program: Program,
    settings: SamplerSettings,
    tuning: Tuning,
    cores: int,
    report: Callable[[int, str], None],
) -> Run:
    # The layout of CmdStan's heap decides the rounding of its vectorised sums, and so the draws. To keep it the same
    # everywhere, the chains get bare file names, and none of the allocator's settings, which Dask sets.
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("MALLOC_", "GLIBC_TUNABLES"))}
    environment |= variables
    try:
        # Leaving in this order kills the chains before their threads are awaited.
        with (
            tempfile.TemporaryDirectory(prefix="stanglm-", ignore_cleanup_errors=True) as name,
            ThreadPoolExecutor(cores) as pool,
            Children() as children,
        ):
            Path(name, "data.json").write_bytes(to_json(program.data))
            inits = program.inits(settings)

            def run_chain(chain: int) -> tuple[list[str], Array]:
                start, output = f"init{chain}.json", f"chain{chain}.csv"
                if inits:
                    Path(name, start).write_bytes(to_json(inits[chain]))
                command = [
                    str(executable),
                    *(f"id={chain + 1}", "random", f"seed={settings.seed}"),
                    *("data", "file=data.json", f"init={start if inits else INIT_RADIUS}"),
                    *("output", f"file={output}", "refresh=25", f"sig_figs={program.digits}"),
                    *_sampler_arguments(settings, tuning, program.learns_metric(tuning)),
                ]
                children.run(f"Chain {chain + 1}", command, lambda line: report(chain, line), environment, name)
                return _read_draws(Path(name, output), settings.draws)

            chains = [pool.submit(run_chain, chain) for chain in range(settings.chains)]
            for finished in as_finished(chains):
                finished.result()
    except OSError as error:
        raise EngineError(f"CmdStan could not run: {error}") from error
    columns = named_columns(chains[0].result()[0], np.vstack([chain.result()[1] for chain in chains]).T)
    return Run(columns, {name: columns[f"{name}__"].reshape(settings.chains, -1) for name in STATISTICS})


def _sampler_arguments(settings: SamplerSettings, tuning: Tuning, learns_metric: bool) -> list[str]:
    # Stan's windows, shortened in proportion. If they overran the warm-up, the metric would never be adapted.
    first, window, last = (min(most, int(share * tuning.warmup)) for most, share in ((75, 0.15), (40, 0.2), (50, 0.25)))
    return (
        f"method=sample num_samples={settings.draws * tuning.thin} num_warmup={tuning.warmup} thin={tuning.thin} "
        f"algorithm=hmc engine=nuts max_depth={tuning.max_treedepth} "
        f"metric={'diag_e' if learns_metric else 'unit_e'} stepsize={FIRST_STEP_SIZE} "
        f"adapt engaged=1 delta={tuning.adapt_delta} init_buffer={first} window={window} term_buffer={last}"
    ).split()


def _read_draws(path: Path, count: int) -> tuple[list[str], Array]:
    with path.open("rb") as file:
        lines = (line for line in file if not line.startswith(b"#"))
        names = next(lines, b"").decode().strip().split(",")
        draws = np.empty((count, len(names)))
        try:
            for row, line in zip(draws, lines, strict=True):
                row[:] = orjson.loads(b"[%s]" % line)  # much the fastest parser of numbers at hand
        except ValueError:
            raise EngineError(
                f"A chain's output is incomplete or not finite. Is the disk that holds {path.parents[1]} full, "
                "or does a flat prior leave a parameter unbounded?"
            ) from None
    path.unlink()
    return names, draws
