import csv
import gzip
import io

import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stanglm
from stanglm import StanglmError
from tests.support import EVERYTHING, GU1, ROOT, SLEEP, dataset

FAULTS = ROOT / "tests/data/faults"
MODELS = {
    "guImmun": GU1 + " + pcInd81",
    "UCBadmit": "cbind(admit, reject) ~ applicant.gender + (1 | dept)",
    "sleepstudy": SLEEP,
}


def text(data, **options):
    return data.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def r_style(data, **options):
    return text(data.set_axis(data.index + 1), index=True, quoting=csv.QUOTE_NONNUMERIC, **options)


TEXTS = {
    "semicolons": lambda data: text(data, sep=";", decimal=","),
    "tabs": lambda data: text(data, sep="\t"),
    "tabs and commas": lambda data: text(data, sep="\t", decimal=","),
    "crlf": lambda data: text(data, lineterminator="\r\n"),
    "cr": lambda data: text(data, lineterminator="\r"),
    "title": lambda data: "Études, 2024\nsecond line\n\n" + text(data),
    "padded title": lambda data: "Results" + "," * (data.shape[1] - 1) + "\n" + text(data),
    "note beneath": lambda data: text(data) + "\nSource: the survey of 2024\n",
    "empty rows": lambda data: text(data).replace("\n", "\n\n" + "," * (data.shape[1] - 1) + "\n", 3),
    "row names": r_style,
    "write.table": lambda data: r_style(data, sep=" ", index_label=False),
    "spaces": lambda data: text(data).replace(",", " , "),
    "trailing separators": lambda data: text(data).replace("\n", ",\n"),
    "upper case": lambda data: text(data.rename(columns=str.upper)),
}
BYTES = {name: lambda data, form=form: form(data).encode() for name, form in TEXTS.items()}
BYTES |= {name: lambda data, name=name: TEXTS["title"](data).encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")}
WRITERS = {
    f"{name}.csv": lambda data, path, form=form: path.write_bytes(form(data)) for name, form in BYTES.items()
} | {
    "a.csv.gz": lambda data, path: path.write_bytes(gzip.compress(text(data).encode())),
    "a.xlsx": lambda data, path: data.to_excel(path, index=False, startrow=2),
    "a.parquet": lambda data, path: data.to_parquet(path),
    "a.dta": lambda data, path: data.to_stata(path, write_index=False, version=118),
    "a.sav": lambda data, path: pyreadstat.write_sav(data, path),
}


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("name", MODELS)
def test_a_file_as_people_save_it_gives_the_clean_fit(name, form, tmp_path):
    data, formula = dataset(name), MODELS[name]
    if form == "a.dta":  # Stata allows no dot in a name
        data, formula = data.rename(columns={"applicant.gender": "gender"}), formula.replace("applicant.", "")
    WRITERS[form](data, tmp_path / form)
    expected = stanglm.fit_ml(formula, data, nagq=1).tidy(EVERYTHING)
    pd.testing.assert_frame_equal(stanglm.fit_ml(formula, tmp_path / form, nagq=1).tidy(EVERYTHING), expected)


def read(tmp_path, content, **options):
    (tmp_path / "table.csv").write_text(content)
    table = stanglm.read_table(tmp_path / "table.csv", **options)
    return table.astype(object).where(table.notna(), None).to_dict("list")


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a,b\n01,3+\n23,None\n", {}, {"a": ["01", "23"], "b": ["3+", "None"]}),
        ("a,b\n1,NA\n.,x\n,y\n4,\nNA,z\n", {}, {"a": [1, None, None, 4, None], "b": [None, "x", "y", None, "z"]}),
        ('a,b\n"1,234.5",1\n"12,345",2\n', {}, {"a": [1234.5, 12345], "b": [1, 2]}),
        ('a,b\n"1,234",1.5\n12,2\n', {}, {"a": [1234, 12], "b": [1.5, 2]}),
        ("a;b\n1.234;1,5\n1 000;2\n", {}, {"a": [1234, 1000], "b": [1.5, 2]}),
        ("a;b\n1.234;1\n2.500;2\n", {"decimal": "."}, {"a": [1.234, 2.5], "b": [1, 2]}),
        ("a,b\nNA,1\nUS,2\nFR,3\n", {"missing": ""}, {"a": ["NA", "US", "FR"], "b": [1, 2, 3]}),
        ("a,b\n-99,1\n2,2\n", {"missing": "-99"}, {"a": [None, 2], "b": [1, 2]}),
        ("a,b\n-99,1\n2,2\n", {"missing": -99.0}, {"a": [None, 2], "b": [1, 2]}),
        (
            "a,b,c\n1700000000000000001,,1\n2,NA,Infinity\n",
            {},
            {"a": [1700000000000000001, 2], "b": [None] * 2, "c": [1, float("inf")]},
        ),
        ("g,y\n1.1,1\n1.10,2\n", {"formula": "y ~ (1 | g)"}, {"g": ["1.1", "1.10"], "y": [1, 2]}),
        ("a,b\n9007199254740993,1\n,2\n9007199254740992,3\n", {}, {"a": [2**53 + 1, None, 2**53], "b": [1, 2, 3]}),
        ("a,b\r\n1,x\r\n2,y\r 3,z\n4,\r\n", {}, {"a": [1, 2, 3, 4], "b": ["x", "y", "z", None]}),
        (
            "t,g\n2020-01-01 07:00,1\n2020-01-01 08:00, 01\n",
            {},
            {"t": ["2020-01-01 07:00", "2020-01-01 08:00"], "g": ["1", "01"]},
        ),
        ("a,b\n" + "1,x\n" * 300 + "2,x\xa0\n", {}, {"a": [1] * 300 + [2], "b": ["x"] * 301}),
        ("a,b\n" + "1,x\n" * 300 + "2,NA\n3,.\n", {}, {"a": [1] * 300 + [2, 3], "b": ["x"] * 300 + [None] * 2}),
        ("g,y\n1,1.5\n2,2\nTotal,3.5\n\nSource: a survey\n", {}, {"g": [1, 2], "y": [1.5, 2]}),
        ("g,y\nverbal,1\nspatial,2\ntotal,5\n", {}, {"g": ["verbal", "spatial", "total"], "y": [1, 2, 5]}),
        ("a;b\n1\xa0687,5;12\u202f000\n940,25;1\u2009500\n", {}, {"a": [1687.5, 940.25], "b": [12000, 1500]}),
        ("a\nTRUE\nfalse\n", {}, {"a": [True, False]}),
        ("a,b\n" + "1,1\n" * 300 + "007,2\n", {}, {"a": ["1"] * 300 + ["007"], "b": [1] * 300 + [2]}),
    ],
)
def test_cells(tmp_path, content, options, expected):
    assert read(tmp_path, content, **options) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n"1,234",1\n"2,500",2\n', "decimal mark or a thousands separator"),
        ("a;b\n1.234;1\n2.500;2\n", "--decimal"),
        ("a,b\nNA,1\nUS,2\nFR,3\n", "--missing"),
        ("a,b,c\n1,2,3\n1,2,3\n4,5\n6,7,8\n", "line 4 has 2 fields"),
        ("a,b,c\n1,2,3\n1,2,3\n4,5,5,5\n6,7,8\n", "line 4 has 4 fields"),
        ('a,b,c\n1,x,3\n1,"x,y",3\n4,5\n6,z,8\n', "line 4 has 2 fields"),
        ("a\tb\n1\t2\t\n3\t4\n5\t6\t7\n8\t9\n", "line 4 has 3 fields"),
        ("a,b\n", "no header row with data"),
        ("", "no header row"),
        ("a\0,\0b\0", "not a text table"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, content, message):
    with pytest.raises(StanglmError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("formula", [None, "s ~ k + (1 | id)"])
@pytest.mark.parametrize("name", ["mixed_whitespace.txt", "trailing_tabs.txt"])
def test_untidy_white_space(name, formula):
    table = stanglm.read_table(FAULTS / name, formula=formula)
    assert list(table) == ["id", "k", "s", "b"]
    rows = [line.split() for line in (FAULTS / name).read_text().splitlines() if line.strip()][1:]
    assert len(rows) == 24
    assert table.to_numpy().tolist() == [list(map(int, row)) for row in rows]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a\tb\n1\tx y\t\t\n2\t\n3\tz\t\n", {"a": [1, 2, 3], "b": ["x y", None, "z"]}),
        ("a\tb\n1\tx y\n2\tz\t\t\t\n", {"a": [1, 2], "b": ["x y", "z"]}),
        ("a\tb\t\t\t\n1\t\n2\tx y\n", {"a": [1, 2], "b": [None, "x y"]}),
        ("a\tb\nr1\t1\t\nr2\t2\t3\n", {"a": [1, 2], "b": [None, 3]}),
        ("a,b,,,\n1,2\n3,4\n5,6,,,\n", {"a": [1, 3, 5], "b": [2, 4, 6]}),
        ("a b\n1\t2\n3 4 \n5 \t 6\n", {"a": [1, 3, 5], "b": [2, 4, 6]}),
        ("a\t\tb\n1\t2\n3\t4\n", {"a": [1, 3], "b": [2, 4]}),
        ("  a   b\n  1   2  \n 30   4\n 5 6\n", {"a": [1, 30, 5], "b": [2, 4, 6]}),
        ("Three word title\na\tb\tc\n1\t2\t3\n", {"a": [1], "b": [2], "c": [3]}),
        ("first name\tage\nAnn Lee\t3\nBo Yi\t4\n", {"first name": ["Ann Lee", "Bo Yi"], "age": [3, 4]}),
    ],
)
def test_tabs_and_spaces(tmp_path, content, expected):
    assert read(tmp_path, content) == expected


