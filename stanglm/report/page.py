"""The HTML report: one file that works offline."""

import base64
import io
from collections.abc import Callable, Mapping
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from stanglm.arrays import Array
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import BayesResult, Result
from stanglm.model.labels import MAIN_EFFECTS
from stanglm.report.facts import facts, reservations, title, verdicts
from stanglm.report.misfit import most_influential, residual_checks
from stanglm.report.plots import chains, empirical_bayes, estimates, figures, residuals
from stanglm.report.plots.style import density
from stanglm.report.text import describe_eb, formatted, headings, shown_columns
from stanglm.summaries.median_odds_ratio import has_median_odds_ratio, median_odds_ratios
from stanglm.summaries.posterior import named_draws
from stanglm.summaries.prior_table import prior_table

_MOST_EFFECT_ROWS = 5000
_MOST_PANELS = 9
_TRACE_POINTS = 300


def _render(template: str, **context: Any) -> str:
    loader = jinja2.PackageLoader("stanglm.report")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template(template).render(context)


def _image(caption: str, draw: Callable[..., None], *arguments: Any) -> dict[str, Any]:
    figure, buffer = Figure(), io.BytesIO()
    draw(figure, *arguments)
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return {
        "caption": caption,
        "png": base64.b64encode(buffer.getvalue()).decode(),
        "width": round(figure.get_figwidth() * 96),
    }


def _explorer(values: Array, chain_count: int) -> dict[str, Any]:
    """Coordinates from 0 to 1000, for the page's script to draw."""
    by_chain = values.reshape(chain_count, -1)
    low, high = float(values.min()), float(values.max())
    trace = by_chain[:, :: max(1, by_chain.shape[1] // _TRACE_POINTS)]
    height = density(values, 100, (low, high))[1] if high > low else np.ones(100)
    scaled = {"trace": (trace - low) / (high - low or 1), "density": height / height.max()}
    return {"low": low, "high": high} | {
        name: np.round(1000 * part).astype(int).tolist() for name, part in scaled.items()
    }


def _first_panels(table: pd.DataFrame) -> pd.DataFrame:
    return table[table.groupby(["group", "term"], sort=False).ngroup() < _MOST_PANELS]


def fit_page(result: Result, table: pd.DataFrame, eb: pd.DataFrame | None, record: Mapping[str, Any]) -> str:
    """`table` is all of tidy(), and `eb` is compare_eb's, if there is one."""
    model, columns = result.model, shown_columns(result, is_full=True)
    is_effect = table["effect"] == "ran_vals"
    shown = table[~is_effect | (is_effect.cumsum() <= _MOST_EFFECT_ROWS)]
    kinds = shown["effect"].where(~shown["effect"].isin(["fixed", "family"]))
    labels = shown[["group", "level", "term"]].fillna({"group": kinds}).fillna("").to_numpy().tolist()
    checks = [
        _image("Observed data beside data simulated from the fit.", figures.predictive_check, result, None, model.frame)
    ]
    if model.groups:
        fewest = min(model.groups, key=lambda grouping: grouping.size).name
        checks.append(_image(f"The same check, by {fewest}.", figures.predictive_check, result, fewest, model.frame))
    effects = None
    if model.groups:
        effects = _image("Group effects.", estimates.caterpillar, _first_panels(table[is_effect]), 0.95)
        caption = "Group effects against their standard errors. Those outside the funnel can be told from zero."
        checks.append(_image(caption, residuals.funnel, _first_panels(table[is_effect])))
    context: dict[str, Any] = {"influence": most_influential(result)}
    if tests := residual_checks(result):
        caption = "Quantile residuals, which are standard normal at every prediction if the model is right."
        checks.insert(0, _image(caption, residuals.quantile_residuals, tests.residuals, tests.predictions))
        context["misfit"] = tests.table().drop(columns="ok")
    if has_median_odds_ratio(model):
        context["median_odds_ratios"] = median_odds_ratios(result, Interval()).reset_index()
    if isinstance(result, BayesResult):
        caption = (
            "Mixing of every parameter. The dashed lines are the thresholds for the main ones; "
            "among thousands of group effects, a few may cross them by chance."
        )
        checks.insert(0, _image(caption, chains.mixing, table, result.parameters.count))
        main = named_draws(model, result.parameters, MAIN_EFFECTS)
        context |= {
            "priors": prior_table(model, result.priors).fillna(""),
            "diagnostics": result.posterior.diagnostics,
            "explorer": [_explorer(values, result.settings.chains) | {"name": name} for name, values in main.items()],
        }
    if eb is not None:
        context |= {
            "eb_text": describe_eb(eb),
            "eb_image": _image("Each point is a group.", empirical_bayes.all_groups, _first_panels(eb)),
        }
    return _render(
        "fit.html.j2",
        title=title(result),
        model=model,
        is_sound=result.is_sound,
        verdicts=verdicts(result),
        has_reservations=bool(reservations(result)),
        facts=facts(result),
        headings=headings(result, columns, Interval()),
        rows=zip(labels, formatted(shown, columns), shown["effect"] != "ran_vals"),
        left_out=len(table) - len(shown),
        effects=effects,
        checks=checks,
        record=record,
        **context,
    )


def study_page(heading: str, **context: Any) -> str:
    return _render("study.html.j2", title=heading, **context)
