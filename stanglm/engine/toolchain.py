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
from stanglm.errors import EngineError
from stanglm.notices import long_wait, notify

INSTALLED_VERSION = "2.39"
OLDEST_VERSION = (2, 37)
HOW_TO_SKIP = (
    'To fit without a compiler: pip install stanli, then use engine="stanli" (--engine stanli), '
    "or set STANGLM_ENGINE=stanli for every fit."
)
_WAYS = f"""Ways to get CmdStan:
  - run `stanglm setup` where conda-forge can be reached, or name a mirror in STANGLM_CONDA_CHANNEL;
  - run `conda install -c conda-forge cmdstan`, and activate that environment;
  - run cmdstanpy's `install_cmdstan`, which needs GitHub and a C++ compiler;
  - build CmdStan 2.37 or later yourself, and set CMDSTAN to its folder.
{HOW_TO_SKIP}"""


@dataclass(frozen=True)
class Toolchain:
    cmdstan: Path
    version: str
    #: How it was found, for people.
    origin: str
    make: str
    #: None leaves the choice to CmdStan.
    compiler: str | None

    @property
    def is_conda_gcc(self) -> bool:
        return self.compiler is not None and self.compiler.endswith("-conda-linux-gnu-g++")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def suits_make(path: Path) -> bool:
    return re.fullmatch(r"[\w./+@-]+", path.as_posix().removeprefix(path.drive)) is not None


def cache_folder() -> Path:
    folder = Path(os.environ.get("STANGLM_CACHE") or platformdirs.user_cache_path("stanglm")).expanduser().absolute()
    # make cannot handle a path with spaces.
    return _made(folder) if suits_make(folder) else spare_folder(str(folder))


def spare_folder(*identity: object) -> Path:
    """A private folder that stands in for a cache that cannot be used. Unlike /tmp, /var/tmp outlives a restart."""
    lasting = Path("/var/tmp")
    place = lasting if os.access(lasting, os.W_OK) else Path(tempfile.gettempdir())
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
    return prefix / ("Library/bin" if os.name == "nt" else "bin") / "cmdstan"


def _toolchain(cmdstan: Path, origin: str) -> Toolchain:
    makefile = cmdstan / "makefile"
    found = re.search(r"CMDSTAN_VERSION := ((\d+)\.(\d+)\S*)", makefile.read_text()) if makefile.is_file() else None
    if found is None:
        raise EngineError(f"There is no CmdStan in {cmdstan} ({origin}).\n{_WAYS}")
    if (int(found[2]), int(found[3])) < OLDEST_VERSION:
        raise EngineError(f"CmdStan {found[1]} in {cmdstan} ({origin}) is too old.\n{_WAYS}")
    # conda-forge's CmdStan must be built with the tools beside it, under a name that shows the compiler's kind.
    tools = cmdstan.parent
    if any((prefix / "conda-meta").is_dir() for prefix in list(tools.parents)[:2]):
        compiler = next((str(path) for name in ("*-g++", "*-clang++") for path in sorted(tools.glob(name))), None)
        return Toolchain(cmdstan, found[1], origin, shutil.which("make", path=tools) or "make", compiler)
    return Toolchain(cmdstan, found[1], origin, os.environ.get("MAKE", "make"), os.environ.get("CXX"))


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
                raise EngineError(f"{error}\n{_WAYS}") from error
            marker.touch()
    return prefix
