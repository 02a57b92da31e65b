"""A fit's report, and the files that it writes to a folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from stanglm.errors import StanglmError
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import BayesResult, MLResult, Result
from stanglm.mle.search import MLSettings
from stanglm.model.labels import ALL_EFFECTS
from stanglm.notices import notify
from stanglm.programs.program import Program, to_json
from stanglm.report.facts import response_columns, warn_if_unsound
from stanglm.report.spreadsheet import to_csv
from stanglm.storage.netcdf import save_result
from stanglm.summaries.empirical_bayes import comparison_table, eb_table
from stanglm.summaries.tidy import tidy

PROGRAM_FILES = ("model.stan", "data.json")
FIT_FILES = ("estimates.csv", "eb.csv", "fit.nc", "report.html", *PROGRAM_FILES)


def ml_counterpart(result: BayesResult) -> MLResult:
    counterpart = MLResult.fitted(result.model, MLSettings())
    warn_if_unsound(counterpart)
    return counterpart


def _eb_comparison(result: Result) -> pd.DataFrame | None:
    if isinstance(result, MLResult) or not result.model.groups or result.settings.prior_only:
        return None
    try:
        return comparison_table(result, ml_counterpart(result))
    except StanglmError as error:  # the fit itself stands, and must still be written
        notify(f"The empirical Bayes estimates were left out. {error}")
        return None


def report_page(result: Result, record: Mapping[str, Any]) -> str:
    from stanglm.report.page import fit_page  # matplotlib is slow to import

    return fit_page(result, tidy(result, ALL_EFFECTS, Interval()), _eb_comparison(result), record)


def stage_program(program: Program, stage: Path) -> None:
    (stage / "model.stan").write_bytes(program.code.encode())
    (stage / "data.json").write_bytes(to_json(program.data))


def stage_fit(result: Result, record: dict[str, Any], stage: Path) -> None:
    from stanglm.report.page import fit_page

    save_result(result, stage / "fit.nc", record)
    table, effects = tidy(result, ALL_EFFECTS, Interval()), _eb_comparison(result)
    (stage / "estimates.csv").write_bytes(to_csv(table.assign(**response_columns(result.model))).encode())
    try:
        page = fit_page(result, table, effects, record)
    except Exception as error:  # a figure that cannot be drawn must not cost the fit
        notify(f"warning: The report was left out ({type(error).__name__}: {error}).")
    else:
        (stage / "report.html").write_bytes(page.encode())
    if isinstance(result, BayesResult):
        stage_program(result.plain_program(), stage)
    elif result.model.groups:
        effects = eb_table(result, sampler=None)
        if effects["eb_mean"].isna().all():
            notify("eb.csv has modes but no means, which for this model need Stan. A Bayesian fit writes both.")
    if effects is not None:
        (stage / "eb.csv").write_bytes(to_csv(effects.assign(**response_columns(result.model))).encode())
