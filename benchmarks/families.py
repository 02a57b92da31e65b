"""Seconds for `fit_ml` in the other families, beside glmmTMB, ordinal and nlme. The measure is that of `likelihood`."""

import argparse
from statistics import median

import numpy as np

from benchmarks.cases import family_cases
from benchmarks.suite import figure, header, row, run_worker

GLMMTMB = {
    "negative_binomial": "nbinom2",
    "gamma": "Gamma('log')",
    "student_t": "t_family",
    "beta": "beta_family",
    "beta_binomial": "betabinomial",
}
#: By case, where the peer's call does not follow from ours.
R_CALLS = {
    "sleep_lognormal": "lme4::lmer(log(Reaction) ~ Days + (Days | Subject), d, REML = FALSE)",
    "sleep_precision": "lme4::lmer(Reaction ~ Days + (Days | Subject), d, weights = w)",
    "sleep_autoregressive": "lme(Reaction ~ Days, d, ~ 1 | Subject, corAR1(form = ~ Days | Subject))",
    "bcg_known_errors": "lme(log_ratio ~ 1, d, ~ 1 | trial, weights = ~ I(s^2), control = list(sigma = 1))",
    "large_autoregressive": "lme(y ~ x + arm + level, d, ~ 1 | g, corAR1(form = ~ time | g))",
}


def r_call(case):
    options = case.options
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
    for name, case in cases.items():
        call = R_CALLS.get(name) or r_call(case)
        runs = [
            run_worker("stanglm", "python_likelihood.py", case, tool="stanglm", options=case.options)[0],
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


def main():
    parser, cases = argparse.ArgumentParser(description=__doc__), family_cases(20_000)
    # clmm takes many minutes on 20,000 rows.
    cases["large_ordinal"] = family_cases(4000)["large_ordinal"]
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    likelihoods({name: cases[name] for name in parser.parse_args().cases})


if __name__ == "__main__":
    main()
