"""Simulation-based calibration (Talts and others, 2018) of every strategy and family.

Parameters are drawn from the prior, and data from them. If the sampler is right, each true value's rank among its
posterior draws is uniform. The log-likelihood's rank is checked too, since a posterior that ignores the data passes
without it (Modrák and others, 2023).
"""

import argparse
import sys
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.suite import header, row
from stanglm.executors import Workers
from stanglm.fitting.tasks import Task
from stanglm.model.families import find_family
from stanglm.model.rows import fitted_rows
from stanglm.model.spec import Spec
from stanglm.prediction.predictor import Predictor, Treatment
from stanglm.programs import tuned
from stanglm.programs.prior_draws import draw_from_priors
from stanglm.programs.settings import SamplerSettings
from stanglm.summaries.posterior import named_draws
from stanglm.validation.pointwise import row_log_likelihood

DRAWS = 63
FALSE_ALARMS = 0.01
JACOBIAN_TERM = "target += sum(log(L1[k, k]));"


@dataclass(frozen=True)
class Case:
    strategy: str
    terms: str
    family: str
    link: str | None = None
    #: What follows the response's bar, and the formulas beside the main one.
    additions: str = ""
    others: dict = field(default_factory=dict)
    #: Of the 72 rows, in the same groups.
    copies: int = 1
    #: A third of the prior mean of an SD.
    scale: float = 0.25


CASES = {
    "marginal nested": Case("marginal", "(x | a) + (1 | b)", "gaussian"),
    "marginal crossed": Case("marginal", "(1 | a) + (x | c)", "gaussian"),
    "transport gaussian": Case("transport", "(x | a)", "gaussian"),
    "transport bernoulli": Case("transport", "(x | a) + (1 | b)", "bernoulli"),
    "transport binomial": Case("transport", "(1 | a) + (1 | c)", "binomial"),
    "transport probit": Case("transport", "(1 | a)", "bernoulli", "probit"),
    "transport cloglog": Case("transport", "(1 | a)", "binomial", "cloglog"),
    "transport poisson": Case("transport", "(1 | a)", "poisson"),
    "quadrature bernoulli": Case("quadrature", "(1 | pair) + (x | b)", "bernoulli"),
    "quadrature binomial": Case("quadrature", "(1 | pair)", "binomial"),
    "surrogate bernoulli": Case("auto", "(1 | a)", "bernoulli", copies=56),
    "surrogate negative_binomial": Case("auto", "(1 | a)", "negative_binomial", copies=56),
    "surrogate slopes": Case("auto", "(x | six)", "bernoulli", copies=10, scale=0.8),
    "plain gaussian": Case("plain", "(x | a)", "gaussian"),
    "plain bernoulli": Case("plain", "(1 | a) + (1 | c)", "bernoulli"),
    "plain binomial": Case("plain", "(1 | a)", "binomial"),
    "plain poisson": Case("plain", "(1 | a)", "poisson"),
    "negative_binomial": Case("transport", "(1 | a)", "negative_binomial"),
    "gamma": Case("transport", "(x | a)", "gamma"),
    "lognormal": Case("marginal", "(1 | a) + (1 | c)", "lognormal"),
    "student_t": Case("transport", "(1 | a)", "student_t"),
    "beta": Case("transport", "(1 | a)", "beta"),
    "beta_binomial": Case("transport", "(1 | a)", "beta_binomial"),
    "ordinal": Case("transport", "(1 | a) + (1 | c)", "ordinal"),
    "ordinal probit": Case("transport", "(1 | a)", "ordinal", "probit"),
    "zero_inflation": Case("transport", "(1 | a)", "poisson", others={"zero_inflation": "~ x"}),
    "hurdle counts": Case("transport", "(1 | a)", "negative_binomial", others={"hurdle": "~ x"}),
    "hurdle amounts": Case("transport", "(1 | a)", "lognormal", others={"hurdle": "~ 1"}),
    "dispersion": Case("transport", "(1 | a)", "gaussian", others={"dispersion": "~ x"}),
    "precision": Case("marginal", "(x | a)", "gaussian", additions="precision(n)"),
    "se": Case("marginal", "(1 | a)", "gaussian", additions="se(n / 3)"),
    "ar": Case("transport", "(1 | a) + ar(t, a)", "gaussian"),
}


