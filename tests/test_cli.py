import io
import json
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import stanglm
from stanglm.cli import main
from tests.support import EVERYTHING, SLEEP, SLEEP_CSV, dataset, simulated

FIT = ["fit", str(SLEEP_CSV), SLEEP]
BAYES = [*FIT, "--engine", "stanli", "--seed", "1"]
ML = [*FIT, "--method", "ml"]


def names(folder):
    return {file.name for file in folder.iterdir() if file.name != ".stanglm.lock"}


def test_fit_prints_and_writes_what_python_gives(sleep_fb, tmp_path, capsys):
    out = tmp_path / "résultats 1"
    assert main([*BAYES, "--out", str(out)]) == 0
    assert capsys.readouterr().out == f"{sleep_fb}\n"
    np.testing.assert_allclose(pd.read_csv(out / "estimates.csv").estimate, sleep_fb.tidy(EVERYTHING).estimate)
    assert len(pd.read_csv(out / "eb.csv")) == 36
    assert (out / "model.stan").read_text() == sleep_fb.stan_code()
    assert json.loads((out / "data.json").read_text()) == sleep_fb.stan_data()
    manifest = json.loads((out / "manifest.json").read_text())
    assert manifest["settings"]["seed"] == 1
    assert {*manifest["files"], "manifest.json"} == names(out)


def test_code_prints_the_plain_program(sleep_fb, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SLEEP_CSV.read_bytes())))
    assert main(["code", "-", SLEEP]) == 0
    assert capsys.readouterr().out == sleep_fb.stan_code()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["fit", "missing.csv", SLEEP], 2, "Cannot read missing.csv: No such file"),
        (["fit", str(SLEEP_CSV), "Reaction ~ Day"], 2, "Did you mean 'Days'"),
        ([*BAYES, "--prior", "normal(0, 1)"], 2, "KEY=VALUE"),
        ([*BAYES, "--nagq", "3"], 2, "--nagq does not apply to --method bayes"),
        ([*ML, "--prior", "b=flat"], 2, "--prior does not apply"),
        ([*ML, "--out", str(SLEEP_CSV)], 2, "a file is in the way"),
        (FIT, 1, "Ways to get CmdStan"),
        ([*BAYES, "--draws", "20"], 3, "Do not rely"),
    ],
)
def test_exit_statuses(arguments, status, message, capsys, monkeypatch):
    monkeypatch.setenv("CMDSTAN", "/nowhere")
    assert main(arguments) == status
    captured = capsys.readouterr()
    assert message in captured.err
    assert bool(captured.out) == (status == 3)


def test_out_replaces_its_own_files_and_no_others(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    assert main([*BAYES, "--out", str(tmp_path)]) == 0
    assert main(["code", *FIT[1:], "--out", str(tmp_path)]) == 2
    assert main([*ML, "--out", str(tmp_path)]) == 0
    assert not {"model.stan", "data.json"} & names(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    (tmp_path / "estimates.csv").write_text("edited")
    assert main([*ML, "--out", str(tmp_path)]) == 2
    assert (tmp_path / "estimates.csv").read_text() == "edited"
    assert "'estimates.csv', which stanglm did not write" in capsys.readouterr().err


def test_a_full_disk_keeps_the_earlier_results(tmp_path, capsys, monkeypatch):
    assert main([*BAYES, "--out", str(tmp_path)]) == 0
    before = {name: (tmp_path / name).read_bytes() for name in names(tmp_path)}

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert main([*ML, "--out", str(tmp_path)]) == 1
    assert "No space left" in capsys.readouterr().err
    assert {name: (tmp_path / name).read_bytes() for name in names(tmp_path)} == before


def test_labels_stay_text_in_a_spreadsheet(tmp_path):
    data = dataset("sleepstudy")
    data.assign(Subject=data.Subject.map(lambda n: {308: "=1+1", 309: "@x", 310: "-5"}.get(n, n))).to_csv(
        tmp_path / "d.csv"
    )
    assert main(["fit", str(tmp_path / "d.csv"), SLEEP, "--method", "ml", "--out", str(tmp_path / "out")]) == 0
    assert {"'=1+1", "'@x", "-5"} < set(pd.read_csv(tmp_path / "out/eb.csv").level)


def test_the_commands_after_a_fit(sleep_ml, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sleep_ml.save("slopes.nc")
    sleep_ml.update("Reaction ~ Days + (1 | Subject)").save("intercepts.nc")
    (tmp_path / "new.csv").write_text("days;subject\n1,5;308\n;309\n")
    assert main(["predict", "slopes.nc", "new.csv"]) == 0
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert predicted.row.tolist() == [1, 2]
    np.testing.assert_allclose(
        predicted.estimate, [sleep_ml.predict({"Days": [1.5], "Subject": [308]}).estimate[0], np.nan]
    )
    assert main(["compare", "slopes.nc", "intercepts.nc"]) == 0
    assert "42.84" in capsys.readouterr().out
    assert main(["table", "slopes.nc", "intercepts.nc", "--format", "latex"]) == 0
    assert " & slopes & intercepts" in capsys.readouterr().out
    assert main(["report", "slopes.nc"]) == main(["report", "slopes.nc"]) == 0
    assert main(["report", "slopes.nc", "--out", "new.csv"]) == 2
    assert (tmp_path / "new.csv").read_text().startswith("days")


def test_a_folder_that_cannot_be_written_is_refused_before_the_fit(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.TemporaryFile", mock.Mock(side_effect=PermissionError(13, "Permission denied")))
    assert main(["fit", str(SLEEP_CSV), SLEEP, "--method", "ml", "--out", str(tmp_path / "out")]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert "Permission denied" in printed.err


def test_a_report_that_fails_does_not_cost_the_fit(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("stanglm.report.page.fit_page", mock.Mock(side_effect=MemoryError))
    assert main(["fit", str(SLEEP_CSV), SLEEP, "--method", "ml", "--out", str(tmp_path)]) == 0
    assert "The report was left out" in capsys.readouterr().err
    assert stanglm.load(tmp_path).nobs == 180


def test_a_prediction_file_keeps_the_inputs_columns_after_its_own(tmp_path, capsys):
    data = simulated()
    stanglm.fit_ml("n ~ x", data.assign(x=data.x.mask(data.index == 1)), "ordinal").save(
        fit := str(tmp_path / "fit.nc")
    )
    (tmp_path / "new.csv").write_text("id,x,estimate,note\n007,1.5,3,=1+1\n8,2,,b\n")
    assert main(["predict", fit, str(tmp_path / "new.csv")]) == 0
    header, *rows = (line.split(",") for line in capsys.readouterr().out.splitlines())
    assert header == [
        "row",
        "category",
        "estimate",
        "std_error",
        "conf_low",
        "conf_high",
        "response",
        "id",
        "x",
        "estimate_",
        "note",
    ]
    assert [row[-4:] for row in rows] == [["007", "1.5", "3", "'=1+1"]] * 5 + [["8", "2.0", "", "b"]] * 5
    assert main(["predict", fit, "--kind", "linear"]) == 0
    np.testing.assert_allclose(pd.read_csv(io.StringIO(capsys.readouterr().out)).x[:3], [data.x[0], np.nan, data.x[2]])
