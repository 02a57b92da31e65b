"""The other families and extra predictors, beside glmmTMB, ordinal and nlme, and beside Bambi or brms.

The measures are those of `likelihood` and `sampling`. brms runs where Bambi cannot fit the model.
"""

import argparse
import json
from statistics import median

import numpy as np
from scipy import special

from benchmarks.sampling import FAILED_RHAT
from benchmarks.suite import ROOT, Case, figure, geometric_mean, header, public_data, row, run_worker, simulate

REFERENCE = json.loads((ROOT / "tests/reference/families.json").read_text())["cases"]
GLMMTMB = {
    "negative_binomial": "nbinom2",
    "gamma": "Gamma('log')",
    "student_t": "t_family",
    "beta": "beta_family",
    "beta_binomial": "betabinomial",
}
BAMBI = {"negative_binomial": "negativebinomial", "student_t": "t", "ordinal": "cumulative"}
#: By case, where the peer's call does not follow from ours.
R_CALLS = {
    "sleep_lognormal": "lme4::lmer(log(Reaction) ~ Days + (Days | Subject), d, REML = FALSE)",
    "sleep_precision": "lme4::lmer(Reaction ~ Days + (Days | Subject), d, weights = w)",
    "sleep_autoregressive": "lme(Reaction ~ Days, d, ~ 1 | Subject, corAR1(form = ~ Days | Subject))",
    "bcg_known_errors": "lme(log_ratio ~ 1, d, ~ 1 | trial, weights = ~ I(s^2), control = list(sigma = 1))",
    "large_autoregressive": "lme(y ~ x + arm + level, d, ~ 1 | g, corAR1(form = ~ time | g))",
}
BRMS_CALLS = {
    "sleep_precision": "bf(Reaction ~ Days + (Days | Subject), sigma ~ 1 + offset(-log(w) / 2))",
    "sleep_autoregressive": "bf(Reaction ~ Days + (1 | Subject) + ar(Days, Subject))",
    "bcg_known_errors": "bf(log_ratio | se(s) ~ 1 + (1 | trial))",
}


