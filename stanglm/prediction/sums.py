"""Weighted sums of predictions. Means, contrasts, averages and slopes are all such sums."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from stanglm.arrays import Array, blocks_of, distinct_rows
from stanglm.errors import StanglmError
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Columns, Interval, summarise_draws
from stanglm.fitting.results import MLResult, Result
from stanglm.model.families.links import IDENTITY, Link
from stanglm.model.rows import Rows
from stanglm.prediction.plug_in import Linearised, PlugIn
from stanglm.prediction.prediction import Request
from stanglm.prediction.predictor import Predictor, Treatment

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Sums:
    #: With their gradients, or else as (sums, draws).
    values: Linearised | Array
    #: See `Encoding.excess`. Unless the sums are linear in beta, one row's cannot cancel another's.
    excess: Array
    is_linear: bool

    def combined(self, weights: sparse.csr_array) -> Sums:
        excess = (weights if self.is_linear else abs(weights)) @ self.excess
        return Sums(weights @ self.values, excess, self.is_linear)

    def logs(self) -> Sums:
        values = self.values
        if ((values.values if isinstance(values, Linearised) else values) <= 0).any():
            raise StanglmError("A ratio needs means that are positive.")
        if isinstance(values, Linearised):
            values = replace(sparse.diags_array(1 / values.values) @ values, values=np.log(values.values))
        else:
            values = np.log(values)
        return Sums(values, np.abs(self.excess), is_linear=False)

    @staticmethod
    def stacked(parts: list[Sums]) -> Sums:
        excess, is_linear = np.vstack([part.excess for part in parts]), parts[0].is_linear
        if linearised := [part.values for part in parts if isinstance(part.values, Linearised)]:
            return Sums(Linearised.stacked(linearised), excess, is_linear)
        return Sums(np.vstack([np.asarray(part.values) for part in parts]), excess, is_linear)

    def estimates(self, result: Result, interval: Interval, link: Link = IDENTITY) -> Columns:
        """An interval from gradients is symmetric on the scale of `link`."""
        if not isinstance(self.values, Linearised):
            found = summarise_draws(self.values, interval)
            shown = {name: found[name] for name in (*ESTIMATE_COLUMNS, "median")}
            return shown | {"probability": (self.values > 0).mean(axis=1)}
        assert isinstance(result, MLResult)
        interval.require_central()
        values, errors = self.values.values, np.sqrt(self.values.variances(result))
        freedom = np.broadcast_to(self.values.freedom(result), values.shape)
        low, high = interval.on_link(link, values, self.values.widened(result, errors), freedom)
        return {"estimate": values, "std_error": errors, "df": freedom, "conf_low": low, "conf_high": high}


def weighted_sums(
    result: Result, rows: Rows, treatment: Treatment, request: Request, weights: sparse.csr_array
) -> Sums:
    """`weights` is (sums, rows)."""
    if request.kind == "response":
        raise StanglmError("An average is of kind 'mean' or 'linear'. New responses come from predict.")
    is_linear = request.kind == "linear" or result.model.family.has_linear_mean
    values: Linearised | Array
    # A new group's effects are shared by its rows and too wide for the delta method, so they are drawn.
    if isinstance(result, MLResult) and not any(group.new_keys for group in rows.groups):
        plug_in = PlugIn(result, rows, treatment)
        values = weights @ (plug_in.linear if is_linear else plug_in.means())
    else:
        predictor = Predictor(result.model, result.draws, rows, treatment, request.seed_for(result))
        values = _by_draw(predictor, request.kind, weights)
    return Sums(values, weights @ rows.excess if is_linear else abs(weights) @ np.abs(rows.excess), is_linear)


def _by_draw(predictor: Predictor, kind: str, weights: sparse.csr_array) -> Array:
    """Rows that are alike are predicted once."""
    rows, draws_of = predictor.rows, getattr(predictor, kind)
    group_columns = [part for group in rows.groups for part in (group.Z, group.codes) if part is not None]
    scales = [] if rows.observations.scale is None else [rows.observations.scale]
    examples, kinds = distinct_rows(
        np.column_stack([rows.X, rows.offset, *group_columns, *rows.observations.predictors.values(), *scales])
    )
    by_kind = (weights @ shares(kinds, np.ones(len(kinds)), is_normalised=False).T).tocsc()
    totals = np.zeros((weights.shape[0], predictor.parameters.count))
    for chunk in blocks_of(len(examples), 1, _ROWS_AT_ONCE):
        some = examples[chunk]
        blocks = predictor.map(lambda block, some=some: draws_of(some[block]), len(some), least=64)  # type: ignore[misc]
        totals += by_kind[:, chunk] @ np.vstack(blocks)
    return totals


def shares(cells: Array, weights: Array, is_normalised: bool = True) -> sparse.csr_array:
    """(cells, rows), with each row's weight in its own cell."""
    weights = weights / np.bincount(cells, weights)[cells] if is_normalised else weights
    return sparse.csr_array((weights, (cells, np.arange(len(cells)))))
