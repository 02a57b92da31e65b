"""The benchmarks' models and data."""

import json
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

ROOT = Path(__file__).parents[1]
LME4, FAMILIES = (
    json.loads((ROOT / f"tests/reference/{name}.json").read_text())["cases"] for name in ("lme4", "families")
)


@dataclass(frozen=True)
class Case:
    formula: str
    family: str
    data: object  # a function of no arguments
    #: Further arguments of `fit_ml`.
    options: dict = field(default_factory=dict)

    @classmethod
    def of_lme4(cls, name):
        case = LME4[name]
        return cls(case["formula"], case["family"], lambda: public_data(case["data"]))


def public_data(name):
    small = ROOT / "stanglm/datasets" / f"{name}.csv"
    return pd.read_csv(small if small.exists() else ROOT / "tests/data" / f"{name}.csv.gz")


def simulate(rows, groups, family, slope_sd=0.0, crossed=0, outer=0, seed=0):
    """Groups of unequal size, two row-level predictors and one of the groups."""
    random = np.random.default_rng(seed)
    g = np.append(np.arange(groups), random.choice(groups, rows - groups, p=random.dirichlet(np.full(groups, 3))))
    data = pd.DataFrame({"g": g, "x": random.normal(5, 2, rows), "arm": random.choice(["a", "b", "c"], rows)})
    data["level"] = random.normal(size=groups)[g]
    eta = random.normal(0, 0.8, groups)[g] + (data.x - 5) * random.normal(0.2, slope_sd, groups)[g]
    eta += 0.4 * (data.arm == "b") + 0.3 * data.level
    for name, count, codes in (
        ("c", crossed, random.integers(crossed or 1, size=rows)),
        ("top", outer, g % (outer or 1)),
    ):
        if count:
            data[name] = codes
            eta += random.normal(0, 0.5, count)[codes]
    draw = {
        "gaussian": lambda: 100 + 15 * (eta + random.normal(size=rows)),
        "bernoulli": lambda: random.binomial(1, 1 / (1 + np.exp(-eta))),
        "poisson": lambda: random.poisson(np.exp(eta)),
    }
    return data.assign(y=draw[family]()).round(6)


def simulated(terms, rows, groups, family, **options):
    return Case(f"y ~ x + arm + level + {terms}", family, lambda: simulate(rows, groups, family, **options))


def ratings(rows, family, seed=31):
    """Users, alike in how much they rate, crossed with items whose popularity falls off as 1 / (rank + 20)."""
    random, users, items = np.random.default_rng(seed), rows // 20, rows // 50
    popularity = 1 / (np.arange(items) + 20)
    user, item = random.integers(users, size=rows), random.choice(items, rows, p=popularity / popularity.sum())
    x, w = random.normal(size=rows), random.integers(2, size=rows)
    eta = 0.3 * x - 0.4 * w + random.normal(0, 0.7, users)[user] + random.normal(0, 0.5, items)[item]
    y = eta + random.normal(size=rows) if family == "gaussian" else random.binomial(1, 1 / (1 + np.exp(-eta)))
    return pd.DataFrame({"user": user, "item": item, "x": x, "w": w, "y": y}).round(6)


