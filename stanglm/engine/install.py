"""Installs CmdStan with rattler. It runs as a script, clear of any event loop that a notebook already has."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(channel: str, version: str, prefix: str, downloads: str) -> None:
    gateway = rattler.Gateway(cache_dir=Path(downloads, "index"))
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve([channel], [f"cmdstan={version}"], gateway=gateway, virtual_packages=machine)
    await rattler.install(records, target_prefix=prefix, cache_dir=Path(downloads, "packages"), show_progress=False)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:
        print(f"{type(error).__name__}: {error}", flush=True)
        status = 1
    os._exit(status)  # rattler's threads may still be running, and must not meet a closing interpreter
