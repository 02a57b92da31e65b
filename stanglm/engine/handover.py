"""Hands a built program to cmdstanpy, for people who want to go on from there."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from stanglm.engine import builds, toolchain

if TYPE_CHECKING:
    from cmdstanpy import CmdStanModel


def stan_model(code: str) -> CmdStanModel:
    """Its files are copies that last until Python exits, so editing them cannot harm the cache."""
    from cmdstanpy import CmdStanModel  # slow to import

    tools = toolchain.find_toolchain()
    built = builds.executable(tools, code)
    os.environ.setdefault("CMDSTAN", str(tools.cmdstan))  # how cmdstanpy finds stanc and stansummary
    os.environ.update(tools.variables)
    folder = Path(tempfile.mkdtemp(prefix="stanglm-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    source = folder / f"{built.stem}.stan"
    source.write_text(code, encoding="utf-8")
    # The executable is copied last, because cmdstanpy rebuilds one that is older than its source.
    return CmdStanModel(stan_file=source, exe_file=shutil.copy(built, folder))
