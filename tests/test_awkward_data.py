"""Ordinary data on which a default could give a wrong answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import stanglm
from benchmarks import audit
from stanglm import StanglmError
from stanglm.cli import main
from stanglm.executors import Workers
from stanglm.mle.design import Design
from stanglm.mle.hybrid import HybridLikelihood
from stanglm.mle.objective import Objective
from stanglm.model.priors import resolve_priors
from tests.support import ROOT, SLEEP, dataset, model_of, quick_fit, reference, simulated

DATA = simulated()


def fault(name):
    return pd.read_csv(ROOT / "tests/data/faults" / f"{name}.csv")


def words(fit):
    return " ".join(repr(fit).split())


@pytest.mark.parametrize(
    ("formula", "data", "term", "expected"),
    [
        ("y ~ year * arm + (1 | g)", "years", "year:arm", (0.467, 0.033)),
        ("y ~ year * factor(arm) + (1 | g)", "years", "year:factor(arm)1", (0.467, 0.033)),
        ("y ~ year + arm + product + (1 | g)", "years", "product", (0.467, 0.033)),
        ("curved ~ year + I(year^2) + (1 | g)", "years", "I(year^2)", (0.097, 0.007)),
        ("y ~ x + (1 | g)", "skewed_predictor", "x", (0.49, 0.03)),
    ],
)
def test_default_priors_leave_a_clear_effect_alone(formula, data, term, expected):
    table = fault(data)
    fit = quick_fit(formula, table.assign(product=table.year * table.arm) if data == "years" else table)
    found = fit.fixef().loc[term]
    assert found.estimate == pytest.approx(expected[0], abs=0.25 * expected[1])
    assert found.std_error == pytest.approx(expected[1], rel=0.15)
    assert "overrule" not in repr(fit)


def prior_covariance(formula, data):
    """Of the rows' linear predictors: the fixed part, and the group effects at unit standardised covariance."""
    priors = resolve_priors(model := model_of(formula, data), None)
    scales = [prior.used.named["scale"] for prior in priors.coefficients.priors]
    fixed = model.X @ np.linalg.inv(priors.coefficients.combinations) * scales
    return [part @ part.T for part in (fixed, model.groups[0].Z @ priors.bases[0])]


@settings(max_examples=25)
@given(
    st.sampled_from(
        ["x * f", "x * w * yes", "I(x^2) + x + I(x^3)", "0 + f + f:x", "poly(x, 2, raw = TRUE) * w", "x + w + I(x * w)"]
    ),
    st.floats(-300, 300),
    st.floats(0.01, 100),
)
def test_default_priors_ignore_origins_and_units(terms, origin, unit):
    formula = f"y ~ {terms} + ({terms} | a)"
    moved = DATA.assign(x=(DATA.x + origin) * unit, w=DATA.w / unit + 7, yes=DATA.yes * 2 + 1)
    for found, expected in zip(prior_covariance(formula, moved), prior_covariance(formula, DATA)):
        np.testing.assert_allclose(found, expected, atol=1e-5 * expected.max())


def test_a_users_prior_is_on_the_coefficient_as_reported():
    priors = {"b:arm": "normal(3, 0.5)", "b:year": "normal(0, 2)"}
    draws = quick_fit("y ~ year * arm + (1 | g)", fault("years"), priors=priors, prior_only=True).draws()
    assert [*draws[["arm", "year"]].mean(), *draws[["arm", "year"]].std()] == pytest.approx([3, 0, 0.5, 2], abs=0.1)


def test_a_prior_that_overrules_the_data_is_named(sleep_fb):
    fit = sleep_fb.update(priors={"b": "normal(0, 0.1)", "sigma": "normal(5, 0.5)"})
    assert "The priors overrule the data: Days is" in words(fit)
    assert "sd__Observation[Residual] is" in words(fit)
    assert "overrule" in repr(stanglm.table(fit))
    assert "overrule" not in repr(sleep_fb)


@pytest.mark.parametrize("prior", ["exponential(2)", "gamma(2, 3)", "decov(1, 1, 1, 0.5)"])
def test_a_prior_with_a_long_tail_can_overrule_an_sd(prior):
    fit = quick_fit(
        "Reaction ~ Days + (1 | Subject)", dataset("sleepstudy"), priors={"cov" if "decov" in prior else "sd": prior}
    )
    assert "overrule the data: sd__(Intercept)[Subject] is" in words(fit)