def test_labels_stay_labels_where_a_long_stretch_looks_like_numbers(tmp_path):
    table = read(tmp_path, "a,b\n" + "7p,1\n" * 300 + "01,2\n" * 700_000)
    assert set(table["a"]) == {"7p", "01"}


def test_a_stray_value_names_its_row(tmp_path):
    data = dataset("sleepstudy").astype({"Days": object})
    data.loc[41, "Days"] = "<5"
    data.to_csv(tmp_path / "d.csv", index=False)
    with pytest.raises(StanglmError, match="'Days' has numbers, but data row 42 holds '<5'"):
        stanglm.fit_ml(SLEEP, tmp_path / "d.csv")


def test_a_spreadsheet_error_is_not_a_group(tmp_path):
    data = dataset("sleepstudy").astype({"Subject": object})
    data.loc[[6, 90], "Subject"] = "#REF!"
    data.to_csv(tmp_path / "d.csv", index=False)
    with pytest.raises(StanglmError, match="'Subject' holds the spreadsheet error #REF! in data row 7"):
        stanglm.fit_ml(SLEEP, tmp_path / "d.csv")


def test_an_error_cell_of_a_workbook_is_refused_and_only_its_na_is_missing(tmp_path):
    def saved(column, error):
        data = dataset("sleepstudy").astype({column: object})
        data.loc[6, column] = error
        data.to_excel(path := tmp_path / "a.xlsx", index=False)
        assert openpyxl.load_workbook(path).active.cell(8, list(data).index(column) + 1).data_type == "e"
        return path

    for column, error in [("Subject", "#REF!"), ("Days", "#DIV/0!"), ("Reaction", "#VALUE!")]:
        with pytest.raises(StanglmError, match=f"'{column}'.*{error}"):
            stanglm.fit_ml(SLEEP, saved(column, error))
    assert stanglm.fit_ml(SLEEP, saved("Days", "#N/A")).nobs == 179


