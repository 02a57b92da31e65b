"""Bayes factors against exact ones, and the median odds ratio against its definition."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stanglm
from tests.support import quick_fit, simulated


@pytest.mark.parametrize("z", [0, 2.2, 3.2, 6])
def test_a_bayes_factor_is_the_ratio_of_marginal_likelihoods(z):
    """With known errors and no groups, the estimate is normal under both hypotheses."""
    x = np.tile([-1.0, 1.0], 50)
    fit = quick_fit(
        "y | se(s) ~ 0 + x",
        pd.DataFrame({"x": x, "y": z / 10 * x + np.linspace(-1, 1, 50).repeat(2), "s": 1.0}),
        priors={"b": "normal(0, 0.5)"},
    )
    found, exact = fit.bayes_factor("x"), stats.norm.pdf(z / 10, 0, np.hypot(0.1, 0.5)) / stats.norm.pdf(z / 10, 0, 0.1)
    assert found.is_lower_bound == (z > 3)
    if found.is_lower_bound:
        assert 3 < found.bayes_factor < exact
    else:
        assert found.bayes_factor == pytest.approx(exact, rel=0.2)


def test_a_bayes_factor_needs_a_prior_of_the_users(sleep_fb):
    with pytest.raises(stanglm.StanglmError, match="default or flat"):
        sleep_fb.bayes_factor("Days")
    fit = quick_fit("y ~ x", simulated(), priors={"b": "flat", "Intercept": "normal(0, 100)"})
    for term, message in {"x": "default or flat", "(Intercept)": "predictors' means", "z": "coefficient"}.items():
        with pytest.raises(stanglm.StanglmError, match=message):
            fit.bayes_factor(term)


def test_the_median_odds_ratio_is_that_between_random_groups(sleep_ml):
    fit = stanglm.fit_ml("k | trials(n) ~ x + (1 | a)", simulated())
    first, second = np.random.default_rng(0).normal(0, fit.varcorr().estimate[0], (2, 200_000))
    found = fit.median_odds_ratio().loc["a"]
    assert found.estimate == pytest.approx(np.median(np.exp(np.abs(first - second))), rel=0.01)
    assert 1 < found.conf_low < found.estimate < found.conf_high
    sampled = quick_fit(fit.formula, simulated()).median_odds_ratio().loc["a"]
    assert sampled.estimate == pytest.approx(found.estimate, abs=found.std_error)
    with pytest.raises(stanglm.StanglmError, match="logit link"):
        sleep_ml.median_odds_ratio()
