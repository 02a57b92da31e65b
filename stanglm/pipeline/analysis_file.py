"""Reads an analysis file, and checks all of it before anything is fitted."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from stanglm.api.arguments import refuse_unknown
from stanglm.api.data import load_table
from stanglm.errors import StanglmError, counted, require_choice
from stanglm.fitting.intervals import Interval
from stanglm.fitting.tasks import Task
from stanglm.mle.search import MLSettings
from stanglm.model.building import formula_columns
from stanglm.model.columns import as_labels, select_columns
from stanglm.model.lookup import find_grouping
from stanglm.model.spec import Spec
from stanglm.notices import notify
from stanglm.pipeline import questions
from stanglm.pipeline.plan import Comparison, Plan, PlannedFit, Prediction, Question
from stanglm.prediction.prediction import Request
from stanglm.programs.settings import SamplerSettings
from stanglm.reading.options import ReadOptions
from stanglm.validation.comparison import require_same_rows

DEFAULT_SEED = 1
_SOURCE = {"data": str, "sep": str, "decimal": str, "missing": list | str, "sheet": str}
_DECLARED = {
    "family": str,
    "link": str,
    "success": object,
    "factors": list,
    "reference": dict,
    "coding": str | dict,
    **dict.fromkeys(("subset", "dispersion", "zero_inflation", "hurdle"), str),
}
_SAMPLER = {
    **dict.fromkeys(("seed", "chains", "draws", "warmup", "thin", "max_treedepth"), int),
    **{"adapt_delta": float, "prior_only": bool, "engine": str, "strategy": str},
}
_LIKELIHOOD = {"nagq": int | str, "reml": bool}
_MODEL = {
    "formula": str,
    "method": str,
    "by": str,
    "common_rows": bool,
    "priors": dict,
    **_SOURCE,
    **_DECLARED,
    **_SAMPLER,
    **_LIKELIHOOD,
}
_TOP = {
    "out": str,
    "title": str,
    **dict.fromkeys(("models", "comparisons", "predictions", *questions.SETTINGS), dict),
    **_MODEL,
}
_COMPARISON = {"models": list, "group": str}
_PREDICTION = {"model": str, "kind": str, "groups": str, "include": list | dict, "level": float, **_SOURCE}


def read_plan(path: Path, out: str | None) -> Plan:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise StanglmError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    planner = _Planner(path.parent)
    with planner.noting("the top level"):
        _check_keys(document, _TOP)
        if not document.get("models"):
            raise StanglmError("There is no model. Add a [models.NAME] section with a formula.")
        shared = {key: value for key, value in document.items() if key in _MODEL}
        planner.find_gaps(document["models"].values(), shared)
        adders: dict[str, Callable[..., None]] = {
            "models": planner.model,
            "comparisons": planner.comparison,
            "predictions": planner.prediction,
        }
        adders |= {kind: partial(planner.question, kind) for kind in questions.SETTINGS}
        for kind, add in adders.items():
            for name, section in document.get(kind, {}).items():
                with planner.noting(f"[{kind}.{name}]"):
                    _check_name(name, document[kind])
                    add(name, section, shared)
    if planner.problems:
        raise StanglmError("\n  ".join([f"Nothing was fitted, because {path} needs mending:", *planner.problems]))
    folder = Path(out) if out else path.parent / document.get("out", f"{path.stem}-results")
    fits = [fit for fits in planner.fits.values() for fit in fits]
    return Plan(
        document.get("title", path.stem), folder, fits, planner.comparisons, planner.predictions, planner.questions
    )


def _check_name(name: str, names: Iterable[str]) -> None:
    twins = [other for other in names if other.casefold() == name.casefold()]
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,59}", name) or len(twins) > 1:
        raise StanglmError("A name becomes a file's, so it must be distinct, and of letters, digits, _ and -.")


def _check_keys(section: Any, types: Mapping[str, Any], *required: str) -> None:
    if not isinstance(section, dict):
        raise StanglmError("This must be a section of settings.")
    if "formula" in types:
        refuse_unknown("setting", section, types)
    for key, value in section.items():
        require_choice("setting", key, types)
        if not isinstance(value, types[key]):
            raise StanglmError(
                f"{key} cannot be {value!r}: it must be of type {getattr(types[key], '__name__', types[key])}."
            )
    for key in required:
        if key not in section:
            raise StanglmError(f"It needs a setting for {key}.")


def _model_settings(section: Any, shared: Mapping[str, Any]) -> dict[str, Any]:
    _check_keys(section, _MODEL)
    _check_keys(given := {**shared, **section}, _MODEL, "formula", "data")
    return given


def _only(settings: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: settings[key] for key in keys if key in settings}


def _levels(table: pd.DataFrame, by: str) -> pd.Categorical:
    return as_labels(select_columns(table, [by])[by])


class _Planner:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.problems: list[str] = []
        self.fits: dict[str, list[PlannedFit]] = {}
        #: By file and sheet: which rows lack a value that some model with `common_rows` needs.
        self.gaps: dict[tuple[Path, str | None], pd.Series] = {}
        self.comparisons: dict[str, Comparison] = {}
        self.predictions: dict[str, Prediction] = {}
        self.questions: dict[str, Question] = {}

    @contextmanager
    def noting(self, place: str) -> Iterator[None]:
        try:
            yield
        except StanglmError as error:
            self.problems.append(f"{place}: {error}")

    def _source(self, settings: Mapping[str, Any], by: str | None) -> tuple[Path, ReadOptions]:
        options = _only(settings, _SOURCE)
        return self.folder / Path(options.pop("data")).expanduser(), ReadOptions(**options, names=[by] if by else [])

    def find_gaps(self, sections: Iterable[Any], shared: Mapping[str, Any]) -> None:
        for section in sections:
            with suppress(StanglmError):  # reported when the model is added
                if (given := _model_settings(section, shared)).get("common_rows"):
                    (path, reading), spec = self._source(given, given.get("by")), Spec.among(given)
                    table = load_table(path, spec, reading)
                    gaps = formula_columns(table, spec.parsed(list(table.columns)).names).isna().any(axis=1)
                    key = path.resolve(), reading.sheet
                    self.gaps[key] = gaps | self.gaps.get(key, False)

    def model(self, name: str, section: Any, shared: Mapping[str, Any]) -> None:
        self.fits[name] = []
        given = _model_settings(section, shared)
        require_choice("method", method := given.get("method", "bayes"), ("bayes", "ml", "pql"))
        if foreign := _only(section, _LIKELIHOOD if method == "bayes" else {**_SAMPLER, "priors": dict}):
            raise StanglmError(f"{next(iter(foreign))} does not apply to the method {method}.")
        settings: SamplerSettings | MLSettings
        if method == "bayes":
            settings = SamplerSettings(**_only({"seed": DEFAULT_SEED, **given}, _SAMPLER))
        else:
            settings = MLSettings(**_only(given, _LIKELIHOOD), method=method)
        path, reading = self._source(given, by := given.get("by"))
        table = load_table(path, Spec.among(given), reading)
        gaps = self.gaps.get((path.resolve(), reading.sheet))
        if given.get("common_rows") and gaps is not None and gaps.any():
            notify(f"{name}: leaving out {counted(int(gaps.sum()), 'row')} that some model cannot use.")
            table = table[~gaps]
        parts: dict[str | None, pd.DataFrame] = {None: table}
        if by:
            levels = _levels(table, by)
            if levels.isna().any():
                notify(f"{name}: {counted(int(levels.isna().sum()), 'row')} with no value of {by} will be in no fit.")
            parts = {level: table[levels == level] for level in levels.categories}
        for level, rows in parts.items():
            with self.noting(f"[models.{name}] where {by} is {level!r}" if by else f"[models.{name}]"):
                task = Task.checked(Spec.among(given), rows, settings, given.get("priors"))
                self.fits[name].append(PlannedFit(name, level, task, by))

    def _named(self, name: Any) -> list[PlannedFit]:
        require_choice("model", name, self.fits)
        return self.fits[name]

    def comparison(self, name: str, section: Any, shared: Mapping[str, Any]) -> None:
        _check_keys(section, _COMPARISON, "models")
        by_model = [self._named(model) for model in section["models"]]
        if len(set(section["models"])) < max(len(by_model), 2):
            raise StanglmError("It needs two or more different models.")
        if not all(by_model):
            return  # already reported
        if len({tuple(fit.level for fit in fits) for fits in by_model}) > 1:
            raise StanglmError("Its models must all be split by the same column, or none.")
        for fits in zip(*by_model):
            require_same_rows([fit.task.model for fit in fits])
        fits = tuple(fit for fits in by_model for fit in fits)
        kinds = {getattr(fit.task.settings, "method", "bayes") for fit in fits}
        if kinds not in ({"bayes"}, {"ml"}) or (kinds == {"ml"} and "group" in section):
            raise StanglmError("Its models must be all Bayesian, or all by ML; and group is for Bayesian ones.")
        if "group" in section:
            for fit in fits:
                find_grouping(fit.task.model, section["group"])
        self.comparisons[name] = Comparison(list(fits), section.get("group"))

    def prediction(self, name: str, section: Any, shared: Mapping[str, Any]) -> None:
        _check_keys(section, _PREDICTION, "model")
        request = Request(section.get("kind", "mean"), section.get("groups", "conditional"), section.get("include"))
        parts: list[tuple[PlannedFit, pd.DataFrame | None]] = []
        for fit in (fits := self._named(section["model"])):
            table = None
            if "data" in section:
                path, reading = self._source(section, fit.by)
                table = load_table(path, fit.task.model.spec, reading)
                if fit.by:
                    for level in (levels := _levels(table, fit.by)).unique():
                        require_choice(f"fit for {fit.by} =", level, [str(other.level) for other in fits])
                    table = table[levels == fit.level]
            request.rows(fit.task.model, table)
            parts.append((fit, table))
        self.predictions[name] = Prediction(parts, request, Interval(section.get("level", 0.95)))

    def question(self, kind: str, name: str, section: Any, shared: Mapping[str, Any]) -> None:
        _check_keys(section, {"model": str, **questions.SETTINGS[kind]}, "model")
        fits, given = self._named(section["model"]), _only(section, questions.SETTINGS[kind])
        self.questions[f"{kind}-{name}"] = questions.question(kind, fits, given)
