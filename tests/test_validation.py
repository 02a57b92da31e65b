from concurrent.futures import ThreadPoolExecutor

import arviz_stats
import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import stats

import stanglm
from stanglm.prediction.prediction import Request
from stanglm.validation.pointwise import group_log_likelihood
from tests.support import GU1, dataset, quick_fit, simulated

DATA = simulated()
SMALL = DATA[DATA.a < 12][:48]


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x + (w | a)", None), ("yes ~ x + (1 | pair)", None), ("count ~ x + (1 | a)", "poisson")],
)
def test_loo_agrees_with_real_refits(formula, family):
    fit = quick_fit(formula, SMALL, family=family, adapt_delta=0.9)
    estimated, refitted = fit.update(draws=5000).loo(refit=False), fit.kfold(len(SMALL), workers=1)
    assert estimated.unreliable == 0
    assert np.abs(estimated.pointwise.elpd - refitted.pointwise.elpd).max() < 0.1
    assert estimated.elpd == pytest.approx(refitted.elpd, abs=0.4)


@pytest.mark.parametrize(("formula", "group"), [("y ~ x + (w | a)", "a"), ("yes ~ x + (1 | pair) + (1 | a)", "a")])
def test_leaving_out_groups_agrees_with_real_refits(formula, group):
    fit = quick_fit(formula, DATA[:120], adapt_delta=0.9)
    estimated, refitted = fit.loo(group, refit=False), fit.kfold(24, group, workers=1)
    assert np.abs(estimated.pointwise.elpd - refitted.pointwise.elpd).max() < 0.15
    assert estimated.elpd == pytest.approx(refitted.elpd, abs=0.4)


@pytest.mark.parametrize("formula", ["y ~ x + (w | a) + (1 | b)", "k | trials(n) ~ x + (1 | a) + (w | b)"])
def test_group_likelihoods_add_up_to_the_marginal_likelihood(formula):
    result = stanglm.fit_ml(formula, DATA, reml=False)._result
    predictor = Request().predictor(result, None)
    predictor.parameters = result.parameters
    assert group_log_likelihood(result.model, predictor, 1).sum() == pytest.approx(result.estimate.loglik, abs=0.02)


def test_with_large_groups_loo_is_arvizs():
    fit = quick_fit("y ~ x + (1 | c)", DATA)
    sigma = fit.draws("sd__Observation[Residual]").to_numpy()
    tree = fit.to_arviz()
    pointwise = stats.norm.logpdf(DATA.y, fit.predict_draws(), sigma).reshape(4, 1000, -1)
    tree["log_likelihood"] = xarray.Dataset({"y": (("chain", "draw", "row"), pointwise)})
    theirs, ours = arviz_stats.loo(tree, reff=1.0, pointwise=True), fit.loo()
    assert [ours.elpd, ours.p_loo] == pytest.approx([theirs.elpd, theirs.p], abs=0.01)
    assert ours.se == pytest.approx(theirs.elpd_i.to_numpy().std(ddof=1) * np.sqrt(240), rel=1e-3)


def test_even_weights_need_no_smoothing(monkeypatch):
    fit = quick_fit("y ~ x + (1 | c)", DATA.assign(y=DATA.y.mask(DATA.index == 0, 110)))
    smoothed = fit.loo().pointwise
    monkeypatch.setattr("stanglm.validation.loo._MOST_SMOOTHED", 100)
    quick = fit.loo().pointwise
    assert quick.pareto_k.isna().mean() > 0.9
    assert quick.pareto_k[0] == smoothed.pareto_k[0]
    assert np.abs(quick.elpd - smoothed.elpd).max() < 0.001


def test_terms_that_importance_sampling_fails_for_are_refitted():
    """With flat priors on a line's coefficients and on sigma, a left-out row has a Student density."""
    data = pd.DataFrame({"x": [*np.linspace(0, 1, 24), 8], "y": [*np.random.default_rng(0).normal(size=24), 14]})
    fit = quick_fit("y ~ x", data, priors=dict.fromkeys(["Intercept", "b", "sigma"], "flat"), draws=50_000)
    line, last = np.polyfit(data.x[:24], data.y[:24], 1, cov="unscaled"), np.array([8, 1])
    squares = np.sum((data.y[:24] - np.polyval(line[0], data.x[:24])) ** 2)
    exact = stats.t.logpdf(14, 21, line[0] @ last, np.sqrt(squares / 21 * (1 + last @ line[1] @ last)))
    rough, score = fit.loo(refit=False), fit.loo()
    assert (rough.unreliable, score.unreliable) == (1, 0)
    assert rough.pointwise.elpd[24] > exact + 0.5
    assert score.pointwise.elpd[24] == pytest.approx(exact, abs=0.1)
    assert "1 came from refits" in repr(score)


def test_tiny_groups_do_not_break_importance_sampling():
    score = quick_fit(GU1, dataset("guImmun")).loo(refit=False)
    assert score.unreliable < 0.01 * 2159


def test_differences_have_paired_errors_and_need_the_same_rows(sleep_fb):
    simpler = sleep_fb.update("Reaction ~ Days + (1 | Subject)")
    table = stanglm.compare(intercepts=simpler, slopes=sleep_fb)
    gaps = simpler.loo().pointwise.elpd - sleep_fb.loo().pointwise.elpd
    assert list(table.index) == ["slopes", "intercepts"]
    assert table.loc["intercepts", ["elpd_diff", "se_diff"]].tolist() == pytest.approx(
        [gaps.sum(), gaps.std() * 180**0.5]
    )
    with pytest.raises(stanglm.StanglmError, match="different rows"):
        stanglm.compare(sleep_fb, simpler.update(data=dataset("sleepstudy")[1:]))
    with pytest.raises(stanglm.StanglmError, match="different ways"):
        stanglm.compare(sleep_fb.loo(), simpler.loo("Subject"))


def test_folds_give_the_same_result_on_any_executor(sleep_fb):
    serial = sleep_fb.kfold(3, workers=1).pointwise
    with ThreadPoolExecutor(2) as executor:
        pd.testing.assert_frame_equal(sleep_fb.kfold(3, executor=executor).pointwise, serial, check_exact=True)
    pd.testing.assert_frame_equal(sleep_fb.kfold(3, workers=2).pointwise, serial, check_exact=True)


def test_rows_with_effects_of_their_own_are_scored_as_groups():
    counts = np.random.default_rng(0).poisson(np.exp(12 + SMALL.w))
    fit = stanglm.fit_ml("count ~ x + (1 | row)", SMALL.assign(count=counts, row=range(48)), "poisson")
    np.testing.assert_allclose(fit.kfold(4, workers=1).pointwise.elpd, fit.kfold(4, "row", workers=1).pointwise.elpd)


def test_a_fold_may_hold_all_of_a_levels_rows():
    fit = quick_fit("y ~ f + (1 | c)", SMALL.assign(f=np.where(SMALL.index == 0, "rare", SMALL.f)))
    assert np.isfinite(fit.kfold(3, workers=1).elpd)
