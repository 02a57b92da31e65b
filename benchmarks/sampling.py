"""Effective draws per second, beside Bambi with nutpie, rstanarm, brms and stanglm's own plain program.

The measure is the smallest bulk ESS over coefficients, SDs, correlations and group effects, per second of the whole
call: 4 chains of 1,000 draws on 2 cores. Each tool runs each model in a new process. A tool that compiles makes a
first call, which is reported and left out of the measure.
"""

import argparse
from statistics import median

from benchmarks.cases import SUITE
from benchmarks.suite import figure, geometric_mean, header, row, run_worker

PLAIN = {"strategy": "plain", "warmup": 1000, "adapt_delta": 0.8}
PEERS = ("bambi", "rstanarm", "brms")
BAMBI = {"negative_binomial": "negativebinomial", "student_t": "t", "ordinal": "cumulative"}
#: brms runs where Bambi cannot fit the model.
BRMS_CALLS = {
    "sleep_precision": "bf(Reaction ~ Days + (Days | Subject), sigma ~ 1 + offset(-log(w) / 2))",
    "sleep_autoregressive": "bf(Reaction ~ Days + (1 | Subject) + ar(Days, Subject))",
    "bcg_known_errors": "bf(log_ratio | se(s) ~ 1 + (1 | trial))",
}
FAILED_RHAT = 1.05


def bambi_job(case):
    family, others, options = BAMBI.get(case.family, case.family), [], case.options
    for name, prefix in (("zero_inflation", "zero_inflated_"), ("hurdle", "hurdle_")):
        if name in options:
            family, others = prefix + family, [f"psi {options[name]}"]
    if "dispersion" in options:
        others.append(f"{'sigma' if case.family == 'gaussian' else 'alpha'} {options['dispersion']}")
    link = "log" if case.family == "gamma" else options.get("link")
    formula = case.formula.replace("factor(", "C(").replace("log(", "np.log(")
    return {"family": family, "others": others, "link": link, "formula": formula}


def worker(tool, name):
    """Its interpreter, script and job, or None if the tool does not run this model."""
    case = SUITE[name]
    options = {key: value for key, value in case.options.items() if key not in ("nagq", "reml")}
    if tool in ("stanglm", "plain"):
        return "stanglm", "stanglm_sampling.py", {"options": options | (PLAIN if tool == "plain" else {})}
    if name in BRMS_CALLS:
        return ("brms", "brms_sampling.R", {"call": BRMS_CALLS[name]}) if tool == "brms" else None
    if tool == "bambi":
        return "python", "bambi_sampling.py", bambi_job(case)
    return ("r", "rstanarm_sampling.R", {}) if tool == "rstanarm" and not case.options else None


def measure(tool, name, seeds, timeout):
    interpreter, script, job = worker(tool, name)
    compiles = tool not in ("rstanarm", "brms")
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
        figure(runs[0]["since_start"]) if "since_start" in runs[0] else "",
        figure(memory),
        len(timed),
        f"{max(run['rhat'] for run in timed):.3f}",
        max(run.get("divergences", "") for run in timed),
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
    parser.add_argument("--tools", nargs="+", choices=("stanglm", "plain", *PEERS), default=["stanglm", *PEERS])
    parser.add_argument("--rstanarm-models", nargs="*", choices=SUITE, default=list(SUITE))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--bambi-seeds", type=int, default=3)
    parser.add_argument("--rstanarm-seeds", type=int, default=1)
    parser.add_argument("--brms-seeds", type=int, default=1)
    parser.add_argument("--timeout", type=int, default=1800, help="seconds for one tool on one model")
    options = parser.parse_args()
    header("Model", "Tool", "ESS/s", "Seconds", "First call", "MB", "Seeds", "Worst R-hat", "Most divergences", "Notes")
    rates = {
        name: {
            tool: measure(tool, name, getattr(options, f"{tool}_seeds", options.seeds), options.timeout)
            for tool in options.tools
            if worker(tool, name) and (tool != "rstanarm" or name in options.rstanarm_models)
        }
        for name in options.models
    }
    report_ratios(rates, PEERS, "the best peer")
    report_ratios(rates, ("plain",), "the plain program")


if __name__ == "__main__":
    main()
