"""Seconds for each step after the fit, through Python and the command line, on small and large inputs."""

import argparse
import resource
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from matplotlib import pyplot

import stanglm
from benchmarks.cases import SUITE, simulated
from benchmarks.suite import figure, header, row, seconds

CASES = {
    "sleepstudy": (SUITE["sleepstudy"], "Days"),
    "guImmun-3": (SUITE["guImmun-3"], "kid2p"),
    "100,000 rows": (simulated("(x | g)", 100_000, 2_000, "gaussian", slope_sd=0.2, seed=31), "x"),
}


STUDY = """data = "data.csv"
formula = "{formula}"
models.bayes.method = "bayes"
models.ml.method = "ml"
"""


def command(*arguments):
    return lambda: subprocess.run([sys.executable, "-m", "stanglm", *arguments], check=True, capture_output=True)


def timings(case, predictor):
    data = case.data()
    data.to_csv("data.csv", index=False)
    Path("study.toml").write_text(STUDY.format(formula=case.formula))
    fit = stanglm.fit(case.formula, data, seed=1, progress=False)
    ml = stanglm.fit_ml(case.formula, data)
    outer = min(fit._result.model.groups, key=lambda grouping: grouping.size).name
    steps = {
        "fit": lambda: fit.update(seed=2),
        "print": lambda: repr(fit),
        "tidy, with group effects": lambda: fit.tidy(("fixed", "ran_pars", "ran_vals")),
        "fit_ml": lambda: stanglm.fit_ml(case.formula, data),
        "compare_eb": lambda: stanglm.compare_eb(fit),
        "predict": lambda: fit.predict(data),
        "predict, marginal": lambda: fit.predict(data, groups="marginal"),
        "predict, response": lambda: fit.predict(data, "response"),
        "predict, ML": lambda: ml.predict(data),
        "residuals": fit.residuals,
        "conditional_effects": lambda: fit.conditional_effects(predictor),
        "marginal_effects": lambda: fit.marginal_effects(predictor),
        "marginal_effects, ML": lambda: ml.marginal_effects(predictor),
        "ranks": lambda: fit.ranks(outer),
        "bayes_r2": fit.bayes_r2,
        "loo": fit.loo,
        "loo by group": lambda: fit.loo(outer),
        "kfold, 2 folds": lambda: fit.kfold(2),
        "plots: trace, mixing, caterpillar, check": lambda: [
            draw().savefig("plot.png")
            for draw in (fit.plot.trace, fit.plot.mixing, fit.plot.caterpillar, fit.plot.predictive_check)
        ],
        "table": lambda: stanglm.table(fit).to_latex(),
        "report": lambda: fit.report("report.html"),
        "save": lambda: fit.save("fit.nc"),
        "load": lambda: stanglm.load("fit.nc"),
        "stanglm --help": command("--help"),
        "stanglm fit": command("fit", "data.csv", case.formula, "--seed", "1"),
        "stanglm fit --out": command("fit", "data.csv", case.formula, "--seed", "1", "--out", "out"),
        "stanglm fit --method ml": command("fit", "data.csv", case.formula, "--method", "ml"),
        "stanglm predict": command("predict", "fit.nc", "data.csv"),
        "stanglm compare": command("compare", "fit.nc", "out/fit.nc"),
        "stanglm table": command("table", "fit.nc"),
        "stanglm report": command("report", "fit.nc"),
        "stanglm code": command("code", "data.csv", case.formula),
        "stanglm run, of both kinds of fit": command("run", "study.toml"),
        "stanglm run, up to date": command("run", "study.toml"),
    }
    found = {name: figure(seconds(step)) for name, step in steps.items()}
    pyplot.close("all")
    return found | {"peak MB so far": figure(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    names, columns = parser.parse_args().cases, []
    for name in names:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            columns.append(timings(*CASES[name]))
    header("Step", *names)
    for step in columns[0] if columns else ():
        row(step, *(column[step] for column in columns))


if __name__ == "__main__":
    main()
