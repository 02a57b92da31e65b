"""ANOVA, marginal means, contrasts, averages and hypotheses, against lmerTest and emmeans and against identities."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stanglm
from benchmarks.questions import SURVEY, survey
from stanglm.prediction.multiplicity import Adjustment
from tests.support import dataset, quick_fit, reference, simulated

CASES = {name: case for name, case in reference("inference")["cases"].items() if "anova" in case}
DATA = simulated().assign(high=lambda d: (d.y > d.y.median()).astype(int), side=lambda d: np.where(d.w > 0, "l", "r"))


@cache
def fitted(name, coding=None):
    case = CASES[name]
    return stanglm.fit_ml(case["formula"], dataset(case["data"]), factors=case["factors"], coding=coding)


def assert_table(found, expected):
    expected = pd.DataFrame(expected).select_dtypes("number")
    np.testing.assert_allclose(found[list(expected)], expected, rtol=0.01, atol=1e-7)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("coding", [None, "helmert"])
def test_tables_match_lmertest_and_emmeans(name, coding):
    case, fit = CASES[name], fitted(name, coding)
    assert fit.anova().term.tolist() == [row["term"] for row in case["anova"]]
    assert_table(fit.anova(), case["anova"])
    assert_table(fit.anova(type=2), case["anova_type_2"])
    assert_table(fit.anova(df="kenward-roger"), case["anova_kenward_roger"])
    assert_table(fit.marginal_means(case["factor"], case["by"]), case["marginal_means"])
    assert_table(fit.contrast(case["factor"], case["by"]), case["pairwise_tukey"])


@pytest.mark.parametrize("means", [3, 8, 300])
@pytest.mark.parametrize("freedom", [2, 7.5, 400])
def test_tukey_matches_scipy(means, freedom):
    adjustment, statistics = Adjustment("tukey", means * (means - 1) // 2, means), np.array([0.5, 2, 4.5])
    expected = stats.studentized_range.sf(statistics * np.sqrt(2), means, freedom)
    np.testing.assert_allclose(adjustment.p_values(statistics, np.full(3, freedom)), expected, rtol=0.003)
    reach = adjustment.reach(0.9, np.array([freedom]))
    assert stats.studentized_range.sf(reach * np.sqrt(2), means, freedom) == pytest.approx(0.1, rel=0.003)


def test_other_adjustments_and_methods():
    fit = fitted("ham")
    raw, holm, bonferroni = (fit.contrast("Product", adjust=name).p_value for name in ("none", "holm", "bonferroni"))
    np.testing.assert_allclose(bonferroni, np.minimum(6 * raw, 1))
    np.testing.assert_allclose(np.sort(holm), np.minimum(np.maximum.accumulate(np.sort(raw) * range(6, 0, -1)), 1))
    means = fit.marginal_means("Product").estimate.to_numpy()
    np.testing.assert_allclose(fit.contrast("Product", method="consecutive").estimate, np.diff(means))
    np.testing.assert_allclose(fit.contrast("Product", method="reference", ratio=True).estimate, means[1:] / means[0])
    given = fit.contrast("Product", method={"outer": [1, -1, -1, 1]})
    assert given.estimate[0] == pytest.approx(means @ [1, -1, -1, 1])
    with pytest.raises(stanglm.StanglmError, match="needs 4 numbers"):
        fit.contrast("Product", method=[1, -1])


@pytest.mark.parametrize(("response", "family"), [("y", None), ("high", None), ("n", "poisson"), ("n", "ordinal")])
def test_one_coefficient_has_one_test(response, family):
    fit = stanglm.fit_ml(f"{response} ~ x + side + (1 | a)", DATA, family)
    expected = fit.tidy("fixed").set_index("term").loc[["x", "sider"]]
    np.testing.assert_allclose(fit.anova().statistic, expected.statistic**2, rtol=1e-6)
    np.testing.assert_allclose(fit.anova(type=2).statistic, expected.statistic**2, rtol=1e-6)
    contrasts = pd.concat([fit.contrast(name, kind="linear") for name in ("x", "side")])
    tests = fit.hypothesis(["x == 0", "sider == 0"])
    for found in (contrasts, tests):
        np.testing.assert_allclose(found[["estimate", "std_error"]], expected[["estimate", "std_error"]], rtol=1e-3)
    if family != "ordinal":
        np.testing.assert_allclose(tests.p_value, expected.p_value, rtol=0.01)
    assert fit.hypothesis("x > 0").p_value + fit.hypothesis("x < 0").p_value == pytest.approx(1)


def test_type_2_does_not_depend_on_a_predictors_origin():
    near, far = (stanglm.fit_ml("y ~ x * f + (1 | a)", DATA.assign(x=DATA.x + origin)) for origin in (0, 2000))
    np.testing.assert_allclose(near.anova(type=2).statistic, far.anova(type=2).statistic, rtol=1e-4)


def test_an_empty_cell_costs_its_own_mean_and_one_degree_of_freedom():
    fit = stanglm.fit_ml("y ~ f * side + (1 | a)", DATA.query("f != 'r' or side != 'r'"))
    assert fit.marginal_means("f").estimate.isna().tolist() == [False, False, True]
    assert fit.contrast("f").estimate.isna().tolist() == [False, True, True]
    assert fit.anova().df.tolist() == [1, 0, 1]
    assert fit.anova(type=2).df.tolist() == [2, 1, 1]


def test_bayesian_answers_are_those_of_the_draws():
    fit = quick_fit("high ~ x + f * side + (1 | a)", DATA)
    grid = pd.DataFrame([{"f": f, "side": side, "x": DATA.x.mean()} for f in "pqr" for side in "lr"])
    means = fit.predict_draws(grid, groups="zero").T.groupby(grid.f).mean().T
    np.testing.assert_allclose(fit.marginal_means("f")[["estimate", "std_error"]].T, [means.mean(), means.std()])
    first = fit.contrast("f").iloc[0]
    assert (first.contrast, first.probability) == ("q - p", (means.q > means.p).mean())
    assert first.conf_low == pytest.approx((means.q - means.p).quantile(0.025))

    people = DATA.assign(a=DATA.a + 4)  # four groups are new
    totals = (fit.predict_draws(people) * people.n).T.groupby(people.top).sum().T / people.groupby("top").n.sum()
    np.testing.assert_allclose(
        fit.average(people, "top", "n")[["estimate", "std_error"]].T, [totals.mean(), totals.std()]
    )
    left, right = (fit.predict_draws(DATA.assign(side=s), groups="marginal").T.groupby(DATA.f).mean() for s in "lr")
    np.testing.assert_allclose(fit.marginal_effects("side", by="f", ratio=True).estimate, (right / left).mean(axis=1))


def test_ml_averages_agree_with_predictions_and_allow_for_new_groups():
    fit = stanglm.fit_ml("high ~ x + f + (1 | a)", DATA)
    np.testing.assert_allclose(fit.average(by="side").estimate, fit.predict().estimate.groupby(DATA.side).mean())
    known, new = (fit.average(DATA.assign(a=label)).std_error[0] for label in (1, 99))
    assert new > 1.3 * known
    with pytest.raises(stanglm.StanglmError, match="would change the population"):
        fit.average(DATA.assign(x=DATA.x.mask(DATA.index == 5)))
    assert fit.predict({"x": 1, "f": "p", "a": 1}).equals(fit.predict([{"x": 1, "f": "p", "a": 1}]))


def test_answers_plot_themselves(sleep_ml):
    (panel,) = fitted("machines").contrast("Machine").plot().axes
    assert [label.get_text() for label in panel.get_yticklabels()] == ["B - A", "C - A", "C - B"]
    curve = sleep_ml.conditional_effects("Days")
    assert len(curve.plot().axes[0].lines[0].get_xdata()) == len(
        curve.plot(x="Days", y="estimate").lines[0].get_xdata()
    )


@pytest.mark.parametrize("steps", ["cut(x, c(-Inf, 2, 4, Inf))", "I(x > 3)", "floor(x)"])
def test_a_predictor_in_steps_has_no_slope(steps):
    fit = stanglm.fit_ml(f"y ~ {steps}", DATA)
    for ask in (fit.marginal_effects, fit.contrast):
        with pytest.raises(stanglm.StanglmError, match="only in steps"):
            ask("x")
    assert fit.marginal_effects("x", [1, 5]).estimate[0] == pytest.approx(np.ptp(fit.predict({"x": [1, 5]}).estimate))


def test_a_lognormal_mean_has_the_interval_of_its_prediction():
    fit = stanglm.fit_ml("exp(y / 10) ~ f + (1 | b)", DATA, "lognormal")
    bounds = ["conf_low", "conf_high"]
    expected = fit.predict({"f": list("pqr")}, groups="zero")[bounds]
    np.testing.assert_allclose(fit.marginal_means("f")[bounds], expected, rtol=0.01)
    np.testing.assert_allclose(fit.conditional_effects("f")[bounds], expected, rtol=0.01)


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        ("y ~ 0 + f + f:x + (I(w + 1) | a)", True),
        ("y ~ f + f:w + (w | a)", False),
        ("y ~ f * x + (w || a)", False),
    ],
)
def test_a_comparison_says_when_two_formulas_are_one_model(other, is_same, capsys):
    stanglm.compare([stanglm.fit_ml(formula, DATA, reml=False) for formula in ("y ~ f * x + (w | a)", other)])
    assert ("are one model" in capsys.readouterr().err) == is_same


def test_one_call_poststratifies_a_survey_to_its_states():
    """The states of one survey share the errors of the other factors, so benchmarks/questions.py measures the rate."""
    sample, census, truth = survey(seed=0)
    states = stanglm.fit_ml(SURVEY, sample).average(census, by="state", weights="count")
    assert states.state.tolist() == list(range(50))
    assert ((states.conf_low < truth) & (truth < states.conf_high)).sum() >= 44
    assert 0.7 < np.sqrt(np.mean(((states.estimate - truth) / states.std_error) ** 2)) < 1.3
