import json
import os

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import stanglm
from stanglm.bayes import diagnostics
from stanglm.bayes.mixing import mixing
from stanglm.engine.engines import stanli_model
from tests.support import EVERYTHING, ROOT, SLEEP, dataset, program_for, quick_fit, simulated

DATA = simulated()


@given(st.integers(0, 1000), st.integers(2, 5), st.integers(30, 300), st.floats(-0.9, 0.99), st.booleans())
def test_bulk_diagnostics_are_arvizs(seed, chains, draws, memory, has_ties):
    values = signal.lfilter([1], [1, -memory], np.random.default_rng(seed).standard_t(5, size=(3, chains, draws)))
    values = values.round(1) if has_ties else values
    found = mixing(values.reshape(3, -1), chains)
    np.testing.assert_allclose(found["rhat"], array_stats.rhat(values))
    np.testing.assert_allclose(found["ess_bulk"], array_stats.ess(values))
    np.testing.assert_allclose(found["ess_tail"], array_stats.ess(values, method="tail", prob=(0.05, 0.95)))
    np.testing.assert_allclose(found["mcse"], array_stats.mcse(values))


def test_tidy_summarises_the_draws(sleep_fb):
    table, draws = sleep_fb.tidy(EVERYTHING, level=0.8), sleep_fb.draws(pattern="")
    assert list(table) == [
        *["effect", "group", "level", "term", "estimate", "std_error", "conf_low", "conf_high"],
        *["median", "mad_sd", "mcse", "rhat", "ess_bulk", "ess_tail"],
    ]
    expected = [draws.mean(), draws.std(), draws.quantile(0.1), draws.quantile(0.9), draws.median()]
    np.testing.assert_allclose(table.loc[:, "estimate":"median"].T, expected)
    narrowest = sleep_fb.tidy(EVERYTHING, level=0.8, interval="hpd")[["conf_low", "conf_high"]]
    np.testing.assert_allclose(narrowest, array_stats.hdi(draws.to_numpy().T, 0.8))
    np.testing.assert_allclose(sleep_fb.vcov(), draws.iloc[:, :2].cov())
    own = draws["Days"] + draws["Days[Subject=309]"]
    row = sleep_fb.coef().query("level == '309' and term == 'Days'").iloc[0]
    assert [row.estimate, row.conf_low] == pytest.approx([own.mean(), own.quantile(0.025)])


def test_ml_group_coefficients_carry_the_joint_uncertainty(sleep_ml):
    X, Z = sleep_ml.model_matrix().to_numpy(), sleep_ml.effects_matrix().to_numpy()
    point = sleep_ml._result.parameters
    both = np.hstack([X, Z])
    precision = both.T @ both / point.own["sigma"][0, 0] ** 2
    precision[2:, 2:] += np.kron(np.linalg.inv(point.covariances[0][:, :, 0]), np.eye(18))
    sums = np.hstack([np.repeat(np.eye(2), 18, axis=0), np.eye(36)])
    np.testing.assert_allclose(sleep_ml.coef().std_error, np.sqrt(np.diag(sums @ np.linalg.solve(precision, sums.T))))


def test_arviz_gets_labelled_parameters(sleep_fb):
    tree = sleep_fb.to_arviz()
    slope = tree.posterior["r_Subject"].sel(Subject__level="309", Subject__term="Days")
    np.testing.assert_array_equal(slope.to_numpy().ravel(), sleep_fb.draws("Days[Subject=309]").iloc[:, 0])
    assert tree.sample_stats["diverging"].shape == (4, 1000)
    np.testing.assert_allclose(
        sleep_fb.diagnostics().ebfmi, array_stats.bfmi(tree.sample_stats["energy"].to_numpy()), rtol=1e-2
    )


def test_code_and_data_run_as_they_are_and_hold_no_user_text():
    data = DATA.rename(columns={"x": "*/ secret"}).assign(a="secret" + DATA.a.astype(str))
    fit = quick_fit("y ~ `*/ secret` + (1 | a)", data)
    assert "secret" not in fit.stan_code() + fit.stan_code("ran") + json.dumps(fit.stan_data())
    slopes = stanli_model(fit.stan_code(), fit.stan_data()).sample(seed=1, refresh=0)["coefficients"][:, 1]
    assert slopes.mean() == pytest.approx(fit.fixef().estimate.iloc[1], abs=0.1 * slopes.std())


def test_a_short_run_fails_its_checks_in_plain_words():
    with pytest.warns(stanglm.ConvergenceWarning, match="Do not rely on these results"):
        fit = quick_fit(SLEEP, dataset("sleepstudy"), draws=30, max_treedepth=1)
    assert not fit.converged
    assert not fit.reruns
    assert "effective draws" in fit.diagnostics().verdict
    assert fit.diagnostics().treedepth_hits > 0


def test_a_run_that_falls_short_is_repeated_twice_at_most(monkeypatch):
    monkeypatch.setattr(diagnostics, "SMALLEST_ESS", 10**6)
    with pytest.warns(stanglm.ConvergenceWarning):
        fit = quick_fit("y ~ x", DATA)
    assert len(fit.reruns) == 2
    assert "9 times as long" in " ".join(repr(fit).split())
    assert len(fit.draws()) == 4000


def test_update_keeps_the_rest(sleep_fb):
    updated = sleep_fb.update(". ~ . - Days", draws=500, chains=3)
    assert (updated.seed, len(updated.draws()), list(updated.fixef().index)) == (1, 1500, ["(Intercept)"])
    with pytest.raises(stanglm.StanglmError, match="Did you mean 'chains'"):
        sleep_fb.update(chain=2)
    with pytest.raises(stanglm.StanglmError, match="Did you mean 'Days'"):
        sleep_fb.draws("days")


@pytest.mark.parametrize(
    ("name", "formula", "strategy"),
    [
        ("plain_no_groups", "y ~ x", "plain"),
        ("plain_slopes", "y ~ x + (x | a)", "plain"),
        ("plain_binomial", "k | trials(n) ~ x + (1 | a) + (1 | c)", "plain"),
        ("marginal_one_level", "y ~ x + (x | a)", "marginal"),
        ("marginal_crossed", "y ~ x + (1 | a) + (1 | c)", "marginal"),
        ("transport_no_groups", "yes ~ x", "transport"),
        ("transport_nested", "yes ~ x + (1 | a) + (1 | b)", "transport"),
        ("quadrature_one_level", "yes ~ x + (1 | pair)", "quadrature"),
    ],
)
def test_generated_programs(name, formula, strategy):
    """Set UPDATE_SNAPSHOTS=1 to accept a change to the templates."""
    code, snapshot = program_for(formula, DATA, strategy).code, ROOT / "tests/snapshots" / f"{name}.stan"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(code)
    assert code == snapshot.read_text()
