"""Child processes for tests. Every wait ends at an event or fails at a deadline."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

#: Seconds. It allows for a Stan build on a busy machine, and only a failing test ever reaches it.
DEADLINE = 600


@contextmanager
def started(arguments, program=("-m", "stanglm"), **options):
    """Python in a process group of its own, which is killed if the test leaves it running."""
    with subprocess.Popen([sys.executable, *program, *arguments], start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, process):
    """Returns the condition's first true value. The process must live until then."""
    end = time.monotonic() + DEADLINE
    while not (value := condition()):
        assert time.monotonic() < end, "the deadline passed"
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.02)
        assert process.returncode is None, f"the process ended with status {process.returncode}"
    return value