def template(case, engine):
    """A task whose response is a stand-in. Its priors are given in full, since defaults depend on the response."""
    rows = np.tile(np.arange(72), case.copies)
    data = pd.DataFrame(
        {"pair": rows // 2, "a": rows // 6, "b": rows // 18, "c": rows % 5, "n": 1 + rows % 4, "t": rows % 6 * 3 // 2}
    )
    data["six"] = data.index // 6
    family = find_family(case.family, case.link)
    y = rows % 4 if family.support.has_categories else rows % 2 if family.support.is_discrete else (rows % 7 + 1) / 9
    data = data.assign(
        x=np.random.default_rng(0).normal(size=len(rows)), y=y * (rows % 3 > 0) if "hurdle" in case.others else y
    )
    priors = {"b": "student_t(8, 0, 0.4)", "cov": f"decov(2, 2, 3, {case.scale})"}
    priors |= {"threshold": "normal(0, 1.5)"} if family.support.has_categories else {"Intercept": "normal(0, 0.7)"}
    own = [own.name for own in family.own]["dispersion" in case.others or "se(" in case.additions :]
    priors |= {name: "gamma(6, 6)" if name == "sigma" else "gamma(6, 1)" for name in own}
    priors |= dict.fromkeys(case.others, "normal(0, 0.5)") | ({"ar": "normal(0.2, 0.4)"} if "ar(" in case.terms else {})
    additions = case.additions or "trials(n)" * family.support.has_trials
    formula = f"y {'|' * bool(additions)} {additions} ~ x + {case.terms}"
    settings = SamplerSettings(0, chains=1, draws=DRAWS, thin=8, adapt_delta=0.9, engine=engine, strategy=case.strategy)
    return Task.checked(Spec(formula, case.family, case.link, **case.others), data, settings, priors)


def quantities(model, parameters):
    predictor = Predictor(model, parameters, fitted_rows(model), Treatment.of(model), None)
    draws = {name: v for name, v in named_draws(model, parameters).items() if "=" not in name or name.endswith("=0]")}
    return draws | {"log-likelihood": row_log_likelihood(model, predictor, slice(None)).sum(axis=0)}


def ranks(case, engine, seeds, is_broken, cores):
    task, found, render = template(case, engine), [], tuned.render
    if is_broken:
        tuned.render = lambda *arguments, **shape: render(*arguments, **shape).replace(JACOBIAN_TERM, "")
    try:
        for seed in seeds:
            truth = draw_from_priors(task.model, task.priors, 1, np.random.default_rng(seed))
            predictor = Predictor(task.model, truth, fitted_rows(task.model), Treatment.of(task.model), seed)
            model = replace(
                task.model,
                observations=replace(task.model.observations, y=predictor.simulated(slice(0, task.model.nobs))[:, 0]),
            )
            drawn = replace(task, model=model, settings=replace(task.settings, seed=seed)).run(cores).parameters
            true, posterior = quantities(model, truth), quantities(model, drawn)
            found.append({name: int((posterior[name] < true[name]).sum()) for name in true})
    finally:
        tuned.render = render
    return found


def p_values(case, simulations, engine, workers, is_broken=False):
    """For each quantity, of a chi-squared test that its ranks are uniform over eight bins."""
    batches = [range(start, min(start + 50, simulations)) for start in range(0, simulations, 50)]
    table = pd.concat(map(pd.DataFrame, workers.map([partial(ranks, case, engine, s, is_broken) for s in batches])))
    return table.apply(lambda column: stats.chisquare(np.bincount(column * 8 // (DRAWS + 1), minlength=8)).pvalue)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--simulations", type=int, default=400)
    parser.add_argument("--engine", default="stanli")
    parser.add_argument("--scheduler")
    options = parser.parse_args()
    workers, is_right = Workers(scheduler=options.scheduler), True
    header("Case", "Quantities", "Smallest p", "Of", "Verdict")
    for name, is_broken in [*((name, False) for name in options.cases), ("transport bernoulli", True)]:
        found = p_values(CASES[name], options.simulations, options.engine, workers, is_broken)
        passes = found.min() > FALSE_ALARMS / (len(found) * len(options.cases))
        is_right &= passes != is_broken
        label = name + ", less a Jacobian term" * is_broken
        row(label, len(found), f"{found.min():.2g}", found.idxmin(), "uniform" if passes else "not uniform")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
