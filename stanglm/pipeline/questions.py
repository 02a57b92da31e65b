"""The sections of an analysis file that ask a question of a fit, checked as far as they can be before it exists."""

from collections.abc import Mapping
from typing import Any

from stanglm.errors import StanglmError
from stanglm.fitting.intervals import Interval
from stanglm.mle.search import MLSettings
from stanglm.pipeline.plan import PlannedFit, Question
from stanglm.prediction.contrasts import among
from stanglm.prediction.grids import as_names, balanced_values, grid_of
from stanglm.prediction.multiplicity import Adjustment
from stanglm.prediction.prediction import Request
from stanglm.seeds import require_seed
from stanglm.summaries.anova import check_options

SETTINGS: dict[str, dict[str, Any]] = {
    "anova": {"type": int, "df": str},
    "means": {
        **dict.fromkeys(("factor", "by"), str | list),
        **dict.fromkeys(("adjust", "kind", "groups"), str),
        **{"at": dict, "contrast": str | dict, "level": float},
    },
    "check": {"seed": int},
}


def question(kind: str, fits: list[PlannedFit], given: dict[str, Any]) -> Question:
    if kind == "check":
        require_seed(given.get("seed", 0))
    elif kind == "anova":
        check_options(given.get("type", 3), given.get("df", "satterthwaite"))
        if not all(isinstance(fit.task.settings, MLSettings) for fit in fits):
            raise StanglmError('An ANOVA table needs a model with method = "ml".')
    else:
        _check_means(fits, given)
        kind = "contrast" if "contrast" in given else "marginal_means"
    return Question(fits, kind, {"method" if key == "contrast" else key: value for key, value in given.items()})


def _check_means(fits: list[PlannedFit], given: Mapping[str, Any]) -> None:
    if not given.get("factor"):
        raise StanglmError("It needs a setting for factor.")
    if "adjust" in given and "contrast" not in given:
        raise StanglmError("adjust applies only with contrast.")
    Interval(given.get("level", 0.95))
    Adjustment(given.get("adjust", "none"), 1)
    if isinstance(given.get("contrast"), str):
        among(["first", "second"], given["contrast"], is_ratio=False)
    request = Request(given.get("kind", "mean"), given.get("groups", "zero"))
    names = [*as_names(given.get("by")), *as_names(given["factor"])]
    for model in (fit.task.model for fit in fits):
        request.rows(model, grid_of(model, balanced_values(model, names, given.get("at"))))
