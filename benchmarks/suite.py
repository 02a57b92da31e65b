"""The benchmarks' models and data, and how a tool is run in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
LME4 = json.loads((ROOT / "tests/reference/lme4.json").read_text())["cases"]
INTERPRETERS = {
    "stanglm": [sys.executable, "-P"],
    "python": [ROOT / ".peers/python/bin/python", "-P"],
    "r": [ROOT / ".peers/r/bin/Rscript"],
    "brms": ["micromamba", "run", "--prefix", ROOT / ".peers/brms", "Rscript"],
}


@dataclass(frozen=True)
class Case:
    formula: str
    family: str
    data: object  # a function of no arguments

    @classmethod
    def of_lme4(cls, name):
        case = LME4[name]
        return cls(case["formula"], case["family"], lambda: public_data(case["data"]))


def public_data(name):
    small = ROOT / "stanglm/datasets" / f"{name}.csv"
    return pd.read_csv(small if small.exists() else ROOT / "tests/data" / f"{name}.csv.gz")


def simulate(rows, groups, family, slope_sd=0.0, crossed=0, outer=0, seed=0):
    """Groups of unequal size, two row-level predictors and one of the groups."""
    random = np.random.default_rng(seed)
    g = np.append(np.arange(groups), random.choice(groups, rows - groups, p=random.dirichlet(np.full(groups, 3))))
    data = pd.DataFrame({"g": g, "x": random.normal(5, 2, rows), "arm": random.choice(["a", "b", "c"], rows)})
    data["level"] = random.normal(size=groups)[g]
    eta = random.normal(0, 0.8, groups)[g] + (data.x - 5) * random.normal(0.2, slope_sd, groups)[g]
    eta += 0.4 * (data.arm == "b") + 0.3 * data.level
    for name, count, codes in (
        ("c", crossed, random.integers(crossed or 1, size=rows)),
        ("top", outer, g % (outer or 1)),
    ):
        if count:
            data[name] = codes
            eta += random.normal(0, 0.5, count)[codes]
    draw = {
        "gaussian": lambda: 100 + 15 * (eta + random.normal(size=rows)),
        "bernoulli": lambda: random.binomial(1, 1 / (1 + np.exp(-eta))),
        "poisson": lambda: random.poisson(np.exp(eta)),
    }
    return data.assign(y=draw[family]()).round(6)


def simulated(terms, rows, groups, family, **options):
    return Case(f"y ~ x + arm + level + {terms}", family, lambda: simulate(rows, groups, family, **options))


def ratings(rows, family, seed=31):
    """Users, alike in how much they rate, crossed with items whose popularity falls off as 1 / (rank + 20)."""
    random, users, items = np.random.default_rng(seed), rows // 20, rows // 50
    popularity = 1 / (np.arange(items) + 20)
    user, item = random.integers(users, size=rows), random.choice(items, rows, p=popularity / popularity.sum())
    x, w = random.normal(size=rows), random.integers(2, size=rows)
    eta = 0.3 * x - 0.4 * w + random.normal(0, 0.7, users)[user] + random.normal(0, 0.5, items)[item]
    y = eta + random.normal(size=rows) if family == "gaussian" else random.binomial(1, 1 / (1 + np.exp(-eta)))
    return pd.DataFrame({"user": user, "item": item, "x": x, "w": w, "y": y}).round(6)


RATINGS = {
    f"crossed-{family}-{size}": Case("y ~ x + w + (1 | user) + (1 | item)", family, partial(ratings, rows, family))
    for size, rows in (("200k", 200_000), ("1m", 1_000_000))
    for family in ("gaussian", "bernoulli")
}

SUITE = {
    "sleepstudy": Case.of_lme4("sleep_reml"),
    "Exam": Case.of_lme4("exam"),
    "UCBadmit": Case.of_lme4("ucb_slopes"),
    "Contraception": Case.of_lme4("contraception"),
    "VerbAgg": Case.of_lme4("verbagg"),
    "guImmun-2": Case.of_lme4("gu1_laplace"),
    "guImmun-3": Case.of_lme4("gu4_laplace"),
    "toenail": Case.of_lme4("toenail_agq"),
    "Chem97": Case.of_lme4("chem97"),
    "sim-crossed": simulated("(1 | g) + (1 | c)", 2000, 120, "gaussian", crossed=25, seed=11),
    "sim-counts": simulated("(1 | g) + (1 | top)", 1200, 150, "poisson", outer=25, seed=12),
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
