"""How one process shares its cores."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cache

from threadpoolctl import ThreadpoolController

from stanglm.notices import with_progress


def usable_cores() -> int:
    """The cores this process may run on, which on a cluster are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (the controller sees only the BLAS libraries already loaded)

    return ThreadpoolController()


class _BlasLimit:
    """The limit is the process's, so with several threads inside it the last to leave lifts it."""

    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                self.limit = _libraries().limit(limits=1, user_api="blas")
            self.holders += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self.limit.restore_original_limits()


@cache
def single_threaded_blas() -> _BlasLimit:
    """Threaded BLAS rounds differently with each count of cores, and spins while the chains need them."""
    return _BlasLimit()


def as_finished[Result](futures: Iterable[Future[Result]]) -> Iterator[Future[Result]]:
    """`as_completed` in short waits: a signal that lands on another thread does not end a long one."""
    pending = set(futures)
    while pending:
        finished, pending = wait(pending, timeout=0.1, return_when=FIRST_COMPLETED)
        yield from finished


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], cores: int | None = None, progress: str | None = None
) -> list[Result]:
    """For blocks of NumPy work, which release the interpreter's lock. `progress` names a bar."""
    items = list(items)
    with single_threaded_blas():
        if len(items) < 2:
            return [function(item) for item in items]
        with ThreadPoolExecutor(cores or usable_cores()) as pool:
            results = pool.map(function, items)
            return list(with_progress(progress, results, len(items)) if progress else results)
