"""Windows and macOS, imitated: the system's name is changed, and shell scripts stand in for its programs."""

import io
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import stanglm
from stanglm.api.folder import ResultFolder
from stanglm.cli import main
from stanglm.engine import builds, processes, toolchain
from stanglm.files import write_whole
from stanglm.programs.settings import SamplerSettings
from tests.support import SLEEP, SLEEP_CSV, simulated
from tests.test_builds import CODE, home, stub_cmdstan  # noqa: F401 (an automatic fixture)
from tests.waiting import DEADLINE

#: Notes how it was called. The program that it "builds" prints its PATH and fails.
MAKE = """for target; do :; done
printf '%s\\n' "PATH=$PATH" "SDKROOT=$SDKROOT" "$@" > "$0.call"
test -e "${target%.exe}.stan" || exit 1
printf '#!/bin/sh\\necho "$PATH" | tr : "\\\\n" | head -3; exit 1' > "$target" && chmod +x "$target"
"""


def script(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def windows_refusal(code):
    error = PermissionError(13, "Access is denied")
    error.winerror = code
    return error


def last_call(make):
    return Path(f"{make}.call").read_text().splitlines()


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "tools"), prepend=os.pathsep)
    return tmp_path / "tools"


@pytest.fixture
def taskkill(on_path):
    return script(on_path / "taskkill", 'echo "$@" > "$0.call"; kill -s KILL -- "-$4"')


@pytest.fixture
def windows(taskkill, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Windows")
    monkeypatch.setattr("stanglm.programs.settings.sys", SimpleNamespace(platform="win32"))
    monkeypatch.delenv("MAKE")


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.delenv("SDKROOT", raising=False)


@pytest.mark.parametrize(
    ("system", "variables", "engine"),
    [
        ("linux", {}, "cmdstan"),
        ("darwin", {}, "cmdstan"),
        ("win32", {}, "stanli"),
        ("win32", {"CMDSTAN": "C:/cmdstan"}, "cmdstan"),
        ("win32", {"CMDSTAN": "C:/cmdstan", "STANGLM_ENGINE": "stanli"}, "stanli"),
        ("win32", {"STANGLM_ENGINE": "cmdstan"}, "cmdstan"),
        ("linux", {"STANGLM_ENGINE": "stanli"}, "stanli"),
        ("linux", {"STANGLM_ENGINE": ""}, "cmdstan"),
    ],
)
def test_the_default_engine(system, variables, engine, monkeypatch):
    monkeypatch.setattr("stanglm.programs.settings.sys", SimpleNamespace(platform=system))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert SamplerSettings(0).engine == engine
    assert [SamplerSettings(0, engine=named).engine for named in ("cmdstan", "stanli")] == ["cmdstan", "stanli"]


def test_a_misspelt_default_engine_names_its_variable(monkeypatch):
    monkeypatch.setenv("STANGLM_ENGINE", "stanly")
    with pytest.raises(stanglm.StanglmError, match=r"STANGLM_ENGINE 'stanly'\. Did you mean 'stanli'"):
        stanglm.fit("y ~ x", simulated())


def test_windows_sets_up_and_fits_on_stanli_and_downloads_nothing(windows, tmp_path, capsys):
    assert main(["setup"]) == 0
    assert "engine:   stanli 0." in capsys.readouterr().out
    assert "on stanli" in repr(stanglm.fit("y ~ x", simulated(), seed=1))
    with pytest.raises(stanglm.EngineError, match=r"(?s)on Windows stanglm does not install.*set CMDSTAN") as refusal:
        stanglm.fit("y ~ x", simulated(), engine="cmdstan")
    assert "stanglm setup" not in str(refusal.value)
    assert not (tmp_path / "cache").exists()


def test_setup_says_when_its_engine_is_not_installed(monkeypatch, capsys):
    monkeypatch.setenv("STANGLM_ENGINE", "stanli")
    monkeypatch.setitem(sys.modules, "stanli", None)
    assert main(["setup"]) == 1
    assert "pip install stanli" in capsys.readouterr().err


def test_windows_gives_a_conda_cmdstan_its_own_tools_though_it_is_not_activated(windows, tmp_path, monkeypatch):
    library = tmp_path / "conda/Library"
    monkeypatch.setenv("CMDSTAN", str(stub_cmdstan(library / "bin/cmdstan")))
    (tmp_path / "conda/conda-meta").mkdir()
    make, compiler = script(library / "bin/make.exe", MAKE), script(library / "bin/x86_64-w64-mingw32-g++.exe")
    with pytest.raises(stanglm.EngineError, match=r"Chain \d failed") as chain:
        stanglm.fit("y ~ x", simulated())
    assert str(chain.value).splitlines()[1:3] == [f"  {library}/bin", f"  {library}/usr/bin"]
    path, *arguments, target = last_call(make)
    assert path.startswith(f"PATH={library}/bin:{library}/usr/bin:")
    assert f"CXX={compiler}" in arguments
    assert not any("-march" in argument or "-flto" in argument for argument in arguments)
    assert target.endswith(".exe")


@pytest.mark.parametrize("name", ["make.exe", "mingw32-make.exe"])
def test_windows_builds_its_users_cmdstan_with_rtools_and_finds_tbb(name, windows, on_path, tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(stub_cmdstan(tmp_path / "cmdstan")))
    script(on_path / "make.exe", "exit 1")
    script(on_path / name, MAKE)
    with pytest.raises(stanglm.EngineError, match=rf"last output:\n  {tmp_path}/cmdstan/stan/lib/stan_math/lib/tbb\n"):
        stanglm.fit("y ~ x", simulated())


def test_windows_without_make_names_rtools(windows, tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(stub_cmdstan(tmp_path / "cmdstan")))
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    with pytest.raises(stanglm.EngineError, match=r"make and g\+\+ on PATH, as RTools"):
        builds.executable(toolchain.find_toolchain(), CODE)


def test_windows_builds_for_a_user_whose_name_has_a_space(windows, on_path, tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(stub_cmdstan(tmp_path / "cmdstan")))
    monkeypatch.setenv("STANGLM_CACHE", str(tmp_path / "Mary Ann/cache"))
    script(on_path / "make.exe", MAKE)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "MARYAN~1/Temp"))
    assert builds.executable(toolchain.find_toolchain(), CODE).is_relative_to(tmp_path / "MARYAN~1/Temp")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "Mary Ann/Temp"))
    with pytest.raises(stanglm.EngineError, match="Set STANGLM_CACHE to a folder with no space"):
        builds.executable(toolchain.find_toolchain(), CODE)