@pytest.mark.parametrize(("rate", "spared"), [(0.07, "MLResult.fitted"), (0.15, "SpreadIntervals.__getitem__")])
def test_printing_spares_the_work_that_could_not_find_a_prior_at_fault(rate, spared, monkeypatch):
    priors = {"sd": f"exponential({rate})"}
    fit = quick_fit("Reaction ~ Days + (1 | Subject)", dataset("sleepstudy"), priors=priors)
    monkeypatch.delattr(f"stanglm.summaries.overruling.{spared}")
    assert "overrule" not in repr(fit)


def test_an_update_keeps_the_other_priors_and_none_resets_one():
    fit = quick_fit(SLEEP, dataset("sleepstudy"), priors={"b": "normal(0, 9)", "cor": "lkj(2)"}, prior_only=True)
    for change, expected in [("normal(0, 3)", {"b", "cor"}), (None, {"cor"})]:
        assert set(fit.update(priors={"b": change}).prior_summary().query("source == 'user'").key) == expected


@pytest.mark.parametrize(
    ("data", "reml", "sd", "loglik"),
    [("unbalanced_groups", False, 1.4314, -41.6043), ("two_large_groups", True, 1.7317, -451.2260)],
)
def test_the_higher_of_two_maxima_is_found(data, reml, sd, loglik):
    fit = stanglm.fit_ml("y ~ x + (1 | g)", fault(data), reml=reml)
    assert [fit.varcorr().estimate[0], fit.loglik] == pytest.approx([sd, loglik], abs=2e-4)
    assert not fit.singular


def test_errors_are_right_for_a_million_trials():
    fit = stanglm.fit_ml("cbind(y, f) ~ x + w + (1 | g) + (1 | h)", fault("million_trials"))
    assert fit.fixef().std_error[["(Intercept)", "w"]].tolist() == pytest.approx([0.14871, 0.10412], rel=2e-3)


@pytest.mark.parametrize("size", [1e4, 1e7, 1e8])
@pytest.mark.parametrize("groups", ["(1 | a)", "(1 | a) + (1 | c)"])
def test_huge_counts_have_the_errors_of_their_logarithms(size, groups):
    random = np.random.default_rng(0)
    level = random.normal(size=24)[DATA.a]
    eta = 0.3 * level + random.normal(0, 0.5, 24)[DATA.a] + ("c" in groups) * random.normal(0, 0.5, 7)[DATA.c]
    data = DATA.assign(level=level, y=random.poisson(size * np.exp(eta + 0.1 * DATA.w)))
    counts = stanglm.fit_ml(f"y ~ w + level + {groups}", data, "poisson")
    logs = stanglm.fit_ml(f"log(y) ~ w + level + {groups}", data, reml=False)
    assert counts.converged
    np.testing.assert_allclose(counts.fixef().std_error.drop("w"), logs.fixef().std_error.drop("w"), rtol=0.01)


def test_moving_one_child_hardly_moves_the_estimates():
    data = dataset("guImmun")
    data.loc[data.kid == 275, "comm"] = 240
    fit = stanglm.fit_ml(next(iter(reference("nested")["cases"].values()))["formula"], data)
    assert [*fit.varcorr().estimate, fit.fixef().estimate["kid2pY"]] == pytest.approx([2.32, 1.02, 1.72], abs=0.02)
    assert "and Laplace's approximation for comm, because mom and comm are crossed" in words(fit)
    assert fit.converged
    assert "biased" not in repr(fit)


def test_the_hybrids_gradient_is_exact():
    design = Design(model_of("k | trials(n) ~ x + (w | pair) + (x | c) + (1 | f)", DATA, link="probit"))
    objective = Objective(HybridLikelihood(design, (3, 1, 1)))
    x = objective.start().x
    x = x + np.random.default_rng(0).normal(0, 0.2, len(x))
    differences = [(objective(x + h).value - objective(x - h).value) / 2e-4 for h in 1e-4 * np.eye(len(x))]
    np.testing.assert_allclose(objective(x).gradient, differences, atol=1e-3, rtol=1e-5)


