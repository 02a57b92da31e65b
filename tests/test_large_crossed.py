"""Iterative solves and probes, against the exact factorisation."""

import numpy as np
import pandas as pd
import pytest

import stanglm
from benchmarks.cases import ratings
from stanglm.mle import information
from stanglm.mle.design import Design
from stanglm.report.facts import facts
from tests.support import assert_same_posterior, model_of, quick_fit


def clustered(rows=6000, seed=0):
    """Most people keep to the items of their own region, which couples the factors far more than chance does."""
    random = np.random.default_rng(seed)
    person, day, x = random.integers(600, size=rows), random.integers(7, size=rows), random.normal(size=rows)
    region = np.where(random.random(rows) < 0.85, person % 10, random.integers(10, size=rows))
    item = region * 20 + random.integers(20, size=rows)
    eta = 0.3 * x + sum(
        random.normal(0, sd, 600)[g] for sd, g in ((0.8, person), (0.5, item), (0.4, region), (0.3, day))
    )
    eta += x * random.normal(0, 0.4, 200)[item]
    data = pd.DataFrame({"person": person, "item": item, "region": region, "day": day, "x": x})
    return data.assign(y=eta + random.normal(size=rows), count=random.poisson(random.gamma(4, np.exp(eta + 1) / 4)))


DATA = clustered()


def probe(monkeypatch, count=128):
    monkeypatch.setattr(information, "probe_count", lambda design: count * (len(design.nests) > 1))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + (1 | person) + (x | item) + (1 | region) + (1 | day)", "gaussian"),
        ("y ~ x + (x || person) + (1 | item)", "gaussian"),
        ("count ~ x + (1 | person) + (1 | item)", "negative_binomial"),
    ],
)
def test_probes_give_the_exact_fit(formula, family, monkeypatch, tmp_path):
    def answers(fit):
        rows = fit.predict(DATA[:200])
        table = fit._estimates(("fixed", "ran_vals"), 0.95, "central")
        return pd.concat([table, rows, fit.average(by="day")], ignore_index=True)

    exact = stanglm.fit_ml(formula, DATA, family, nagq=1)
    expected = answers(exact)
    probe(monkeypatch)
    fit = exact.update()
    found, ours, theirs = answers(fit), fit._result.estimate, exact._result.estimate
    assert fit.converged
    assert (np.abs(found.estimate - expected.estimate) / expected.std_error).max() < 0.05
    np.testing.assert_allclose(found.std_error[:2], expected.std_error[:2], rtol=0.02)
    np.testing.assert_allclose(ours.variance_errors, theirs.variance_errors, rtol=0.02)
    np.testing.assert_allclose(found.std_error, expected.std_error, rtol=0.05)
    spreads = [each._result.spread_intervals(0.95).values for each in (fit, exact)]
    shift = np.nanmax(np.abs(np.subtract(*spreads)) / theirs.variance_errors)
    assert not theirs.probe_errors
    assert abs(fit.loglik - exact.loglik) < min(0.5, 4 * ours.probe_errors[0])
    assert shift < min(0.05, 4 * ours.probe_errors[1] + 0.01)
    fit.save(tmp_path / "fit.nc")
    assert stanglm.load(tmp_path / "fit.nc")._result.estimate.probe_errors == ours.probe_errors
    assert "iterative solves" in facts(fit._result)["method"]


def test_draws_of_the_effects_have_the_inverse_for_their_covariance(monkeypatch):
    design = Design(model_of("y ~ x + (1 | person) + (x | item) + (1 | day)", DATA[:1500]))
    weights, root = np.linspace(0.5, 2, 1500), np.diag([0.8, 0.5, 0.4, 0.3])
    exact = information.Information(design, weights).factor(root)
    probe(monkeypatch)
    probed = information.Information(design, weights).factor(root)
    assert probed.log_determinant == information.Information(design, weights).factor(root).log_determinant
    sums = np.column_stack([np.ones(design.effect_count), np.eye(design.effect_count)[:, ::97]])
    np.testing.assert_allclose(probed.solve(sums), exact.solve(sums), atol=1e-5)
    drawn = sums.T @ probed.noise(2000, np.random.default_rng(0))
    np.testing.assert_allclose(drawn.var(axis=1), (sums * exact.solve(sums)).sum(axis=0), rtol=4 * np.sqrt(2 / 2000))


def test_a_probed_pilot_gives_the_same_posterior(monkeypatch):
    exact = quick_fit("y ~ x + (1 | person) + (1 | item)", DATA[:2000])
    probe(monkeypatch, 8)
    probed = exact.update(seed=2)
    assert probed.strategy == "marginal"
    assert_same_posterior(exact, probed, ("fixed", "ran_pars"))


def test_probes_are_used_only_where_the_exact_factorisation_is_slow():
    formula = "y ~ x + (1 | user) + (1 | item)"
    assert information.probe_count(Design(model_of(formula, ratings(20_000, "gaussian")))) == 0
    assert information.probe_count(Design(model_of(formula, ratings(150_000, "gaussian")))) >= 8
