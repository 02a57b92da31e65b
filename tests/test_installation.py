import os
import shutil
import subprocess
import sys

import pytest

from stanglm.bayes.toolchain import cache_folder
from tests.support import ROOT, SLEEP, SLEEP_CSV


@pytest.mark.xdist_group("one Gaussian level")
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_runs_outside_the_checkout(source, tmp_path):
    pip, target = [sys.executable, "-m", "pip", "--quiet"], f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (target,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", target], check=True)
    run = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "check": True}
    where = subprocess.run(
        [sys.executable, "-c", "import stanglm; print(stanglm.__file__)"], capture_output=True, **run
    )
    assert str(tmp_path) in where.stdout.decode()
    subprocess.run([tmp_path / "site/bin/stanglm", "fit", SLEEP_CSV, SLEEP, "--seed", "1", "--out", "out"], **run)
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.slow
def test_the_demo_works_in_a_fresh_clone_and_an_empty_home(tmp_path, monkeypatch):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    (home := tmp_path / "a hôme").mkdir()
    unset = ("CMDSTAN", "CONDA_PREFIX", "STANGLM_CACHE", "XDG_CACHE_HOME", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if name not in unset} | {"HOME": str(home)}
    run = {"cwd": tmp_path / "clone", "env": environment, "check": True}
    try:
        subprocess.run(["make", "demo", f"PYTHON={sys.executable}"], **run)
        assert (tmp_path / "clone/demo-output/report.html").exists()
        assert b"Compiling" not in subprocess.run(["make", "demo"], capture_output=True, **run).stderr
    finally:  # a path with a space puts the cache outside the home folder
        monkeypatch.setenv("STANGLM_CACHE", str(home / ".cache/stanglm"))
        shutil.rmtree(cache_folder())