def test_a_wide_group_term_converges():
    random = np.random.default_rng(3)
    data = pd.DataFrame(random.normal(size=(600, 7)), columns=list("abcdefh")).assign(g=np.arange(600) % 20)
    eta = (data.iloc[:, :7] * random.normal(0.3, 0.5, (20, 7))[data.g]).sum(axis=1)
    terms = "a + b + c + d + e + f + h"
    fit = stanglm.fit_ml(f"y ~ {terms} + ({terms} | g)", data.assign(y=random.binomial(1, special.expit(eta))))
    assert (fit.converged, fit.method) == (True, "Laplace")
    assert "their intervals wait for tidy()" in words(fit)


def test_every_linear_function_has_its_degrees_of_freedom():
    fit = stanglm.fit_ml("score ~ Machine + (Machine | Worker)", dataset("Machines"))
    ends = ["conf_low", "conf_high"]
    assert fit.marginal_effects("Machine").loc[0, ends].tolist() == pytest.approx([1.74, 14.19], abs=0.005)
    expected = pd.DataFrame(reference("inference")["cases"]["machines"]["marginal_means"])[ends]
    np.testing.assert_allclose(fit.predict({"Machine": list("ABC")}, groups="zero")[ends], expected, rtol=1e-4)
    np.testing.assert_allclose(fit.coef().loc[0, ends].tolist(), fit.predict().loc[0, ends].tolist())


@pytest.mark.parametrize("sd", [0, 1])
def test_a_discrete_response_counts_its_groups(sd):
    random, g = np.random.default_rng(1), np.arange(800) % 8
    y = random.binomial(1, special.expit(sd * random.normal(size=8)[g]))
    table = stanglm.fit_ml("y ~ arm + x + (1 | g)", {"y": y, "g": g, "arm": g % 2, "x": random.normal(size=800)}).tidy()
    assert table.df[1] == pytest.approx(6, abs=0.15)
    assert table.df[2] > 1000


@pytest.mark.parametrize("name", ["sleep_profile", "dyestuff_profile", "singular_profile", "cbpp_profile"])
def test_sds_and_correlations_have_lme4s_profile_intervals(name):
    case = reference("inference")["cases"][name]
    found = stanglm.fit_ml(case["formula"], dataset(case["data"]), **case["options"]).varcorr()
    expected = pd.DataFrame(case["profile"])[: len(found)]
    np.testing.assert_allclose(found[["conf_low", "conf_high"]], expected[["conf_low", "conf_high"]], rtol=1e-3)


def test_profile_intervals_follow_a_slopes_origin_and_unit(sleep_ml):
    data = dataset("sleepstudy")
    found = sleep_ml.update(data=data.assign(Days=(data.Days + 2000) * 10)).varcorr()
    ends = ["conf_low", "conf_high"]
    np.testing.assert_allclose(
        found.loc[1, ends].tolist(), sleep_ml.varcorr().loc[1, ends].astype(float) / 10, rtol=1e-3
    )
    assert -1 < found.conf_low[2] < found.estimate[2] < found.conf_high[2] < -0.9999


def test_a_nearly_singular_fit_has_an_interval_from_zero_and_says_so():
    data = dataset("Dyestuff2")
    means = data.groupby("Batch").Yield.transform("mean")
    within = (data.Yield - means).var() * 29 / 24
    spread = (means - means.mean()) * np.sqrt(1.002 * within / ((means - means.mean()) ** 2).sum() * 5)
    fit = stanglm.fit_ml("Yield ~ (1 | Batch)", data.assign(Yield=data.Yield - means + spread))
    sd = fit.varcorr().iloc[0]
    assert sd.conf_low == 0 < sd.estimate < 0.1 < sd.conf_high < 6
    assert "Singular fit" in repr(stanglm.table(fit))


@pytest.mark.parametrize("groups", ["(1 | a) + (1 | c)", "(1 | a)"])
def test_separation_within_groups_is_named(groups):
    cuts = np.random.default_rng(0).normal(3, 1.5, 24)[DATA.a]
    with pytest.warns(stanglm.ConvergenceWarning, match="split the responses exactly"):
        fit = stanglm.fit_ml(f"y ~ x + {groups}", DATA.assign(y=DATA.x > cuts))
    assert "x" in fit.separated
    assert fit.tidy("fixed").p_value.isna().all()


