"""The files that one fit writes to a folder."""

from pathlib import Path
from typing import Any

from stanglm.analysis.empirical_bayes import eb_table
from stanglm.api.base_fit import Fit
from stanglm.api.bayes_fit import BayesFit
from stanglm.api.ml_fit import MLFit
from stanglm.bayes.program import Program, to_json
from stanglm.model.labels import ALL_EFFECTS
from stanglm.notices import notify
from stanglm.report.spreadsheet import to_csv

PROGRAM_FILES = ("model.stan", "data.json")
FIT_FILES = ("estimates.csv", "eb.csv", "fit.nc", "report.html", *PROGRAM_FILES)


def stage_program(program: Program, stage: Path) -> None:
    (stage / "model.stan").write_bytes(program.code.encode())
    (stage / "data.json").write_bytes(to_json(program.data))


def stage_fit(fit: Fit[Any], stage: Path) -> None:
    fit.save(stage / "fit.nc")
    table, effects = fit.tidy(ALL_EFFECTS), fit._eb_comparison()
    (stage / "estimates.csv").write_bytes(to_csv(table).encode())
    (stage / "report.html").write_bytes(fit._page(table, effects).encode())
    if isinstance(fit, BayesFit):
        stage_program(fit._plain(), stage)
    elif isinstance(fit, MLFit) and fit._result.model.groups:
        effects = eb_table(fit._result, sampler=None)
        if effects["eb_mean"].isna().all():
            notify("eb.csv has modes but no means, which for this model need Stan. A Bayesian fit writes both.")
    if effects is not None:
        (stage / "eb.csv").write_bytes(to_csv(effects).encode())
