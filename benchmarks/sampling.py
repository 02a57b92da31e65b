"""Effective draws per second, beside Bambi with nutpie, rstanarm and stanglm's own plain program.

The measure is the smallest bulk ESS over coefficients, SDs, correlations and group effects, per second of the whole
call: 4 chains of 1,000 draws on 2 cores. Each tool runs each model in a new process. A tool that compiles makes a
first call, which is reported and left out of the measure.
"""

import argparse
from statistics import median

from benchmarks.suite import SUITE, figure, geometric_mean, header, row, run_worker

PLAIN = {"strategy": "plain", "warmup": 1000, "adapt_delta": 0.8}
TOOLS = {
    "stanglm": ("stanglm", "stanglm_sampling.py", {}),
    "plain": ("stanglm", "stanglm_sampling.py", {"options": PLAIN}),
    "bambi": ("python", "bambi_sampling.py", {}),
    "rstanarm": ("r", "rstanarm_sampling.R", {}),
}
FAILED_RHAT = 1.05


def measure(tool, name, seeds, timeout):
    interpreter, script, job = TOOLS[tool]
    compiles = tool != "rstanarm"
    runs, memory = run_worker(
        interpreter, script, SUITE[name], timeout, seeds=list(range(1 - compiles, seeds + 1)), **job
    )
    timed = runs[compiles:]
    sound = [run for run in timed if run["rhat"] < FAILED_RHAT]
    if not timed:
        row(name, tool, "", "", "", "", "", "", "", f"no result within {timeout} s")
        return None
    rate = median(run["ess"] / run["seconds"] for run in sound) if sound else None
    notes = [
        f"{len(timed) - len(sound)} of {len(timed)} runs did not converge" * (len(sound) < len(timed)),
        "fits no correlation"
        * (tool == "bambi" and SUITE[name].formula.count("|") > SUITE[name].formula.count("(1 |")),
        f"{timed[0]['strategy']}, {sum(run['reruns'] for run in timed)} reruns" if tool == "stanglm" else "",
    ]
    row(
        name,
        tool,
        figure(rate) if rate else "failed",
        figure(median(run["seconds"] for run in timed)),
        figure(runs[0]["since_start"]),
        figure(memory),
        len(timed),
        f"{max(run['rhat'] for run in timed):.3f}",
        max(run["divergences"] for run in timed),
        "; ".join(filter(None, notes)),
    )
    return rate


def report_ratios(rates, peers, label):
    best = {name: max(filter(None, (found.get(peer) for peer in peers)), default=None) for name, found in rates.items()}
    ratios = {name: rates[name]["stanglm"] / rate for name, rate in best.items() if rate and rates[name].get("stanglm")}
    if ratios:
        print(f"\nAgainst {label}: " + ", ".join(f"{name} {figure(ratio)}" for name, ratio in ratios.items()) + ".")
        print(f"Geometric mean {figure(geometric_mean(ratios.values()))}, smallest {figure(min(ratios.values()))}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SUITE, default=list(SUITE))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=["stanglm", "bambi", "rstanarm"])
    parser.add_argument("--rstanarm-models", nargs="*", choices=SUITE, default=list(SUITE))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--bambi-seeds", type=int, default=3)
    parser.add_argument("--rstanarm-seeds", type=int, default=1)
    parser.add_argument("--timeout", type=int, default=1800, help="seconds for one tool on one model")
    options = parser.parse_args()
    header("Model", "Tool", "ESS/s", "Seconds", "First call", "MB", "Seeds", "Worst R-hat", "Most divergences", "Notes")
    rates = {
        name: {
            tool: measure(tool, name, getattr(options, f"{tool}_seeds", options.seeds), options.timeout)
            for tool in options.tools
            if tool != "rstanarm" or name in options.rstanarm_models
        }
        for name in options.models
    }
    report_ratios(rates, ("bambi", "rstanarm"), "the best peer")
    report_ratios(rates, ("plain",), "the plain program")


if __name__ == "__main__":
    main()
