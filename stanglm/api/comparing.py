"""Fits beside each other."""

import html
from collections.abc import Mapping
from typing import Any

import pandas as pd

from stanglm.analysis.comparison import likelihood_ratio_tests
from stanglm.analysis.empirical_bayes import comparison_table
from stanglm.analysis.results import MLResult
from stanglm.api.base_fit import Fit
from stanglm.api.bayes_fit import BayesFit
from stanglm.api.ml_fit import MLFit
from stanglm.errors import StanglmError
from stanglm.mle.estimate import estimate
from stanglm.mle.search import Options
from stanglm.report.text import describe_eb


class EBComparison(pd.DataFrame):
    """A frame that prints with a reading of its differences. Whatever is derived from it is a plain frame."""

    def __repr__(self) -> str:
        return (
            f"{describe_eb(self)}\n\n{self.to_string(max_rows=6, show_dimensions=True, float_format='{:.3f}'.format)}"
        )

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(describe_eb(self))}</pre>{self.to_html(max_rows=10, show_dimensions=True)}"


def ml_counterpart(fb: BayesFit) -> MLFit:
    model, options = fb._result.model, Options()
    return MLFit(MLResult(model, options, estimate(model, options)), fb._table, {})._warned()


def compare_eb(fb: BayesFit, ml: MLFit | None = None) -> pd.DataFrame:
    """Fully Bayesian group effects beside their empirical Bayes modes and means.

    Without `ml`, the same model is fitted with `fit_ml`'s defaults.

    >>> stanglm.compare_eb(fb, ml).columns[4:].tolist()
    ['fb_mean', 'fb_sd', 'fb_median', 'fb_low', 'fb_high', 'eb_mode', 'eb_mode_se', 'eb_mean', 'eb_sd']
    """
    if not isinstance(fb, BayesFit) or not isinstance(ml, MLFit | None):
        raise StanglmError("compare_eb takes a fit from stanglm.fit, and then optionally one from stanglm.fit_ml.")
    return EBComparison(comparison_table(fb._result, (ml or ml_counterpart(fb))._result))


def named_fits(fits: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Fit[Any]]:
    """Fits may come singly, in one list or dictionary, or by keyword. Unnamed ones go by their formulas."""
    if len(fits) == 1 and isinstance(fits[0], Mapping):
        return named_fits((), {**fits[0], **named})
    if len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = tuple(fits[0])
    if not all(isinstance(fit, Fit) for fit in [*fits, *named.values()]):
        raise StanglmError("Expected fits from stanglm.fit or stanglm.fit_ml.")
    formulas = [fit.formula for fit in fits]
    names = formulas if len(set(formulas)) == len(fits) else [f"model {k + 1}" for k in range(len(fits))]
    return dict(zip(names, fits)) | {str(name): fit for name, fit in named.items()}


def compare(*fits: Any, **named: Any) -> pd.DataFrame:
    """Compares fits of the same rows.

    ML fits get AIC, BIC and likelihood-ratio tests. REML fits that differ in their fixed effects are refitted by ML.

    >>> tests = stanglm.compare(slopes=ml, intercepts=ml.update("Reaction ~ Days + (1 | Subject)"))
    >>> print(tests.loc["slopes", "statistic"].round(2))
    42.84
    """
    by_name = named_fits(fits, named)
    if len(by_name) < 2:
        raise StanglmError("compare needs at least two fits.")
    if all(isinstance(fit, MLFit) for fit in by_name.values()):
        return likelihood_ratio_tests({name: fit._result for name, fit in by_name.items()})
    raise StanglmError("compare needs fits of one kind: all Bayesian, or all by maximum likelihood.")
