"""Stata and SPSS files give the fit of the numbers behind their labels."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import stanglm
from stanglm import StanglmError
from tests.support import ROOT

FAULTS = ROOT / "tests/data/faults"
CODES = pd.read_csv(FAULTS / "codes.csv")


@pytest.fixture(params=["dta", "sav"])
def kind(request):
    return request.param


@pytest.fixture
def saved(kind, tmp_path):
    def save(data, **labels):
        path = tmp_path / f"a.{kind}"
        if kind == "sav":
            pyreadstat.write_sav(data, path, variable_value_labels=labels)
        else:
            data.to_stata(path, write_index=False, value_labels=labels, version=118)
        return path

    return save


def estimates(formula, data):
    return stanglm.fit_ml(formula, data).fixef().estimate


def with_code(column, code, rows=slice(0, 20)):
    data = CODES.copy()
    data.loc[rows, column] = code
    return data


def test_levels_are_in_the_order_of_their_codes(kind):
    table = stanglm.read_table(FAULTS / f"labelled_arm.{kind}")
    assert json.dumps(table.attrs) == '{"codes": {"arm": {"placebo": 0, "drug": 1}}}'
    assert estimates("y ~ arm + (1 | g)", table)["armdrug"] == pytest.approx(0.5805, abs=5e-5)
    np.testing.assert_allclose(estimates("arm ~ y + (1 | g)", table), estimates("arm ~ y + (1 | g)", CODES))


def test_a_partly_labelled_column_stays_numbers(kind):
    for column, slope in [("age", 0.042324), ("ses", 0.330703)]:
        fitted = estimates(f"y ~ {column} + (1 | g)", FAULTS / f"labelled_age_ses.{kind}")
        assert fitted[column] == pytest.approx(slope, abs=1e-6)
    rating = estimates("rating ~ arm + (1 | g)", FAULTS / f"labelled_rating.{kind}")
    np.testing.assert_allclose(rating, [2.75, 0.48333], atol=1e-5)


@pytest.mark.parametrize(
    ("column", "code", "label"),
    [
        ("age", 99, "refused"),
        ("age", 999, "keine Angabe"),
        ("age", -1, "?"),
        ("ses", 9, "ns"),
        ("ses", 7, "Don't know"),
        ("age", 5000, "other"),
    ],
)
def test_a_code_for_no_answer_is_refused_until_it_is_declared(column, code, label, saved):
    path, formula = saved(with_code(column, code), **{column: {code: label}}), f"y ~ {column} + (1 | g)"
    for data in (path, stanglm.read_table(path)):
        with pytest.raises(StanglmError, match=f"missing={code}"):
            stanglm.fit_ml(formula, data)
    # A label marks its own column's code, and a number marks that value in any column.
    for marker, rows in [(label, CODES[21:]), *[(m, CODES[21:].replace(code, np.nan)) for m in (code, str(code))]]:
        declared = stanglm.read_table(path, missing=marker)
        np.testing.assert_allclose(estimates(formula, declared), estimates(formula, rows))
    kept = estimates(formula, stanglm.read_table(path, missing=""))
    np.testing.assert_allclose(kept, estimates(formula, with_code(column, code)))
    assert stanglm.fit_ml("y ~ arm + (1 | g)", path).nobs == len(CODES)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (range(-3, 4), {-3: "against", 3: "for"}),
        (range(-1, 2), {-1: "against", 1: "for"}),
        ([1, 2, 3, 5, 7, 9], {1: "low", 9: "high"}),
        ([0, 1000, 1010, 1020, 1030], {0: "none"}),
        ([0, 40, 50, 70, 100], {0: "worst", 100: "best"}),
    ],
)
def test_the_ends_of_a_scale_are_values(values, labels, saved):
    table = stanglm.read_table(saved(pd.DataFrame({"x": list(values)}), x=labels))
    assert table.x.tolist() == list(values)


def test_a_factors_code_for_no_answer_is_a_level_but_no_number(saved):
    labels = {code: f"class {code}" for code in range(1, 7)} | {99: "refused"}
    path = saved(with_code("ses", 99), ses=labels)
    assert estimates("y ~ ses + (1 | g)", path).index[-1] == "sesrefused"
    with pytest.raises(StanglmError, match="missing=99"):
        stanglm.fit_ml("y ~ as.numeric(ses) + (1 | g)", path)
    assert list(stanglm.read_table(path, missing=99).attrs["codes"]["ses"].values()) == [1, 2, 3, 4, 5, 6]


def test_a_code_that_spss_declares_missing_is_missing(tmp_path):
    declared = {"variable_value_labels": {"age": {99: "refused"}}, "missing_ranges": {"age": [99]}}
    pyreadstat.write_sav(with_code("age", 99), tmp_path / "a.sav", **declared)
    formula = "y ~ age + (1 | g)"
    np.testing.assert_allclose(estimates(formula, tmp_path / "a.sav"), estimates(formula, CODES[21:]))


def test_codes_that_share_a_label_stay_apart(saved):
    table = stanglm.read_table(saved(pd.DataFrame({"x": [3, 1, 2]}), x={1: "own", 2: "other", 3: "other", 4: "own"}))
    assert table.x.tolist() == ["other (3)", "own", "other (2)"]
    assert table.attrs["codes"] == {"x": {"own": 1, "other (2)": 2, "other (3)": 3}}


def test_labelled_text_in_spss(tmp_path):
    labels = {"sex": {"f": "woman", "m": "man"}}
    pyreadstat.write_sav(pd.DataFrame({"sex": ["m", "", "f"]}), tmp_path / "a.sav", variable_value_labels=labels)
    sex = stanglm.read_table(tmp_path / "a.sav").sex
    assert (list(sex.cat.categories), sex.cat.codes.tolist()) == (["woman", "man"], [1, -1, 0])
