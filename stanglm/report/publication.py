"""What a publication table says about each fit."""

import math
from collections.abc import Mapping

import pandas as pd

from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import Result
from stanglm.model.labels import MAIN_EFFECTS
from stanglm.report.cells import COLUMNS, FIT, FIXED, SECTIONS, SHARES, SIZES, Style, of_fits
from stanglm.report.facts import reservations, response_columns
from stanglm.report.table import Table
from stanglm.summaries.tidy import exponentiated, tidy
from stanglm.summaries.variance import shares


def publication_table(
    results: Mapping[str, Result], exponentiate: bool | None, interval: Interval, style: Style
) -> Table:
    extra = [name for name in style.columns if name in COLUMNS and name not in ("estimate", "interval")]
    frames, headings, responses, notes = [], {}, {}, list[str]()
    for name, result in results.items():
        model, table = result.model, tidy(result, style.effects or MAIN_EFFECTS, interval, with_details=bool(extra))
        as_ratio = model.family.ratio is not None if exponentiate is None else exponentiate
        kind = model.family.ratio if as_ratio else "estimate"
        table = exponentiated(table, model) if as_ratio else table
        headings[name] = str(kind).capitalize()
        rows = [
            (
                SECTIONS[row.effect],
                _label(row.group, row.term),
                row.estimate,
                row.conf_low,
                row.conf_high,
            )
            for row in table.itertuples()
        ]
        kept = SHARES if model.groups else ["marginal"]
        found = (
            shares(model, result.parameters)
            if model.family.latent_variance and "ran_pars" in (style.effects or MAIN_EFFECTS)
            else {}
        )
        fits = {SHARES[key]: values.mean() for key, values in found.items() if key in kept}
        sizes = {"Rows": model.nobs} | {f"Groups: {grouping.name}": grouping.size for grouping in model.groups}
        for section, values in ((FIT, fits), (SIZES, sizes)):
            rows += [(section, term, value, math.nan, math.nan) for term, value in values.items()]
        frame = pd.DataFrame(rows, columns=["section", "term", "estimate", "conf_low", "conf_high"])
        frame = frame.join(table.reindex(columns=extra))
        frames.append(frame.assign(**response_columns(model), model=name, scale=frame["section"].map({FIXED: kind})))
        notes += [f"{name}: {note}" for note in reservations(result)]
        if model.family.zeros:
            rest = "that are not extra zeros" if model.family.zeros == "zero_inflation" else "that are not zero"
            notes.append(f"{name}: The fixed effects describe the rows {rest}, and not the overall mean.")
        responses[name] = model.formula.response.text + (f" = {model.success}" if model.success else "")
    order = ["model", "section", "term", "scale", "estimate", "conf_low", "conf_high"]
    whole = pd.concat(frames, ignore_index=True)
    whole = whole[[*order, *extra, *whole.columns.intersection(["response", "success"])]]
    return of_fits(whole, responses, headings, interval.level, style, tuple(notes))


def _label(group: object, term: str) -> str:
    if not isinstance(group, str):
        return term
    kind, _, columns = term.partition("__")
    if (group, columns) == ("Residual", "Observation"):
        return "Residual SD"
    return f"{group}: {'SD' if kind == 'sd' else 'correlation'} {columns}"