RATINGS = {
    f"crossed-{family}-{size}": Case("y ~ x + w + (1 | user) + (1 | item)", family, partial(ratings, rows, family))
    for size, rows in (("200k", 200_000), ("1m", 1_000_000))
    for family in ("gaussian", "bernoulli")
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
    return Case(formula, family, data, options)


def reference_case(case):
    options = dict(case["options"])
    return Case(case["formula"], options.pop("family", "gaussian"), lambda: public_data(case["data"]), options)


def family_cases(rows):
    return {name: reference_case(case) for name, case in FAMILIES.items()} | {
        **{
            f"large_{name}": larger(name, rows, nagq=1)
            for name in ("negative_binomial", "gamma", "student_t", "beta", "ordinal")
        },
        "large_inflated": larger("negative_binomial", rows, nagq=1, zero_inflation="~ arm"),
        "large_dispersion": larger("gaussian", rows, reml=False, dispersion="~ arm"),
        "large_autoregressive": larger("gaussian", rows, reml=True, more=" + ar(time, g)"),
    }


def prenatal():
    """guImmun's mothers and communities, with a simulated response that varies hugely between both."""
    data, random = public_data("guImmun"), np.random.default_rng(41)
    eta = 2 * (data.momEd != "N") - 2.5 * (data.rural == "Y") - 2 * (data.ethn != "L") + 2
    for name, sd in (("mom", 6), ("comm", 4)):
        eta += random.normal(0, sd, len(data))[pd.factorize(data[name])[0]]
    return data.assign(y=random.binomial(1, special.expit(eta)))


def yearly_visits(seed=41):
    """A rare symptom in 500 children, at up to four ages."""
    random, child = np.random.default_rng(seed), np.arange(2000) // 4
    data = pd.DataFrame(
        {"child": child, "age": np.arange(2000) % 4 - 2, "smoker": random.binomial(1, 0.35, 500)[child]}
    )
    eta = random.normal(-3, 2.2, 500)[child] + random.normal(-0.2, 0.3, 500)[child] * data.age + 0.4 * data.smoker
    return data.assign(y=random.binomial(1, special.expit(eta)))[random.random(2000) > 0.1]


def sparse_crossed():
    random = np.random.default_rng(42)
    a, b = np.arange(360) // 6, random.permutation(360) // 6
    x, w = random.integers(2, size=60)[a], random.integers(2, size=60)[b]
    eta = 1 - 2.5 * x - 0.6 * w + 3.2 * x * w + random.normal(0, 1.2, 60)[a] + random.normal(0, 1.1, 60)[b]
    return pd.DataFrame({"a": a, "b": b, "x": x, "w": w, "y": random.binomial(1, special.expit(eta))})


def experiment(family):
    """48 subjects see 32 items in a two-by-two Latin square, and every effect varies over both."""
    random, (subject, item) = np.random.default_rng(43), np.divmod(np.arange(48 * 32), 32)
    a, b = np.array(np.divmod((subject + item) % 4, 2)) - 0.5
    effects = sum(random.normal(0, [0.7, 0.3, 0.2, 0.1], (48, 4))[codes] for codes in (subject, item))
    eta = (np.column_stack([a * 0 + 1, a, b, a * b]) * (effects + np.array([1, 0.5, 0.2, 0.2]))).sum(axis=1)
    y = eta + random.normal(size=len(a)) if family == "gaussian" else random.binomial(1, special.expit(eta))
    return pd.DataFrame({"subject": subject, "item": item, "a": a, "c": b, "y": y})  # rstanarm reserves b


FACTORS = {"state": 50, "age": 6, "education": 5, "ethnicity": 4, "income": 7, "religion": 6, "work": 5, "home": 8}


def poll(rows=3000):
    random = np.random.default_rng(44)
    codes = {name: random.choice(size, rows, p=random.dirichlet(np.full(size, 3))) for name, size in FACTORS.items()}
    male = random.integers(2, size=rows)
    eta = 0.3 * male + sum(random.normal(0, random.uniform(0.1, 0.5), 50)[each] for each in codes.values())
    return pd.DataFrame(codes).assign(male=male, y=random.binomial(1, special.expit(eta)))


SUITE = {
    "sleepstudy": Case.of_lme4("sleep_reml"),
    "Exam": Case.of_lme4("exam"),
    "UCBadmit": Case.of_lme4("ucb_slopes"),
    "Contraception": Case.of_lme4("contraception"),
    "VerbAgg": Case.of_lme4("verbagg"),
    "guImmun-2": Case.of_lme4("gu1_laplace"),
    "guImmun-3": Case.of_lme4("gu4_laplace"),
    "toenail": Case.of_lme4("toenail_agq"),
    "guImmun-probit": replace(Case.of_lme4("gu1_laplace"), options={"link": "probit"}),
    "toenail-slopes": replace(Case.of_lme4("toenail_agq"), formula="outcome ~ treatment * time + (time | patientID)"),
    "VerbAgg-slopes": Case(
        "r2 ~ Anger + Gender + btype + situ + (situ | id)", "bernoulli", partial(public_data, "VerbAgg")
    ),
    "sim-visits": Case("y ~ smoker * age + (age | child)", "bernoulli", yearly_visits),
    "Chem97": Case.of_lme4("chem97"),
    "sim-crossed": simulated("(1 | g) + (1 | c)", 2000, 120, "gaussian", crossed=25, seed=11),
    "sim-counts": simulated("(1 | g) + (1 | top)", 1200, 150, "poisson", outer=25, seed=12),
    "cbpp": Case.of_lme4("cbpp_laplace"),
    "grouseticks": Case.of_lme4("grouseticks"),
    "Penicillin": Case.of_lme4("penicillin_crossed"),
    "sim-large-sds": Case("y ~ momEd + husEd + ethn + rural + pcInd81 + (1 | mom) + (1 | comm)", "bernoulli", prenatal),
    "sim-sparse-crossed": Case("y ~ x * w + (1 | a) + (1 | b)", "bernoulli", sparse_crossed),
    "sim-maximal": Case("y ~ a * c + (a * c | subject) + (a * c | item)", "gaussian", partial(experiment, "gaussian")),
    "sim-accuracy": Case("y ~ a * c + (a | subject) + (a | item)", "bernoulli", partial(experiment, "bernoulli")),
    "sim-poll": Case(" + ".join(["y ~ male", *(f"(1 | {name})" for name in FACTORS)]), "bernoulli", poll),
} | {name: case for name, case in family_cases(2000).items() if name not in ("wine_quadrature", "large_autoregressive")}
