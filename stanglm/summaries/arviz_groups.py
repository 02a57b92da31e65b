"""What ArviZ's own functions need beside the posterior."""

import numpy as np

from stanglm.arrays import Array
from stanglm.errors import StanglmError
from stanglm.fitting.results import BayesResult
from stanglm.model import limits
from stanglm.parallel import thread_map
from stanglm.prediction.prediction import Request, prediction_draws
from stanglm.validation.pointwise import loo_pieces, row_log_likelihood


def log_likelihoods(result: BayesResult) -> Array:
    """(rows, draws)"""
    model, predictor = result.model, Request().predictor(result, None)
    limits.check("rows times draws", model.nobs * result.parameters.count, limits.DRAW_CELLS)
    if model.observations.is_weighted:
        raise StanglmError("ArviZ takes each row to count once, and these have weights. Use loo().")
    if not model.series:
        return np.vstack(predictor.map(lambda block: row_log_likelihood(model, predictor, block)))
    return np.vstack(thread_map(lambda piece: piece[1](piece[0]), loo_pieces(model, predictor)))


def new_responses(result: BayesResult) -> Array:
    """(rows, draws)"""
    return prediction_draws(result, None, Request("response"), None).to_numpy().T[result.model.is_used]
