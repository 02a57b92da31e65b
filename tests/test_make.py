"""Runs each `make` line of the manual in a fresh clone with an empty home folder, on its smallest case."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from stanglm.engine.toolchain import cache_folder
from tests.manual import PAGES
from tests.support import ROOT
from tests.waiting import DEADLINE

pytestmark = pytest.mark.slow

LINES = dict.fromkeys(line for page in PAGES for line in re.findall(r"^make .*", page.read_text("utf-8"), re.MULTILINE))
#: By target: the arguments that shorten it, and a pattern for its output.
SMALLEST = {
    "demo": ("", "Checks passed"),
    "test": ("tests/test_layers.py", r"\d+ passed"),
    "test-slow": ("tests/test_installation.py -k git", r"\d+ passed"),
    "lint": ("", "Success: no issues"),
    "docs": ("", r"Rewrote README\.md"),
    "site": ("", "Documentation built"),
    "bench-questions": ("--parts alarms --sets 1", r"all \| \d"),
    "bench": ("--models sleepstudy --seeds 1 --bambi-seeds 1", r"Geometric mean \d"),
    "bench-ml": ("--cases gu1_laplace", r"gu1_laplace( \| -?[\d.]+){5}"),
    "bench-crossed": ("--cases crossed-gaussian-200k --tools gpboost", r"200k( \| [\d.]+){4}"),
    "bench-scale": ("--cases gaussian-100k", r"gaussian-100k \| marginal \| \d"),
    "bench-features": ("--cases sleepstudy", r"stanglm predict \| \d"),
    "bench-first-use": ("", r"uncommon shape, with its build \| \d"),
    "bench-families": ("--cases wine_laplace", r"wine_laplace( \| [\d.]+){3}"),
    "audit": ("--designs 10 --posteriors 2 --trials 0", r"best of many starts \| \d"),
    "calibrate": ("--cases 'marginal nested' --simulations 100", r"marginal nested .* \| uniform"),
}


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    clone, home = tmp_path_factory.mktemp("clone"), tmp_path_factory.mktemp("home") / "a hôme"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True, timeout=DEADLINE)
    home.mkdir()
    unset = ("CMDSTAN", "CONDA_PREFIX", "STANGLM_CACHE", "XDG_CACHE_HOME", "VIRTUAL_ENV", "MAKEFLAGS", "ARGS")
    environment = {name: value for name, value in os.environ.items() if name not in unset} | {"HOME": str(home)}

    def run(*arguments):
        command = ["make", *arguments, f"PYTHON={sys.executable}"]
        done = subprocess.run(command, cwd=clone, env=environment, capture_output=True, text=True, timeout=6 * DEADLINE)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    yield run
    with pytest.MonkeyPatch.context() as patch:  # a path with a space puts the cache outside the home folder
        patch.setenv("STANGLM_CACHE", str(home / ".cache/stanglm"))
        shutil.rmtree(cache_folder())


@pytest.mark.parametrize("line", LINES)
def test_a_line_of_the_manual(line, make):
    _, target, *settings = shlex.split(line, comments=True)
    shortening, expected = SMALLEST[target]
    given = dict(setting.split("=", 1) for setting in settings).get("ARGS", "")
    assert re.search(expected, make(target, f"ARGS={given} {shortening}"))


def test_a_second_demo_does_not_compile(make):
    make("demo")
    assert "Compiling" not in make("demo")
