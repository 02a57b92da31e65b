"""The files that one fit writes to a folder."""

from pathlib import Path
from typing import Any

from stanglm.analysis.empirical_bayes import eb_table
from stanglm.api.base_fit import Fit
from stanglm.api.bayes_fit import BayesFit
from stanglm.api.comparing import compare_eb
from stanglm.api.folder import ResultFolder
from stanglm.api.provenance import record
from stanglm.bayes.program import to_json
from stanglm.errors import StanglmError
from stanglm.model.labels import ALL_EFFECTS
from stanglm.notices import notify
from stanglm.report.spreadsheet import to_csv

FIT_FILES = ("estimates.csv", "eb.csv", "model.stan", "data.json", "fit.nc", "report.html")


def write_fit(fit: Fit[Any], folder: ResultFolder, **more: Any) -> None:
    with folder.writing(record(fit._result) | {"converged": fit.converged} | more) as stage:
        stage_fit(fit, stage)


def stage_fit(fit: Fit[Any], stage: Path) -> None:
    (stage / "estimates.csv").write_bytes(to_csv(fit.tidy(ALL_EFFECTS)).encode())
    if (effects := _group_effects(fit)) is not None:
        (stage / "eb.csv").write_bytes(to_csv(effects).encode())
    if isinstance(fit, BayesFit):
        (stage / "model.stan").write_text(fit.stan_code())
        (stage / "data.json").write_bytes(to_json(fit._plain().data))


def _group_effects(fit: Fit[Any]) -> Any:
    if not fit._result.model.groups or (isinstance(fit, BayesFit) and fit._result.settings.prior_only):
        return None
    try:
        table = compare_eb(fit) if isinstance(fit, BayesFit) else eb_table(fit._result, sampler=None)
    except StanglmError as error:  # the fit itself stands, and must still be written
        notify(f"The empirical Bayes estimates were left out. {error}")
        return None
    if table["eb_mean"].isna().all():
        notify("eb.csv has modes but no means, which for this model need Stan. A Bayesian fit writes both.")
    return table
