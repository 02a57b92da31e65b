"""Expected log predictive density, by importance sampling and by refitting."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from stanglm.analysis.comparison import require_same_rows
from stanglm.analysis.pointwise import Piece, group_log_likelihood, loo_pieces, row_log_likelihood
from stanglm.analysis.prediction import Request
from stanglm.analysis.predictor import Predictor, Treatment
from stanglm.analysis.results import BayesResult, Result
from stanglm.analysis.structure import find_grouping
from stanglm.analysis.tasks import Task
from stanglm.bayes.program import generator
from stanglm.errors import ConvergenceWarning, StanglmError, counted, require_whole
from stanglm.executors import Workers
from stanglm.model.arrays import Array
from stanglm.model.model import Model
from stanglm.model.rows import coded_rows, fitted_rows
from stanglm.parallel import thread_map

LARGEST_K = 0.7


@dataclass(frozen=True, eq=False)
class Elpd:
    """`pointwise` has each row's or group's `elpd`, and from importance sampling its `pareto_k` and `p_loo`."""

    scheme: str
    pointwise: pd.DataFrame
    model: Model = field(repr=False)

    @property
    def elpd(self) -> float:
        return float(self.pointwise["elpd"].sum())

    @property
    def se(self) -> float:
        return _error_of_sum(self.pointwise["elpd"].to_numpy())

    @property
    def p_loo(self) -> float:
        """The effective number of parameters, of those that were not integrated out."""
        return float(self.pointwise["p_loo"].sum()) if "p_loo" in self.pointwise else np.nan

    @property
    def unreliable(self) -> int:
        """How many Pareto k are above 0.7."""
        return int((self.pointwise["pareto_k"] > LARGEST_K).sum()) if "pareto_k" in self.pointwise else 0

    def __repr__(self) -> str:
        text = f"{self.scheme}: elpd {self.elpd:.1f} (SE {self.se:.1f})"
        if "pareto_k" not in self.pointwise:
            return text
        advice = " Those terms are unreliable, and likely too high; kfold() refits instead." * bool(self.unreliable)
        count = f"Pareto k is above {LARGEST_K} for {self.unreliable:,} of {len(self.pointwise):,}."
        return f"{text}, p_loo {self.p_loo:.1f}\n{count}{advice}"


def _error_of_sum(values: Array) -> float:
    return float(np.sqrt(len(values) * values.var(ddof=1)))


def _units(model: Model, group: int | None) -> pd.Index:
    return model.frame.index if group is None else pd.Index(model.groups[group].levels, name=model.groups[group].name)


def _psis(log_likelihood: Array, efficiency: float) -> Array:
    """(elpd, pareto_k, p_loo) for each row of draws."""
    from arviz_stats.base import array_stats

    results = np.column_stack([log_likelihood[:, 0], np.zeros((len(log_likelihood), 2))])
    varies = np.ptp(log_likelihood, axis=1) > 1e-9
    if varies.any():
        with np.errstate(all="ignore"):
            results[varies] = np.column_stack(array_stats.loo(log_likelihood[varies, None], r_eff=efficiency))
    results[:, 1] = np.nan_to_num(results[:, 1], nan=np.inf, posinf=np.inf)
    return results


def loo(result: BayesResult, group: str | None) -> Elpd:
    model, predictor = result.model, Request().predictor(result, None)
    if result.settings.prior_only or result.parameters.count < 100:
        raise StanglmError("Leave-one-out needs at least 100 draws from a posterior.")
    efficiency = float(
        np.clip(result.posterior.diagnostics.table["ess_bulk"].mean() / result.parameters.count, 0.05, 1)
    )
    position = None if group is None else find_grouping(model, group)
    if position is not None:
        values = _psis(group_log_likelihood(model, predictor, position), efficiency)
    else:
        values = np.empty((model.nobs, 3))

        def fill(piece: Piece) -> None:
            rows, log_likelihood = piece
            values[rows.ravel()] = _psis(log_likelihood(rows), efficiency)

        thread_map(fill, loo_pieces(model, predictor))
    pointwise = pd.DataFrame(values, index=_units(model, position), columns=["elpd", "pareto_k", "p_loo"])
    return Elpd("Leave one row out" if group is None else f"Leave one {group} out", pointwise, model)


def kfold(result: Result, folds: int, group: str | None, seed: int, workers: Workers) -> Elpd:
    """The folds depend only on the seed and the number of rows or groups, so that models share them."""
    model = result.model
    position = None if group is None else find_grouping(model, group)
    units = _units(model, position)
    require_whole("folds", folds, 2, len(units))
    require_whole("seed", seed, 0, 2**32 - 1)
    fold_of = generator(seed, 6).permutation(len(units)) % folds
    by_row = fold_of if position is None else fold_of[model.groups[position].codes]
    task = Task.of(result)
    outcomes = workers.map([partial(_held_out, task, by_row == fold, position) for fold in range(folds)])
    elpd = np.empty(len(units))
    for fold, (values, _) in enumerate(outcomes):
        elpd[fold_of == fold] = values
    if failed := sum(not is_sound for _, is_sound in outcomes):
        warnings.warn(f"{counted(failed, 'refit')} of {folds} failed the checks.", ConvergenceWarning, stacklevel=3)
    scheme = f"{folds}-fold by {group or 'row'}, seed {seed}"
    return Elpd(scheme, pd.DataFrame({"elpd": elpd, "fold": fold_of}, index=units), model)


def _held_out(task: Task, is_held: Array, group: int | None, cores: int | None) -> tuple[Array, bool]:
    test, result = task.model.subset(np.flatnonzero(is_held)), task.on_rows(np.flatnonzero(~is_held)).run(cores)
    groups = tuple(coded_rows(fitted, g.Z, g.keys, g.codes) for fitted, g in zip(result.model.groups, test.groups))
    predictor = Predictor(
        result.model, result.draws, replace(fitted_rows(test), groups=groups), Treatment.of(test), result.seed
    )

    def log_mean(values: Array) -> Array:
        return special.logsumexp(values, axis=1) - np.log(values.shape[1])

    if group is not None:
        return log_mean(group_log_likelihood(test, predictor, group)), result.is_sound
    return np.concatenate(
        predictor.map(lambda rows: log_mean(row_log_likelihood(test, predictor, rows)))
    ), result.is_sound


def elpd_differences(scores: Mapping[str, Elpd]) -> pd.DataFrame:
    """Best first. A difference's standard error comes from the pointwise differences."""
    require_same_rows([score.model for score in scores.values()])
    if len({(score.scheme, len(score.pointwise)) for score in scores.values()}) > 1:
        raise StanglmError(f"These were scored in different ways: {'; '.join(s.scheme for s in scores.values())}.")
    ranked = sorted(scores, key=lambda name: -scores[name].elpd)
    rows = []
    for score in map(scores.__getitem__, ranked):
        gaps = score.pointwise["elpd"].to_numpy() - scores[ranked[0]].pointwise["elpd"].to_numpy()
        rows.append((gaps.sum(), _error_of_sum(gaps), score.elpd, score.se, score.p_loo, score.unreliable))
    columns = ["elpd_diff", "se_diff", "elpd", "se", "p_loo", "unreliable"]
    return pd.DataFrame(rows, index=pd.Index(ranked, name="model"), columns=columns)
