"""Runs an analysis file: its fits, and then what is made from them."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from stanglm import api
from stanglm.api.folder import ResultFolder
from stanglm.api.provenance import versions
from stanglm.errors import StanglmError
from stanglm.executors import Workers
from stanglm.fitting.intervals import Interval
from stanglm.notices import notify
from stanglm.parallel import single_threaded_blas
from stanglm.pipeline.analysis_file import read_plan
from stanglm.pipeline.fitting import folder_of, update_fits
from stanglm.pipeline.plan import Comparison, Plan, PlannedFit, Prediction, Question
from stanglm.prediction.prediction import predict
from stanglm.report.cells import Style
from stanglm.report.facts import facts, verdicts
from stanglm.report.publication import publication_table
from stanglm.report.spreadsheet import prediction_table, to_csv

_TABLES = ("table.csv", "table.html", "table.md", "table.tex")


@dataclass(frozen=True)
class Outcome:
    out: Path
    #: By fit: "ok", "failed its checks" or "failed".
    statuses: dict[str, str]
    #: By fit, or by the file that could not be made.
    errors: dict[str, str]


def run_study(path: Path, out: str | None, workers: Workers) -> Outcome:
    plan = read_plan(path, out)
    folder = ResultFolder(plan.out)
    if "fit.nc" in folder.own_files():
        raise StanglmError(f"{plan.out} holds the results of a single fit. Choose another folder.")
    derived = [
        *(f"compare-{name}.csv" for name in plan.comparisons),
        *(f"predict-{name}.csv" for name in plan.predictions),
        *(f"{stem}.csv" for stem in plan.questions),
    ]
    folder.require_free(["report.html", *_TABLES, *derived])
    failures = update_fits(plan, workers)
    manifests = {fit: folder_of(plan, fit).manifest() for fit in plan.fits if fit not in failures}
    statuses = {
        fit.name: "failed" if fit in failures else "ok" if manifests[fit]["reliable"] else "failed its checks"
        for fit in plan.fits
    }
    errors = {fit.name: reason for fit, reason in failures.items()}
    models = {fit.name: {"folder": f"models/{fit.folder}"} | _without_files(about) for fit, about in manifests.items()}
    record = {
        "key": _key(path, plan, list(manifests.values())),
        "models": models,
        "errors": errors,
        "versions": versions(),
    }
    last = folder.manifest()
    is_current = last.get("key") == record["key"] and not last.get("errors") and folder.is_whole()
    if errors or not is_current:
        with single_threaded_blas(), folder.writing(record) as stage:
            _Writer(plan, stage, errors).write(list(manifests))
    return Outcome(plan.out, statuses, errors)


def _without_files(manifest: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in manifest.items() if key not in ("files", "written_by")}


def _key(path: Path, plan: Plan, manifests: list[dict[str, Any]]) -> str:
    tables = [table.to_csv() for p in plan.predictions.values() for _, table in p.parts if table is not None]
    return hashlib.sha256(path.read_bytes() + json.dumps([plan.title, manifests, tables]).encode()).hexdigest()


class _Writer:
    def __init__(self, plan: Plan, stage: Path, errors: dict[str, str]) -> None:
        self.plan, self.stage, self.errors = plan, stage, errors
        self.load = cache(self._load)

    def _load(self, fit: PlannedFit) -> Any:
        if fit.name in self.errors:
            raise StanglmError(f"It needs {fit.name}, which failed.")
        return api.load(folder_of(self.plan, fit).path)

    @contextmanager
    def _step(self, name: str) -> Iterator[Path]:
        try:
            yield self.stage / name
        except StanglmError as error:
            self.errors[name] = str(error)
            notify(f"{name} was not written: {error}")

    def write(self, fits: list[PlannedFit]) -> None:
        from stanglm.report.page import study_page

        comparisons = {}
        for name, comparison in self.plan.comparisons.items():
            with self._step(f"compare-{name}.csv") as file:
                comparisons[name] = self._comparison(comparison)
                file.write_bytes(to_csv(comparisons[name]).encode())
        for name, prediction in self.plan.predictions.items():
            with self._step(f"predict-{name}.csv") as file:
                file.write_bytes(self._prediction(prediction).encode())
        answers = {}
        for stem, question in self.plan.questions.items():
            with self._step(f"{stem}.csv") as file:
                answers[stem] = self._answer(question)
                file.write_bytes(to_csv(answers[stem]).encode())
        results = {fit.name: self.load(fit)._result for fit in fits}
        table = publication_table(results, None, Interval(), Style()) if results else None
        if table:
            for name in _TABLES:
                table.save(self.stage / name)
        problems = self.errors | {
            name: verdicts(result)[0] for name, result in results.items() if not result.is_reliable
        }
        models = [(fit.name, f"models/{fit.folder}", facts(results[fit.name])) for fit in fits]
        page = study_page(
            self.plan.title,
            problems=problems,
            models=models,
            table=table,
            comparisons=comparisons,
            answers=answers,
            versions=versions(),
        )
        (self.stage / "report.html").write_bytes(page.encode())

    def _comparison(self, comparison: Comparison) -> pd.DataFrame:
        tables = []
        for level in dict.fromkeys(fit.level for fit in comparison.fits):
            fits = {fit.name: self.load(fit) for fit in comparison.fits if fit.level == level}
            tables.append(api.compare(fits, group=comparison.group).reset_index())
        return pd.concat(tables, ignore_index=True)

    def _answer(self, question: Question) -> pd.DataFrame:
        """A model that is split gets a first column, which names the fit."""
        tables = [getattr(self.load(fit), question.method)(**question.arguments) for fit in question.fits]
        for fit, table in zip(question.fits, tables):
            if fit.by:
                table.insert(0, "model" if "model" not in table else "model_", fit.name)
        return pd.concat(tables, ignore_index=True)

    def _prediction(self, prediction: Prediction) -> str:
        parts = []
        for fit, table in prediction.parts:
            found = predict(self.load(fit)._result, table, prediction.request, prediction.interval)
            parts.append(prediction_table(found, fit.task.model, table))
        return to_csv(pd.concat(parts).sort_index(kind="stable"))
