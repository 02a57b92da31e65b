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
