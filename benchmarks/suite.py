"""How a tool is run in a process of its own, and how its figures are printed."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.cases import ROOT

INTERPRETERS = {
    "stanglm": [sys.executable, "-P"],
    "python": [ROOT / ".peers/python/bin/python", "-P"],
    "r": [ROOT / ".peers/r/bin/Rscript"],
    "brms": ["micromamba", "run", "--prefix", ROOT / ".peers/brms", "Rscript"],
}


def run_worker(interpreter, script, case, timeout=None, **job):
    """The JSON records that the worker printed, and its peak memory in MB: that of its largest process."""
    with tempfile.TemporaryDirectory() as folder:
        case.data().to_csv(Path(folder, "data.csv"), index=False)
        job = {"data": f"{folder}/data.csv", "formula": case.formula, "family": case.family} | job
        command = [*INTERPRETERS[interpreter], Path(__file__).parent / "workers" / script, json.dumps(job)]
        with Path(folder, "out").open("w+") as out, Path(folder, "errors").open("w+") as errors:
            limit = ["timeout", "--signal=KILL", str(timeout)] if timeout else []
            process = subprocess.Popen([*limit, *command], stdout=out, stderr=errors)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in (0, -signal.SIGKILL):
            print(Path(folder, "errors").read_text()[-600:], file=sys.stderr)
        lines = Path(folder, "out").read_text().splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")], usage.ru_maxrss / 1024


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def seconds(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))
