import os
import subprocess
import sys

import pytest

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
def test_the_demo_works_in_a_fresh_clone_and_an_empty_home(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    (tmp_path / "home").mkdir()
    unset = ("CMDSTAN", "CONDA_PREFIX", "STANGLM_CACHE", "XDG_CACHE_HOME", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if name not in unset} | {
        "HOME": str(tmp_path / "home")
    }
    subprocess.run(["make", "demo", f"PYTHON={sys.executable}"], cwd=tmp_path / "clone", env=environment, check=True)
    assert (tmp_path / "clone/demo-output/report.html").exists()
