"""Builds Stan programs once each, into the user's cache."""

import os
import platform
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock

from stanglm.engine.processes import Children
from stanglm.engine.systems import is_macos, is_windows, macos_sdk, program_name
from stanglm.engine.toolchain import HOW_TO_SKIP, Toolchain, cache_folder, digest, spare_folder, suits_make
from stanglm.errors import EngineError
from stanglm.notices import long_wait, notify
from stanglm.parallel import as_finished

# These would change the build behind the cache's back. Even STAN_THREADS=FALSE turns threads on.
_IGNORED_VARIABLES = ("CXX", "CPP", "CFLAGS", "LDFLAGS", "LDLIBS", "STAN", "MAKEFLAGS", "MFLAGS", "MAKELEVEL", "TBB_")
_NATIVE_FLAGS = (
    *("-march=native", "-fno-math-errno", "-DSTAN_NO_RANGE_CHECKS"),
    # The stock runtime allocates and frees Eigen's memory at 16 bytes' alignment, so wider vectors must assume no more.
    *("-DEIGEN_MAX_ALIGN_BYTES=16", "-DEIGEN_MALLOC_ALREADY_ALIGNED=1", "-Wa,-muse-unaligned-vector-move"),
)


@cache
def _processor() -> str:
    """Nodes of a cluster may share a home folder but not an instruction set."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())


def is_native(tools: Toolchain) -> bool:
    """Only with this compiler are the native flags known to link safely against CmdStan's stock runtime."""
    return tools.is_conda_gcc and platform.machine() == "x86_64"


def describe(tools: Toolchain) -> str:
    return f"CmdStan {tools.version}{' native' if is_native(tools) else ''}"


def _settings(tools: Toolchain) -> dict[str, str]:
    settings = {"STANCFLAGS": "--O1"}
    if tools.is_conda_gcc:  # whose link-time optimiser generates code on all cores, and less of it
        settings["CXXFLAGS_OPTIM"] = " ".join([*(_NATIVE_FLAGS if is_native(tools) else ()), "-flto=auto"])
    return settings


def _folder(tools: Toolchain) -> Path:
    local = tools.cmdstan / "make" / "local"
    own_flags = local.read_text("utf-8", "replace") if local.exists() else ""
    identity = (str(tools.cmdstan), tools.version, tools.compiler, own_flags)
    kind, machine = ("native", _processor()) if is_native(tools) else ("portable", platform.machine())
    return cache_folder() / "programs" / f"{kind}-{digest(identity, machine, _settings(tools))}"


def _writable(folder: Path) -> Path:
    """A read-only cache, as in a container, may lack this shape or have been filled on another processor."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else spare_folder(str(folder), getattr(os, "getuid", int)())


def _make(children: Children, tools: Toolchain, target: Path) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_IGNORED_VARIABLES)}
    environment |= tools.variables
    environment["MAKE"] = tools.make  # the linker runs it too, and a conda one may not be on the path
    if is_macos() and not environment.get("SDKROOT"):  # conda's compiler cannot find the system's headers alone
        environment["SDKROOT"] = macos_sdk()
    # With no STAN_TARGETS, make writes no dependency files into CmdStan's folder, which may be shared.
    settings = _settings(tools) | {"STAN_TARGETS": ""} | ({"CXX": tools.compiler} if tools.compiler else {})
    command = [
        tools.make,
        "-s",
        "-C",
        tools.cmdstan.as_posix(),
        *(f"{k}={v}" for k, v in settings.items()),
        target.as_posix(),
    ]
    children.run("The build of the Stan program", command, environment=environment)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        tools = "make and g++ on PATH, as RTools or conda supply them," if is_windows() else "make, a C++ compiler"
        raise EngineError(f"The build failed: {error}. It needs {tools} and room in the cache.") from error


def executable(tools: Toolchain, code: str) -> Path:
    notice = f"Compiling a Stan program, which takes about a minute, once for each shape of model. {HOW_TO_SKIP}"
    with Children() as children, long_wait("Compiling"):
        return _executable(children, tools, code, notice)


def build_all(tools: Toolchain, codes: Sequence[str], at_once: int) -> None:
    with ThreadPoolExecutor(at_once) as pool, Children() as children, long_wait("Compiling", len(codes)) as advance:
        notices = [f"Compiling common shape {n + 1} of {len(codes)} (about a minute)." for n in range(len(codes))]
        building = [pool.submit(_executable, children, tools, code, notice) for code, notice in zip(codes, notices)]
        for finished in as_finished(building):
            finished.result()
            advance(1)


def built_count(tools: Toolchain) -> int:
    return len(list(_folder(tools).glob("*.checksum")))


@_explained()
def _executable(children: Children, tools: Toolchain, code: str, notice: str) -> Path:
    path = _folder(tools) / program_name(f"model_{digest(code)}")
    if _is_whole(path):  # before taking the lock, which a read-only cache does not allow
        return path
    folder = _writable(path.parent)
    if not suits_make(folder):
        raise EngineError(f"make cannot build in {folder}. Set STANGLM_CACHE to a folder with no space in its path.")
    path = folder / path.name
    with FileLock(path.with_suffix(".lock")):
        if _is_whole(path):
            return path
        if path.exists():
            notify("A cached program was damaged.")
        notify(notice)
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
            built = Path(scratch, path.name)
            built.with_suffix(".stan").write_text(code, encoding="utf-8")
            # A fresh CmdStan builds its own main.o on first use, which two builds must not do at once.
            has_runtime = (tools.cmdstan / "src/cmdstan/main.o").exists()
            with nullcontext() if has_runtime else FileLock(folder / "lock"):
                _make(children, tools, built)
            path.with_suffix(".checksum").write_bytes(_checksum(built))
            built.replace(path)
    return path


def _is_whole(path: Path) -> bool:
    checksum = path.with_suffix(".checksum")
    return os.access(path, os.X_OK) and checksum.exists() and checksum.read_bytes() == _checksum(path)


def _checksum(path: Path) -> bytes:
    return b"%d" % zlib.crc32(path.read_bytes())
