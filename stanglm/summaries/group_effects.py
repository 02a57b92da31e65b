"""An ML fit's sums of group effects and coefficients, as linear functions."""

import numpy as np

from stanglm.arrays import Array
from stanglm.fitting.results import MLResult
from stanglm.prediction.plug_in import Linearised


def group_effects(result: MLResult, group: int, column: int, codes: Array, with_fixed: bool) -> Linearised:
    """One column's effects in these groups, with or without the coefficient of the same name."""
    model, point, count = result.model, result.parameters, len(codes)
    columns = [
        (np.zeros((count, len(grouping.columns))), codes * (k == group)) for k, grouping in enumerate(model.groups)
    ]
    columns[group][0][:, column] = 1
    X = np.tile([with_fixed and name == model.groups[group].columns[column] for name in model.fixed.names], (count, 1))
    values = point.effects[group][column, codes, 0] + X @ point.beta[:, 0]
    Z = result.joint.design.rows_like(columns, count)
    return Linearised(values, X.astype(float), Z, np.zeros((count, result.estimate.nudged.count)))