@pytest.mark.parametrize("fitter", [stanglm.fit_ml, quick_fit])
def test_an_empty_cell_is_not_estimable(fitter, capsys):
    new, predictions = {"f": ["c", "c"], "h": ["v", "u"]}, []
    for first in "ac":
        fit = fitter("y ~ f * h + (1 | g)", fault("empty_cell"), reference={"f": first})
        predictions.append(fit.predict(new, groups="zero").estimate)
        assert predictions[-1].isna().tolist() == fit.predict_draws(new, groups="zero").isna().all().tolist()
        assert fit.marginal_effects("h").estimate.isna().all()
    assert predictions[0].isna().tolist() == [True, False]
    assert predictions[0][1] == pytest.approx(predictions[1][1], abs=0.05)
    assert fit.marginal_effects("f", ["a", "b"]).estimate.notna().all()
    assert "cannot be estimated" in capsys.readouterr().err


def test_declared_factors_outlast_saving(tmp_path):
    data = dataset("sleepstudy")
    fit = stanglm.fit_ml("Reaction ~ Days + (1 | Subject)", data, factors=["Days"], reference={"Days": 3})
    fit.save(tmp_path / "fit.nc")
    for path in (tmp_path / "fit.nc", ROOT / "tests/formats/version-1-factors.nc"):
        pd.testing.assert_frame_equal(stanglm.load(path).update(data=data).fixef(), fit.fixef())


def test_prediction_needs_only_the_columns_that_it_uses():
    fit = stanglm.fit_ml("y ~ x + (w | a)", DATA)
    expected = fit.fixef().estimate.sum()
    for groups in ("zero", "marginal"):
        assert fit.predict({"x": [1]}, groups=groups).estimate[0] == pytest.approx(expected)
    with pytest.raises(StanglmError, match="no column 'w'"):
        fit.predict({"x": [1]}, "response", "marginal")


def test_tables_and_files_name_the_success(tmp_path, capsys):
    DATA.assign(status=np.where(DATA.yes, "case", "control")).to_csv(tmp_path / "data.csv")
    assert (
        main(["fit", f"{tmp_path}/data.csv", "status ~ x + (1 | a)", "--method", "ml", "--out", f"{tmp_path}/out"]) == 0
    )
    table = stanglm.table(stanglm.load(tmp_path / "out"))
    for text in (repr(table), table.to_html(), table.to_markdown(), table.to_latex()):
        assert "status = control" in text
    capsys.readouterr()
    main(["predict", f"{tmp_path}/out"])
    files = [(tmp_path / "out" / name).read_text() for name in ("estimates.csv", "eb.csv")]
    for text in (table.to_csv(), capsys.readouterr().out, *files):
        assert "status,control" in text.splitlines()[1]


def test_a_separated_fit_fails_its_checks_in_a_study_and_alone(tmp_path):
    DATA.assign(yes=np.where(DATA.f == "q", 1, DATA.yes)).to_csv(tmp_path / "data.csv")
    (tmp_path / "study.toml").write_text('data = "data.csv"\nmethod = "ml"\n[models.m]\nformula = "yes ~ f + (1 | a)"')
    assert main(["run", f"{tmp_path}/study.toml", "--workers", "1"]) == 3
    assert main(["fit", f"{tmp_path}/data.csv", "yes ~ f + (1 | a)", "--method", "ml"]) == 3


@pytest.mark.filterwarnings("ignore::stanglm.ConvergenceWarning")
def test_few_draws_trust_a_smaller_pareto_k(sleep_fb):
    score = sleep_fb.update(draws=50).loo("Subject", refit=False)
    assert score.largest_k == pytest.approx(1 - 1 / np.log10(200))
    assert score.unreliable == (score.pointwise.pareto_k > 0.5654).sum()
    assert replace(score, pointwise=score.pointwise.assign(pareto_k=0.6)).unreliable == 18


def test_a_slice_of_the_audit():
    workers = Workers(1)
    assert audit.report_optima(range(1000, 1016), workers, with_r=False)
    assert audit.report_posteriors(range(1000, 1002), workers)
    covered = pd.DataFrame([audit.audit_coverage(seed, "bernoulli", False) for seed in range(60)])
    assert covered.to_numpy().mean() >= audit.LEAST_COVERAGE
