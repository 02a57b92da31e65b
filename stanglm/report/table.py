"""A publication table of one or several fits."""

import html
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stanglm.analysis.effects import exponentiated
from stanglm.analysis.results import MLResult, Result
from stanglm.analysis.structure import shares
from stanglm.analysis.summaries import Interval
from stanglm.analysis.tidy import tidy
from stanglm.errors import StanglmError, require_whole
from stanglm.files import StrPath, write_whole
from stanglm.model.labels import MAIN_EFFECTS
from stanglm.report.facts import verdicts
from stanglm.report.spreadsheet import to_csv
from stanglm.report.text import aligned

_FIXED, _VARIANCES, _FIT, _SIZES = "Fixed effects", "Variance components", "Fit", "Sizes"
_SHARES = {"icc": "ICC", "marginal": "Marginal R²", "conditional": "Conditional R²"}
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"},
    **{
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "²": "$^2$",
    },
}


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|~$^@#!])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


@dataclass(frozen=True, eq=False)
class Table:
    """`frame` holds the numbers. The table prints as text, displays in a notebook, and converts or saves."""

    frame: pd.DataFrame
    #: By model: what its estimates are.
    headings: dict[str, str]
    notes: tuple[str, ...]
    digits: int

    def _number(self, value: float, section: str) -> str:
        if section == _SIZES:
            return f"{value:,.0f}"
        if 0 < abs(value) < 10**-self.digits and section != _FIT:  # a small unit must not print as zero
            return f"{value:.1e}" if abs(value) < 1e-5 else f"{value:.{1 - math.floor(math.log10(abs(value)))}f}"
        return f"{value:.2e}" if abs(value) > 1e9 else f"{value:z.{self.digits + (section == _FIT)}f}"

    def _sections(self, escape: Callable[[str], str]) -> dict[str, list[list[str]]]:
        """By section, rows of a label and one cell for each model."""
        cells: dict[str, dict[str, dict[str, str]]] = {name: {} for name in (_FIXED, _VARIANCES, _FIT, _SIZES)}
        for row in self.frame.itertuples():
            estimate, low, high = (self._number(v, row.section) for v in (row.estimate, row.conf_low, row.conf_high))
            cell = (
                ""
                if math.isnan(row.estimate)
                else estimate
                if math.isnan(row.conf_low)
                else f"{estimate} ({low} to {high})"
            )
            cells[row.section].setdefault(row.term, {})[row.model] = cell
        cells[_FIT] = {name: cells[_FIT][name] for name in _SHARES.values() if name in cells[_FIT]}
        return {
            section: [
                [escape(term), *(by_model.get(name, "") for name in self.headings)] for term, by_model in rows.items()
            ]
            for section, rows in cells.items()
            if rows
        }

    def _header(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [["", *map(escape, texts)] for texts in (self.headings, self.headings.values())]

    def __repr__(self) -> str:
        rows, blanks = self._header(str), [""] * len(self.headings)
        for section, body in self._sections(lambda term: f"  {term}").items():
            rows += [[section, *blanks], *body]
        return "\n".join([*aligned(rows), *self.notes])

    def to_markdown(self) -> str:
        names, kinds = self._header(_markdown)
        rows = [names, ["---", *["---:"] * len(self.headings)], kinds]
        for section, body in self._sections(_markdown).items():
            rows += [[f"**{section}**", *[""] * len(self.headings)], *body]
        return "".join(
            [*(f"| {' | '.join(row)} |\n" for row in rows), *(f"\n{_markdown(note)}\n" for note in self.notes)]
        )

    def to_html(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            rest = "".join(f'<{tag} style="text-align:right;padding:0 .6em">{cell}</{tag}>' for cell in cells[1:])
            return f'<tr><{tag} style="text-align:left;padding:0 .6em">{cells[0]}</{tag}>{rest}</tr>'

        lines = ['<table style="border-collapse:collapse;border-block:1.5px solid">', "<thead>"]
        lines += [*(line(row, "th") for row in self._header(html.escape)), "</thead>"]
        for section, body in self._sections(html.escape).items():
            lines += [
                '<tbody style="border-top:.5px solid">',
                line([section], "th"),
                *(line(row, "td") for row in body),
                "</tbody>",
            ]
        text = "\n".join([*lines, "</table>", *(f"<p>{html.escape(note)}</p>" for note in self.notes), ""])
        return text.encode("ascii", "xmlcharrefreplace").decode()  # a fragment has no way to declare its encoding

    _repr_html_ = to_html

    def to_latex(self) -> str:
        """A tabular, for a document that loads booktabs."""

        def line(cells: list[str]) -> str:
            return " & ".join([cells[0], *(re.sub(r"(?<![\w])-(?=\d)", "$-$", cell) for cell in cells[1:])]) + r" \\"

        lines = [rf"\begin{{tabular}}{{l{'r' * len(self.headings)}}}", r"\toprule", *map(line, self._header(_latex))]
        for section, body in self._sections(lambda term: rf"\quad {_latex(term)}").items():
            lines += [r"\midrule", line([rf"\emph{{{section}}}"]), *map(line, body)]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", *(f"\n{_latex(note)}" for note in self.notes), ""])

    def to_csv(self) -> str:
        """One row for each model and term, unrounded."""
        return to_csv(self.frame)

    def save(self, path: StrPath) -> None:
        """As .html, .md, .tex or .csv."""
        forms = {".html": self.to_html, ".md": self.to_markdown, ".tex": self.to_latex, ".csv": self.to_csv}
        if (suffix := Path(path).suffix.lower()) not in forms:
            raise StanglmError(f"Cannot tell the format from {path}. End its name with {', '.join(forms)}.")
        write_whole(path, forms[suffix]())


def publication_table(
    results: Mapping[str, Result], exponentiate: bool | None, interval: Interval, digits: int
) -> Table:
    require_whole("digits", digits, 0, 15)
    frames, headings, notes = [], {}, []
    for name, result in results.items():
        model, table = result.model, tidy(result, MAIN_EFFECTS, interval, with_details=False)
        as_ratio = model.family.ratio is not None if exponentiate is None else exponentiate
        kind = model.family.ratio if as_ratio else "estimate"
        table = exponentiated(table, model) if as_ratio else table
        headings[name] = f"{str(kind).capitalize()} ({100 * interval.level:g}% interval)"
        rows = [
            (
                _FIXED if row.effect == "fixed" else _VARIANCES,
                _label(row.group, row.term),
                row.estimate,
                row.conf_low,
                row.conf_high,
            )
            for row in table.itertuples()
        ]
        kept = _SHARES if model.groups else ["marginal"]
        fits = {_SHARES[key]: values.mean() for key, values in shares(model, result.parameters).items() if key in kept}
        sizes = {"Rows": model.nobs} | {f"Groups: {grouping.name}": grouping.size for grouping in model.groups}
        for section, values in ((_FIT, fits), (_SIZES, sizes)):
            rows += [(section, term, value, math.nan, math.nan) for term, value in values.items()]
        frame = pd.DataFrame(rows, columns=["section", "term", "estimate", "conf_low", "conf_high"])
        frames.append(frame.assign(model=name, scale=frame["section"].map({_FIXED: kind})))
        if not result.is_sound or (isinstance(result, MLResult) and result.estimate.separated):
            notes.append(f"{name}: {verdicts(result)[0]}")
    order = ["model", "section", "term", "scale", "estimate", "conf_low", "conf_high"]
    return Table(pd.concat(frames, ignore_index=True)[order], headings, tuple(notes), digits)


def _label(group: object, term: str) -> str:
    if not isinstance(group, str):
        return term
    kind, _, columns = term.partition("__")
    return (
        "Residual SD"
        if (group, columns) == ("Residual", "Observation")
        else f"{group}: {'SD' if kind == 'sd' else 'correlation'} {columns}"
    )
