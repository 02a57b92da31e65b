from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import stanglm
from stanglm import StanglmError
from stanglm.model.families.links import CLOGLOG, IDENTITY, LOG, LOGIT, PROBIT
from tests.support import dataset, quick_fit, reference, simulated

DATA = simulated().assign(id=lambda data: data.a + 100_000)
FORMULA = "y ~ scale(poly(x, 2)) + I(w - mean(w)) + f + offset(shift) + (w | id)"


@pytest.fixture(scope="module", params=[quick_fit, stanglm.fit_ml])
def fit(request):
    return request.param(FORMULA, DATA.assign(y=DATA.y.mask(DATA.index == 5)))


@pytest.fixture(scope="module")
def binary():
    return quick_fit("yes ~ x + f + (1 | b/f)", DATA)


def test_a_row_gets_its_fitted_value_whatever_comes_with_it(fit):
    fitted = fit.predict()
    assert fitted.index.equals(DATA.index)
    assert fitted.loc[5].isna().all()
    pd.testing.assert_frame_equal(fit.predict(DATA[7:8].drop(columns="y")), fitted[7:8])
    fewer = DATA[DATA.f != "p"][10:]
    pd.testing.assert_frame_equal(
        fit.predict(fewer.astype({"f": pd.CategoricalDtype(["r", "q"])})), fitted.loc[fewer.index]
    )
    np.testing.assert_allclose(fit.residuals(), DATA.y - fitted.estimate, atol=1e-9)


def test_an_unseen_level_of_a_fixed_factor_is_an_error(fit):
    with pytest.raises(StanglmError, match="f is 'z'"):
        fit.predict(DATA.assign(f="z"))


@pytest.mark.parametrize("kind", [float, str, lambda value: f"{value}.0"])
def test_an_id_is_the_same_in_any_type(fit, kind):
    pd.testing.assert_frame_equal(fit.predict(DATA.assign(id=DATA.id.map(kind))), fit.predict(DATA))


def test_a_shuffled_index_and_a_blank_are_kept(fit):
    new = DATA.sample(9, random_state=0).set_axis(list("aabcdefgh"))
    new.loc["c", "x"] = np.nan
    predicted = fit.predict(new, "response")
    assert predicted.index.equals(new.index)
    assert predicted.isna().all(axis=1).tolist() == (new.index == "c").tolist()
    assert fit.predict(new.assign(x=np.nan)).isna().all().all()


def test_the_offset_adds_exactly(fit):
    raised = fit.predict(DATA.assign(shift=DATA["shift"] + 1), "linear") - fit.predict(DATA, "linear")
    np.testing.assert_allclose(raised, [[1, 0, 1, 1]] * 240, atol=1e-9)


def test_new_groups_have_one_effect_each_from_the_population(fit, capsys):
    new = DATA.iloc[[0] * 4].assign(id=[1, 1, 2, 2], w=0.0).reset_index(drop=True)
    effects = fit.predict_draws(new, "linear") - fit.predict_draws(new, "linear", "zero")
    assert effects[0].equals(effects[1])
    assert abs(effects[0].corr(effects[2])) < 4 / np.sqrt(4000)
    sds = np.sqrt(fit._result.draws.covariances[0][0, 0])
    assert stats.kstest(effects[0] / sds, "norm").pvalue > 0.001
    assert fit.predict(new).attrs["new_groups"] == {"id": 2}
    assert "2 new groups of id" in capsys.readouterr().err


def test_a_new_child_keeps_its_known_parent(binary):
    data = DATA[(DATA.b != 2) | (DATA.f != "q")]
    fit, new = binary.update(data=data), pd.DataFrame({"x": 0, "f": ["q", "q"], "b": [2, 99]})
    assert fit.predict(new).attrs["new_groups"] == {"f:b": 2, "b": 1}
    parents = fit.predict_draws(new, "linear", include=["b"]) - fit.predict_draws(new, "linear", "zero")
    np.testing.assert_allclose(parents[0], fit.draws("(Intercept)[b=2]").iloc[:, 0], atol=1e-12)


def test_draws_follow_from_the_parameters(sleep_fb):
    draws, new = sleep_fb.draws(pattern=""), {"Days": [4], "Subject": [310]}
    fixed, slope = draws["(Intercept)"] + 4 * draws["Days"], 4 * draws["Days[Subject=310]"]
    mean = (fixed + slope + draws["(Intercept)[Subject=310]"]).to_numpy()
    np.testing.assert_allclose(sleep_fb.predict_draws(new)[0], mean)
    np.testing.assert_allclose(sleep_fb.predict_draws(new, include={"Subject": ["Days"]})[0], fixed + slope)
    np.testing.assert_allclose(sleep_fb.predict({"Days": [4]}, groups="zero").iloc[0, :2], [fixed.mean(), fixed.std()])
    noise = (sleep_fb.predict_draws(new, "response")[0] - mean) / draws["sd__Observation[Residual]"].to_numpy()
    assert stats.kstest(noise, "norm").pvalue > 0.001


