"""One function for each command. Each takes the options that were given, and returns the exit status."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import pandas as pd

from stanglm import api
from stanglm.analysis.summaries import Interval
from stanglm.api.data import load_table
from stanglm.api.folder import ResultFolder
from stanglm.api.outputs import FIT_FILES, write_fit
from stanglm.bayes.program import to_json
from stanglm.bayes.settings import Settings
from stanglm.bayes.strategy import choose_program
from stanglm.cli import DONE, NOT_CONVERGED
from stanglm.errors import StanglmError
from stanglm.model.model import build_model
from stanglm.model.priors import resolve_priors
from stanglm.model.reading.options import ReadOptions
from stanglm.notices import notify
from stanglm.report.text import describe


def _pairs(option: str, entries: list[str], split: Callable[[str, str], tuple[str, str, str]]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for entry in entries:
        key, equals, value = (part.strip() for part in split(entry, "="))
        if not equals or key in pairs:
            raise StanglmError(f"--{option} takes KEY=VALUE, once for each key, not {entry!r}.")
        pairs[key] = value
    return pairs


def _read(data: str, formula: str, options: dict[str, Any]) -> pd.DataFrame:
    """Also takes the reading options out of `options`, and puts the rest in their Python form."""
    if "priors" in options:
        options["priors"] = _pairs("prior", options["priors"], str.rpartition)
    if "reference" in options:
        options["reference"] = _pairs("reference", options["reference"], str.partition)
    reading = {name: options.pop(name, None) for name in ("sep", "decimal", "missing", "sheet")}
    return load_table(data, [formula], ReadOptions(**reading))


def fit(
    data: str, formula: str, method: str = "bayes", out: str | None = None, level: float = 0.95, **options: Any
) -> int:
    fitter: Callable[..., Any] = api.fit if method == "bayes" else api.fit_ml
    interval, table = Interval(level), _read(data, formula, options)
    for name in options.keys() - inspect.signature(fitter).parameters.keys() - {"seed", "cores", "progress"}:
        raise StanglmError(
            f"--{name.replace('_', '-').replace('priors', 'prior')} does not apply to --method {method}."
        )
    if method == "bayes":
        options.setdefault("progress", sys.stderr.isatty())
    else:  # the result is the same whatever these are
        options = {k: v for k, v in options.items() if k not in ("seed", "cores", "progress")} | {"method": method}
    if out is not None:
        ResultFolder(out).require_free(FIT_FILES)
    result = fitter(formula, table, **options)
    try:
        print(describe(result._result, interval, is_full=False), flush=True)
    finally:  # a closed pipe must not cost the files
        if out is not None:
            write_fit(result, ResultFolder(out))
            notify(f"Wrote the results to {out}.")
    return DONE if result.converged else NOT_CONVERGED


def code(data: str, formula: str, strategy: str = "plain", out: str | None = None, **options: Any) -> int:
    table = _read(data, formula, options)
    priors, settings = (
        options.pop("priors", None),
        Settings(0, prior_only=options.pop("prior_only", False), strategy=strategy),
    )
    model = build_model(formula, table, **options)
    program = choose_program(model, resolve_priors(model, priors), settings)
    if out is not None:
        folder = ResultFolder(out)
        if folder.own_files().keys() - {"model.stan", "data.json"}:
            raise StanglmError(f"{out} holds the results of a fit, which a program alone should not replace.")
        with folder.writing({"formula": formula}) as stage:
            (stage / "model.stan").write_text(program.code)
            (stage / "data.json").write_bytes(to_json(program.data))
    print(program.code, end="")
    return DONE


def setup(build: bool = True) -> int:
    from stanglm.bayes.setup import set_up

    for name, finding in set_up(build).items():
        print(f"{name + ':':10}{finding}")
    return DONE
