"""The command line. Results go to standard output, and everything else to standard error."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from stanglm.cli.arguments import parser
from stanglm.errors import EngineError, StanglmError
from stanglm.notices import notify

DONE, ENGINE_FAILED, WRONG_INPUT, NOT_CONVERGED, INTERRUPTED = 0, 1, 2, 3, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(parser().parse_args(arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Windows would give a pipe or a file its local code page
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop cleans up as Ctrl-C does
    try:
        from stanglm.cli import commands  # after parsing, so that --help need not load NumPy

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: notify(f"warning: {message}")
            status = getattr(commands, options.pop("command"))(**options)
        sys.stdout.flush()
    except StanglmError as error:
        notify(f"error: {error}")
        return ENGINE_FAILED if isinstance(error, EngineError) else WRONG_INPUT
    except MemoryError:
        notify("error: There is not enough memory for this.")
        return ENGINE_FAILED
    except KeyboardInterrupt:
        notify("Interrupted. Earlier results are unchanged.")
        return INTERRUPTED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to flush it again at exit
        if not isinstance(error, BrokenPipeError):
            notify(f"error: {error}")
        return ENGINE_FAILED
    finally:
        signal.signal(signal.SIGTERM, previous)
    return status
