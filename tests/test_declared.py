"""`coding`, `subset`, and arguments that do not exist."""

import numpy as np
import pandas as pd
import pytest

import stanglm
from stanglm import StanglmError
from stanglm.cli import main
from tests.support import model_of, simulated

DATA = simulated().assign(bmi=lambda d: d.w.mask(d.index % 5 == 0), site=lambda d: d.f.mask(d.index % 7 == 0))
FORMULA = "y ~ f + x + (1 | a)"


@pytest.mark.parametrize(
    ("subset", "expected"),
    [
        ("x >= 3 & !is.na(bmi)", (DATA.x >= 3) & DATA.bmi.notna()),
        ("!(bmi > 0)", DATA.bmi <= 0),
        ("bmi > 0 | x > 3", (DATA.bmi > 0) | (DATA.x > 3)),
        ("!(bmi > 0 & x > 3)", (DATA.bmi <= 0) | (DATA.x <= 3)),
        ("!(bmi > 0 | x > 3)", (DATA.bmi <= 0) & (DATA.x <= 3)),
        ("site != 'p'", DATA.site.isin(["q", "r"])),
        ("!site %in% c('p', 'q')", ~DATA.site.isin(["p", "q"])),
        ("is.na(site) | c %in% 1:3", DATA.site.isna() | DATA.c.between(1, 3)),
        ("abs(bmi - mean(bmi, na.rm = TRUE)) < 1", (DATA.bmi - DATA.bmi.mean()).abs() < 1),
        ("complete.cases(bmi, site)", DATA.bmi.notna() & DATA.site.notna()),
        ("ifelse(bmi > 0, x > 3, TRUE)", (DATA.bmi <= 0) | ((DATA.bmi > 0) & (DATA.x > 3))),
        ("ave(x, a) > 3", DATA.groupby("a").x.transform("mean") > 3),
        ("yes", DATA.yes == 1),
    ],
)
def test_subset_treats_missing_values_as_r_does(subset, expected):
    for table in (DATA, DATA.convert_dtypes()):
        model = model_of(FORMULA, table, subset=subset)
        assert model.is_used.tolist() == expected.tolist()
        assert (model.excluded_rows, model.dropped_rows) == ((~expected).sum(), 0)


def test_subset_and_coding_survive_saving_and_updating(tmp_path):
    gaps = DATA.assign(x=DATA.x.mask(DATA.index < 3))
    declared = {"subset": "!is.na(bmi)", "coding": {"f": "sum", "c": "poly"}}
    fit = stanglm.fit_ml(FORMULA, gaps, **declared)
    fit.save(tmp_path / "fit.nc")
    loaded = stanglm.load(tmp_path / "fit.nc")
    for same in (fit, loaded):
        assert "190 (48 left out by the subset !is.na(bmi); 2 dropped for missing values)" in repr(same)
        for again in (same.update(reml=True), same.update(data=gaps)):
            pd.testing.assert_frame_equal(again.fixef(), fit.fixef())
    assert list(fit.fixef().index) == ["(Intercept)", "f1", "f2", "x"]
    assert fit.update(subset=None).nobs == 237
    with pytest.raises(StanglmError, match="give the data again"):
        loaded.update(subset=None)


def test_the_cache_tells_codings_apart(tmp_path):
    first, second = (stanglm.fit_ml(FORMULA, DATA, coding=name, cache=tmp_path) for name in ("sum", "helmert"))
    assert first.loglik != second.loglik


@pytest.mark.parametrize(
    ("matrix", "names"),
    [
        (np.array([[-1, 1], [0, -2], [1, 1]]), ("f1", "f2")),
        ({"up": [-1, 0, 1], "bend": [1, -2, 1]}, ("fup", "fbend")),
        (pd.DataFrame({"up": [1, -1, 0], "bend": [1, 1, -2]}, index=list("rpq")), ("fup", "fbend")),
        ([-1, 0, 1], ("f1",)),
    ],
)
def test_a_matrix_codes_fixed_and_varying_columns(matrix, names):
    model = model_of("y ~ f + (f | a)", DATA, coding={"f": matrix})
    again = model_of(model.spec.formula, DATA, **model.spec.arguments)
    assert again.spec == model.spec
    assert again.fixed.names[1:] == again.groups[0].columns[1:] == names
    assert again.X[:, 1].tolist() == DATA.f.map({"p": -1, "q": 0, "r": 1}).tolist()


@pytest.mark.parametrize(("term", "key"), [("n", "n"), ("factor(n)", "n"), ("factor(n)", "factor(n)")])
def test_coding_names_a_column_or_a_term(term, key):
    assert model_of(f"y ~ {term}", DATA, coding={key: "poly"}).fixed.names[1] == f"{term}.L"


def test_the_command_line_and_studies_take_both(tmp_path):
    DATA.to_csv(path := tmp_path / "rows.csv", index=False)
    expected = stanglm.fit_ml(FORMULA, path, subset="bmi > -1", coding={"f": [[-1], [0], [1]]})
    options = ["--method", "ml", "--subset", "bmi > -1", "--coding", "f=[[-1], [0], [1]]"]
    assert main(["fit", str(path), FORMULA, *options, "--out", str(tmp_path / "one")]) == 0
    (study := tmp_path / "study.toml").write_text(
        'data = "rows.csv"\nmethod = "ml"\nsubset = "bmi > -1"\n'
        f'[models.m]\nformula = "{FORMULA}"\ncoding.f = [-1, 0, 1]'
    )
    assert main(["run", str(study), "--workers", "1"]) == 0
    assert expected.nobs == (DATA.bmi > -1).sum()
    for folder in ("one", "study-results/models/m"):
        pd.testing.assert_frame_equal(stanglm.load(tmp_path / folder).fixef(), expected.fixef())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"subset": DATA.x > 3}, "condition in text"),
        ({"subset": "x"}, "true or false"),
        ({"subset": "f"}, "true or false"),
        ({"subset": "x = 3"}, "write =="),
        ({"subset": "x > 100"}, "None of the 240 rows meets"),
        ({"subset": "age > 3"}, "no column 'age'"),
        ({"coding": "effects"}, "no coding 'effects'"),
        ({"coding": {"ff": "sum"}}, "no column 'ff'"),
        ({"coding": {"f": [1, -1]}}, "a row for each of its levels"),
        ({"coding": {"f": np.eye(3)}}, "at most 2 columns"),
        ({"coding": {"f": 3}}, "matrix of numbers"),
        ({"weights": DATA.n}, r"y \| weights\(w\).*y \| precision\(w\).*y \| se\(s\)"),
        ({"offset": DATA.n}, r"offset\(log"),
        ({"contrasts": {}}, "coding="),
        ({"iter": 100}, "draws="),
        ({"prior": "normal(0, 1)"}, "priors="),
        ({"REML": False}, "reml"),
        ({"nAGQ": 1}, "nagq"),
        ({"unknown": 1}, "no argument 'unknown'"),
    ],
)
def test_a_wrong_argument_says_what_to_write(arguments, message):
    for fitter in (stanglm.fit, stanglm.fit_ml):
        with pytest.raises(StanglmError, match=message):
            fitter(FORMULA, DATA, **arguments)
    with pytest.raises(StanglmError, match=message):
        stanglm.fit_ml(FORMULA, DATA).update(**arguments)
