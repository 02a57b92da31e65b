"""Sums that rows share, and rows that are identical, are computed once and change nothing."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from stanglm.engine.engines import stanli_model
from stanglm.mle.design import Design
from stanglm.model.intake import checked_model
from stanglm.model.spec import Spec
from stanglm.programs.subtotals import predictor_data
from tests.densities import Oracle
from tests.support import program_for


def experiment(subjects, items, seed=0):
    random, (subject, item) = np.random.default_rng(seed), np.divmod(np.arange(subjects * items), items)
    data = pd.DataFrame({"subject": subject, "item": item, "site": subject % 3, "a": (subject + item) % 2})
    data = data.assign(kind=np.array(list("pqr"))[item % 3], age=random.normal(2000, 9, subjects)[subject])
    data["x"] = random.normal(size=len(data))
    eta = data.a + data.x / 2 + random.normal(size=subjects)[subject] + random.normal(size=items)[item]
    return data.assign(y=random.binomial(1, special.expit(eta)), k=random.binomial(3, special.expit(eta)), n=3)


def of_effects(data, prefix, b):
    intercepts, slopes = (b[data[f"{prefix}{kind}_at"] - 1] for kind in ("intercept", "slope"))
    return intercepts.sum(axis=0) + (data[f"{prefix}slope_value"] * slopes).sum(axis=0)


@settings(max_examples=25)
@given(
    st.sets(st.sampled_from(["a", "kind", "a:kind", "age", "I(age^2)", "x", "x:kind"])),
    st.sets(st.sampled_from(["(a | subject)", "(a + x | item)", "(kind | site)", "(0 + x | site:a)"]), min_size=1),
    st.integers(12, 60),
)
def test_subtotals_add_up_to_the_linear_predictor(fixed, varying, size):
    formula = " + ".join(["y ~ 1", *sorted(fixed), *sorted(varying)])
    design, random = Design(checked_model(Spec(formula), experiment(size, 30))), np.random.default_rng(size)
    rows = random.permutation(size * 30)[5:]
    data, beta, b = predictor_data(design, rows), *map(random.standard_normal, (design.X.shape[1], design.effect_count))
    subtotals = data["pattern_X"] @ beta + of_effects(data, "pattern_", b)
    eta = data["X"] @ data["X_map"] @ beta + of_effects(data, "", np.append(b, subtotals))
    np.testing.assert_allclose(eta, (design.X @ beta + design.Z @ b)[rows], atol=1e-8)


def assert_is_the_plain_programs(program):
    tuned, oracle = stanli_model(program.code, program.data), Oracle(program, None)
    points = np.random.default_rng(0).normal(size=(3, tuned.n_unconstrained))
    assert np.ptp([tuned.log_prob_grad(x)[0] - oracle.log_density(x) for x in points]) < 1e-4


@pytest.mark.parametrize(
    ("formula", "columns", "is_merged"),
    [
        ("y ~ a + kind + age + (a | subject) + (1 | item)", 0, False),
        ("k | trials(n) ~ kind + x + offset(a) + (a | subject) + (x | item)", 1, False),
        ("y ~ a + (1 | item) + (1 | site)", None, True),
    ],
)
def test_the_log_density_is_the_plain_programs(formula, columns, is_merged):
    data = experiment(36, 36)
    program = program_for(formula, data, "transport")
    assert (program.data["N"] < len(data)) == is_merged
    assert is_merged or (program.data["P"] > 0 and program.data["B"] == columns)
    assert_is_the_plain_programs(program)


@pytest.mark.parametrize("response", ["y", "k | trials(n)"])
def test_a_far_outlier_does_not_overflow_the_odds(response):
    data = experiment(12, 24)
    data.loc[:1, ["x", "y", "k"]] = [[9999, 1, 3], [-9999, 0, 0]]
    program = program_for(f"{response} ~ x + (1 | item)", data, "transport")
    assert np.abs(program.design.X @ program.pilot.whitening.beta_centre).max() > 800
    assert_is_the_plain_programs(program)
