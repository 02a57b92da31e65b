"""Runs many jobs of about one size, and starts processes only if they would repay their start."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from stanglm.executors import Job, Workers
from stanglm.parallel import usable_cores

_START_SECONDS = 2


def run_alike(jobs: Sequence[Job], workers: Workers) -> Generator[tuple[int, Any]]:
    """As `Workers.run`. Unless the user chose the workers, the first job runs here and is timed."""
    done = 0
    if workers == Workers() and len(jobs) > 1:
        began, spent = time.perf_counter(), time.process_time()
        (first,) = Workers(1).run(jobs[:1])
        saving = time.perf_counter() - began - (time.process_time() - spent) / usable_cores()
        done, workers = 1, workers if saving * (len(jobs) - 1) > _START_SECONDS else Workers(1)
        yield first
    with closing(workers.run(jobs[done:])) as finished:
        yield from ((done + position, found) for position, found in finished)
