"""Slopes and contrasts on the scale of the mean, averaged over a population's rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stanglm.errors import StanglmError, require_choice
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Interval
from stanglm.fitting.results import Result
from stanglm.model.columns import label_of
from stanglm.prediction.answers import Part, answers, contrast_link, contrasts_part
from stanglm.prediction.averages import Population
from stanglm.prediction.contrasts import among, slope, slope_step
from stanglm.prediction.grids import discrete_values
from stanglm.prediction.multiplicity import Adjustment
from stanglm.prediction.prediction import Request
from stanglm.prediction.predictor import Treatment
from stanglm.prediction.sums import Sums, weighted_sums


def marginal_effects(
    result: Result,
    name: str,
    values: Sequence[Any] | None,
    population: Population,
    is_ratio: bool,
    request: Request,
    interval: Interval,
) -> pd.DataFrame:
    """From the first of `values` to each other, or per unit."""
    levels, weights = discrete_values(result.model, name), population.weights
    values = levels if values is None else list(values)
    link = contrast_link(result, request, is_ratio, values is not None)
    if values is None:
        require_choice("column", name, list(population.table.columns))
        values = slope_step(result.model, name, population.table[name].to_numpy(float), is_ratio)
        contrasts, weights = slope(), weights @ sparse.diags_array(1 / (values[1] - values[0]))
    elif len(values) < 2:
        raise StanglmError(f"A contrast needs at least two values of {name}.")
    else:
        contrasts = among(list(map(label_of, values)), "reference", is_ratio)
    cells = population.labels.rename(columns={"term": "term_"})
    # The sums come value by value, and so the table comes contrast by contrast.
    labels = contrasts.labels(cells).iloc[
        np.arange(len(cells) * len(contrasts.names)).reshape(len(cells), -1).T.ravel()
    ]
    labels.insert(0, "term", name)
    differences = sparse.csr_array(sparse.kron(contrasts.weights, sparse.eye_array(len(cells))))

    def part(treatment: Treatment) -> Part:
        scenarios = (population.rows(request, **{name: value}) for value in values)
        sums = Sums.stacked([weighted_sums(result, rows, treatment, request, weights) for rows in scenarios])
        columns, excess = contrasts_part(result, sums, differences, Adjustment("none", 1), interval, link)
        first = {key: columns[key] for key in ESTIMATE_COLUMNS} | {"median": columns["estimate"]}
        return first | columns, excess

    return answers(result, request, labels, part)
