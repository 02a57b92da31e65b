"""Effective draws per second, beside Bambi with nutpie, rstanarm, brms and stanglm's own plain program.

The measure is the smallest bulk ESS over coefficients, SDs, correlations and group effects, per second of the whole
call: 4 chains of 1,000 draws on 2 cores. Each tool runs each model in a new process. A tool that compiles makes a
first call, which is left out of the measure.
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
    return ("brms", "rstanarm_sampling.R", {}) if tool == "rstanarm" and not case.options else None


def measure(tool, name, seeds, timeout):
    """Its runs, after any first call."""
    interpreter, script, job = worker(tool, name)
    compiles = tool not in ("rstanarm", "brms")
    seeds = list(range(1 - compiles, seeds + 1))
    return run_worker(interpreter, script, SUITE[name], timeout, seeds=seeds, **job)[0][compiles:]


def rate(runs):
    sound = [run["ess"] / run["seconds"] for run in runs if run["rhat"] < FAILED_RHAT]
    return median(sound) if sound else None


def compared(name, runs):
    """Prints the model's row, and gives its ratio to the best of the other tools."""
    ours = runs.pop("stanglm")
    worst = [max(run[key] for run in ours) for key in ("rhat", "divergences", "reruns")]
    speed = [figure(rate(ours)), figure(median(run["seconds"] for run in ours))]
    rates = {tool: rate(each) for tool, each in runs.items()}
    others = ", ".join(
        f"{tool} {figure(found) if found else 'did not converge' if runs[tool] else 'gave no result'}"
        for tool, found in rates.items()
    )
    ratio = rate(ours) / max(filter(None, rates.values())) if any(rates.values()) else None
    row(name, ours[0]["strategy"], *speed, f"{worst[0]:.3f}", *worst[1:], others, figure(ratio) if ratio else "")
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SUITE, default=list(SUITE))
    parser.add_argument("--against", nargs="*", choices=("plain", *PEERS), default=PEERS)
    parser.add_argument("--rstanarm-models", nargs="*", choices=SUITE, default=list(SUITE))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--bambi-seeds", type=int, default=3)
    parser.add_argument("--rstanarm-seeds", type=int, default=1)
    parser.add_argument("--brms-seeds", type=int, default=1)
    parser.add_argument("--timeout", type=int, default=1800, help="seconds for one tool on one model")
    options = parser.parse_args()
    header(
        "Model",
        "Strategy",
        "ESS/s",
        "Seconds",
        "Worst R-hat",
        "Most divergences",
        "Most reruns",
        "Peers' ESS/s",
        "Ratio",
    )
    ratios = []
    for name in options.models:
        runs = {
            tool: measure(tool, name, getattr(options, f"{tool}_seeds", options.seeds), options.timeout)
            for tool in ("stanglm", *options.against)
            if worker(tool, name) and (tool != "rstanarm" or name in options.rstanarm_models)
        }
        ratios += filter(None, [compared(name, runs)])
    if ratios:
        print(f"\nGeometric mean {figure(geometric_mean(ratios))}, smallest {figure(min(ratios))}.")


if __name__ == "__main__":
    main()
