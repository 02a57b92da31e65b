import numpy as np
import pytest
from scipy import stats

import stanglm
from stanglm import StanglmError
from stanglm.model.priors import resolve_priors
from tests.support import GU1, assert_same_posterior, dataset, model_of, quick_fit, simulated

DATA = simulated()


def arguments(formula, data=DATA, priors=None, **options):
    resolved = resolve_priors(model_of(formula, data, **options), priors)
    return np.array([prior.used.arguments for prior in resolved.coefficients.priors])


def test_default_scales_are_rstanarms():
    assert arguments(GU1, dataset("guImmun"))[:4, 1].round(2).tolist() == [2.5, 5.95, 5.0, 5.27]
    np.testing.assert_allclose(arguments("yes ~ x", link="probit"), 1.596 * arguments("yes ~ x"))


def test_defaults_allow_for_offsets_and_stand_in_intercepts():
    rest = DATA.y - DATA["shift"]
    np.testing.assert_allclose(arguments("y ~ 0 + f + x + offset(shift)")[:3], [[rest.mean(), 2.5 * rest.std()]] * 3)
    rate = np.log(DATA["count"].sum() / DATA.n.sum())
    np.testing.assert_allclose(arguments("count ~ offset(log(n))", family="poisson"), [[rate, 2.5]])


def test_counts_and_their_rows_give_one_posterior():
    rows = DATA.loc[DATA.index.repeat(DATA.n)]
    rows = rows.assign(one=rows.groupby(level=0).cumcount() < rows.k)
    counted, expanded = quick_fit("k | trials(n) ~ x + (x | b)", DATA), quick_fit("one ~ x + (x | b)", rows, seed=2)
    assert counted.prior_summary().equals(expanded.prior_summary())
    assert_same_posterior(counted, expanded)
    np.testing.assert_allclose(counted.r2(), expanded.r2(), atol=0.005)


def test_a_group_sd_far_above_sigma_is_not_shrunk():
    random = np.random.default_rng(1)
    effects = stats.zscore(random.normal(size=10), ddof=1) * 50
    table = quick_fit(
        "y ~ (1 | g)", {"g": np.repeat(range(10), 5), "y": np.repeat(effects, 5) + random.normal(size=50)}
    )
    sd, sigma = table.varcorr().to_dict("records")
    assert sd["conf_low"] < 50 < sd["estimate"] < 60
    assert sigma["conf_low"] < 1 < sigma["conf_high"] < 1.4


def test_the_summary_shows_scales_before_and_after():
    fit = quick_fit("y ~ x + w + (x | a)", DATA, priors={"b:w": "cauchy(0, 1)", "cor": "lkj(2)"}, prior_only=True)
    rows = fit.prior_summary()[["key", "source", "specified", "adjusted"]].to_numpy().tolist()
    assert rows[1] == ["b", "default", "normal(0, 2.5)", f"normal(0, {2.5 * DATA.y.std() / DATA.x.std():.3g})"]
    assert rows[2] == ["b", "user", "cauchy(0, 1)", "cauchy(0, 1)"]
    assert [row[:3] for row in rows[3:]] == [
        ["cov", "default", "decov(1, 1, 1, 1)"],
        ["cor", "user", "lkj(2)"],
        ["sigma", "default", "exponential(1)"],
    ]


def test_prior_draws_follow_the_priors_and_agree_with_stan():
    priors = {
        "b": "student_t(7, 1, 2)",
        "sd:c": "normal(1, 2)",
        "cov:top": "decov(2, 3, 4, 0.5)",
        "sigma": "gamma(3, 2)",
    }
    direct = quick_fit("y ~ x + (x + w | top) + (1 | c)", DATA, priors=priors, prior_only=True)
    draws = direct.draws()
    for name, expected in {
        "x": stats.t(7, 1, 2),
        "sd__(Intercept)[c]": stats.truncnorm(-0.5, np.inf, 1, 2),
        "cor__x.w[top]": stats.beta(2.5, 2.5, -1, 2),
        "sd__Observation[Residual]": stats.gamma(3, scale=0.5),
    }.items():
        assert stats.kstest(draws[name], expected.cdf).pvalue > 0.001
    assert_same_posterior(direct, direct.update(strategy="plain"))


@pytest.mark.parametrize(
    ("formula", "priors", "message"),
    [
        ("yes ~ x", {"sigma": "flat"}, "no residual SD"),
        ("y ~ x", {"sd": "flat"}, "no group term"),
        ("y ~ (1 | a)", {"cor": "lkj(2)"}, "correlated"),
        ("y ~ (x || a)", {"cor:a": "lkj(2)"}, "correlated"),
        ("y ~ (1 | a)", {"b": "flat"}, "no coefficient"),
        ("y ~ 0 + x", {"Intercept": "flat"}, "no intercept"),
        ("y ~ x", {"intercept": "flat"}, "Did you mean 'Intercept'"),
        ("y ~ x", {"b:xx": "flat"}, "Did you mean 'x'"),
        ("y ~ x + I(2 * x)", {"b:I(2 * x)": "flat"}, "aliased"),
        ("y ~ (1 | a)", {"sd:c": "flat"}, "no grouping factor 'c'"),
        ("y ~ x", {"b": "lkj(2)"}, "does not apply"),
        ("y ~ x", {"b": "normal(0)"}, r"must be normal\(location, scale\)"),
        ("y ~ x", {"b": "normal(0, -1)"}, "positive"),
        ("y ~ x", {"b": "norml(0, 1)"}, "Did you mean 'normal'"),
        ("y ~ x", {"b": "normal(0, 1); target += 1"}, "Cannot read"),
        ("y ~ (1 | a)", {"sd": "flat", "cov": "decov(1, 1, 1, 1)"}, "both"),
    ],
)
def test_a_prior_that_does_not_apply_is_an_error(formula, priors, message):
    with pytest.raises(StanglmError, match=message):
        stanglm.fit(formula, DATA, priors=priors)


def test_a_flat_prior_cannot_be_drawn_from():
    with pytest.raises(StanglmError, match="proper"):
        stanglm.fit("y ~ x", DATA, priors={"b": "flat"}, prior_only=True)
