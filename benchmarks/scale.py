"""Time and memory of one default Bayesian fit of large data, and of a tenth of it."""

import argparse

from benchmarks.cases import Case, simulated
from benchmarks.suite import figure, header, row, run_worker

CASES = {
    "gaussian-100k": simulated("(x | g)", 100_000, 1_000, "gaussian", slope_sd=0.15, seed=21),
    "gaussian-1m": simulated("(x | g)", 1_000_000, 10_000, "gaussian", slope_sd=0.15, seed=22),
    "bernoulli-10k": simulated("(1 | g)", 10_000, 500, "bernoulli", seed=23),
    "bernoulli-100k": simulated("(1 | g)", 100_000, 5_000, "bernoulli", seed=24),
    "bernoulli-100k-500-groups": simulated("(1 | g)", 100_000, 500, "bernoulli", seed=25),
    "InstEval": Case.of_lme4("insteval"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    header("Case", "Strategy", "Seconds", "MB", "Steps a draw", "Smallest ESS", "R-hat", "Divergences", "Reruns")
    for name in parser.parse_args().cases:
        (run,), memory = run_worker("stanglm", "stanglm_sampling.py", CASES[name], seeds=[1])
        numbers = map(figure, (run["seconds"], memory, run["steps"], run["ess"]))
        row(name, run["strategy"], *numbers, f"{run['rhat']:.3f}", run["divergences"], run["reruns"])


if __name__ == "__main__":
    main()
