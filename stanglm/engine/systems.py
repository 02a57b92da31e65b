"""What CmdStan needs on Windows and macOS that it does not on Linux."""

import os
import platform
import subprocess
from collections.abc import Iterable
from pathlib import Path

from stanglm.errors import EngineError


def is_windows() -> bool:
    return platform.system() == "Windows"


def is_macos() -> bool:
    return platform.system() == "Darwin"


def program_name(stem: str) -> str:
    return f"{stem}.exe" if is_windows() else stem


def path_with(folders: Iterable[Path]) -> str:
    """The value of PATH, with these folders first."""
    return os.pathsep.join(dict.fromkeys([*map(str, folders), *os.get_exec_path()]))


def macos_sdk() -> str:
    """The folder of the system's headers, which no conda package may supply."""
    try:
        # Without the tools xcrun would open a window that offers them, so it is asked second.
        for command in (["xcode-select", "--print-path"], ["xcrun", "--show-sdk-path"]):
            answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise EngineError(
            "CmdStan needs Xcode's command-line tools, which are missing. Install them with: xcode-select --install"
        ) from error
    return os.fsdecode(answer.strip())
