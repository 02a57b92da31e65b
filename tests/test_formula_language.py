import numpy as np
import pandas as pd
import pytest

import stanglm
from stanglm import StanglmError
from stanglm.errors import ExtrapolationWarning, unknown
from stanglm.model.expressions import Evaluator
from stanglm.model.formula import parse_formula, parse_predictor
from stanglm.model.grammar import parse
from stanglm.model.syntax import parse_expression
from stanglm.model.updating import updated_formula
from tests.support import ROOT, model_of, reference

R = reference("formula_language")
FAULTS = ROOT / "tests/data/faults"
DATA = pd.read_csv(FAULTS / "spellings.csv")


def assert_is_r_matrix(model, expected):
    assert list(model.fixed.names) == expected["columns"]
    np.testing.assert_allclose(np.sqrt(np.arange(1, len(DATA) + 1)) @ model.X, expected["weighted_sums"], atol=1e-8)


def new_matrix(model, table):
    return model.fixed.matrix(Evaluator(table, model.state))


def test_operators_group_as_in_r():
    def grouped(node):
        return f"({' '.join([node.symbol, *map(grouped, node.arguments)])})" if node.arguments else node.value

    for text, expected in R["precedence"].items():
        if expected is None:
            with pytest.raises(StanglmError, match="cannot be chained"):
                parse(text)
        else:
            assert grouped(parse(text)) == expected, text


@pytest.mark.parametrize(("text", "expected"), R["values"].items())
def test_values_are_those_of_r(text, expected):
    assert Evaluator(DATA[:1], {})(parse_expression(text))[0] == pytest.approx(expected, rel=1e-13)


@pytest.mark.filterwarnings("ignore::stanglm.errors.ExtrapolationWarning")
@pytest.mark.parametrize("terms", R["matrices"])
def test_columns_are_those_of_r_and_replay_on_a_few_rows(terms):
    assert_is_r_matrix(model := model_of(f"y ~ {terms}", DATA), R["matrices"][terms])
    for rows in ([5], [2, 40, 3]):
        np.testing.assert_allclose(new_matrix(model, DATA.iloc[rows]), model.X[rows], atol=1e-12)


@pytest.mark.parametrize("coding", R["codings"])
def test_codings_are_those_of_r(coding):
    assert_is_r_matrix(
        model_of("y ~ f * h + factor(id %% 5) + x:f + I(z > 0)", DATA, coding=coding), R["codings"][coding]
    )


@pytest.mark.parametrize(("formula", "loglik"), pd.read_csv(FAULTS / "spellings_loglik.csv").to_numpy().tolist())
def test_spellings_give_the_likelihood_of_lme4(formula, loglik):
    assert stanglm.fit_ml(formula, DATA, nagq=1).loglik == pytest.approx(loglik, abs=1e-3)


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ('np.log(y) ~ np.sqrt(x) + np.power(z, 2) + Q("k")', "log(y) ~ sqrt(x) + I(z^2) + k"),
        ("y ~ center(x) + standardize(z)", "y ~ I(x - mean(x)) + I((z - mean(z)) / sqrt(mean((z - mean(z))^2)))"),
        ("y ~ C(f, Treatment(reference='b')) + C(k, Sum)", "y ~ relevel(f, 'b') + C(k, contr.sum)"),
        ("y ~ C(f, Treatment(1)) + C(h, levels=['v', 'u'])", "y ~ relevel(f, 2) + relevel(h, 2)"),
        ("y ~ C(f, MASS::contr.sdif) + base::log(x)", "y ~ C(f, Diff) + log(x)"),
        ("y ~ x + # a note (\n z + (1 | gr(g))", "y ~ x + z + (1 | g)"),
        ("y ~ (z | gr(g, cor = FALSE))", "y ~ (z || g)"),
        ("y ~ lme4::diag(z | g) + us(1 | f)", "y ~ (z || g) + (1 | f)"),
        ("(b | x > 5) ~ z", "I(b | x > 5) ~ z"),
    ],
)
def test_other_spellings_give_the_same_model(typed, plain):
    first, second = model_of(typed, DATA), model_of(plain, DATA)
    np.testing.assert_allclose(np.c_[first.y, first.X], np.c_[second.y, second.X], atol=1e-12)
    assert [(g.name, g.blocks) for g in first.groups] == [(g.name, g.blocks) for g in second.groups]


