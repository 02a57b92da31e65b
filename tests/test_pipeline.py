import json
import os
import signal
import subprocess
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

import stanglm
from stanglm.cli import main
from stanglm.executors import Workers
from tests.support import ROOT, quick_fit, simulated
from tests.waiting import DEADLINE, started, wait_until

DATA = simulated().assign(half=lambda data: np.where(data.a < 12, "../A", "b"))
STUDY = """
data = "data.csv"
engine = "stanli"
seed = 7

[models.small]
formula = "y ~ x + (1 | a)"
[models.slopes]
formula = "y ~ x + (w | a)"
priors = { cor = "lkj(2)" }
[models.binary]
formula = "yes ~ x + (1 | pair)"
[models.counts]
formula = "count ~ x + (1 | a)"
family = "poisson"
method = "ml"
[models.ml]
formula = "k | trials(n) ~ x + (1 | a)"
method = "ml"
by = "half"
[models.ml0]
formula = "k | trials(n) ~ (1 | a)"
method = "ml"
by = "half"

[comparisons.slopes]
models = ["small", "slopes"]
[comparisons.x]
models = ["ml0", "ml"]
[predictions.new]
model = "ml"
data = "new.csv"
kind = "response"
"""
TINY = 'data = "data.csv"\nmethod = "ml"\n[models.one]\nformula = "y ~ x + (1 | a)"\n'


def prepare(folder, study=STUDY):
    DATA.to_csv(folder / "data.csv", index=False)
    DATA[::25].to_csv(folder / "new.csv", index=False)
    (folder / "analysis.toml").write_text(study)
    return ["run", str(folder / "analysis.toml")]


def tables(folder):
    files = (folder / "analysis-results").rglob("*")
    return {file.relative_to(folder): file.read_bytes() for file in files if file.suffix in (".csv", ".tex", ".md")}


def finished(folder):
    return list((folder / "analysis-results/models").glob("*/report.html"))


#: The command line, held after its first fit is written until its standard input is closed.
PAUSING = """
import pathlib, sys
from stanglm.cli import main
from stanglm.pipeline import fitting

def pause(message):
    if message.startswith("Fitted"):
        pathlib.Path("paused").touch()
        sys.stdin.read()

fitting.notify = pause
sys.exit(main())
"""


@contextmanager
def paused_after_a_fit(folder, arguments):
    options = {"stdin": subprocess.PIPE, "cwd": folder, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    with started([*prepare(folder), *arguments], ("-c", PAUSING), **options) as process:
        wait_until((folder / "paused").exists, process)
        assert len(finished(folder)) == 1
        yield process


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial é")
    assert main([*prepare(folder), "--workers", "1"]) == 0
    return folder


STUDY_GROUP = pytest.mark.xdist_group("study")


@STUDY_GROUP
def test_a_study_gives_what_python_gives_and_then_is_up_to_date(serial, capsys):
    out = serial / "analysis-results"
    manifest = json.loads((out / "manifest.json").read_text())
    assert len(manifest["models"]) == len(finished(serial)) == 8
    assert manifest["models"]["small"]["settings"]["seed"] == 7
    assert len(manifest["models"]["small"]["data"]["sha256"]) == 64
    expected = quick_fit("y ~ x + (1 | a)", serial / "data.csv", seed=7)
    assert stanglm.load(out / "models/small").draws().equals(expected.draws())
    half = stanglm.fit_ml("k | trials(n) ~ x + (1 | a)", DATA[DATA.half == "b"])
    predicted, is_b = pd.read_csv(out / "predict-new.csv"), DATA[::25].half == "b"
    np.testing.assert_allclose(predicted.estimate[is_b.to_numpy()], half.predict(DATA[::25][is_b], "response").estimate)
    times = {file: file.stat().st_mtime_ns for file in out.rglob("*.*")}
    assert main(["run", str(serial / "analysis.toml")]) == 0
    assert "8 of 8 fits are up to date" in capsys.readouterr().err
    assert times == {file: file.stat().st_mtime_ns for file in out.rglob("*.*")}


@STUDY_GROUP
def test_local_processes_resume_after_a_kill_with_the_same_tables(serial, tmp_path, capsys):
    with paused_after_a_fit(tmp_path, ["--workers", "2"]) as process:
        os.killpg(process.pid, signal.SIGKILL)
    assert main(["run", str(tmp_path / "analysis.toml"), "--workers", "2"]) == 0
    assert "1 of 8 fits are up to date" in capsys.readouterr().err
    assert tables(tmp_path) == tables(serial)


@STUDY_GROUP
def test_a_dask_cluster_that_loses_a_worker_gives_the_same_tables(serial, tmp_path):
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        paused_after_a_fit(tmp_path, ["--scheduler", cluster.scheduler_address]) as process,
    ):
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        process.stdin.close()
        assert process.wait(DEADLINE) == 0
    assert tables(tmp_path) == tables(serial)


