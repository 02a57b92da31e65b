"""Progress and notices. They go to standard error, which leaves standard output to results."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

_QUIET_SECONDS = 0.5
_SECONDS_BETWEEN_LINES = 15.0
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


def _draws_bars() -> bool:
    choice = _bars_choice.get()
    return is_watched() if choice is None else choice


@contextmanager
def _repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    is_over = threading.Event()

    def repeat() -> None:
        while not is_over.wait(seconds):
            action()

    clock = threading.Thread(target=repeat, daemon=True)
    clock.start()
    try:
        yield
    finally:
        is_over.set()
        clock.join()


@contextmanager
def progress_bar(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function that any thread may call with the steps just done. With no total, only a clock is shown.

    Quick work shows nothing, and the bar is erased at the end.
    """
    if not _draws_bars():
        yield lambda steps: None
        return
    from tqdm import tqdm  # here, to keep it out of --help

    clock_only = None if total else "{desc}: {elapsed}"
    bar = tqdm(desc=description, total=total, leave=False, delay=_QUIET_SECONDS, miniters=0, bar_format=clock_only)
    lock = threading.Lock()

    def advance(steps: int) -> None:
        with lock:
            bar.update(steps)

    with bar, _repeating(lambda: advance(0), _QUIET_SECONDS):
        yield advance


def with_progress[Item](description: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    with progress_bar(description, total) as advance:
        for item in items:
            yield item
            advance(1)


@contextmanager
def long_wait(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A `progress_bar` for work that could be taken for a hang. Where no bar is drawn, a line is added now and then."""
    start = time.monotonic()

    def add_line() -> None:
        notify(f"Still {description.lower()} ({time.monotonic() - start:.0f} s so far).")

    lines = nullcontext() if _draws_bars() else _repeating(add_line, _SECONDS_BETWEEN_LINES)
    with lines, progress_bar(description, total) as advance:
        yield advance
