"""Fits beside each other."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from stanglm.api.base_fit import Fit
from stanglm.api.bayes_fit import BayesFit
from stanglm.api.ml_fit import MLFit
from stanglm.api.outputs import ml_counterpart
from stanglm.errors import StanglmError
from stanglm.fitting.intervals import Interval
from stanglm.prediction.grids import as_names
from stanglm.report.cells import Style, of_frame
from stanglm.report.publication import publication_table
from stanglm.report.table import Table
from stanglm.report.text import describe_eb
from stanglm.summaries.empirical_bayes import comparison_table
from stanglm.summaries.pooling import pooled
from stanglm.validation.comparison import announce_twins, likelihood_ratio_tests, require_same_rows
from stanglm.validation.elpd import Elpd, elpd_differences


class EBComparison(pd.DataFrame):
    """A frame that prints with a reading of its differences. Whatever is derived from it is a plain frame."""

    def __repr__(self) -> str:
        rows = self.to_string(max_rows=6, show_dimensions=True, float_format="{:.3f}".format)
        return f"{describe_eb(self)}\n\n{rows}"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(describe_eb(self))}</pre>{self.to_html(max_rows=10, show_dimensions=True)}"

    def plot_groups(self, group: str | None = None, term: str | None = None, ax: Any = None) -> Any:
        """A matplotlib Figure of the EB modes and means against the FB means.

        >>> figure = stanglm.compare_eb(fb, ml).plot_groups(term="Days")
        """
        from stanglm.api.plotting import drawn
        from stanglm.report.plots import empirical_bayes, figures

        return drawn(empirical_bayes.all_groups, figures.of_groups(self, self._results[0], group, term), ax=ax)

    def plot_density(self, level: object, group: str | None = None, term: str | None = None, ax: Any = None) -> Any:
        """A matplotlib Figure of one effect's posterior and conditional densities, with the three estimates.

        >>> figure = stanglm.compare_eb(fb, ml).plot_density(308, term="Days")
        """
        from stanglm.api.plotting import drawn
        from stanglm.report.plots import figures

        return drawn(figures.one_effect, *self._results, self, level, group, term, ax=ax)


def compare_eb(fb: BayesFit, ml: MLFit | None = None) -> EBComparison:
    """Fully Bayesian group effects beside their empirical Bayes modes and means.

    Without `ml`, the same model is fitted with `fit_ml`'s defaults.

    >>> stanglm.compare_eb(fb, ml).columns[4:].tolist()
    ['fb_mean', 'fb_sd', 'fb_median', 'fb_low', 'fb_high', 'eb_mode', 'eb_mode_se', 'eb_mean', 'eb_sd']
    """
    if not isinstance(fb, BayesFit) or not isinstance(ml, MLFit | None):
        raise StanglmError("compare_eb takes a fit from stanglm.fit, and then optionally one from stanglm.fit_ml.")
    results = fb._result, ml._result if ml else ml_counterpart(fb._result)
    comparison = EBComparison(comparison_table(*results))
    object.__setattr__(comparison, "_results", results)  # pandas would take it for a column
    return comparison


def named_fits(fits: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
    """Fits may come singly, in one list or dictionary, or by keyword. Unnamed ones go by their formulas."""
    if len(fits) == 1 and isinstance(fits[0], Mapping):
        return named_fits((), {**fits[0], **named})
    if len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = tuple(fits[0])
    if not all(isinstance(fit, Fit | Elpd) for fit in [*fits, *named.values()]):
        raise StanglmError("Expected fits from stanglm.fit or stanglm.fit_ml.")
    formulas = [fit.formula if isinstance(fit, Fit) else fit.model.formula.text for fit in fits]
    names = formulas if len(set(formulas)) == len(fits) else [f"model {k + 1}" for k in range(len(fits))]
    return dict(zip(names, fits)) | {str(name): fit for name, fit in named.items()}


def compare(*fits: Any, group: str | None = None, **named: Any) -> pd.DataFrame:
    """Compares fits of the same rows.

    ML fits get AIC, BIC and likelihood-ratio tests; REML fits that differ in their fixed effects are refitted by ML.
    Bayesian fits get differences in `loo(group)`, with standard errors. Results of `loo` or `kfold` may be given too.

    >>> tests = stanglm.compare(slopes=ml, intercepts=ml.update("Reaction ~ Days + (1 | Subject)"))
    >>> print(tests.loc["slopes", "statistic"].round(2))
    42.84
    """
    by_name = named_fits(fits, named)
    if len(by_name) < 2:
        raise StanglmError("compare needs at least two fits.")
    if not any(isinstance(fit, MLFit) for fit in by_name.values()):
        models = {name: fit.model if isinstance(fit, Elpd) else fit._result.model for name, fit in by_name.items()}
        require_same_rows(list(models.values()))
        announce_twins(models, "Only their priors, or chance, can part their scores.")
        scores = {name: fit if isinstance(fit, Elpd) else fit.loo(group) for name, fit in by_name.items()}
        return elpd_differences(scores)
    if not all(isinstance(fit, MLFit) for fit in by_name.values()):
        raise StanglmError("compare needs fits of one kind: all Bayesian, or all by maximum likelihood.")
    if group is not None:
        raise StanglmError("group applies to Bayesian fits. For ML fits, compare their kfold(group=...).")
    return likelihood_ratio_tests({name: fit._result for name, fit in by_name.items()})


def pool(fits: Sequence[Fit[Any]], level: float = 0.95) -> pd.DataFrame:
    """`tidy` for fits of one model to multiply imputed data: from their mixed draws, or by Rubin's rules.

    >>> print(stanglm.pool([ml, ml]).loc[1, "std_error"].round(2))
    1.55
    """
    if not isinstance(fits, list | tuple) or not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise StanglmError("pool takes a list of fits, one for each imputed data set.")
    return pooled([fit._result for fit in fits], Interval(level))


def table(
    *fits: Any,
    exponentiate: bool | None = None,
    level: float = 0.95,
    digits: int | str = 2,
    columns: Sequence[str] = (),
    effects: Sequence[str] | str = (),
    labels: Mapping[str, str] | None = None,
    **named: Any,
) -> Table:
    """A publication table of fits side by side, or of one result such as `anova()` or `contrast()`.

    Unless `exponentiate` is False, fits give ratios where the link does. `columns` are among "estimate", "interval",
    "std_error", "statistic", "df" and "p_value". `labels` renames terms, and `digits` may be "auto".

    >>> both = stanglm.table(Bayes=fb, REML=ml)
    >>> both.save("sleep.tex")
    >>> "10.47 (7.21 to 13.73)" in both.to_markdown()
    True
    """
    style = Style(digits, tuple(as_names(columns)), tuple(as_names(effects)), labels or {})
    if len(fits) == 1 and isinstance(fits[0], Elpd) and not named:
        return of_frame(pd.Series({"elpd": fits[0].elpd, "std_error": fits[0].se}, name=fits[0].scheme), style)
    if len(fits) == 1 and isinstance(fits[0], pd.DataFrame | pd.Series) and not named:
        return of_frame(fits[0], style)
    by_name = named_fits(fits, named)
    if not by_name or not all(isinstance(fit, Fit) for fit in by_name.values()):
        raise StanglmError("table needs one or more fits.")
    if len(by_name) == len(fits) and all(name == fit.formula for name, fit in by_name.items()):
        by_name = {f"Model {number}": fit for number, fit in enumerate(by_name.values(), 1)}
    results = {name: fit._result for name, fit in by_name.items()}
    return publication_table(results, exponentiate, Interval(level), style)
