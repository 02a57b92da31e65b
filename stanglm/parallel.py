"""How one process shares its cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """The cores this process may run on, which on a cluster are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (the controller sees only the BLAS libraries already loaded)

    return ThreadpoolController()


def single_threaded_blas() -> AbstractContextManager[Any]:
    """Threaded BLAS rounds differently with each count of cores, and spins while the chains need them."""
    return _libraries().limit(limits=1, user_api="blas")


def thread_map(function: Callable[[Item], Result], items: Iterable[Item], cores: int | None = None) -> list[Result]:
    """For blocks of NumPy work, which release the interpreter's lock."""
    items = list(items)
    if len(items) < 2:
        return [function(item) for item in items]
    with single_threaded_blas(), ThreadPoolExecutor(cores or usable_cores()) as pool:
        return list(pool.map(function, items))
