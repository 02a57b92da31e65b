"""The priors that a fit used, as a table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stanglm.model.matrices import Encoding
from stanglm.model.model import Model
from stanglm.model.priors import Prior, Priors, VectorPrior

_Row = tuple[str | None, ...]


def _row(key: str, group: str | None, term: str, prior: Prior, note: str = "") -> _Row:
    source = "default" if prior.unadjusted else "user"
    return key, group, term, source, str(prior.unadjusted or prior.used), str(prior.used), note


def _coefficients(encoding: Encoding, vector: VectorPrior, key: str | None) -> Iterator[_Row]:
    is_combined = (np.abs(vector.combinations) > 1e-12).sum(axis=1) > 1
    for name, prior, is_constant, combined in zip(
        encoding.names, vector.priors, encoding.constant_columns, is_combined
    ):
        note = f"with the {'other' if is_constant else 'higher-order'} columns centred" if combined else ""
        yield _row(key or ("Intercept" if is_constant else "b"), None, name, prior, note)


def prior_table(model: Model, priors: Priors) -> pd.DataFrame:
    rows = list(_coefficients(model.fixed, priors.coefficients, None))
    for grouping, covariance, basis in zip(model.groups, priors.covariances, priors.bases):
        note = "" if np.array_equal(basis, np.eye(len(basis))) else "with continuous columns standardised"
        for block in grouping.blocks:
            for spread in dict.fromkeys(covariance.spreads[block]):
                terms = [name for name, own in zip(grouping.columns[block], covariance.spreads[block]) if own == spread]
                rows.append(_row("cov" if covariance.is_decov else "sd", grouping.name, ", ".join(terms), spread, note))
            if block.stop - block.start > 1:
                rows.append(
                    _row("cor", grouping.name, ", ".join(grouping.columns[block]), covariance.correlation, note)
                )
    for own in model.blocks:
        vector = priors.own[own.name]
        if own.encoding:
            rows += _coefficients(own.encoding, vector, own.name)
        elif own.effect == "ran_pars":
            rows.append(_row(own.name, "Residual", "Observation", vector.priors[0]))
        else:
            rows.append(
                _row(
                    own.name,
                    None,
                    ", ".join(own.labels),
                    vector.priors[0],
                    "with the columns centred" * (not own.is_single),
                )
            )
    return pd.DataFrame(rows, columns=["key", "group", "term", "source", "specified", "adjusted", "note"], dtype="str")
