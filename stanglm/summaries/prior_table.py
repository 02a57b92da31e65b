"""The priors that a fit used, as a table."""

import numpy as np
import pandas as pd

from stanglm.model.model import Model
from stanglm.model.priors import Prior, Priors


def prior_table(model: Model, priors: Priors) -> pd.DataFrame:
    def row(key: str, group: str | None, term: str, prior: Prior, note: str) -> tuple[str | None, ...]:
        source = "default" if prior.unadjusted else "user"
        return key, group, term, source, str(prior.unadjusted or prior.used), str(prior.used), note

    rows = []
    is_combined = (np.abs(priors.combinations) > 1e-12).sum(axis=1) > 1
    for name, prior, is_constant, combined in zip(
        model.fixed.names, priors.coefficients, model.fixed.constant_columns, is_combined
    ):
        note = f"with the {'other' if is_constant else 'higher-order'} columns centred" if combined else ""
        rows.append(row("Intercept" if is_constant else "b", None, name, prior, note))
    for grouping, covariance, basis in zip(model.groups, priors.covariances, priors.bases):
        note = "" if np.array_equal(basis, np.eye(len(basis))) else "with continuous columns standardised"
        for block in grouping.blocks:
            terms = ", ".join(grouping.columns[block])
            rows.append(row("cov" if covariance.is_decov else "sd", grouping.name, terms, covariance.spread, note))
            if block.stop - block.start > 1:
                rows.append(row("cor", grouping.name, terms, covariance.correlation, note))
    if priors.sigma:
        rows.append(row("sigma", "Residual", "Observation", priors.sigma, ""))
    return pd.DataFrame(rows, columns=["key", "group", "term", "source", "specified", "adjusted", "note"], dtype="str")
