"""Posterior figures printed in tutorials, from rstanarm, brms and rstan, at our default settings."""

import numpy as np
import pytest

import stanglm
from tests.support import EVERYTHING, dataset, reference

PUBLISHED = reference("published")
# The printed figures have their own Monte Carlo error, of up to this share of the spread, and two decimals.
THEIR_ERROR, ROUNDING = 0.15, 0.005


def assert_reproduces(case, fit):
    assert fit.converged
    table = fit.tidy(EVERYTHING).fillna({"group": "", "level": ""}).set_index(["group", "level", "term"])
    pairs = {("", "", term): pair for term, pair in case["fixed"].items()}
    pairs |= {(g, "", term): pair for g, terms in case.get("ran_pars", {}).items() for term, pair in terms.items()}
    for group, terms in case.get("ran_vals", {}).items():
        pairs |= {(group, level, term): pair for term, levels in terms.items() for level, pair in levels.items()}
    centre, spread = ("estimate", "std_error") if case["centre"] == "mean" else ("median", "mad_sd")
    for key, expected in pairs.items():
        row = table.loc[key]
        allowed = THEIR_ERROR * expected[1] + ROUNDING + 3 * row["mcse"]
        assert [row[centre], row[spread]] == pytest.approx(expected, abs=allowed), key
    for group, terms in case.get("root_mean_variance", {}).items():
        for term, expected in terms.items():
            row = table.loc[group, "", f"sd__{term}"]
            allowed = THEIR_ERROR * row["std_error"] + ROUNDING + 3 * row["mcse"]
            assert np.hypot(row["estimate"], row["std_error"]) == pytest.approx(expected, abs=allowed), group
    if "correlation_of_mean_covariance" in case:
        first, second, correlation = fit.draws(pattern=r"__.*\[comm\]").to_numpy().T
        found = np.mean(first * second * correlation) / np.sqrt(np.mean(first**2) * np.mean(second**2))
        assert found == pytest.approx(
            case["correlation_of_mean_covariance"], abs=THEIR_ERROR * correlation.std() + ROUNDING
        )


@pytest.mark.parametrize("engine", ["stanli", pytest.param("cmdstan", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PUBLISHED["bayes"])
def test_published_posteriors(name, engine):
    case = PUBLISHED["bayes"][name]
    options = {"priors": case["priors"], "seed": 349, "engine": engine}
    assert_reproduces(case, stanglm.fit(case["formula"], dataset(case["data"]), case["family"], **options))