def test_a_measurement_with_a_value_label_is_not_a_factor(tmp_path):
    data = dataset("sleepstudy")
    data.loc[3, "Days"] = 99
    data.to_stata(path := tmp_path / "a.dta", write_index=False, value_labels={"Days": {99: "refused"}})
    with pytest.raises(StanglmError, match="data row 4 holds 'refused'"):
        stanglm.fit_ml(SLEEP, path)
    assert (
        stanglm.fit_ml(SLEEP, stanglm.read_table(path, missing="refused")).loglik
        == stanglm.fit_ml(SLEEP, data.drop(3)).loglik
    )


def test_a_workbook_needs_its_sheet_named_only_if_the_formula_does_not_tell(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"about": ["notes"]}).to_excel(book, sheet_name="Notes", index=False)
        dataset("sleepstudy").to_excel(book, sheet_name="Data", index=False)
    assert stanglm.fit_ml(SLEEP, path).nobs == len(stanglm.read_table(path, sheet="Data")) == 180
    with pytest.raises(StanglmError, match="--sheet"):
        stanglm.read_table(path)


LABELS = st.text('abé ,;"\n-', max_size=6).map(lambda middle: f"x{middle}x")


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.floats(-1e6, 1e6) | st.none(), st.integers(-(10**12), 10**12), LABELS), min_size=1, max_size=12
    ),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), (";", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["", "NA", "."]),
    st.sampled_from(["", "A title\n\n"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_table_survives_being_saved(tmp_path_factory, rows, marks, encoding, absent, title, end):
    data = pd.DataFrame([(0.25, 1, "first"), *rows], columns=["value", "count", "label"]).astype({"value": float})
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(
        (title + text(data, sep=marks[0], decimal=marks[1], na_rep=absent, lineterminator=end)).encode(encoding)
    )
    pd.testing.assert_frame_equal(stanglm.read_table(path), data, rtol=1e-12, atol=1e-15)


@settings(max_examples=300)
@given(st.text('ab1.,;"\n \t0', max_size=30))
def test_any_text_gives_a_table_or_our_error(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "noise.csv").write_text(content)
    try:
        table = stanglm.read_table(path)
    except StanglmError as error:
        assert "noise.csv" in str(error)
    else:
        assert len(table) <= len(io.StringIO(content).readlines())
        assert list(table.index) == list(range(len(table)))
