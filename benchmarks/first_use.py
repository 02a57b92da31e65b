"""What a new user waits for, from an empty cache: the installation, builds, and `stanglm setup`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.cases import SUITE, simulated
from benchmarks.suite import figure, header, row, run_worker, seconds

UNCOMMON = simulated("(1 | g) + (1 | top) + (1 | c)", 2000, 120, "bernoulli", crossed=25, outer=12, seed=41)


def megabytes(folder):
    files = {status.st_ino: status.st_size for status in (path.lstat() for path in folder.rglob("*"))}
    return sum(files.values()) / 1e6


def stanglm(*arguments):
    subprocess.run([sys.executable, "-m", "stanglm", *arguments], check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", help="an empty folder to fill and keep")
    kept = parser.parse_args().cache
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(kept or scratch)
        os.environ["STANGLM_CACHE"] = str(cache)
        for name in ("CMDSTAN", "CONDA_PREFIX"):
            os.environ.pop(name, None)

        def fit(label, case):
            runs, memory = run_worker("stanglm", "stanglm_sampling.py", case, seeds=[0, 1])
            notes = f"peak {figure(memory)} MB; the next fit took {figure(runs[1]['seconds'])} s"
            row(label, figure(runs[0]["since_start"]), figure(megabytes(cache)), notes)

        header("Step", "Seconds", "Cache, MB", "Notes")
        elapsed = seconds(partial(stanglm, "setup", "--no-build"))
        fetched = sum(json.loads(file.read_text())["size"] for file in cache.glob("*/conda-meta/*.json"))
        row("Installing CmdStan", figure(elapsed), figure(megabytes(cache)), f"{figure(fetched / 1e6)} MB fetched")
        fit("First fit of guImmun-2, with its build", SUITE["guImmun-2"])
        row("`stanglm setup`", figure(seconds(partial(stanglm, "setup"))), figure(megabytes(cache)), "")
        fit("Then guImmun-2, a common shape", SUITE["guImmun-2"])
        fit("Then an uncommon shape, with its build", UNCOMMON)


if __name__ == "__main__":
    main()
