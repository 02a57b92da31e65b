"""Finding CmdStan and caching its builds. A script stands in for make, so nothing here compiles."""

import io
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest

import stanglm
from stanglm.engine import builds, toolchain
from stanglm.notices import showing_bars
from tests.support import simulated
from tests.waiting import DEADLINE, started, wait_until

CODE = "parameters { real x; } model { x ~ normal(0, 1); }"
#: Its "executable" is the program's source. It does not finish while a file beside it says to hold on.
MAKE = """#!/bin/sh
for target; do :; done
while [ -e "$0.hold" ]; do sleep 0.02; done
cp "$target.stan" "$target" && chmod +x "$target"
"""
#: Leaves a mark when it reaches the lock, and prints the executable.
BUILD = """
import pathlib, sys
from stanglm.engine import builds, toolchain
lock = builds.FileLock
builds.FileLock = lambda path: pathlib.Path(sys.argv[2]).touch() or lock(path)
print(builds.executable(toolchain.find_toolchain(), sys.argv[1]))
"""


def stub_cmdstan(folder, version="2.39.0", is_built=True):
    (folder / "src/cmdstan").mkdir(parents=True)
    (folder / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    if is_built:
        (folder / "src/cmdstan/main.o").touch()
    return folder


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user who has no CmdStan."""
    for name in ("CMDSTAN", "CONDA_PREFIX", "STANGLM_ENGINE"):
        monkeypatch.delenv(name, raising=False)
    (make := tmp_path / "make").write_text(MAKE)
    make.chmod(0o755)
    monkeypatch.setenv("MAKE", str(make))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("STANGLM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("STANGLM_CONDA_CHANNEL", (tmp_path / "empty").as_uri())
    return tmp_path


def test_four_processes_build_once_in_a_cache_with_spaces_and_mend_it(home, monkeypatch, capsys, request):
    monkeypatch.setenv("CMDSTAN", str(stub_cmdstan(home / "cmdstan")))
    monkeypatch.setenv("STANGLM_CACHE", str(home / "José's home"))
    cache = toolchain.cache_folder()
    request.addfinalizer(lambda: shutil.rmtree(cache))
    assert toolchain.suits_make(cache)
    (home / "make.hold").touch()
    with ExitStack() as stack:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        marks = [home / f"arrived-{number}" for number in range(4)]
        processes = [stack.enter_context(started([CODE, mark], ("-c", BUILD), **pipes)) for mark in marks]
        for mark, process in zip(marks, processes):
            wait_until(mark.exists, process)
        (home / "make.hold").unlink()
        outputs, errors = zip(*(process.communicate(timeout=DEADLINE) for process in processes))
    assert "".join(errors).count("Compiling") == 1
    assert "about a minute" in "".join(errors)
    assert "--engine stanli" in "".join(errors)
    assert "STANGLM_ENGINE=stanli" in "".join(errors)
    executable = builds.executable(toolchain.find_toolchain(), CODE)
    assert set(outputs) == {f"{executable}\n"}
    assert not capsys.readouterr().err
    executable.write_text(CODE[:10])
    assert builds.executable(toolchain.find_toolchain(), CODE).read_text() == CODE
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize("bars", [None, False])
def test_a_build_shows_in_a_log_that_it_is_alive(bars, home, monkeypatch):
    class Log(io.StringIO):
        def write(self, text):
            if "Still" in text and "Compiling a" in self.getvalue():
                (home / "make.hold").unlink(missing_ok=True)
            return super().write(text)

    monkeypatch.setenv("CMDSTAN", str(stub_cmdstan(home / "cmdstan")))
    monkeypatch.setattr("stanglm.notices._SECONDS_BETWEEN_LINES", 0.01)
    monkeypatch.setattr(sys, "stderr", log := Log())
    (home / "make.hold").touch()
    with showing_bars(bars):
        builds.executable(toolchain.find_toolchain(), CODE)
    assert re.search(r"\nstanglm: Still compiling \(\d+ s so far\)\.\n", log.getvalue())
    assert "\r" not in log.getvalue()


def make_read_only(folder, monkeypatch):
    """Root ignores a folder's permissions, so they are imitated."""
    access, lock = os.access, builds.FileLock

    def refusing_lock(path):
        if Path(path).is_relative_to(folder):
            raise PermissionError(13, "Permission denied")
        return lock(path)

    def refusing_access(path, mode, **options):
        return not (mode & os.W_OK and Path(path).is_relative_to(folder)) and access(path, mode, **options)

    monkeypatch.setattr(os, "access", refusing_access)
    monkeypatch.setattr(builds, "FileLock", refusing_lock)
    monkeypatch.setattr(toolchain, "FileLock", refusing_lock)


def test_a_read_only_cache_is_used_and_what_it_lacks_is_built_elsewhere(home, monkeypatch):
    prefix = home / "cache" / f"cmdstan-{toolchain.INSTALLED_VERSION}"
    stub_cmdstan(prefix / "bin/cmdstan")
    (prefix / "complete").touch()
    built = builds.executable(toolchain.find_toolchain(), CODE)
    make_read_only(home / "cache", monkeypatch)
    assert builds.executable(toolchain.find_toolchain(), CODE) == built
    other = builds.executable(toolchain.find_toolchain(), f"{CODE} ")
    assert not other.is_relative_to(home)
    assert other.read_text() == f"{CODE} "
    shutil.rmtree(other.parent)


def test_an_empty_read_only_cache_names_the_setting(home, monkeypatch):
    make_read_only(home / "cache", monkeypatch)
    with pytest.raises(stanglm.EngineError, match=r"cannot be written\. Set STANGLM_CACHE"):
        toolchain.find_toolchain()


def test_a_cmdstan_that_cannot_be_had_lists_the_ways(home, monkeypatch):
    with pytest.raises(stanglm.EngineError, match=r"(?s)installation of CmdStan failed.*conda install.*stanli"):
        stanglm.fit("y ~ x", simulated())
    monkeypatch.setenv("CMDSTAN", str(home))
    with pytest.raises(stanglm.EngineError, match=r"(?s)no CmdStan in.*named by CMDSTAN.*Ways to get"):
        stanglm.fit("y ~ x", simulated())


def test_cmdstan_is_taken_from_its_variable_then_conda_then_cmdstanpy(home, monkeypatch):
    for version, is_built in [("2.9.0", True), ("2.37.0", True), ("2.38.0", True), ("2.39.0", False)]:
        stub_cmdstan(home / f".cmdstan/cmdstan-{version}", version, is_built)
    assert toolchain.find_toolchain().cmdstan == home / ".cmdstan/cmdstan-2.38.0"
    monkeypatch.setenv("CONDA_PREFIX", str(home / "conda"))
    assert stub_cmdstan(home / "conda/bin/cmdstan") == toolchain.find_toolchain().cmdstan
    monkeypatch.setenv("CMDSTAN", str(home / "mine"))
    assert stub_cmdstan(home / "mine") == toolchain.find_toolchain().cmdstan


def test_an_old_cmdstan_of_cmdstanpys_is_passed_over(home, monkeypatch):
    stub_cmdstan(home / ".cmdstan/cmdstan-2.33.1", "2.33.1")
    ours = stub_cmdstan(home / "ours/bin/cmdstan")
    monkeypatch.setattr(toolchain, "_installed_prefix", lambda: home / "ours")
    assert toolchain.find_toolchain().cmdstan == ours


@pytest.mark.parametrize(
    ("compiler", "machine", "is_native"),
    [
        ("x86_64-conda-linux-gnu-g++", "x86_64", True),
        ("aarch64-conda-linux-gnu-g++", "aarch64", False),
        (None, "x86_64", False),
    ],
)
def test_native_flags_are_used_only_where_they_are_known_to_be_safe(compiler, machine, is_native, home, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: machine)
    tools, children = toolchain.Toolchain(home, "2.39.0", "a test", "make", compiler), mock.Mock()
    builds._make(children, tools, home / "model")
    assert ("-march=native" in " ".join(children.run.call_args.args[1])) == is_native
    assert builds.describe(tools).endswith("native") == is_native
