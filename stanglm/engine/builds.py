"""Builds Stan programs once each, into the user's cache."""

import os
import platform
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

from filelock import FileLock

from stanglm.engine.processes import Children
from stanglm.engine.toolchain import Toolchain, cache_folder, digest
from stanglm.errors import EngineError
from stanglm.notices import notify
from stanglm.parallel import as_finished, usable_cores

_SUFFIX = ".exe" if os.name == "nt" else ""
# These would change the build behind the cache's back. Even STAN_THREADS=FALSE turns threads on.
_IGNORED_VARIABLES = ("CXX", "CPP", "CFLAGS", "LDFLAGS", "LDLIBS", "STAN", "MAKEFLAGS", "MFLAGS", "MAKELEVEL", "TBB_")


@cache
def _processor() -> str:
    """Nodes of a cluster may share a home folder but not an instruction set."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())


def _folder(tools: Toolchain, native: bool) -> Path:
    local = tools.cmdstan / "make" / "local"
    identity = (str(tools.cmdstan), tools.version, tools.compiler, local.read_text() if local.exists() else "")
    name = f"native-{digest(identity, _processor())}" if native else f"portable-{digest(identity, platform.machine())}"
    return cache_folder() / "programs" / name


def is_native(tools: Toolchain) -> bool:
    return (_folder(tools, native=True) / "complete").exists()


def describe(tools: Toolchain) -> str:
    return f"CmdStan {tools.version}{' native' if is_native(tools) else ''}"


def _native_settings(folder: Path) -> dict[str, str]:
    """Code built for this processor needs a main.o of its own: Eigen's alignment differs from the stock one's."""
    flag = "-mcpu=native" if platform.machine().lower() in ("arm64", "aarch64") else "-march=native"
    return {
        "CXXFLAGS_OPTIM": f"{flag} -fno-math-errno -I {folder.as_posix()}",
        "STAN_NO_RANGE_CHECKS": "true",
        "CMDSTAN_MAIN_O": (folder / "main.o").as_posix(),
        "PRECOMPILED_HEADERS": "true",
        "PRECOMPILED_MODEL_HEADER": (folder / "stan/model/model_header.hpp.gch").as_posix(),
    }


def _program_settings(tools: Toolchain, folder: Path, native: bool) -> dict[str, str]:
    settings = (_native_settings(folder) if native else {}) | {"STANCFLAGS": "--O1"}
    if tools.is_conda_gcc:  # whose link-time optimiser generates code on all cores, and less of it
        settings["CXXFLAGS_OPTIM"] = f"{settings.get('CXXFLAGS_OPTIM', '')} -flto=auto"
    return settings


def _make(children: Children, tools: Toolchain, what: str, settings: dict[str, str], *arguments: str) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_IGNORED_VARIABLES)}
    environment["MAKE"] = tools.make  # the linker runs it too, and a conda one may not be on the path
    # With no STAN_TARGETS, make writes no dependency files into CmdStan's folder, which may be shared.
    settings = settings | {"STAN_TARGETS": ""} | ({"CXX": tools.compiler} if tools.compiler else {})
    command = [tools.make, "-s", "-C", str(tools.cmdstan), *(f"{k}={v}" for k, v in settings.items()), *arguments]
    children.run(what, command, environment=environment)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EngineError(f"The build failed: {error}. It needs make, a C++ compiler and room in the cache.") from error


@_explained()
def prepare_native(tools: Toolchain) -> None:
    """Builds CmdStan's runtime and a precompiled header for this processor. Later builds use them."""
    folder = _folder(tools, native=True)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"), Children() as children:
        if not is_native(tools):
            notify(f"Building CmdStan's runtime and header for this processor in {folder} (2 minutes, and 1 GB).")
            settings = _native_settings(folder)
            targets = [settings["CMDSTAN_MAIN_O"], settings["PRECOMPILED_MODEL_HEADER"]]
            for target in targets:
                Path(target).unlink(missing_ok=True)  # an interrupted build may have left half of it
            _make(children, tools, "The build of CmdStan's runtime", settings, f"-j{usable_cores()}", *targets)
            (folder / "complete").touch()


def executable(tools: Toolchain, code: str) -> Path:
    with Children() as children:
        notice = "Compiling a Stan program. This happens once for each shape of model."
        return _executable(children, tools, code, notice)


def build_all(tools: Toolchain, codes: Sequence[str], at_once: int) -> None:
    with ThreadPoolExecutor(at_once) as pool, Children() as children:
        notices = [f"Compiling common shape {number + 1} of {len(codes)}." for number in range(len(codes))]
        building = [pool.submit(_executable, children, tools, code, notice) for code, notice in zip(codes, notices)]
        for finished in as_finished(building):
            finished.result()


def built_count(tools: Toolchain) -> int:
    return len(list(_folder(tools, is_native(tools)).glob("*.checksum")))


@_explained()
def _executable(children: Children, tools: Toolchain, code: str, notice: str) -> Path:
    native = is_native(tools)
    folder = _folder(tools, native)
    folder.mkdir(parents=True, exist_ok=True)
    settings = _program_settings(tools, folder, native)
    path = folder / f"model_{digest(code, settings)}{_SUFFIX}"
    checksum = path.with_suffix(".checksum")
    with FileLock(path.with_suffix(".lock")):
        if path.exists() and checksum.exists():
            if checksum.read_bytes() == _checksum(path) and os.access(path, os.X_OK):
                return path
            notify("A cached program was damaged.")
        notify(notice)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            built = Path(scratch, path.name)
            built.with_suffix(".stan").write_text(code)
            # A fresh CmdStan builds its own main.o on first use, which two builds must not do at once.
            has_runtime = native or (tools.cmdstan / "src/cmdstan/main.o").exists()
            with nullcontext() if has_runtime else FileLock(folder / "lock"):
                _make(children, tools, "The build of the Stan program", settings, built.as_posix())
            checksum.write_bytes(_checksum(built))
            built.replace(path)
    return path


def _checksum(path: Path) -> bytes:
    return b"%d" % zlib.crc32(path.read_bytes())
