"""Progress and notices. They go to standard error, which leaves standard output to results."""

import sys


def notify(message: str) -> None:
    print(f"stanglm: {message}", file=sys.stderr, flush=True)
