"""One function for each command. Each takes the options that were given, and returns the exit status."""

import inspect
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from stanglm import api
from stanglm.api.data import load_table
from stanglm.api.folder import ResultFolder
from stanglm.api.outputs import FIT_FILES, PROGRAM_FILES, stage_fit, stage_program
from stanglm.cli import DONE, ENGINE_FAILED, NOT_CONVERGED
from stanglm.errors import StanglmError
from stanglm.executors import Workers
from stanglm.fitting.intervals import Interval
from stanglm.fitting.tasks import Task
from stanglm.model.spec import Spec
from stanglm.notices import notify, showing_bars
from stanglm.pipeline.study import run_study
from stanglm.programs.settings import SamplerSettings
from stanglm.programs.strategy import choose_program
from stanglm.reading.options import ReadOptions
from stanglm.report.facts import verdicts
from stanglm.report.spreadsheet import prediction_table, to_csv
from stanglm.report.text import aligned, describe, p_value
from stanglm.validation.comparison import require_same_rows

_HARMLESS_TO_ML = ("seed", "cores", "progress")
_REPORT_MARK = b'<meta name="generator" content="stanglm">'


def _pairs(option: str, entries: list[str], split: Callable[[str, str], tuple[str, str, str]]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for entry in entries:
        key, equals, value = (part.strip() for part in split(entry, "="))
        if not equals or key in pairs:
            raise StanglmError(f"--{option} takes KEY=VALUE, once for each key, not {entry!r}.")
        pairs[key] = value
    return pairs


def _reading(options: dict[str, Any]) -> ReadOptions:
    """Takes them out of `options`."""
    return ReadOptions(**{name: options.pop(name, None) for name in ("sep", "decimal", "missing", "sheet")})


def _read(data: str, formula: str, options: dict[str, Any]) -> pd.DataFrame:
    """Also puts the model's options in their Python form."""
    if "priors" in options:
        options["priors"] = _pairs("prior", options["priors"], str.rpartition)
    if "reference" in options:
        options["reference"] = _pairs("reference", options["reference"], str.partition)
    if "coding" in options:
        options["coding"] = _coding(options["coding"])
    return load_table(data, Spec.among(options | {"formula": formula}), _reading(options))


def _coding(entries: list[str]) -> str | dict[str, Any]:
    if len(entries) == 1 and "=" not in entries[0]:
        return entries[0]
    pairs = _pairs("coding", entries, str.partition)
    try:
        return {name: json.loads(text) if text.startswith(("[", "{")) else text for name, text in pairs.items()}
    except ValueError:
        raise StanglmError("--coding takes a matrix as a list of rows, such as 'arm=[[-0.5], [0.5]]'.") from None


def fit(
    data: str, formula: str, method: str = "bayes", out: str | None = None, level: float = 0.95, **options: Any
) -> int:
    fitter: Callable[..., Any] = api.fit if method == "bayes" else api.fit_ml
    interval, table = Interval(level), _read(data, formula, options)
    bars = options.get("progress")
    if method == "bayes":
        options.setdefault("progress", sys.stderr.isatty())
    else:
        options = {name: value for name, value in options.items() if name not in _HARMLESS_TO_ML} | {"method": method}
    if foreign := [name for name in options if name not in inspect.signature(fitter).parameters]:
        option = "prior" if foreign[0] == "priors" else foreign[0].replace("_", "-")
        raise StanglmError(f"--{option} does not apply to --method {method}.")
    if out is not None:
        if "models" in ResultFolder(out).manifest():
            raise StanglmError(f"{out} holds the results of a study. Choose another folder.")
        ResultFolder(out).require_free(FIT_FILES)
        ResultFolder(out).require_writable()
    with showing_bars(bars):
        result = fitter(formula, table, **options)
    try:
        print(describe(result._result, interval, is_full=False), flush=True)
    finally:  # a closed pipe must not cost the files
        if out is not None:
            with ResultFolder(out).writing(result._record) as stage:
                stage_fit(result._result, result._record, stage)
            notify(f"Wrote the results to {out}.")
    return DONE if result._result.is_reliable else NOT_CONVERGED


def code(data: str, formula: str, strategy: str = "plain", out: str | None = None, **options: Any) -> int:
    table = _read(data, formula, options)
    priors = options.pop("priors", None)
    settings = SamplerSettings(0, prior_only=options.pop("prior_only", False), strategy=strategy)
    task = Task.checked(Spec(formula, **options), table, settings, priors)
    assert task.priors is not None and isinstance(task.settings, SamplerSettings)
    program = choose_program(task.model, task.priors, task.settings)
    if out is not None:
        folder = ResultFolder(out)
        if folder.own_files().keys() - set(PROGRAM_FILES):
            raise StanglmError(f"{out} holds the results of a fit, which a program alone should not replace.")
        with folder.writing({"formula": formula}) as stage:
            stage_program(program, stage)
    print(program.code, end="")
    return DONE


def _status(fits: Iterable[Any]) -> int:
    """Whatever is made from a fit that failed its checks says so."""
    failed = [fit for fit in fits if not fit._result.is_reliable]
    for fit in failed:
        notify(f"warning: {verdicts(fit._result)[0]}")
    return NOT_CONVERGED if failed else DONE


def _load_named(paths: list[str]) -> dict[str, Any]:
    files = [Path(path).resolve() for path in paths]
    stems = [file.parent.name if file.name == "fit.nc" else file.stem for file in files]
    return dict(zip(stems if len(set(stems)) == len(paths) else paths, map(api.load, paths)))


def predict(fit: str, newdata: str | None = None, **options: Any) -> int:
    loaded, reading = api.load(fit), _reading(options)
    table = None if newdata is None else load_table(newdata, loaded._result.model.spec, reading)
    print(to_csv(prediction_table(loaded.predict(table, **options), loaded._result.model, table)), end="")
    return _status([loaded])


def _answer(loaded: Any, question: str, options: dict[str, Any]) -> int:
    print(to_csv(getattr(loaded, question)(**options)), end="")
    return _status([loaded])


def anova(fit: str, **options: Any) -> int:
    if not isinstance(loaded := api.load(fit), api.MLFit):
        raise StanglmError("An ANOVA table needs a fit made with --method ml. Compare Bayesian fits with `compare`.")
    return _answer(loaded, "anova", options)


def means(fit: str, **options: Any) -> int:
    for name in ("adjust", "ratio"):
        if name in options and "method" not in options:
            raise StanglmError(f"--{name} applies only with --contrast.")
    loaded = api.load(fit)
    if "at" in options:
        frame = loaded._result.model.frame
        options["at"] = {
            name: _values(text, frame.get(name)) for name, text in _pairs("at", options["at"], str.partition).items()
        }
    return _answer(loaded, "contrast" if "method" in options else "marginal_means", options)


def _values(text: str, column: pd.Series | None) -> list[Any]:
    values = [value.strip() for value in text.split(",")]
    try:
        return list(map(float, values)) if column is not None and column.dtype.kind in "if" else values
    except ValueError:
        raise StanglmError(f"--at needs numbers between commas for that column, not {text!r}.") from None


def check(fit: str, **options: Any) -> int:
    return _answer(api.load(fit), "check", options)


def compare(fits: list[str], group: str | None = None, folds: int | None = None, **workers: Any) -> int:
    named = _load_named(fits)
    if workers and folds is None:
        raise StanglmError("--workers and --scheduler apply only with --folds, which refits.")
    if folds is None:
        comparison = api.compare(named, group=group)
    else:
        require_same_rows([fit._result.model for fit in named.values()])
        comparison = api.compare({name: fit.kfold(folds, group, **workers) for name, fit in named.items()})
    formats = {"float_format": "{:.2f}".format, "formatters": {"p_value": p_value}}
    print(comparison.to_string(na_rep="", index_names=False, **formats))
    return _status(named.values())


def table(fits: list[str], format: str = "text", **options: Any) -> int:
    named = _load_named(fits)
    result = api.table(named, **options)
    print(f"{result}\n" if format == "text" else getattr(result, f"to_{format}")(), end="")
    return _status(named.values())


def report(fit: str, out: str | None = None) -> int:
    loaded = api.load(fit)
    path = Path(out) if out else Path(fit, "report.html") if Path(fit).is_dir() else Path(fit).with_suffix(".html")
    if path.is_file() and _REPORT_MARK not in path.read_bytes()[:400]:
        raise StanglmError(f"{path} exists and is not a report that stanglm wrote. Choose another with --out.")
    loaded.report(path)
    notify(f"Wrote {path}.")
    return _status([loaded])


def run(analysis: str, out: str | None = None, **workers: Any) -> int:
    outcome = run_study(Path(analysis), out, Workers(**workers))
    print("\n".join(aligned([["fit", "status"], *map(list, outcome.statuses.items())], labels=2)))
    notify(f"The results are in {outcome.out}.")
    return ENGINE_FAILED if outcome.errors else DONE if set(outcome.statuses.values()) == {"ok"} else NOT_CONVERGED


def setup(build: bool = True) -> int:
    from stanglm.engine.setup import set_up

    for name, finding in set_up(build).items():
        print(f"{name + ':':10}{finding}")
    return DONE
