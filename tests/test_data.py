import numpy as np
import pandas as pd
import polars as pl
import pytest

import stanglm
from stanglm import StanglmError
from tests.support import EVERYTHING, SLEEP, dataset, model_of, quick_fit, simulated

DATA = simulated()
NUMBERS = ["estimate", "std_error"]
FITTERS = pytest.mark.parametrize("fitter", [quick_fit, stanglm.fit_ml])


def numbers(fit):
    return fit.tidy(EVERYTHING)[NUMBERS].to_numpy()


@pytest.mark.parametrize(
    ("no", "yes"), [(False, True), ("no", "yes"), ("N", "Y"), (1, 2), ("alive", "dead"), ("no", "Yes")]
)
def test_every_coding_of_an_outcome_is_the_same(no, yes):
    fit = stanglm.fit_ml("out ~ x", DATA.assign(out=DATA.yes.map({0: no, 1: yes})))
    np.testing.assert_array_equal(numbers(fit), numbers(stanglm.fit_ml("yes ~ x", DATA)))
    assert f"success is out = {str(yes).replace('True', 'TRUE')}" in repr(fit)


def test_success_is_yes_in_any_case_or_order_unless_chosen():
    words = np.where(DATA.yes, np.where(DATA.w > 0, "yes", "Yes"), "no")
    data = DATA.assign(out=pd.Categorical(words, ["yes", "Yes", "no"]))
    np.testing.assert_array_equal(model_of("out ~ x", data).y, DATA.yes)
    np.testing.assert_array_equal(model_of("out ~ x", data, success="no").y, 1 - DATA.yes)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("f ~ x", {}, "has 3: 'p', 'q', 'r'"),
        ("f ~ x", {"family": "gaussian"}, "needs numbers"),
        ("k ~ x", {"family": "binomial"}, "cbind"),
        ("y ~ x", {"family": "poisson"}, "whole numbers"),
        ("n | trials(k) ~ x", {}, r"more successes \(\d\) than trials \(\d\)"),
        ("cbind(n, k - n) ~ x", {}, "more successes"),
        ("k | trials(n) ~ x", {"family": "bernoulli"}, "binomial family"),
        ("y ~ x", {"family": "gausian"}, "Did you mean 'gaussian'"),
        ("y ~ x", {"link": "probit"}, "no link 'probit'"),
        ("yes ~ x", {"success": 2}, "no value of yes"),
        ("y ~ scale(one)", {}, r"scale\(one\): a constant"),
        ("y ~ (1 | one)", {}, "only one level"),
        ("y ~ (1 | x)", {}, "one row"),
        ("one ~ x", {}, "same value"),
        ("I(2 * x) ~ x", {}, "exactly"),
        ("y ~ blank", {}, "None of the 240 rows can be used: blank lacks 240"),
        ("y ~ when", {}, "dates"),
        ("y ~ stray", {}, "index 17 holds '<5'"),
        ("y ~ ledger", {}, r"holds '\(\d"),
        ("y ~ f", {"reference": {"f": "z"}}, "no level of f"),
        ("y ~ x", {"chains": 0}, "chains must be"),
        ("y ~ x", {"seed": 1.5}, "seed must be"),
        ("y ~ x", {"adapt_delta": 1}, "adapt_delta must"),
        ("y ~ x", {"engine": "stan"}, "Did you mean 'stanli'"),
        ("yes ~ (1 | a)", {"strategy": "marginal"}, "Gaussian"),
        ("yes ~ (x | pair)", {"strategy": "quadrature"}, "intercept alone"),
        ("y ~ (1 | a)", {"draws": 10**7}, "Too many numbers in the draws"),
    ],
)
def test_wrong_input_is_refused_before_anything_is_built(formula, options, message, monkeypatch):
    monkeypatch.setenv("CMDSTAN", "/nowhere")
    stray = DATA.x.astype(str).mask(DATA.index == 17, "<5")
    data = DATA.assign(one=1, blank=np.nan, when=pd.date_range("2020", periods=240), stray=stray)
    data["ledger"] = [f"({-w:.1f})" if w < 0 else f"{w:.1f}" for w in DATA.w - 1.5]
    with pytest.raises(StanglmError, match=message) as raised:
        stanglm.fit(formula, data, **options)
    assert not isinstance(raised.value, stanglm.EngineError)


