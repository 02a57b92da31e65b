"""Seconds for a maximum-likelihood fit, beside lme4 and glmm, with the same method on each side.

Each figure is the median of up to eight calls in one process, from formula and frame to standard errors.
"""

import argparse
from statistics import median

from benchmarks.cases import LME4, Case
from benchmarks.suite import figure, header, row, run_worker


def timed(tool, name, **changes):
    case = LME4[name]
    job = {"tool": tool, "link": case.get("link"), "nagq": case["nagq"], "reml": case["reml"]} | changes
    worker = (
        ("r", "lme4_likelihood.R") if tool == "lme4" else ("python" if tool == "glmm" else tool, "python_likelihood.py")
    )
    runs, _ = run_worker(*worker, Case.of_lme4(name), **job)
    return (median(run["seconds"] for run in runs), runs[0].get("loglik")) if runs else (float("nan"),) * 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=LME4, default=list(LME4))
    names = parser.parse_args().cases
    header("Case", "Nodes", "stanglm", "lme4", "Times faster")
    for name in names:
        ours, theirs = timed("stanglm", name)[0], timed("lme4", name)[0]
        row(name, LME4[name]["nagq"], figure(ours), figure(theirs), figure(theirs / ours))
    for name in (name for name in names if name in ("gu3_laplace", "gu4_laplace")):
        row(name.replace("laplace", "quadrature"), "auto", figure(timed("stanglm", name, nagq="auto")[0]), "", "")
    header("Case", "Nodes", "stanglm", "glmm", "Our time over theirs", "Our log-likelihood less theirs")
    for name in (name for name in names if LME4[name]["data"] == "guImmun"):
        nodes = min(LME4[name]["nagq"] | 1, 25)  # glmm takes odd counts up to 25
        ours, theirs = (timed(tool, name, nagq=nodes) for tool in ("stanglm", "glmm"))
        row(name, nodes, figure(ours[0]), figure(theirs[0]), figure(ours[0] / theirs[0]), f"{ours[1] - theirs[1]:.4f}")


if __name__ == "__main__":
    main()
