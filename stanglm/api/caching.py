"""Fits that run again only when something that affects them has changed."""

import hashlib
import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from stanglm.api.provenance import inputs, record
from stanglm.engine.toolchain import cache_folder
from stanglm.errors import StanglmError
from stanglm.files import StrPath, write_error
from stanglm.fitting.results import Result
from stanglm.fitting.tasks import Task
from stanglm.notices import notify
from stanglm.storage.netcdf import load_result, save_result


@cache
def _source_hash() -> str:
    """A checkout's code changes without its version number."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    files = [
        file for layer in ("model", "mle", "programs", "engine", "bayes") for file in (package / layer).rglob("*.py")
    ]
    templates = [file for place in (package, package.parent) for file in (place / "stan_templates").glob("*.j2")]
    for content in sorted(file.read_bytes() for file in [*files, *templates]):
        digest.update(content)
    return digest.hexdigest()


def task_key(task: Task, any_seed: bool = False, **more: Any) -> str:
    identity: dict[str, Any] = inputs(task) | {"source": _source_hash()} | more
    identity["versions"].pop("python")
    if any_seed:
        identity["settings"].pop("seed")
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


def run_cached(task: Task, cache: StrPath | bool | None, any_seed: bool = False) -> tuple[Result, dict[str, Any]]:
    """The result and its record. With `any_seed`, the seed of the fit that was cached first stands."""
    if not cache:
        return (result := task.run()), record(result)
    folder = cache_folder() / "fits" if cache is True else Path(cache).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise write_error(folder, error) from error
    path = folder / f"fit-{task_key(task, any_seed, engine=task.engine_version())[:32]}.nc"
    if path.exists():
        try:
            result, about = load_result(path)
            return replace(result, model=task.model), about
        except StanglmError:
            notify(f"The cached fit {path} is damaged, so the model is fitted again.")
    about = record(result := task.run())
    try:
        save_result(result, path, about)
    except StanglmError as error:  # the fit itself must not be lost with it
        notify(f"The fit was not cached. {error}")
    return result, about