def test_a_numeric_reference_is_a_position():
    fit = stanglm.fit_ml("y ~ relevel(factor(dose), ref = 3) + (1 | g)", FAULTS / "doses.csv")
    assert fit.fixef()["estimate"].iloc[0] == pytest.approx(12.3525, abs=1e-4)


def test_a_removed_variable_costs_its_missing_rows_except_in_update():
    gaps = DATA.assign(z=DATA.z.mask(DATA.index < 7))
    fit = stanglm.fit_ml("y ~ x + z - z + (1 | g)", gaps)
    assert fit.nobs == len(DATA) - 7
    assert fit.predict({"x": [1], "g": ["s00"]})["estimate"].notna().all()
    smaller = stanglm.fit_ml("y ~ (x > 5) * z + offset(k) + (x || g) # both", gaps).update(". ~ . - z - (x > 5):z")
    assert (smaller.formula, smaller.nobs) == ("y ~ (x > 5) + offset(k) + (1 + x || g)", len(DATA))


@pytest.mark.parametrize(
    ("old", "change", "expected"),
    [("y ~ x # note.", ". ~ . + z", "y ~ x + z"), ("y - z ~ x", ".^2 ~ .", "(y - z)^2 ~ x")],
)
def test_update_keeps_each_side_whole(old, change, expected):
    assert updated_formula(parse_formula(old), change) == expected


def test_ave_replays_known_groups_and_averages_new_ones():
    new = pd.DataFrame({"x": [100, 1, 3], "g": ["s00", "new", "new"]})
    expected = [DATA.x[DATA.g == "s00"].mean(), 2, 2]
    np.testing.assert_allclose(new_matrix(model_of("y ~ ave(x, g)", DATA), new)[:, 1], expected)


@pytest.mark.parametrize("spline", ["bs", "ns"])
def test_a_spline_warns_when_it_extrapolates(spline):
    model = model_of(f"y ~ {spline}(x, 4)", DATA)
    with pytest.warns(ExtrapolationWarning, match="extrapolating"):
        new_matrix(model, pd.DataFrame({"x": [20.0]}))


def test_as_numeric_gives_a_files_codes_also_after_saving(tmp_path):
    table, codes = DATA.assign(f=DATA.f.astype("category")), {"a": 0, "b": 5, "c": 20, "unused": 7}
    table.attrs["codes"] = {"f": codes}
    fit = stanglm.fit_ml("y ~ as.numeric(f) + (1 | g)", table)
    fit.save(tmp_path / "fit.nc")
    loaded = stanglm.load(tmp_path / "fit.nc")
    for same in (fit, loaded, loaded.update(reml=True)):
        model = same._result.model
        assert model.X[:, 1].tolist() == DATA.f.map(codes).tolist()
        assert new_matrix(model, pd.DataFrame({"f": ["c", "unused"]}))[:, 1].tolist() == [20, 7]


def test_positions_count_levels_whose_rows_are_left_out(tmp_path):
    stanglm.fit_ml("y ~ as.numeric(f) + (1 | g)", DATA, subset="f != 'b'").save(tmp_path / "fit.nc")
    assert set(stanglm.load(tmp_path / "fit.nc")._result.model.X[:, 1]) == {1, 3}
    declared = DATA.assign(f=pd.Categorical(DATA.f, ["none", "a", "b", "c"]))
    assert model_of("y ~ relevel(f, 3)", declared).fixed.names[1:] == ("relevel(f, 3)a", "relevel(f, 3)c")


def test_as_numeric_reads_text_that_spells_numbers():
    model = model_of("y ~ as.numeric(x)", DATA.assign(x=DATA.x.astype(str)))
    assert model.X[:, 1].tolist() == DATA.x.tolist()
    assert new_matrix(model, pd.DataFrame({"x": ["77.5"]}))[0, 1] == 77.5