@FITTERS
def test_blanks_make_one_row_mask_over_the_used_columns(fitter):
    data = DATA.astype({"a": float})
    for row, name in enumerate(["y", "x", "a", "shift", "w"]):
        data.loc[row, name] = np.nan
    formula = "y ~ scale(x) + offset(shift) + (1 | a)"
    fit = fitter(formula, data)
    assert fit.nobs == 236
    assert "236 (4 dropped for missing values)" in repr(fit)
    pd.testing.assert_frame_equal(fit.tidy(EVERYTHING), fitter(formula, DATA[4:]).tidy(EVERYTHING))


@FITTERS
def test_awkward_names_give_the_numbers_of_plain_ones(fitter):
    names = {"y": "target", "x": "a b", "w": "größe", "shift": "sigma", "a": "class", "n": "b", "k": "scale"}
    awkward = DATA.drop(columns="b").rename(columns=names)
    fit = fitter("target ~ `a b` + größe + sigma + b + scale(scale) + (1 | class)", awkward)
    np.testing.assert_array_equal(numbers(fit), numbers(fitter("y ~ x + w + shift + n + scale(k) + (1 | a)", DATA)))
    assert list(fit.fixef().index) == ["(Intercept)", "`a b`", "größe", "sigma", "b", "scale(scale)"]


def test_a_level_and_a_column_never_share_a_name():
    data = DATA.assign(v=DATA.yes.astype(str), v1=DATA.x)
    assert model_of("y ~ v + v1", data).fixed.names == ("(Intercept)", "v[1]", "v1")


def test_groups_are_keyed_on_tuples():
    data = DATA.assign(s=np.where(DATA.yes, "p:q", "p"), t=np.where(DATA.yes, "r", "q:r"))
    assert len(set(model_of("y ~ (1 | s:t)", data).groups[0].levels)) == 2


def test_ids_in_a_file_keep_their_zeros_and_sort_as_numbers(tmp_path):
    DATA.assign(id=(DATA.a % 4).map({0: "007", 1: "7", 2: "10", 3: "9"})).to_csv(tmp_path / "ids.csv", index=False)
    assert stanglm.fit_ml("y ~ (1 | id)", tmp_path / "ids.csv").ranef()["level"].tolist() == ["007", "7", "9", "10"]


@FITTERS
def test_origins_move_only_the_intercept(fitter):
    data = dataset("sleepstudy")
    plain, moved = fitter(SLEEP, data), fitter(SLEEP, data.assign(Reaction=data.Reaction + 1e9, Days=data.Days + 2000))
    a, b = (fit.tidy(EVERYTHING).set_index("term") for fit in (plain, moved))
    unmoved = ["Days", "sd__Days", "sd__Observation"]
    tolerance = 4.5 * np.sqrt(2) * a.loc[unmoved, "mcse"] if "mcse" in a else 1e-5
    assert (np.abs(a.estimate - b.estimate)[unmoved] < tolerance).all()
    slope, intercept = moved.fixef().estimate[["Days", "(Intercept)"]]
    assert intercept + 2000 * slope - 1e9 == pytest.approx(251.4, abs=0.6)


@FITTERS
def test_aliased_columns_are_dropped_and_named(fitter):
    data = DATA.assign(one=3.0, g=pd.Categorical(np.where(DATA.yes, "z", "m"), ["unused", "z", "m"]))
    data = data[(data.g != "m") | (data.f != "r")]
    fit = fitter("y ~ one + g * f + (1 | a)", data)
    assert list(fit.fixef().index) == ["(Intercept)", "gm", "fq", "fr", "gm:fq"]
    assert "aliased: one, gm:fr" in repr(fit)


def test_declared_factors_and_references():
    model = model_of("y ~ top + f", DATA, factors=["top"], reference={"f": "r"})
    assert model.fixed.names == ("(Intercept)", "top1", "top2", "top3", "fp", "fq")


def test_types_of_column_do_not_matter():
    formula = "y ~ f + I(small * small) + (1 | a)"
    data = DATA.assign(small=DATA.n * 20)
    expected = numbers(stanglm.fit_ml(formula, data))
    typed = data.astype({"f": "string", "small": "int8", "a": "Int64", "y": "Float64"})
    for other in (typed, data.astype(object), pl.DataFrame(data.to_dict("list")), data.to_dict("list")):
        np.testing.assert_array_equal(numbers(stanglm.fit_ml(formula, other)), expected)


def test_later_changes_to_the_frame_do_not_reach_the_fit():
    data = DATA.copy()
    fit = stanglm.fit_ml("y ~ x + (1 | a)", data)
    data.loc[:, "y"] = 0.0
    assert fit.update().loglik == fit.loglik
