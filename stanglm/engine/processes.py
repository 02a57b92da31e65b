"""Child processes that never outlive the call that started them."""

import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO

from stanglm.engine.systems import is_windows
from stanglm.errors import EngineError
from stanglm.parallel import as_finished

_MISSING_DLL = 0xC0000135  # Windows' status for a program that it could not load, which then prints nothing


class Children:
    """On leaving the block, by an interrupt too, every process still running is killed with its descendants."""

    def __init__(self) -> None:
        self._running: list[subprocess.Popen[str]] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def __enter__(self) -> Children:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
            for process in self._running:
                _kill_tree(process)

    def run(
        self,
        what: str,
        command: Sequence[str],
        on_line: Callable[[str], None] = lambda line: None,
        environment: Mapping[str, str] | None = None,
        folder: str | None = None,
    ) -> None:
        with self._lock:
            if self._is_closed:
                raise EngineError(f"{what} was cancelled.")
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                cwd=folder,
                errors="replace",
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
            self._running.append(process)
        assert process.stdout is not None
        # On Windows no interrupt ends a read from a pipe, so another thread reads.
        with ThreadPoolExecutor(1) as reader:
            try:
                last_lines = next(as_finished([reader.submit(_follow, process.stdout, on_line)])).result()
            except BaseException:
                _kill_tree(process)
                raise
        if status := process.wait():
            raise EngineError("\n  ".join([f"{what} {_ending(status)}. Its last output:", *last_lines]))


def _follow(output: IO[str], on_line: Callable[[str], None]) -> deque[str]:
    """Gives the last few lines."""
    last_lines: deque[str] = deque(maxlen=12)
    with output:
        for line in output:
            on_line(line)
            if line.strip():
                last_lines.append(line.rstrip()[:400])
    return last_lines


def _kill_tree(process: subprocess.Popen[str]) -> None:
    if process.poll() is not None:
        return
    # It may end by itself meanwhile, which macOS reports as a lack of permission.
    with suppress(ProcessLookupError, PermissionError):
        if is_windows():
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
            process.kill()  # or the wait would have no end, if that was refused
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _ending(status: int) -> str:
    if status == _MISSING_DLL:
        return "could not start, because a library such as tbb.dll is not in a folder on PATH"
    return f"was killed ({signal.strsignal(-status)})" if status < 0 else f"failed with status {status}"
