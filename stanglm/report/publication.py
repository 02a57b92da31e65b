"""What a publication table says about each fit."""

import math
from collections.abc import Mapping

import pandas as pd

from stanglm.errors import require_whole
from stanglm.fitting.intervals import Interval
from stanglm.fitting.results import Result
from stanglm.model.labels import MAIN_EFFECTS
from stanglm.report.facts import reservations, response_columns
from stanglm.report.table import FIT, FIXED, SECTIONS, SHARES, SIZES, Table
from stanglm.summaries.tidy import exponentiated, tidy
from stanglm.summaries.variance import shares


def publication_table(
    results: Mapping[str, Result], exponentiate: bool | None, interval: Interval, digits: int
) -> Table:
    require_whole("digits", digits, 0, 15)
    frames, headings, responses, notes = [], {}, {}, list[str]()
    for name, result in results.items():
        model, table = result.model, tidy(result, MAIN_EFFECTS, interval, with_details=False)
        as_ratio = model.family.ratio is not None if exponentiate is None else exponentiate
        kind = model.family.ratio if as_ratio else "estimate"
        table = exponentiated(table, model) if as_ratio else table
        headings[name] = f"{str(kind).capitalize()} ({100 * interval.level:g}% interval)"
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
        found = shares(model, result.parameters) if model.family.latent_variance else {}
        fits = {SHARES[key]: values.mean() for key, values in found.items() if key in kept}
        sizes = {"Rows": model.nobs} | {f"Groups: {grouping.name}": grouping.size for grouping in model.groups}
        for section, values in ((FIT, fits), (SIZES, sizes)):
            rows += [(section, term, value, math.nan, math.nan) for term, value in values.items()]
        frame = pd.DataFrame(rows, columns=["section", "term", "estimate", "conf_low", "conf_high"])
        frames.append(frame.assign(**response_columns(model), model=name, scale=frame["section"].map({FIXED: kind})))
        notes += [f"{name}: {note}" for note in reservations(result)]
        responses[name] = model.formula.response.text + (f" = {model.success}" if model.success else "")
    order = ["model", "section", "term", "scale", "estimate", "conf_low", "conf_high"]
    whole = pd.concat(frames, ignore_index=True)
    return Table(
        whole[[*order, *whole.columns.intersection(["response", "success"])]], responses, headings, tuple(notes), digits
    )


def _label(group: object, term: str) -> str:
    if not isinstance(group, str):
        return term
    kind, _, columns = term.partition("__")
    if (group, columns) == ("Residual", "Observation"):
        return "Residual SD"
    return f"{group}: {'SD' if kind == 'sd' else 'correlation'} {columns}"
