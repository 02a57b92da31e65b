"""`fit_ml` on large crossed designs, beside GPBoost's iterative method and, where it can run, our exact one.

Each time is the median of up to eight calls in one process, from the frame to standard errors.
"""

import argparse
from statistics import median

import numpy as np

from benchmarks.cases import RATINGS
from benchmarks.suite import figure, header, row, run_worker


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=RATINGS, default=list(RATINGS))
    parser.add_argument("--tools", nargs="*", choices=("gpboost", "exact"), default=["gpboost", "exact"])
    options = parser.parse_args()
    gaps = "Largest shift, in SEs", "Largest change in an SE", "Log-likelihood less exact"
    header("Case", "stanglm", "MB", "GPBoost", "Times faster", "Exact", *gaps)
    for name in options.cases:
        tools = ["stanglm", *(tool for tool in options.tools if tool != "exact" or name.endswith("200k"))]
        found = {
            tool: run_worker(
                "python" if tool == "gpboost" else "stanglm", "crossed_likelihood.py", RATINGS[name], tool=tool
            )
            for tool in tools
        }
        times = {tool: median(run["seconds"] for run in runs) for tool, (runs, _) in found.items()}
        (ours, *_), memory = found["stanglm"]
        cells = [figure(times["stanglm"]), figure(memory), "", ""]
        if "gpboost" in times:
            cells[2:] = figure(times["gpboost"]), figure(times["gpboost"] / times["stanglm"])
        if "exact" in times:
            exact = found["exact"][0][0]
            shift = np.abs(np.subtract(ours["estimates"], exact["estimates"]) / exact["errors"]).max()
            change = np.abs(np.divide(ours["errors"], exact["errors"]) - 1).max()
            cells += [
                figure(times["exact"]),
                f"{shift:.3f}",
                f"{change:.2%}",
                f"{ours['loglik'] - exact['loglik']:.2f}",
            ]
        row(name, *cells, *[""] * (8 - len(cells)))


if __name__ == "__main__":
    main()
