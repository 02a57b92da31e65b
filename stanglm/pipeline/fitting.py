"""Brings each model's folder up to date."""

import tempfile
import zlib
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from stanglm.api.caching import task_key
from stanglm.api.folder import ResultFolder
from stanglm.api.outputs import FIT_FILES, stage_fit
from stanglm.api.provenance import record
from stanglm.errors import StanglmError
from stanglm.executors import Workers
from stanglm.fitting.tasks import Task
from stanglm.notices import notify
from stanglm.pipeline.plan import Plan, PlannedFit


def folder_of(plan: Plan, fit: PlannedFit) -> ResultFolder:
    return ResultFolder(plan.out / "models" / fit.folder)


def _fit_files(task: Task, cores: int | None) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Runs on a worker. The files travel back as bytes, so it needs no shared disk."""
    result = task.run(cores)
    about = record(result)
    with tempfile.TemporaryDirectory(prefix="stanglm-") as stage:
        stage_fit(result, about, Path(stage))
        return about, {file.name: file.read_bytes() for file in Path(stage).iterdir()}


def _key(fit: PlannedFit) -> str:
    """A saved fit also holds the places of its rows in the file."""
    model = fit.task.model
    return task_key(fit.task, rows=[zlib.crc32(model.index.to_numpy().tobytes()), zlib.crc32(model.is_used.tobytes())])


def update_fits(plan: Plan, workers: Workers) -> dict[PlannedFit, str]:
    """Returns why each fit that failed did so."""
    keys = {fit: _key(fit) for fit in plan.fits}
    waiting = [fit for fit in plan.fits if not _is_current(folder_of(plan, fit), keys[fit], fit.task, workers)]
    for fit in waiting:
        folder_of(plan, fit).require_free(FIT_FILES)
        folder_of(plan, fit).require_writable()
    notify(f"{len(plan.fits) - len(waiting)} of {len(plan.fits)} fits are up to date.")
    failures = {}
    with closing(workers.run([partial(_fit_files, fit.task) for fit in waiting])) as finished:
        for position, outcome in finished:
            fit = waiting[position]
            if isinstance(outcome, StanglmError):
                failures[fit] = str(outcome)
                notify(f"{fit.name} failed: {outcome}")
                continue
            about, files = outcome
            with folder_of(plan, fit).writing(about | {"key": keys[fit]}) as stage:
                for name, content in files.items():
                    (stage / Path(name).name).write_bytes(content)
            notify(f"Fitted {fit.name}{'' if about['reliable'] else ', but it failed its checks'}.")
    _set_aside(plan, {fit.folder for fit in plan.fits if fit not in failures})
    return failures


def _is_current(folder: ResultFolder, key: str, task: Task, workers: Workers) -> bool:
    manifest = folder.manifest()
    if manifest.get("key") != key or not folder.is_whole():
        return False
    # A cluster's engine cannot be seen from here.
    return bool(workers.scheduler) or task.engine_version() in (None, manifest["versions"].get("engine"))


def _set_aside(plan: Plan, current: set[str]) -> None:
    """Results of models that were removed, or whose refit failed, are kept, but not among the current ones."""
    for folder in sorted((plan.out / "models").glob("*")):
        if folder.name not in current and ResultFolder(folder).manifest().get("key"):
            (attic := plan.out / "superseded").mkdir(exist_ok=True)
            places = (attic / f"{folder.name}.{number}" for number in range(1, 10**9))
            folder.rename(place := next(place for place in places if not place.exists()))
            notify(f"Moved the outdated {folder} to {place}.")