def larger(family, rows, **options):
    def data():
        table, random = simulate(rows, rows // 20, "gaussian", seed=21), np.random.default_rng(22)
        eta = (table.y - 100) / 15 * 0.4 + table.groupby("g").y.transform("mean") / 30 - 3.3
        chance = special.expit(eta)
        y = {
            "negative_binomial": lambda: random.poisson(random.gamma(2, np.exp(eta + 1) / 2)),
            "gamma": lambda: random.gamma(4, np.exp(eta) / 4),
            "student_t": lambda: eta + random.standard_t(3, rows),
            "beta": lambda: random.beta(15 * chance, 15 * (1 - chance)).clip(1e-5, 1 - 1e-5),
            "ordinal": lambda: np.digitize(eta + random.logistic(size=rows), [-2, -1, 0, 1, 2.5]) + 1,
            "gaussian": lambda: eta + random.normal(size=rows) * np.where(table.arm == "a", 1, 2),
        }[family]()
        kept = random.random(rows) > 0.25 * ("zero_inflation" in options)
        return table.assign(y=y * kept, time=table.groupby("g").cumcount())

    formula = "y ~ x + arm + level + (1 | g)" + options.pop("more", "")
    return Case(formula, family, data), options


def reference_case(case):
    options = dict(case["options"])
    return Case(case["formula"], options.pop("family", "gaussian"), lambda: public_data(case["data"])), options


def all_cases(rows):
    return {name: reference_case(case) for name, case in REFERENCE.items()} | {
        **{
            f"large_{name}": larger(name, rows, nagq=1)
            for name in ("negative_binomial", "gamma", "student_t", "beta", "ordinal")
        },
        "large_inflated": larger("negative_binomial", rows, nagq=1, zero_inflation="~ arm"),
        "large_dispersion": larger("gaussian", rows, reml=False, dispersion="~ arm"),
        "large_autoregressive": larger("gaussian", rows, reml=True, more=" + ar(time, g)"),
    }


def r_call(case, options):
    if case.family == "ordinal":
        response, terms = case.formula.split("~")
        return (
            f"clmm(ordered({response}) ~ {terms}, d, link = '{options.get('link', 'logit')}', nAGQ = {options['nagq']})"
        )
    family = "truncated_" * ("hurdle" in options) + GLMMTMB.get(case.family, case.family)
    zeros = options.get("zero_inflation") or options.get("hurdle") or "~ 0"
    return (
        f"glmmTMB({case.formula}, d, {family}, ziformula = {zeros}, dispformula = {options.get('dispersion', '~ 1')})"
    )


def likelihoods(cases):
    header("Case", "stanglm", "Peer", "Times faster", "Its name", "Our log-likelihood less theirs")
    for name, (case, options) in cases.items():
        call = R_CALLS.get(name) or r_call(case, options)
        runs = [
            run_worker("stanglm", "python_likelihood.py", case, tool="stanglm", options=options)[0],
            run_worker("r", "call_likelihood.R", case, call=call)[0] or [{"seconds": np.nan, "loglik": None}],
        ]
        ours, theirs = (median(run["seconds"] for run in each) for each in runs)
        is_comparable = runs[1][0]["loglik"] is not None and name not in ("sleep_lognormal", "bcg_known_errors")
        gap = f"{runs[0][0]['loglik'] - runs[1][0]['loglik']:z.3f}" if is_comparable else ""
        row(
            name,
            figure(ours),
            figure(theirs),
            figure(theirs / ours),
            call.partition("(")[0].removeprefix("lme4::"),
            gap,
        )


def bambi_job(case, options):
    family, others = BAMBI.get(case.family, case.family), []
    for name, prefix in (("zero_inflation", "zero_inflated_"), ("hurdle", "hurdle_")):
        if name in options:
            family, others = prefix + family, [f"psi {options[name]}"]
    if "dispersion" in options:
        others.append(f"{'sigma' if case.family == 'gaussian' else 'alpha'} {options['dispersion']}")
    link = "log" if case.family == "gamma" else options.get("link")
    formula = case.formula.replace("factor(", "C(").replace("size - incidence", "failures").replace("log(", "np.log(")
    return {"family": family, "others": others, "link": link, "formula": formula}


def rate(runs):
    sound = [run["ess"] / run["seconds"] for run in runs if run["rhat"] < FAILED_RHAT]
    return median(sound) if sound else np.nan


def posteriors(cases, seeds):
    header("Case", "ESS/s", "Seconds", "Worst R-hat", "Most divergences", "Reruns", "Peer", "Its ESS/s", "Ratio")
    ratios = []
    for name, (case, options) in cases.items():
        model = {key: value for key, value in options.items() if key not in ("nagq", "reml")}
        ours = run_worker("stanglm", "stanglm_sampling.py", case, seeds=list(range(4)), options=model)[0][1:]
        if name in BRMS_CALLS:
            peer, runs = (
                "brms",
                run_worker(
                    "brms", "brms_sampling.R", case, 600, seeds=list(range(1, seeds + 1)), call=BRMS_CALLS[name]
                )[0],
            )
        else:
            data = case.data().eval("failures = size - incidence") if "incidence" in case.formula else case.data()
            job = bambi_job(case, options) | {"seeds": list(range(seeds + 1))}
            peer, runs = (
                "bambi",
                run_worker("python", "bambi_sampling.py", Case(case.formula, case.family, data.copy), 600, **job)[0][
                    1:
                ],
            )
        ratios.append(rate(ours) / rate(runs))
        worst = (max(run[key] for run in ours) for key in ("rhat", "divergences", "reruns"))
        seconds = median(run["seconds"] for run in ours)
        row(
            name,
            figure(rate(ours)),
            figure(seconds),
            f"{next(worst):.3f}",
            *worst,
            peer,
            figure(rate(runs)),
            figure(ratios[-1]),
        )
    if ratios := [ratio for ratio in ratios if np.isfinite(ratio)]:
        print(f"\nGeometric mean {figure(geometric_mean(ratios))}, smallest {figure(min(ratios))}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=all_cases(0), default=list(all_cases(0)))
    parser.add_argument("--parts", nargs="+", choices=("ml", "bayes"), default=["ml", "bayes"])
    parser.add_argument("--peer-seeds", type=int, default=1)
    options = parser.parse_args()
    if "ml" in options.parts:
        likelihoods({name: all_cases(20_000)[name] for name in options.cases})
    if "bayes" in options.parts:
        names = [name for name in options.cases if name not in ("wine_quadrature", "large_autoregressive")]
        posteriors({name: all_cases(2000)[name] for name in names}, options.peer_seeds)


if __name__ == "__main__":
    main()
