"""One label written in two ways, in the rows fitted and in new ones."""

import datetime
import string
import unicodedata

import numpy as np
import pandas as pd
import pytest

import stanglm
from stanglm import StanglmError
from stanglm.model.spellings import near_duplicates
from tests.support import ROOT, simulated

DAYS = ROOT / "tests/data/faults/date_groups.xlsx"
DATA = simulated().assign(g=lambda data: "Hôpital " + data.a.astype(str))
FORMULA = "y ~ x + (1 | g)"


def decomposed(label):
    return unicodedata.normalize("NFD", label)


def respelt(change):
    return DATA.assign(g=DATA.g.where(DATA.index < 200, DATA.g.map(change)))


def predicted(fit, **columns):
    return fit.predict({"x": [1]} | {name: [value] for name, value in columns.items()}).estimate[0]


SLIPS = [
    str.upper,
    "{}.".format,
    "{} ".format,
    lambda label: label.replace("H", "\uff28"),
    lambda label: label.replace(" ", "\xa0"),
    lambda label: label.replace(" ", "  "),
    lambda label: f"\u200b{label}",
]


@pytest.mark.parametrize("change", SLIPS)
@pytest.mark.parametrize("formula", [FORMULA, "y ~ g + (1 | c)", "y ~ x + (1 | c:g)"])
def test_near_duplicates_are_refused_in_any_factor(formula, change):
    with pytest.raises(StanglmError, match=r"'Hôpital 0' and '.*; and 21 more.*factors=\['g'\]"):
        stanglm.fit_ml(formula, respelt(change))


@pytest.mark.parametrize(
    ("formula", "declared"),
    [(FORMULA, {"factors": ["g"]}), (FORMULA, {"reference": {"g": "Hôpital 1"}}), ("y ~ x + (1 | factor(g))", {})],
)
def test_declaring_the_factor_says_that_they_are_meant(formula, declared):
    fit = stanglm.fit_ml(formula, respelt(str.upper), **declared)
    assert fit.tidy("ran_vals").level.nunique() == 48
    assert predicted(fit, g="HÔPITAL 3") != predicted(fit, g="Hôpital 3")
    assert predicted(fit, g="Hôpital 3.") == pytest.approx(predicted(fit, g="elsewhere"))


@pytest.mark.parametrize(
    "labels",
    [
        ["1.1", "11", "1.10", "1-1", "1 1"],
        ["AA", "Aa", "aa"],
        ["AaBb", "AABB", "aabb", "A/a", "a/a"],
        list(string.ascii_letters),
        ["A:a", "A:b", "B:a"],
        ["A+", "A-", "A", "e", "é"],
    ],
)
def test_labels_that_truly_differ(labels):
    assert near_duplicates(labels, [10] * len(labels)) == []


def test_a_letter_in_the_wrong_case():
    assert near_duplicates(["M", "F", "m"], [10, 10, 10]) == [["M", "m"]]
    assert near_duplicates(["A", "B", "C", "b"], [30, 28, 30, 2]) == [["B", "b"]]


def test_random_ids_may_differ_only_in_case():
    letters = np.random.default_rng(0).choice(list(string.ascii_letters + string.digits), (20_000, 4))
    ids = list(dict.fromkeys(map("".join, letters)))
    assert len({label.lower() for label in ids}) < len(ids)
    assert near_duplicates(ids, [1] * len(ids)) == []


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_an_accent_stored_in_two_ways_is_one_label(dtype):
    expected = stanglm.fit_ml(FORMULA, DATA)
    data = respelt(decomposed).astype({"g": dtype})
    fit = stanglm.fit_ml(FORMULA, data)
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-8)
    np.testing.assert_allclose(fit.predict(data).estimate, expected.predict().estimate)
    assert data.g.nunique() == 48


def test_a_named_label_matches_however_its_accent_is_stored():
    data, label = DATA.assign(g=DATA.g.map(decomposed)), decomposed("Hôpital 3")
    assert "gHôpital 3" not in stanglm.fit_ml("y ~ g + (1 | c)", data, reference={"g": label}).fixef().index
    assert stanglm.fit_ml(f'y ~ I(g == "{label}") + (1 | c)', data).model_matrix().iloc[:, 1].sum() == 10


@pytest.mark.parametrize("change", [decomposed, *SLIPS])
def test_a_new_row_finds_its_group(change):
    fit = stanglm.fit_ml(FORMULA, DATA)
    assert predicted(fit, g=change("Hôpital 3")) == predicted(fit, g="Hôpital 3") != predicted(fit, g="elsewhere")


@pytest.mark.parametrize("change", [decomposed, str.upper])
def test_a_fit_from_before_these_checks_keeps_its_own_labels(change, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("stanglm.fitting.tasks.checked_model", stanglm.model.building.build_model)
        (fit := stanglm.fit_ml(FORMULA, respelt(change))).save(tmp_path / "fit.nc")
    loaded = stanglm.load(tmp_path / "fit.nc")
    assert loaded.tidy("ran_vals").level.nunique() == 48
    np.testing.assert_allclose(loaded.predict(respelt(change)).estimate, fit.predict().estimate)


WAYS = {
    "timestamps": lambda days: days,
    "dates": lambda days: days.dt.date,
    "text": lambda days: days.dt.strftime("%Y-%m-%d"),
    "zoned": lambda days: days.dt.tz_localize("Asia/Tokyo"),
}


@pytest.mark.parametrize("way", ["workbook", *WAYS])
def test_a_day_is_the_same_however_it_comes(way, tmp_path):
    table = pd.read_excel(DAYS, engine="openpyxl")
    fit = stanglm.fit_ml("y ~ x + (1 | day)", DAYS if way == "workbook" else table.assign(day=WAYS[way](table.day)))
    fit.save(tmp_path / "fit.nc")
    days = ["2020-01-02", "2020/1/2", "2020-01-02T00:00", datetime.date(2020, 1, 2), pd.Timestamp("2020-01-02")]
    for model in (fit, stanglm.load(tmp_path / "fit.nc")):
        assert [predicted(model, day=day) for day in days] == pytest.approx([12.1428] * 5, abs=5e-5)
    assert predicted(fit, day="2031-01-01") == predicted(fit, day="another") == pytest.approx(10.80, abs=5e-3)
    for unclear in ("02/01/2020", "2 Jan 2020", 43832):
        with pytest.raises(StanglmError, match="fitted to dates"):
            predicted(fit, day=unclear)


def test_a_date_is_not_guessed_among_days_written_day_first():
    table = pd.read_excel(DAYS, engine="openpyxl")
    fit = stanglm.fit_ml("y ~ x + (1 | day)", table.assign(day=table.day.dt.strftime("%d/%m/%Y")))
    with pytest.raises(StanglmError, match="dates written like '01/01/2020'"):
        predicted(fit, day=pd.Timestamp("2020-01-02"))
