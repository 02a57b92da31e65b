"""Child processes that never outlive the call that started them."""

import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from stanglm.errors import EngineError


class Children:
    """On leaving the block, by an interrupt too, every process still running is killed with its descendants."""

    def __init__(self) -> None:
        self._running: list[subprocess.Popen[str]] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def __enter__(self) -> "Children":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
            for process in self._running:
                if process.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
                    process.wait()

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
            )
            self._running.append(process)
        last_lines: deque[str] = deque(maxlen=12)
        assert process.stdout is not None
        with process.stdout:
            for line in process.stdout:
                on_line(line)
                if line.strip():
                    last_lines.append(line.rstrip()[:400])
        if status := process.wait():
            ending = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"failed with status {status}"
            raise EngineError("\n  ".join([f"{what} {ending}. Its last output:", *last_lines]))
