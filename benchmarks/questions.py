"""ANOVA, contrasts, profile intervals and the bootstrap beside R's; means in large data; and two error rates."""

import argparse
import os
import warnings

import numpy as np
import pandas as pd
from scipy import special

import stanglm
from benchmarks.cases import Case, public_data, simulate
from benchmarks.suite import figure, header, row, run_worker, seconds
from stanglm.parallel import usable_cores


def reaction_times(subjects=32, items=24):
    random = np.random.default_rng(31)
    subject, item = np.indices((subjects, items)).reshape(2, -1)
    condition = (subject + item) % 2
    y = 600 + 25 * condition + random.normal(0, 80, len(item))
    for codes, sds in ((subject, [60, 30]), (item, [40, 25])):
        intercepts, slopes = random.normal(0, sds, (codes.max() + 1, 2))[codes].T
        y += intercepts + slopes * condition
    table = pd.DataFrame({"subject": subject, "item": item, "condition": np.array(["a", "b"])[condition], "y": y})
    return table[random.random(len(table)) > 0.05].round(1)


#: Each with the factor whose levels are contrasted.
CASES = {
    "sleepstudy": (
        Case(
            "Reaction ~ Days + week + (Days | Subject)",
            "gaussian",
            lambda: public_data("sleepstudy").assign(week=lambda d: np.where(d.Days < 7, "first", "second")),
        ),
        "week",
    ),
    "Exam": (
        Case("normexam ~ standLRT + sex + vr + (standLRT | school)", "gaussian", lambda: public_data("Exam")),
        "vr",
    ),
    "crossed": (
        Case("y ~ condition + (condition | subject) + (condition | item)", "gaussian", reaction_times),
        "condition",
    ),
    "cbpp": (
        Case(
            "cbind(incidence, size - incidence) ~ period + (1 | herd)",
            "binomial",
            lambda: public_data("cbpp").assign(period=lambda d: "p" + d.period.astype(str)),
        ),
        "period",
    ),
}
STEPS = ("anova", "kenward_roger", "profile", "bootstrap")
TOOLS = {"stanglm": "stanglm_questions.py", "r": "lme4_questions.R"}


def beside_r(options):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # R has a process for each core, and their threads would compete
    header("Case", "Step", "stanglm", "R", "Times faster")
    for name in options.cases:
        case, factor = CASES[name]
        steps = [step for step in options.steps if step != "kenward_roger" or case.family == "gaussian"]
        job = {"factor": factor, "steps": steps, "runs": options.runs, "cores": usable_cores()}
        times = {
            (tool, record["step"]): record["seconds"]
            for tool in options.tools
            for record in run_worker(tool, TOOLS[tool], case, **job)[0]
        }
        for step in steps:
            ours, theirs = (times.get((tool, step), np.nan) for tool in TOOLS)
            row(name, step, figure(ours), figure(theirs), figure(theirs / ours))


