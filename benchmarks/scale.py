"""Time and memory of one default Bayesian fit of large data, and of a tenth of it."""

import argparse
from functools import partial

import numpy as np

from benchmarks.cases import RATINGS, Case, simulate, simulated
from benchmarks.suite import figure, header, row, run_worker


def one_level(family, rows):
    """With 25 rows a group, on average."""
    data = simulate(rows, rows // 25, "bernoulli" if family == "bernoulli" else "poisson", seed=23)
    if family == "negative_binomial":
        random = np.random.default_rng(24)
        mean = np.exp(0.2 * data.x - 1 + 0.3 * data.level + random.normal(0, 0.8, rows)[data.g])
        data["y"] = random.poisson(random.gamma(2, mean / 2))
    return data


def with_sites(rows):
    """With a factor of 30 levels, of which the rarest has a thirtieth of the rows of the commonest."""
    shares = 1 / np.arange(1, 31)
    sites = np.random.default_rng(25).choice(30, rows, p=shares / shares.sum())
    return one_level("bernoulli", rows).assign(site=sites)


CASES = {
    "gaussian-100k": simulated("(x | g)", 100_000, 1_000, "gaussian", slope_sd=0.15, seed=21),
    "gaussian-1m": simulated("(x | g)", 1_000_000, 10_000, "gaussian", slope_sd=0.15, seed=22),
    **{
        f"{family}-{size}": Case("y ~ x + arm + level + (1 | g)", family, partial(one_level, family, rows))
        for family in ("bernoulli", "poisson", "negative_binomial")
        for size, rows in (("10k", 10_000), ("100k", 100_000), ("1m", 1_000_000))
    },
    "sites-100k": Case("y ~ x + arm + level + factor(site) + (1 | g)", "bernoulli", partial(with_sites, 100_000)),
    "InstEval": Case.of_lme4("insteval"),
    **{name: case for name, case in RATINGS.items() if case.family == "gaussian"},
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
