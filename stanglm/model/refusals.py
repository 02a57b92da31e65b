"""Models that have no meaning, or that these rows cannot inform."""

import numpy as np

from stanglm.errors import StanglmError
from stanglm.model.families import Family
from stanglm.model.families.record import SIGMA
from stanglm.model.formula import Formula
from stanglm.model.model import Model


def refuse_meaningless(formula: Formula, family: Family) -> None:
    scales = [name for name in ("precision", "se") if name in formula.additions]
    if len(scales) > 1:
        raise StanglmError("Give se() or precision(), not both: se() already fixes each residual SD.")
    if scales and SIGMA not in family.own:
        raise StanglmError(
            f"{scales[0]}() scales the residual SD, and the {family.name} family has none. "
            "If a row stands for several alike, write weights()."
        )
    if "dispersion" in formula.others and not family.own:
        instead = f" The {family.remedy} family has one." if family.remedy else ""
        raise StanglmError(f"The {family.name} family has no dispersion parameter for a formula to predict.{instead}")
    if "dispersion" in formula.others and scales == ["se"]:
        raise StanglmError(
            "se() fixes each residual SD, which leaves nothing for dispersion to predict. Use precision()."
        )
    if formula.autoregression and not family.is_least_squares:
        raise StanglmError(f"ar() correlates normal residuals, which this {family.name} model does not have.")
    if formula.autoregression and "weights" in formula.additions:
        raise StanglmError("ar() needs one row for each time in a series, so a row cannot count several times.")


def refuse_degenerate(model: Model) -> None:
    family, name = model.family, model.formula.response.text
    if not model.X.size and not model.groups and not model.categories:
        raise StanglmError("The formula leaves nothing to estimate: it has no intercept, predictor or group term.")
    if family.zeros and (model.y.all() or not model.y.any()):
        raise StanglmError(
            f"{family.zeros} needs zeros and other values, but {name} is {'never' if model.y.all() else 'always'} 0."
        )
    if family.support.has_trials and family.own and model.trials.max() == 1:
        raise StanglmError(f"The {family.name} family needs rows of several trials: one trial cannot be overdispersed.")
    if family.support.is_discrete or "se" in model.formula.additions:
        return
    if np.ptp(model.y - model.offset) == 0 or (np.ptp(model.y) == 0 and not family.has_linear_mean):
        raise StanglmError(f"{name} has the same value in every row used.")
    for grouping in model.groups:
        if (
            grouping.size == model.observations.weights.sum()
            and family.is_least_squares
            and model.observations.scale is None
        ):
            raise StanglmError(
                f"Each level of {grouping.name} has one row, so in a Gaussian model its effects "
                "cannot be told apart from the residuals. Remove that term."
            )