def large(options):
    """Each question is the first that its fit is asked, so it pays for all that a fit puts off."""
    questions = {
        "Means": lambda fit, factor: fit.marginal_means(factor),
        "All pairs": lambda fit, factor: fit.contrast(factor),
        "Average": lambda fit, factor: fit.average(by=factor),
        "Effect of arm": lambda fit, factor: fit.marginal_effects("arm"),
    }
    header("Family", "Group terms", "Levels", "Fit", *questions)
    for family, terms, factor in (
        ("gaussian", "(1 | g)", "arm"),
        ("gaussian", "(x | g) + (1 | c)", "arm"),
        ("bernoulli", "(1 | g)", "arm"),
        ("gaussian", "(1 | g)", "site"),
    ):
        data = simulate(options.rows, options.rows // 50, family, slope_sd=0.1, crossed=100, seed=32)
        data["site"] = [f"s{code}" for code in np.random.default_rng(33).integers(300, size=len(data))]
        formula, fits = f"y ~ x + level + arm + {'site + ' * (factor == 'site')}{terms}", []
        fitting = min(seconds(lambda: fits.append(stanglm.fit_ml(formula, data))) for _ in questions)  # noqa: B023
        times = [seconds(lambda: ask(fit, factor)) for ask, fit in zip(questions.values(), fits)]  # noqa: B023
        row(family, f"`{terms}`".replace("|", r"\|"), data[factor].nunique(), *map(figure, [fitting, *times]))


FACTORS = {"state": 50, "age": 5, "education": 5, "income": 6, "ethnicity": 4, "religion": 4, "area": 3, "sex": 2}
SURVEY = "y ~ sex + " + " + ".join(f"(1 | {name})" for name in list(FACTORS)[:-1])


def survey(seed, people=20_000):
    """A sample that favours some cells, the census, and each state's true share."""
    random = np.random.default_rng(seed)
    census = pd.DataFrame(np.indices(list(FACTORS.values())).reshape(len(FACTORS), -1).T, columns=list(FACTORS))
    census = census.sample(60_000, random_state=seed).assign(count=random.gamma(2, 500, 60_000).round())
    support, response = (
        sum(random.normal(0, 0.4, size)[census[name]] for name, size in FACTORS.items()) for _ in range(2)
    )
    census["chance"] = special.expit(support)
    sample = census.sample(people, replace=True, weights=census["count"] * np.exp(response), random_state=seed)
    truth = (census["chance"] * census["count"]).groupby(census.state).sum() / census.groupby("state")["count"].sum()
    return sample.assign(y=random.binomial(1, sample["chance"])), census, truth.to_numpy()


def poststratified(options):
    header("Surveys", "Intervals", "95% cover", "Error of the estimates", "Error of the raw shares", "Fit", "average")
    found = []
    for seed in range(options.surveys):
        (sample, census, truth), made = survey(seed), []
        times = [
            seconds(lambda: made.append(stanglm.fit_ml(SURVEY, sample))),  # noqa: B023
            seconds(lambda: made.append(made[0].average(census, by="state", weights="count"))),  # noqa: B023
        ]
        states, raw = made[1], sample.groupby("state").y.mean()
        errors = (np.abs(shares - truth).mean() for shares in (states.estimate, raw))
        found.append([((states.conf_low < truth) & (truth < states.conf_high)).mean(), *errors, *times])
    row(options.surveys, 50 * options.surveys, *map(figure, np.mean(found, axis=0)))


#: By family, its parameters besides the slope and the SD.
OWN = {
    "gaussian": {"Intercept": 0, "sigma": 1},
    "bernoulli": {"Intercept": -0.5},
    "poisson": {"Intercept": 0.5},
    "negative_binomial": {"Intercept": 1, "shape": 2},
    "gamma": {"Intercept": 0, "shape": 3},
    "beta": {"Intercept": 0, "phi": 10},
    "ordinal": {"1|2": -1, "2|3": 0, "3|4": 1.5},
}


def alarms(options):
    """Each data set is simulated from a fitted model, fitted again and checked."""
    header("Family", "Data sets", "False alarms", "Share")
    design, formula, counts = simulate(300, 30, "gaussian", seed=34).drop(columns="y"), "y ~ level + x + (1 | g)", []
    for family, own in OWN.items():
        truth = own | {"level": 0.3, "x": 0.05, "sd__(Intercept)[g]": 0.6}
        fit = stanglm.fit_ml(formula, stanglm.simulate(formula, design, truth, family, seed=35), family)
        counts.append(sum(not fit.update(data=fit.simulate(seed)).check().ok.all() for seed in range(options.sets)))
        row(family, options.sets, counts[-1], f"{counts[-1] / options.sets:.1%}")
    row("all", total := options.sets * len(OWN), sum(counts), f"{sum(counts) / total:.1%}")


PARTS = {"r": beside_r, "large": large, "survey": poststratified, "alarms": alarms}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in {"parts": PARTS, "cases": CASES, "steps": STEPS, "tools": TOOLS}.items():
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=list(choices))
    for name, default in {"runs": 500, "rows": 100_000, "surveys": 20, "sets": 100}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore", category=stanglm.ConvergenceWarning):
        for part in options.parts:
            PARTS[part](options)


if __name__ == "__main__":
    main()
