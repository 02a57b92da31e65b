"""Progress and notices. They go to standard error, which leaves standard output to results."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_QUIET_SECONDS = 0.5
_NOTEBOOKS = ("ipykernel", "marimo", "google.colab")
_bars_choice: ContextVar[bool | None] = ContextVar("bars_choice", default=None)


def notify(message: str) -> None:
    print(f"stanglm: {message}", file=sys.stderr, flush=True)


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook, and not a log."""
    return type(sys.stderr).__module__.startswith(_NOTEBOOKS) or getattr(sys.stderr, "isatty", bool)()


@contextmanager
def showing_bars(choice: bool | None) -> Iterator[None]:
    """Inside the block, True draws bars even in a log and False draws none. None changes nothing."""
    earlier = _bars_choice.set(_bars_choice.get() if choice is None else choice)
    try:
        yield
    finally:
        _bars_choice.reset(earlier)


@contextmanager
def progress_bar(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function that any thread may call with the steps just done. With no total, only a clock is shown.

    Quick work shows nothing, and the bar is erased at the end.
    """
    choice = _bars_choice.get()
    if not (is_watched() if choice is None else choice):
        yield lambda steps: None
        return
    from tqdm import tqdm  # here, to keep it out of --help

    clock_only = None if total else "{desc}: {elapsed}"
    bar = tqdm(desc=description, total=total, leave=False, delay=_QUIET_SECONDS, miniters=0, bar_format=clock_only)
    lock, is_over = threading.Lock(), threading.Event()

    def advance(steps: int) -> None:
        with lock:
            bar.update(steps)

    def keep_time() -> None:
        while not is_over.wait(_QUIET_SECONDS):
            advance(0)

    clock = threading.Thread(target=keep_time, daemon=True)
    clock.start()
    try:
        yield advance
    finally:
        is_over.set()
        clock.join()
        bar.close()
