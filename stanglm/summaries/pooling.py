"""One table from fits to multiply imputed data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from stanglm.errors import StanglmError
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Interval, summarise_draws
from stanglm.fitting.results import BayesResult, Result
from stanglm.model.labels import LINEAR_EFFECTS, label_frame, labelled
from stanglm.summaries.tidy import tidy


def pooled(results: Sequence[Result], interval: Interval) -> pd.DataFrame:
    parts = [labelled(result.model, result.parameters) for result in results]
    labels = [label_frame(each) for each in parts]
    kinds = {
        (type(r), r.model.family.name, r.model.family.link.name, r.model.formula.text, r.model.success) for r in results
    }
    if len(results) < 2 or len(kinds) > 1 or not all(each.equals(labels[0]) for each in labels):
        raise StanglmError(
            "pool needs two or more fits of one model, by one method, with the same levels of its factors."
        )
    if not isinstance(results[0], BayesResult):
        return labels[0].assign(
            **_by_rubins_rules(
                [tidy(r, list({p.effect: 0 for p in parts[0]}), Interval(is_quick=True)) for r in results], interval
            )
        )
    fewest = min(result.parameters.count for result in results)  # so that each imputation counts the same
    draws = [
        np.vstack([p.values for p in each])[:, r.parameters.evenly_spaced(fewest)] for r, each in zip(results, parts)
    ]
    return labels[0].assign(**summarise_draws(np.hstack(draws), interval))


def _by_rubins_rules(tables: list[pd.DataFrame], interval: Interval) -> dict[str, np.ndarray]:
    """With Barnard and Rubin's (1999) degrees of freedom. SDs and correlations are only averaged."""
    values, errors, freedom = (np.array([table[name] for table in tables]) for name in ("estimate", "std_error", "df"))
    is_tested = tables[0]["effect"].isin(LINEAR_EFFECTS).to_numpy()
    between = values.var(axis=0, ddof=1) * (1 + 1 / len(tables))
    total = np.where(is_tested, (errors**2).mean(axis=0) + between, np.nan)
    missing, inverse = between / total, (1 / freedom).mean(axis=0)
    with np.errstate(divide="ignore"):
        pooled_freedom = 1 / (
            missing**2 / (len(tables) - 1) + inverse * (1 + 3 * inverse) / (1 + inverse) / (1 - missing)
        )
    estimate, error = values.mean(axis=0), np.sqrt(total)
    return dict(zip(ESTIMATE_COLUMNS, [estimate, error, *interval.of_t(estimate, error, pooled_freedom)])) | {
        "statistic": estimate / error,
        "df": pooled_freedom,
        "p_value": 2 * special.stdtr(pooled_freedom, -np.abs(estimate / error)),
        "missing_information": missing,
    }
