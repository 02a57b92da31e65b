import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import stanglm
from stanglm.model.building import build_model
from stanglm.model.labels import ALL_EFFECTS
from stanglm.model.priors import resolve_priors
from stanglm.model.spec import Spec
from stanglm.programs.settings import SamplerSettings
from stanglm.programs.strategy import choose_program

ROOT = Path(__file__).parents[1]
SLEEP = "Reaction ~ Days + (Days | Subject)"
SLEEP_CSV = ROOT / "stanglm/datasets/sleepstudy.csv"
GU1 = "immun ~ kid2p + mom25p + ord + (1 | mom)"
EVERYTHING = ALL_EFFECTS


def reference(name):
    return json.loads((ROOT / "tests/reference" / f"{name}.json").read_text())


@cache
def _dataset(name):
    large = ROOT / "tests/data" / f"{name}.csv.gz"
    return stanglm.read_table(large) if large.exists() else stanglm.load_dataset(name)


def dataset(name):
    return _dataset(name).copy()


def quick_fit(formula, data, **options):
    return stanglm.fit(formula, data, **{"seed": 1, "engine": "stanli", "progress": False, **options})


def model_of(formula, data, **declared):
    return build_model(Spec(formula, **declared), data)


def program_for(formula, data, strategy="auto", priors=None, **options):
    model = model_of(formula, data, **options)
    return choose_program(model, resolve_priors(model, priors), SamplerSettings(0, strategy=strategy))


def simulated(rows=240, seed=0):
    """`a` is nested in `b`, which is nested in `top`; `c` crosses them; `pair` has about two rows a group."""
    random = np.random.default_rng(seed)
    a, c = np.arange(rows) % 24, random.integers(7, size=rows)
    data = pd.DataFrame({"a": a, "b": a // 3, "top": a // 6, "c": c, "f": random.choice(list("pqr"), rows)})
    data["pair"] = a + 24 * random.integers(rows // 48, size=rows)
    data["x"], data["w"] = random.normal(3, 2, rows), random.normal(size=rows)
    data["shift"], data["n"] = random.normal(0, 0.3, rows), random.integers(1, 6, rows)
    eta = 0.3 * (data.x - 3) + sum(random.normal(0, 0.6, rows)[data[g]] for g in ("a", "b", "c", "pair"))
    eta += data.w * random.normal(0, 0.5, 24)[a]
    data["y"] = 50 + 10 * (eta + random.normal(size=rows))
    data["yes"] = random.binomial(1, 1 / (1 + np.exp(-eta)))
    data["k"] = random.binomial(data.n, 1 / (1 + np.exp(-eta)))
    data["count"] = random.poisson(np.exp(eta / 2))
    return data


def spreads(fit, effects):
    """Mean absolute deviations. The MAD is too noisy for effects that pile up at zero, and the SD for long tails."""
    draws = fit.draws(pattern="." if "ran_vals" in effects else None)
    return (draws - draws.mean()).abs().mean().to_numpy()


def assert_same_posterior(first, second, effects=EVERYTHING):
    """Means and spreads agree to within Monte Carlo error, allowing for the number of parameters compared."""
    a, b = first.tidy(effects), second.tidy(effects)
    assert a["term"].tolist() == b["term"].tolist()
    # Poor mixing would widen the errors below, and so let anything pass.
    for table in (a, b):
        assert table.rhat.max() < 1.03
        assert table[["ess_bulk", "ess_tail"]].min().min() > 200
    assert (np.abs(a.estimate - b.estimate) / np.hypot(a.mcse, b.mcse)).max() < 4.5
    ratios = spreads(first, effects) / spreads(second, effects)
    assert (np.abs(np.log(ratios)) / np.sqrt(2 / a.ess_tail + 2 / b.ess_tail)).max() < 4.5