@pytest.mark.parametrize("system", ["Windows", "Linux"])
def test_an_interrupt_kills_a_silent_child_with_its_descendants(system, taskkill, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: system)
    lines, has_started = [], threading.Event()

    def interrupted(_):
        assert has_started.wait(DEADLINE)
        raise KeyboardInterrupt

    monkeypatch.setattr(processes, "as_finished", interrupted)
    # The descendant holds the pipe open, so the call ends only once that is dead too.
    command = ["sh", "-c", f"sleep {10 * DEADLINE} & echo $$; wait"]
    with pytest.raises(KeyboardInterrupt), processes.Children() as children:
        children.run("A build", command, lambda line: (lines.append(line.strip()), has_started.set()))
    assert Path(f"{taskkill}.call").exists() == (system == "Windows")
    assert system != "Windows" or last_call(taskkill) == [f"/F /T /PID {lines[0]}"]


def test_a_missing_dll_is_named(monkeypatch):
    wait = subprocess.Popen.wait
    monkeypatch.setattr(subprocess.Popen, "wait", lambda process: wait(process) + 3221225781)
    with (
        pytest.raises(stanglm.EngineError, match=r"Chain 1 could not start.*tbb\.dll"),
        processes.Children() as children,
    ):
        children.run("Chain 1", ["true"])


def test_a_file_that_windows_holds_open_is_kept_and_the_cause_named(tmp_path, monkeypatch):
    (folder := tmp_path / "out").mkdir()
    write_whole(folder / "table.csv", "é\n")
    monkeypatch.setattr(Path, "replace", mock.Mock(side_effect=windows_refusal(5)))
    with pytest.raises(stanglm.StanglmError, match="open in another program"):
        write_whole(folder / "table.csv", "new")
    assert [file.read_bytes() for file in folder.iterdir()] == [b"\xc3\xa9\n"]


def test_macos_asks_for_xcodes_tools_before_downloading(macos, on_path, capsys):
    script(on_path / "xcode-select", "exit 2")
    xcrun = script(on_path / "xcrun", 'touch "$0.call"')
    with pytest.raises(stanglm.EngineError, match=r"(?s)xcode-select --install.*STANGLM_ENGINE=stanli"):
        toolchain.find_toolchain()
    assert "Installing" not in capsys.readouterr().err
    assert not Path(f"{xcrun}.call").exists()


def test_macos_with_xcodes_tools_downloads_and_builds_against_their_headers(macos, on_path, tmp_path, monkeypatch):
    script(on_path / "xcode-select", "echo /Developer")
    script(on_path / "xcrun", "echo /Developer/MacOSX.sdk")
    with pytest.raises(stanglm.EngineError, match="installation of CmdStan failed"):  # the channel is empty
        toolchain.find_toolchain()
    tools = tmp_path / "conda/bin"
    monkeypatch.setenv("CMDSTAN", str(stub_cmdstan(tools / "cmdstan")))
    (tmp_path / "conda/conda-meta").mkdir()
    make, compiler = script(tools / "make", MAKE), script(tools / "arm64-apple-darwin20.0.0-clang++")
    assert builds.executable(toolchain.find_toolchain(), CODE).suffix == ""
    assert {"SDKROOT=/Developer/MacOSX.sdk", f"CXX={compiler}"} <= set(last_call(make))


def test_results_that_windows_holds_open_stop_a_run_before_any_is_lost(tmp_path, monkeypatch, capsys):
    def refuse_the_table(file, target):
        if file.name == "estimates.csv":
            raise windows_refusal(32)
        return rename(file, target)

    command, rename = ["fit", str(SLEEP_CSV), SLEEP, "--method", "ml", "--out", str(tmp_path / "out")], Path.rename
    assert main(command) == 0
    before = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    capsys.readouterr()
    monkeypatch.setattr(Path, "rename", refuse_the_table)
    assert main(command) == 2
    assert not capsys.readouterr().out
    with (
        pytest.raises(stanglm.StanglmError, match=r"estimates\.csv: .* open in another program"),
        ResultFolder(tmp_path / "out").writing({}) as stage,
    ):
        (stage / "estimates.csv").touch()
    assert {file: file.read_bytes() for file in (tmp_path / "out").iterdir()} == before


def test_redirected_output_is_utf_8_whatever_the_code_page(tmp_path, monkeypatch):
    simulated().rename(columns={"x": "Δx"}).to_csv(tmp_path / "a.csv")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "cp1252"))
    assert main(["fit", str(tmp_path / "a.csv"), "y ~ Δx", "--method", "ml"]) == 0
    assert "\nΔx " in output.getvalue().decode()
