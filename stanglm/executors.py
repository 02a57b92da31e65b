"""Many fits at once: serially, on local processes or on any `concurrent.futures` executor, such as Dask's."""

import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from stanglm.errors import EngineError, StanglmError, require_whole
from stanglm.parallel import as_finished, usable_cores

#: Called with the cores it may use, or None for all of its machine's. It must carry its own data.
Job = Callable[[int | None], Any]


@dataclass(frozen=True)
class Workers:
    """By default, as many local processes as there are cores. One worker runs the jobs in this process."""

    workers: int | None = None
    scheduler: str | None = None
    executor: Executor | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            require_whole("workers", self.workers, 1, 10_000)
        if sum(value is not None for value in (self.workers, self.scheduler, self.executor)) > 1:
            raise StanglmError("Give only one of workers, scheduler and executor.")

    def run(self, jobs: Sequence[Job]) -> Generator[tuple[int, Any]]:
        """Each job's position and result, as it finishes. A job that fails gives its `StanglmError` as its result."""
        count = min(self.workers or usable_cores(), len(jobs))
        if not jobs or (count == 1 and not self.scheduler and not self.executor):
            yield from ((position, _attempt(job, None)) for position, job in enumerate(jobs))
            return
        cores = None if self.scheduler or self.executor else max(1, usable_cores() // count)
        orphans: list[int] = []
        with self._executor(count) as executor:
            for position, result in _finished(executor, dict(enumerate(jobs)), cores):
                if isinstance(result, _WorkerDiedError) and cores:
                    orphans.append(position)
                else:
                    yield position, result
        # One dead process fails all of a local pool's jobs. Alone, only the job that killed it can fail again.
        for position in orphans:
            with self._executor(1) as executor:
                yield from _finished(executor, {position: jobs[position]}, None)

    def map(self, jobs: Sequence[Job]) -> list[Any]:
        """All results in order, or the first error."""
        results = {}
        with closing(self.run(jobs)) as finished:
            for position, result in finished:
                if isinstance(result, StanglmError):
                    raise result
                results[position] = result
        return [results[position] for position in range(len(jobs))]

    @contextmanager
    def _executor(self, count: int) -> Iterator[Executor]:
        if self.executor:
            yield self.executor
        elif self.scheduler:
            with _dask_client(self.scheduler) as client:
                yield client.get_executor(pure=False)
        else:
            # Unlike multiprocessing, loky does not import the user's script again in every worker.
            from loky import ProcessPoolExecutor

            # Killed workers cannot tidy up, so their scratch files go where this process removes them.
            with tempfile.TemporaryDirectory(prefix="stanglm-", ignore_cleanup_errors=True) as scratch:
                pool = ProcessPoolExecutor(count, timeout=20, env={"TMPDIR": scratch})
                try:
                    yield pool
                finally:
                    pool.shutdown(kill_workers=True)


class _WorkerDiedError(EngineError):
    pass


def _attempt(job: Job, cores: int | None) -> Any:
    try:
        return job(cores)
    except StanglmError as error:
        return error
    except Exception as error:  # one fit's fault must not cost the others
        return EngineError(f"Unexpected {type(error).__name__}: {error}")


def _finished(executor: Executor, jobs: dict[int, Job], cores: int | None) -> Iterator[tuple[int, Any]]:
    futures = {executor.submit(_attempt, job, cores): position for position, job in jobs.items()}
    try:
        for future in as_finished(futures):
            if (error := future.exception()) is None:
                yield futures.pop(future), future.result()
            else:
                kind = _WorkerDiedError if isinstance(error, BrokenExecutor) else EngineError
                reason = f"Its worker died ({type(error).__name__}), perhaps for lack of memory."
                yield futures.pop(future), kind(reason)
    finally:
        for future in futures:
            future.cancel()


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise EngineError('A scheduler needs Dask. Install it with: pip install "dask[distributed]"') from None
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise EngineError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
