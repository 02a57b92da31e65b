"""stanglm as it is installed. The slow tests make environments of their own."""

import io
import os
import subprocess
import sys
import tomllib

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement

import stanglm
from tests.support import ROOT, SLEEP, SLEEP_CSV

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MAIN_JOB = ["fit", SLEEP_CSV, SLEEP, "--seed", "1", "--out", "out"]
#: Without it, a child could import the checkout in place of the installed copy.
OUTSIDE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **{"env": OUTSIDE, **options}).stdout


def pip(python, *arguments):
    return run(python, "-m", "pip", *arguments)


def new_python(folder):
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin/python"


def wheel_in(folder):
    pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel


def lowest_versions():
    """Of all that a user can install. The tools of development stay at their newest."""
    extras = [lines for name, lines in PROJECT["optional-dependencies"].items() if name not in ("dev", "docs")]
    needed = [Requirement(line) for lines in (PROJECT["dependencies"], *extras) for line in lines]
    return {each.name: bound.version for each in needed for bound in each.specifier if bound.operator == ">="}


@pytest.mark.parametrize(("system", "machine"), [("win32", "AMD64"), ("linux", "x86_64"), ("darwin", "arm64")])
def test_each_system_is_given_what_its_default_engine_needs(system, machine):
    markers = {"sys_platform": system, "platform_machine": machine}
    requirements = map(Requirement, PROJECT["dependencies"])
    names = {each.name for each in requirements if not each.marker or each.marker.evaluate(markers)}
    assert names & {"stanli", "py-rattler"} == {"stanli" if system == "win32" else "py-rattler"}


@pytest.mark.xdist_group("one Gaussian level")
def test_an_installed_copy_runs_outside_the_checkout(tmp_path):
    pip(sys.executable, "install", "--no-deps", "--target", tmp_path / "site", wheel_in(tmp_path))
    options = {"cwd": tmp_path, "env": OUTSIDE | {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in run(sys.executable, "-c", "import stanglm; print(stanglm.__file__)", **options)
    run(tmp_path / "site/bin/stanglm", *MAIN_JOB, **options)
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment_gets_all_it_needs_and_saved_fits_pass_both_ways(source, sleep_fb, tmp_path):
    python = new_python(tmp_path / "python")
    pip(python, "install", "--no-compile", wheel_in(tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}")
    command = python.with_name("stanglm")
    assert "Checks passed" in run(command, *MAIN_JOB, cwd=tmp_path)
    assert (tmp_path / "out/report.html").exists()
    sleep_fb.save(tmp_path / "ours.nc")
    for saved in ("out", "ours.nc"):
        theirs = pd.read_csv(io.StringIO(run(command, "predict", saved, cwd=tmp_path)))
        np.testing.assert_allclose(theirs.estimate, stanglm.load(tmp_path / saved).predict().estimate)


@pytest.mark.slow
def test_the_suite_passes_at_the_lowest_versions(tmp_path):
    python = new_python(tmp_path / "python")
    pins = [f"{name}=={lowest}" for name, lowest in lowest_versions().items()]
    pip(python, "install", "--editable", f"{ROOT}[dev]", *pins)
    suite = [python, "-m", "pytest", "--numprocesses", "2", "--dist", "loadgroup", "--basetemp", tmp_path / "runs"]
    assert subprocess.run(suite, cwd=ROOT, env=OUTSIDE).returncode == 0