def test_additions_and_ar_are_parsed():
    formula = parse_formula("y | trials(n) + weights(1 / w) ~ x + ar(time, gr = a:b) + (1 | g)")
    assert {key: value.text for key, value in formula.additions.items()} == {
        "trials": "trials(n)",
        "weights": "weights(1/w)",
    }
    time, series = formula.autoregression
    assert (time.text, [variable.text for variable in series]) == ("time", ["a", "b"])
    assert (formula.outcome_names, formula.predictor_names) == (["y", "n", "w"], ["x"])
    assert formula.names == ["y", "n", "w", "x", "time", "g", "a", "b"]


def test_a_one_sided_formula_has_only_fixed_terms():
    assert parse_predictor("~ 0 + a * b") == parse_formula("y ~ 0 + a * b").fixed
    for text, message in {
        "~ (1 | g)": "only fixed",
        "~ offset(t)": "offset",
        "y ~ a": "no response",
        "~ 0": "neither",
    }.items():
        with pytest.raises(StanglmError, match=message):
            parse_predictor(text)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ s(x, bs = 'cr')", r"s\(\) is not supported.*ns\(x"),
        ("y ~ ar1(k + 0 | g)", r"ar\(time, g\)"),
        ("y ~ lag(x)", "other rows"),
        ("y ~ x + weights(n)", "after the response"),
        ("y ~ is.na(x)", "only in subset"),
        ("y ~ z + x > 5", "its own brackets"),
        ("y ~ I(1 < x < 5)", "chained"),
        ("y ~ I(x > 1 and z > 1)", "write &"),
        ("y ~ I(k = 1)", "unexpected keyword"),
        ("y ~ I(x:z)", "one number at each end"),
        ("y ~ cut(x, c(2, 4, 6))", "outside its breaks"),
        ("y ~ relevel(factor(k * 10), ref = 20)", 'position among the 4 levels; for a label, write "20"'),
        ("y ~ as.numeric(as.character(f))", "no number stands behind 'a'"),
        ("y ~ C(f, contr.summ)", "no coding"),
        ("y ~ (1 | gr(g, by = f))", "only a factor and cor"),
        ("y ~ (1 | p | g)", "one bar"),
        ("y | se(x) + se(z) ~ 1", "twice"),
        ("y ~ ar(k)", "time and the series"),
        ("y ~ ar(k, g) + ar(x, g)", "at most one"),
        ("y ~ x:ar(k, g)", "on its own"),
        ("s ~ x + offset(log(n))", "name the family"),
        ("s ~ x + offset(z)", "name the family"),
    ],
)
def test_what_cannot_be_meant_is_explained(formula, message):
    with pytest.raises(StanglmError, match=message):
        model_of(formula, DATA)


def test_an_offset_leaves_a_measurement_gaussian():
    assert {model_of(text, DATA).family.name for text in ("y ~ offset(log(n))", "s ~ offset(k)")} == {"gaussian"}


FAMILIES = ["gaussian", "binomial", "poisson", "beta", "gamma"]


@pytest.mark.parametrize(
    ("kind", "known", "typed"),
    [
        *(("family", FAMILIES, name) for name in ("negbin", "nbinom2", "quasipoisson", "nbinomial", "multinomial")),
        *(("family", FAMILIES, name) for name in ("negative_binomial", "zipoisson", "exgaussian", "betabinomial")),
        ("family", ["negative_binomial"], "nbinom1"),
        *(("prior distribution", ["normal", "gamma"], name) for name in ("lognormal", "half_normal", "inv_gamma")),
        *(("function", ["sd", "sin", "cut", "log2", "log10"], name) for name in ("s", "asin", "cot", "log3", "log20")),
        ("link", ["logit", "cloglog"], "loglog"),
    ],
)
def test_no_hint_leads_to_another_model(kind, known, typed):
    assert "Did you mean" not in str(unknown(kind, typed, known))


@pytest.mark.parametrize("typed", ["negbin", "nbinom2", "Negative.Binomial", "negative_binomail"])
def test_another_name_for_the_same_model_gets_a_hint(typed):
    assert "Did you mean 'negative_binomial'" in str(unknown("family", typed, [*FAMILIES, "negative_binomial"]))
