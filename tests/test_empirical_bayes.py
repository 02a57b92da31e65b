import numpy as np
import pytest

import stanglm
from stanglm.bayes.pinned import conditional_draws
from stanglm.programs.settings import SamplerSettings
from tests.support import GU1, dataset, quick_fit, reference, simulated

DATA = simulated()


def moments(density):
    weights = density["density"] / density["density"].sum()
    mean = weights @ density["value"]
    return mean, np.sqrt(weights @ (density["value"] - mean) ** 2)


def test_published_modes_and_means():
    published, data = reference("published")["eb"], dataset("guImmun")
    table = stanglm.compare_eb(quick_fit(GU1, data), stanglm.fit_ml(GU1, data))
    assert list(table) == [
        *["group", "level", "term", "n", "successes", "failures", "fb_mean", "fb_sd", "fb_median", "fb_low", "fb_high"],
        *["eb_mode", "eb_mode_se", "eb_mean", "eb_sd"],
    ]
    mothers = table.set_index("level")
    for level, expected in published["mode_and_se"].items():
        assert mothers.loc[level, ["eb_mode", "eb_mode_se"]].tolist() == pytest.approx(expected, abs=0.006)
    assert mothers.loc["2", "eb_mean"] == pytest.approx(published["mean"]["2"], abs=0.002)
    assert mothers.loc["2", "fb_mean"] == pytest.approx(1.74, abs=3 * np.hypot(0.03, 0.03))
    assert mothers.loc["2", ["n", "successes", "failures"]].tolist() == [1, 1, 0]
    assert "of the difference is skewness" in " ".join(repr(table).split())


def test_stan_at_fixed_parameters_agrees_with_quadrature():
    fit = stanglm.fit_ml("yes ~ x + (1 | pair) + (w | a)", DATA)
    table, result = fit.eb(), fit._result
    draws = np.concatenate(
        [
            d.reshape(-1, 4000)
            for d in conditional_draws(result.model, result.parameters, SamplerSettings(1, engine="stanli"))
        ]
    )
    assert (np.abs(draws.mean(axis=1) - table.eb_mean) / table.eb_sd).max() < 4.5 / np.sqrt(3000)
    np.testing.assert_allclose(draws.std(axis=1), table.eb_sd, rtol=4.5 / np.sqrt(2 * 1500))
    for row in table.iloc[[0, -30, -1]].itertuples():
        density = fit.conditional_density(row.level, row.group, row.term)
        assert moments(density) == pytest.approx((row.eb_mean, row.eb_sd), abs=1e-3)
        assert np.trapezoid(density["density"], density["value"]) == pytest.approx(1)


def test_crossed_means_are_sampled_and_are_not_the_modes():
    data = dataset("guImmun")[:900]
    fit = stanglm.fit_ml("immun ~ kid2p + (1 | mom) + (1 | ord)", data)
    table = fit.eb(engine="stanli").query("group == 'mom'")
    assert (table.eb_mean - table.eb_mode)[table.failures == 0].mean() > 0.01
    row = table.iloc[0]
    assert moments(fit.conditional_density(row.level, "mom"))[0] == pytest.approx(
        row.eb_mean, abs=4 * row.eb_sd / np.sqrt(3000)
    )


def test_gaussian_means_are_their_modes(sleep_fb, sleep_ml):
    table = stanglm.compare_eb(sleep_fb)
    assert "successes" not in table
    np.testing.assert_allclose(table.eb_mean, sleep_ml.ranef().estimate)
    with pytest.raises(stanglm.StanglmError, match="different models"):
        stanglm.compare_eb(sleep_fb, sleep_ml.update("Reaction ~ Days + (1 | Subject)"))
