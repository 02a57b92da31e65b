"""Finds CmdStan, or installs conda-forge's into the user's cache."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock

from stanglm.engine.processes import Children
from stanglm.engine.systems import is_macos, is_windows, macos_sdk, path_with, program_name
from stanglm.errors import EngineError
from stanglm.notices import long_wait, notify

INSTALLED_VERSION = "2.39"
OLDEST_VERSION = (2, 37)
HOW_TO_SKIP = (
    'To fit without a compiler: pip install stanli, then use engine="stanli" (--engine stanli), '
    "or set STANGLM_ENGINE=stanli for every fit."
)
#: Where a conda environment on Windows keeps make, the shell's tools, the compiler and their libraries.
_WINDOWS_CONDA_FOLDERS = ("Library/bin", "Library/usr/bin", "Library/mingw-w64/bin")


@dataclass(frozen=True)
class Toolchain:
    cmdstan: Path
    version: str
    #: How it was found, for people.
    origin: str
    make: str
    #: None leaves the choice to CmdStan.
    compiler: str | None
    #: Of the tools and libraries that Windows finds only through PATH.
    folders: tuple[Path, ...] = ()

    @property
    def variables(self) -> dict[str, str]:
        """What a build, or a built program, needs in its environment."""
        return {"PATH": path_with(self.folders)} if self.folders else {}

    @property
    def is_conda_gcc(self) -> bool:
        return self.compiler is not None and self.compiler.endswith("-conda-linux-gnu-g++")


def _ways() -> str:
    ways = [
        "run `stanglm setup` where conda-forge can be reached, or name a mirror in STANGLM_CONDA_CHANNEL",
        "run `conda install -c conda-forge cmdstan`, and activate that environment",
        "run cmdstanpy's `install_cmdstan`, which needs GitHub and a C++ compiler",
        "build CmdStan 2.37 or later yourself, and set CMDSTAN to its folder",
    ]
    listed = ";\n  - ".join(ways[1:] if is_windows() else ways)
    return f"Ways to get CmdStan:\n  - {listed}.\n{HOW_TO_SKIP}"


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def suits_make(path: Path) -> bool:
    return re.fullmatch(r"[\w./+@~-]+", path.as_posix().removeprefix(path.drive)) is not None


def cache_folder() -> Path:
    folder = Path(os.environ.get("STANGLM_CACHE") or platformdirs.user_cache_path("stanglm")).expanduser().absolute()
    # make cannot handle a path with spaces.
    return _made(folder) if suits_make(folder) else spare_folder(str(folder))


def spare_folder(*identity: object) -> Path:
    """A private folder that stands in for a cache that cannot be used. Unlike /tmp, /var/tmp outlives a restart."""
    lasting = Path("/var/tmp")
    place = lasting if not is_windows() and os.access(lasting, os.W_OK) else Path(tempfile.gettempdir())
    folder = _made(place / f"stanglm-{digest(*identity)}")
    if hasattr(os, "getuid") and folder.lstat().st_uid != os.getuid():
        raise EngineError(f"{folder} belongs to another user. Set STANGLM_CACHE to a folder with no space in its path.")
    return folder


def _made(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise EngineError(f"Cannot make the cache folder ({error}). Set STANGLM_CACHE to a writable one.") from error
    return folder


def find_toolchain() -> Toolchain:
    if named := os.environ.get("CMDSTAN"):
        return _toolchain(Path(named).expanduser().absolute(), "named by CMDSTAN")
    if (prefix := os.environ.get("CONDA_PREFIX")) and _cmdstan_in(Path(prefix)).is_dir():
        return _toolchain(_cmdstan_in(Path(prefix)), "in the active conda environment")
    if built := _built_by_cmdstanpy():
        return _toolchain(built, "installed by cmdstanpy")
    if is_windows():
        raise EngineError(f"No CmdStan was found, and on Windows stanglm does not install one.\n{_ways()}")
    return _toolchain(_cmdstan_in(_installed_prefix()), "from conda-forge, in stanglm's cache")


def _built_by_cmdstanpy() -> Path | None:
    """The newest. Nobody asked for these by name, so one that is old or half built is passed over."""
    usable = []
    for folder in Path(os.path.expanduser("~/.cmdstan")).glob("cmdstan-*"):  # noqa: PTH111 (there may be no home)
        version = tuple(map(int, re.findall(r"\d+", folder.name)[:3]))
        if version >= OLDEST_VERSION and any(folder.glob("src/cmdstan/main*.o")):
            usable.append((version, "rc" not in folder.name, folder))
    return max(usable)[-1] if usable else None


def _cmdstan_in(prefix: Path) -> Path:
    return prefix / ("Library/bin" if is_windows() else "bin") / "cmdstan"


def _toolchain(cmdstan: Path, origin: str) -> Toolchain:
    makefile = cmdstan / "makefile"
    text = makefile.read_text("utf-8", "replace") if makefile.is_file() else ""
    found = re.search(r"CMDSTAN_VERSION := ((\d+)\.(\d+)\S*)", text)
    if found is None:
        raise EngineError(f"There is no CmdStan in {cmdstan} ({origin}).\n{_ways()}")
    if (int(found[2]), int(found[3])) < OLDEST_VERSION:
        raise EngineError(f"CmdStan {found[1]} in {cmdstan} ({origin}) is too old.\n{_ways()}")
    # conda-forge's CmdStan must be built with the tools beside it, under a name that shows the compiler's kind.
    tools = cmdstan.parent
    prefix = next((folder for folder in tools.parents[:2] if (folder / "conda-meta").is_dir()), None)
    folders = _windows_folders(cmdstan, prefix) if is_windows() else ()
    if prefix is None:
        make = os.environ.get("MAKE") or _find_make(())
        return Toolchain(cmdstan, found[1], origin, make, os.environ.get("CXX"), folders)
    # make hands the name to a shell, which would swallow backslashes.
    compilers = (path.as_posix() for name in ("*-g++", "*-clang++") for path in sorted(tools.glob(program_name(name))))
    return Toolchain(cmdstan, found[1], origin, _find_make(folders or (tools,)), next(compilers, None), folders)


def _windows_folders(cmdstan: Path, conda_prefix: Path | None) -> tuple[Path, ...]:
    if conda_prefix is None:
        return (cmdstan / "stan/lib/stan_math/lib/tbb",)
    return tuple(conda_prefix / name for name in _WINDOWS_CONDA_FOLDERS)


def _find_make(folders: tuple[Path, ...]) -> str:
    """In these folders, or else on PATH. RTools 4.0 and older conda packages build Stan only with mingw32-make."""
    names = ("mingw32-make.exe", "make.exe") if is_windows() else ("make",)
    places = [*map(str, folders), None]
    found = (shutil.which(name, path=place) for place in places for name in names)
    return next((Path(path).as_posix() for path in found if path), "make")


def _require_system_tools() -> None:
    try:
        if is_macos():
            macos_sdk()
    except EngineError as error:
        raise EngineError(f"{error}\nNothing was downloaded. {HOW_TO_SKIP}") from error


def _installed_prefix() -> Path:
    prefix = cache_folder() / f"cmdstan-{INSTALLED_VERSION}"
    # A conda prefix cannot be renamed into place, so a marker shows that it is whole.
    marker = prefix / "complete"
    if not os.access(prefix.parent, os.W_OK) and not os.access(marker, os.R_OK):
        raise EngineError(
            f"The cache {prefix.parent} holds no CmdStan and cannot be written. Set STANGLM_CACHE to a writable folder."
        )
    if marker.exists():  # before taking the lock, which a read-only cache does not allow
        return prefix
    with FileLock(f"{prefix}.lock"):
        if not marker.exists():
            _require_system_tools()
            notify(
                f"Installing CmdStan {INSTALLED_VERSION} and its C++ compiler from conda-forge into {prefix} "
                f"(about 210 MB to fetch, 1 GB on disk). This happens once. {HOW_TO_SKIP}"
            )
            shutil.rmtree(prefix, ignore_errors=True)
            channel = os.environ.get("STANGLM_CONDA_CHANNEL", "conda-forge")
            command = [sys.executable, "-P", str(Path(__file__).with_name("install.py")), channel, INSTALLED_VERSION]
            try:
                with (
                    tempfile.TemporaryDirectory(dir=prefix.parent) as downloads,
                    Children() as children,
                    long_wait("Installing"),
                ):
                    children.run("The installation of CmdStan", [*command, str(prefix), downloads])
            except (EngineError, OSError) as error:
                raise EngineError(f"{error}\n{_ways()}") from error
            marker.touch()
    return prefix