def test_the_whole_file_is_checked_first(tmp_path, capsys):
    study = (
        STUDY.replace("(w | a)", "(ww | a)")
        .replace('family = "p', 'famly = "p')
        .replace('"ml0", "ml"', '"ml0", "small"')
    )
    assert main(prepare(tmp_path, study.replace('"new.csv"', '"gone.csv"'))) == 2
    errors = capsys.readouterr().err
    for expected in (
        "[models.slopes]: There is no column 'ww'",
        "Did you mean 'family'",
        "[comparisons.x]",
        "gone.csv",
    ):
        assert expected in errors
    assert not (tmp_path / "analysis-results").exists()


def test_a_failing_model_costs_no_other_and_no_earlier_result(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CMDSTAN", "/nowhere")
    second = '[models.two]\nformula = "y ~ w + (1 | a)"\n'
    assert main([*prepare(tmp_path, TINY + second), "--workers", "1"]) == 0
    before = (tmp_path / "analysis-results/models/one/estimates.csv").read_bytes()
    assert (
        main(
            [
                *prepare(tmp_path, TINY + 'method = "bayes"\n' + second.replace("w", "f").replace("tfo", "two")),
                "--workers",
                "1",
            ]
        )
        == 1
    )
    assert "one failed" in capsys.readouterr().err
    assert [file.parent.name for file in finished(tmp_path)] == ["two"]
    assert (tmp_path / "analysis-results/superseded/one.1/estimates.csv").read_bytes() == before
    assert "fq" in (tmp_path / "analysis-results/table.md").read_text()


def square_or_die(number, cores):
    if number == 2:
        os._exit(1)
    return number**2


def test_a_job_that_kills_its_process_fails_alone():
    results = dict(Workers(2).run([partial(square_or_die, number) for number in range(5)]))
    assert isinstance(results.pop(2), stanglm.EngineError)
    assert results == {0: 0, 1: 1, 3: 9, 4: 16}


QUESTIONS = """
data = "data.csv"
method = "ml"
[models.one]
formula = "y ~ x + f + (1 | a)"
[models.split]
formula = "y ~ f + (1 | a)"
by = "half"
[anova.terms]
model = "one"
type = 2
[means.arms]
model = "one"
factor = "f"
at = { x = 1 }
contrast = "reference"
[means.halves]
model = "split"
factor = "f"
[check.one]
model = "one"
seed = 3
"""


def test_a_study_gives_the_answers_that_python_does(tmp_path):
    assert main([*prepare(tmp_path, QUESTIONS), "--workers", "1"]) == 0
    one = stanglm.load((out := tmp_path / "analysis-results") / "models/one")
    halves = [stanglm.fit_ml("y ~ f + (1 | a)", rows).marginal_means("f") for _, rows in DATA.groupby("half")]
    for stem, expected in {
        "anova-terms": one.anova(2),
        "means-arms": one.contrast("f", method="reference", at={"x": 1}),
        "means-halves": pd.concat(halves),
        "check-one": one.check(3),
    }.items():
        found = pd.read_csv(out / f"{stem}.csv")
        np.testing.assert_allclose(found.select_dtypes("number"), expected.select_dtypes("number"), rtol=1e-4)
    assert "ANOVA: terms" in (out / "report.html").read_text()


@pytest.mark.parametrize(
    ("old", "new"),
    [("type = 2", "type = 1"), ('factor = "f"', 'factor = "g"'), ('"reference"', '"first"'), ('"ml"', '"bayes"')],
)
def test_a_wrong_question_stops_a_study_before_any_fit(old, new, tmp_path, capsys):
    assert main(prepare(tmp_path, QUESTIONS.replace(old, new))) == 2
    assert "Nothing was fitted" in capsys.readouterr().err


def test_models_can_share_their_complete_rows(tmp_path, capsys):
    study = TINY + '[models.two]\nformula = "y ~ w + (1 | a)"\n[comparisons.both]\nmodels = ["one", "two"]\n'
    command, gappy = prepare(tmp_path, study), DATA.assign(x=DATA.x.mask(DATA.index < 5), w=DATA.w.mask(DATA.c == 0))
    gappy.assign(shift=np.nan).to_csv(tmp_path / "data.csv", index=False)
    assert main(command) == 2
    assert "common_rows" in capsys.readouterr().err
    (tmp_path / "analysis.toml").write_text("common_rows = true\n" + study)
    assert main([*command, "--workers", "1"]) == 0
    for name in ("one", "two"):
        fit = stanglm.load(tmp_path / "analysis-results/models" / name)
        assert fit.loglik == pytest.approx(stanglm.fit_ml(fit.formula, gappy.dropna()).loglik)
