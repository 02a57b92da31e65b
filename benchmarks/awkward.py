"""Seeded designs of the kinds on which mixed models go wrong."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

FAMILIES = ("gaussian", "gaussian", "gaussian", "bernoulli", "binomial", "poisson")
FIXED = ("x", "x + level", "x * arm", "x + I(x^2)", "x * w")
RANDOM = ("(1 | g)", "(1 | g)", "(w | g)", "(w | g)", "(w || g)", "(1 | g) + (1 | h)", "(1 | g/h)")


@dataclass(frozen=True)
class Awkward:
    formula: str
    family: str
    data: pd.DataFrame
    reml: bool


def group_sizes(random, groups):
    return [
        np.full(groups, random.integers(3, 15)),
        np.ceil(random.lognormal(1.5, 1.2, groups)).clip(1, 100).astype(int) + (np.arange(groups) < 2) * 4,
        np.where(np.arange(groups) < max(2, groups // 4), random.integers(20, 80), 1),
    ][random.integers(3)]


def response(random, family, eta):
    """With rare events, and huge counts, some of the time."""
    if family == "gaussian":
        return {"y": (eta + random.normal(size=len(eta))) * 10.0 ** random.integers(-2, 4) + random.choice([0, 500])}
    if family == "poisson":
        return {"y": random.poisson(np.exp(np.minimum(eta + random.choice([-1.5, 1, 4, 9, 14]), 20)))}
    trials = 1 if family == "bernoulli" else random.choice([5, 50, 10**4, 10**6])
    successes = random.binomial(trials, special.expit(eta + random.choice([0, 0, -2.5])))
    return {"y": successes, "failures": trials - successes}


def awkward(seed, group_counts=(2, 3, 4, 5, 6, 7, 8, 8, 12, 30)):
    random = np.random.default_rng([1, seed])
    family, fixed, varying = (str(random.choice(choices)) for choices in (FAMILIES, FIXED, RANDOM))
    groups = random.choice(group_counts)
    g = np.repeat(
        range(groups),
        group_sizes(random, groups) * (2 if groups < 4 or family == "bernoulli" else 1) + (groups < 3) * 4,
    )
    rows = len(g)
    z = random.lognormal(0, 1.5, rows) / 2 if random.random() < 0.25 else random.normal(size=rows)
    w, h, arm = random.normal(size=rows), random.permutation(rows) % random.integers(2, 6), random.permutation(rows) % 2
    level = random.normal(size=groups)[g]
    terms = {"x": z, "x + level": z + level, "x * arm": z * arm, "x + I(x^2)": z**2 / 2, "x * w": z * w}
    effects = random.normal(size=(2, groups))
    eta = np.clip(0.6 * terms[fixed], -30 if family == "bernoulli" else -4, 30 if family == "bernoulli" else 4)
    eta = 0.6 * terms[fixed] if family == "gaussian" else eta
    eta = eta + random.choice([0, 0.2, 0.7, 1.5]) * effects[0][g]
    if "w |" in varying:  # often nearly a multiple of the intercept
        eta += random.choice([0, 0.1, 0.6]) * w * (effects[0] + random.choice([0.05, 1]) * effects[1])[g]
    if "h" in varying:
        eta += random.choice([0, 0.5]) * random.normal(size=(groups, 6))[g * ("/" in varying), h]
    x = z * random.choice([1, 3, 1000]) + random.choice([0, 0, 2015])
    data = pd.DataFrame({"g": g, "h": h, "x": x, "w": w, "arm": np.array(["a", "b"])[arm], "level": level})
    left = "cbind(y, failures)" if family == "binomial" else "y"
    return Awkward(
        f"{left} ~ {fixed} + {varying}", family, data.assign(**response(random, family, eta)), random.random() < 0.7
    )


def cluster_trial(seed, family, has_slopes, groups=8):
    """`arm` is randomised by cluster, and `x` varies within them. Also gives the true values."""
    random = np.random.default_rng([2, seed])
    sizes = np.full(groups, 30) if seed % 2 else np.ceil(random.lognormal(3.2, 0.6, groups)).astype(int) + 4
    g = np.repeat(range(groups), sizes)
    sd, slope_sd = random.choice([0.3, 0.6, 1.0]), has_slopes * random.choice([0.2, 0.5])
    data = pd.DataFrame({"g": g, "arm": np.array(["a", "b"])[g % 2], "x": random.normal(size=len(g))})
    effects = random.normal(0, sd, groups)[g] + data.x * random.normal(0, slope_sd, groups)[g]
    eta = -0.3 + 0.5 * (g % 2) + 0.4 * data.x + effects
    truth = {"(Intercept)": -0.3, "armb": 0.5, "x": 0.4, "contrast": 0.5}
    if family == "gaussian":
        return data.assign(y=eta + random.normal(size=len(g))), truth
    nodes, weights = special.roots_hermitenorm(40)
    spread = np.hypot(sd, slope_sd * data.x.to_numpy())[:, None] * nodes + (-0.3 + 0.4 * data.x.to_numpy())[:, None]
    truth["contrast"] = ((special.expit(spread + 0.5) - special.expit(spread)) @ weights).mean() / weights.sum()
    return data.assign(y=random.binomial(1, special.expit(eta))), truth
