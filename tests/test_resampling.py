"""Profile and bootstrap intervals, simulation, power, pooling, and ArviZ's functions on our fits."""

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stanglm
from stanglm.programs.prior_density import log_priors
from tests.support import dataset, quick_fit, reference, simulated

PROFILES = {name: case for name, case in reference("inference")["cases"].items() if "profile" in case}
TRIAL = pd.DataFrame({"g": np.arange(60) // 5, "arm": np.arange(60) // 30})
TRUTH = {"Intercept": 0, "arm": 1.5, "sd__(Intercept)[g]": 1, "sigma": 1}


@pytest.mark.parametrize("name", PROFILES)
def test_profiles_of_coefficients_match_lme4(name):
    case = PROFILES[name]
    found = stanglm.fit_ml(case["formula"], dataset(case["data"]), **case["options"]).fixef(interval="profile")
    expected = pd.DataFrame(case["profile"]).set_index("parameter").loc[found.index]
    np.testing.assert_allclose(found[list(expected)], expected, rtol=0.002)


def test_profiles_of_thresholds_are_near_walds_in_large_data():
    fit = stanglm.fit_ml("n ~ x", simulated(), "ordinal")
    wald, profile = fit.tidy(), fit.tidy(interval="profile")
    assert (np.abs(profile.conf_high - wald.conf_high) < 0.1 * wald.std_error).all()


def test_the_bootstrap_has_the_fits_spread_on_any_workers():
    fit = stanglm.fit_ml("y ~ arm + (1 | g)", stanglm.simulate("y ~ arm + (1 | g)", TRIAL, TRUTH, seed=1))
    table = fit.tidy("fixed", 0.68, "bootstrap", runs=300, workers=1)
    np.testing.assert_allclose((table.conf_high - table.conf_low) / 2, table.std_error, rtol=0.2)
    assert fit.tidy("fixed", 0.68, "bootstrap", runs=300, workers=2).equals(table)
    assert not fit.simulate(seed=1).y.equals(fit.simulate(seed=2).y)


@pytest.mark.parametrize("effect", [0, 1.5])
def test_power_is_that_of_the_t_test_on_group_means(effect):
    found = stanglm.power("y ~ arm + (1 | g)", TRIAL, TRUTH | {"arm": effect}, term="arm", runs=400, workers=1).iloc[0]
    exact = stats.ncf.sf(stats.f.ppf(0.95, 1, 10), 1, 10, effect**2 / (1.2 * 2 / 6) + 1e-12)
    assert abs(found.power - exact) < 3 * np.sqrt(exact * (1 - exact) / 400)
    assert found.conf_low < found.power < found.conf_high


@pytest.mark.parametrize(
    ("family", "own"),
    [
        ("bernoulli", {"(Intercept)": 0.3}),
        ("gamma", {"(Intercept)": 1, "shape": 3}),
        ("ordinal", {"a|b": -1, "b|c": 1}),
    ],
)
def test_a_fit_recovers_what_was_simulated(family, own):
    design = pd.DataFrame({"g": np.arange(3000) // 20, "x": np.arange(3000) % 3})
    truth = own | {"x": 0.4, "sd__(Intercept)[g]": 0.7}
    table = stanglm.fit_ml(
        "y ~ x + (1 | g)", stanglm.simulate("y ~ x + (1 | g)", design, truth, family, 3), family
    ).tidy()
    expected = [truth.get(term, 0.7) for term in table.term]
    assert (np.abs(table.estimate - expected) < 3.5 * table.std_error).all()


@pytest.mark.parametrize(("change", "message"), [({"sigma": -1}, "cannot be"), ({"arms": 1}, "arms")])
def test_impossible_parameters_are_refused(change, message):
    with pytest.raises(stanglm.StanglmError, match=message):
        stanglm.simulate("y ~ arm + (1 | g)", TRIAL, TRUTH | change)


def test_pooling_follows_rubins_rules(sleep_fb):
    data = simulated()
    fits = [stanglm.fit_ml("y ~ x + (1 | a)", data.assign(y=data.y.mask(data.c == k, 50))) for k in range(3)]
    values, errors = np.array([fit.fixef().loc["x"].iloc[:2] for fit in fits]).T
    found = stanglm.pool(fits).set_index("term").loc["x"]
    assert (found.estimate, found.std_error**2) == pytest.approx(
        (values.mean(), (errors**2).mean() + values.var(ddof=1) * 4 / 3)
    )
    np.testing.assert_allclose(stanglm.pool([sleep_fb, sleep_fb]).estimate, sleep_fb.tidy().estimate)
    with pytest.raises(stanglm.StanglmError, match="one model"):
        stanglm.pool([fits[0], sleep_fb])


def test_arviz_works_on_our_fits():
    data = simulated()
    fits = {
        "x": quick_fit("y ~ x + (1 | b)", data),
        "tight": quick_fit("y ~ x + (1 | b)", data, priors={"b": "normal(0, 0.3)"}),
    }
    trees = {name: fit.to_arviz(True, True, True) for name, fit in fits.items()}
    assert arviz_stats.loo(trees["x"]).elpd == pytest.approx(fits["x"].loo().elpd, abs=0.1)
    assert arviz_stats.compare(trees).index[0] == "x"
    assert arviz_stats.summary(trees["x"]).shape[0] == len(fits["x"].draws(pattern=".").columns)
    assert trees["x"].posterior_predictive.y.shape == (4, 1000, 240)
    assert "prior" in arviz_stats.psense_summary(trees["x"])
    assert fits["x"].prior_sensitivity().prior["x"] < 0.05 < fits["tight"].prior_sensitivity().prior["x"]


def test_arviz_draws_a_predictive_plot(sleep_fb):
    import arviz

    drawn = arviz.plot_ppc_dist(sleep_fb.to_arviz(posterior_predictive=True), num_samples=20, backend="matplotlib")
    *replicates, (x, observed) = (line.get_data() for line in drawn.viz["figure"].item().axes[0].lines)
    y, predicted = np.concatenate(replicates, axis=1)
    assert np.average(x, weights=observed) == pytest.approx(dataset("sleepstudy").Reaction.mean(), rel=0.01)
    assert np.average(y, weights=predicted) == pytest.approx(dataset("sleepstudy").Reaction.mean(), rel=0.02)


def test_the_prior_density_turns_one_prior_into_another():
    """Draws from one prior, weighted by the ratio of the densities, have the other's means."""
    wide, narrow = (
        quick_fit("y ~ x + (w | b)", simulated(), priors=priors, prior_only=True)
        for priors in (
            {"b": "student_t(4, 0, 1)", "cov": "decov(1, 1, 1, 1)", "sigma": "exponential(1)"},
            {"b": "normal(0.5, 1)", "cov": "decov(2, 2, 2, 0.4)", "sigma": "gamma(2, 3)"},
        )
    )
    old, new = (
        sum(log_priors(f._result.model, f._result.priors, wide._result.parameters).values()) for f in (wide, narrow)
    )
    found = np.average(wide.draws().iloc[:, 1:].abs(), axis=0, weights=np.exp(new - old))
    np.testing.assert_allclose(found, narrow.draws().iloc[:, 1:].abs().mean(), rtol=0.07)