def test_ml_intervals_carry_the_joint_uncertainty(sleep_ml):
    own = sleep_ml.predict({"Days": [0], "Subject": [308]}).iloc[0]
    expected = sleep_ml.coef().iloc[0]
    assert own.estimate == pytest.approx(expected.estimate)
    assert own.std_error == pytest.approx(expected.std_error)
    assert sleep_ml.predict({"Days": [0]}, groups="zero").std_error[0] == pytest.approx(
        sleep_ml.fixef().std_error.iloc[0]
    )


@pytest.mark.parametrize(
    "terms", ["(w | a)", "(w | a) + (1 | b)", "(1 | a) + (w | c)", "(w | pair) + (1 | b) + (1 | c) + (1 | f)", "f"]
)
@pytest.mark.parametrize("response", ["y", "k | trials(n)"])
@pytest.mark.parametrize("groups", ["conditional", "marginal"])
def test_ml_errors_are_the_spread_of_the_draws(response, terms, groups):
    fit = stanglm.fit_ml(f"{response} ~ x + {terms}", DATA, nagq=1)
    # The two agree exactly only while the variances are held.
    estimate = fit._result.estimate
    fit._result = replace(fit._result, estimate=replace(estimate, nudged=estimate.nudged.select(slice(0))))
    new = DATA[:30].assign(b=DATA.b[:30].to_numpy()[::-1], a=np.arange(30), c=np.arange(30) % 9)
    for kind in ("linear", "mean"):
        spreads = fit.predict_draws(new, kind, groups).std()
        np.testing.assert_allclose(fit.predict(new, kind, groups).std_error, spreads, rtol=4.5 / np.sqrt(8000))
    gaps = np.subtract(*(fit.predict_draws(DATA.assign(x=x), groups=groups) for x in (4, 3)))
    weights = 1 if response == "y" else DATA.n
    spread = (gaps * weights).mean(axis=1).std() / np.mean(weights)
    assert fit.marginal_effects("x", [3, 4], groups).std_error[0] == pytest.approx(spread, rel=4.5 / np.sqrt(8000))


def test_an_average_over_groups_carries_the_sds_uncertainty():
    """In matched pairs the model is saturated, so the marginal contrast and its error are McNemar's."""
    pairs = [(0, 0)] * 42 + [(0, 1)] * 8 + [(1, 0)] * 18 + [(1, 1)] * 32
    data = {"y": np.ravel(pairs), "treated": [1, 0] * 100, "pair": np.repeat(range(100), 2)}
    fit = stanglm.fit_ml("y ~ treated + (1 | pair)", data)
    found = fit.marginal_effects("treated").iloc[0]
    assert [found.estimate, found.std_error] == pytest.approx([0.1, np.sqrt(0.26 - 0.1**2) / 10], rel=2e-3)
    assert fit.predict({"treated": [1]}, groups="marginal").std_error[0] == pytest.approx(0.05, rel=0.02)


def test_ml_errors_solve_hendersons_equations():
    fit = stanglm.fit_ml("y ~ x + (1 | a) + (1 | c)", DATA)
    *sds, sigma = fit.varcorr().estimate
    columns = np.hstack([fit.model_matrix(), fit.effects_matrix().sparse.to_dense()])
    precision = columns.T @ columns / sigma**2 + np.diag(np.repeat([0, *np.power(sds, -2)], [2, 24, 7]))
    expected = np.einsum("ia,ai->i", columns, np.linalg.solve(precision, columns.T))
    np.testing.assert_allclose(fit.predict().std_error ** 2, expected)


def test_ml_draws_of_crossed_effects_have_their_variances():
    fit = stanglm.fit_ml("yes ~ 0 + (1 | a) + (w | c)", DATA)
    spreads = np.concatenate([effects.std(axis=2).ravel() for effects in fit._result.draws.effects])
    np.testing.assert_allclose(spreads, fit.ranef().std_error, rtol=4.5 / np.sqrt(8000))


@pytest.mark.parametrize("link", [IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG], ids=lambda link: link.name)
@pytest.mark.parametrize("sd", [0.3, 2.5])
def test_population_means_are_the_integrals(link, sd):
    expected = integrate.quad(lambda b: link.inverse(np.array(b - 1)) * stats.norm.pdf(b, 0, sd), -40, 40, points=[0])[
        0
    ]
    assert link.mean(np.array([-1.0]), np.array([sd**2]))[0] == pytest.approx(expected, rel=1e-4)


def test_the_population_average_is_that_over_new_groups(binary):
    new = pd.DataFrame({"x": 6, "f": "p", "b": range(100, 300)})
    over_groups = binary.predict_draws(new).mean()
    marginal = binary.predict(new[:1].drop(columns="b"), groups="marginal").estimate[0]
    assert marginal == pytest.approx(over_groups.mean(), abs=4 * over_groups.sem())
    assert marginal < binary.predict(new[:1], groups="zero").estimate[0]


def test_new_counts_need_only_the_trials():
    fit = stanglm.fit_ml("cbind(k, n - k) ~ x + (1 | a)", DATA)
    new = {"x": [3], "a": [0], "n": [1000]}
    assert fit.predict(new, "response").estimate[0] == pytest.approx(1000 * fit.predict(new).estimate[0])
    with pytest.raises(StanglmError, match="number of trials"):
        fit.predict({"x": [3], "a": [0]}, "response")


def test_residuals_add_up_to_the_deviance_and_pearsons_statistic():
    data = dataset("UCBadmit")
    fit = stanglm.fit_ml("cbind(admit, reject) ~ male + dept", data)
    saturated = stats.binom.logpmf(data.admit, data.applications, data.admit / data.applications).sum()
    assert (fit.residuals("deviance") ** 2).sum() == pytest.approx(2 * (saturated - fit.loglik))
    expected = np.outer([1, 0], data.applications) + np.outer([-1, 1], data.applications * fit.predict().estimate)
    assert (fit.residuals("pearson") ** 2).sum() == pytest.approx(
        stats.chisquare([data.reject, data.admit], expected, axis=None).statistic
    )


def test_predictions_that_rest_on_separation_have_no_interval():
    fit = stanglm.fit_ml("yes ~ f + (1 | a)", DATA.assign(yes=np.where(DATA.f == "p", 1, DATA.yes)))
    assert fit.predict().std_error.isna().equals(DATA.f == "p")


def test_the_published_contrast_of_probabilities():
    case = reference("published")["bayes"]["ucb1"]
    found = quick_fit(case["formula"], dataset("UCBadmit"), priors=case["priors"]).marginal_effects("male").iloc[0]
    assert found.contrast == "1 - 0"
    expected = list(case["male_minus_female_probability_quantiles"].values())
    assert [found.conf_low, found["median"], found.conf_high] == pytest.approx(expected, abs=0.15 * found.std_error)


def test_marginal_effects_are_average_slopes():
    fit = stanglm.fit_ml("k | trials(n) ~ x + f", DATA)
    p, slope = fit.predict().estimate, fit.fixef().estimate["x"]
    assert fit.marginal_effects("x").estimate[0] == pytest.approx(np.average(slope * p * (1 - p), weights=DATA.n))
    means = [np.average(fit.predict(DATA.assign(f=level)).estimate, weights=DATA.n) for level in "pqr"]
    np.testing.assert_allclose(fit.marginal_effects("f").estimate, np.subtract(means[1:], means[0]))
    grid = fit.conditional_effects(["x", "f"])
    assert len(grid) == 300
    assert grid.estimate[0] == pytest.approx(special.expit(fit.fixef().estimate.iloc[0] + slope * DATA.x.min()))


def test_a_gaussian_marginal_effect_is_its_coefficient_whatever_the_origin():
    fit = stanglm.fit_ml("y ~ x + (1 | a)", DATA.assign(y=DATA.y + 1e6))
    found, expected = fit.marginal_effects("x").iloc[0], fit.fixef().loc["x"]
    assert [found.estimate, found.std_error] == pytest.approx([expected.estimate, expected.std_error], rel=1e-4)


def test_hypotheses_ranks_and_differences(sleep_fb):
    draws = sleep_fb.draws(pattern="")
    answer = sleep_fb.hypothesis("2 * Days > Intercept / 12")
    gap = 2 * draws["Days"] - draws["(Intercept)"] / 12
    assert [answer.estimate, answer.probability] == pytest.approx([gap.mean(), (gap > 0).mean()])
    with pytest.raises(StanglmError, match="probability zero"):
        sleep_fb.hypothesis("Days == 0")
    slopes = draws.filter(like="Days[Subject=")
    ranks = sleep_fb.ranks(term="Days")
    assert ranks.loc["330", "estimate"] == pytest.approx(
        slopes.rank(axis=1, ascending=False)["Days[Subject=330]"].mean()
    )
    assert ranks.p_highest.sum() == pytest.approx(1)
    higher = (slopes["Days[Subject=308]"] > slopes["Days[Subject=337]"]).mean()
    assert sleep_fb.difference(308, "337", term="Days").probability == pytest.approx(higher)


def test_bayes_r2(sleep_fb):
    explained = sleep_fb.predict_draws().var(axis=1).to_numpy()
    expected = explained / (explained + sleep_fb.draws("sd__Observation[Residual]").to_numpy()[:, 0] ** 2)
    assert sleep_fb.bayes_r2().estimate == pytest.approx(expected.mean())


def test_a_singular_fits_intervals_still_cover_each_groups_mean():
    random, groups, covered = np.random.default_rng(0), np.arange(100) // 5, []
    while len(covered) < 25:
        means, noise = random.normal(0, 0.25, 20), random.normal(size=100)
        y = means[groups] + noise
        if stats.f_oneway(*y.reshape(20, 5)).statistic < 1:  # which in balanced groups gives an SD of zero
            fit = stanglm.fit_ml("y ~ (1 | g)", {"g": groups, "y": y})
            found = fit.predict({"g": range(20)})
            covered.append(((found.conf_low < means) & (means < found.conf_high)).mean())
    assert fit.singular
    assert 0.9 < np.mean(covered) < 0.98
    np.testing.assert_allclose(fit.average(by="g").conf_low, found.conf_low)
