"""A publication table as text, Markdown, HTML, LaTeX and CSV."""

import html
import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stanglm.errors import StanglmError
from stanglm.files import StrPath, write_whole
from stanglm.report.spreadsheet import to_csv
from stanglm.report.text import aligned

FIXED, VARIANCES, FIT, SIZES = "Fixed effects", "Variance components", "Fit", "Sizes"
SECTIONS = {
    "fixed": FIXED,
    "threshold": "Thresholds",
    "dispersion": "Dispersion (log)",
    "zero_inflation": "Zero inflation (logit)",
    "hurdle": "Chance of zero (logit)",
    "ran_pars": VARIANCES,
    "family": "Family",
}
SHARES = {"icc": "ICC", "marginal": "Marginal R²", "conditional": "Conditional R²"}
_TEXT_SYMBOLS = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "`": "asciigrave",
    "<": "less",
    ">": "greater",
    "|": "bar",
}
# pdflatex stops at these, which are common in the names of levels.
_MATH_SYMBOLS = {"≤": "le", "≥": "ge", "≠": "ne", "≈": "approx", "Δ": "Delta"} | {
    unicodedata.lookup(f"greek small letter {name}"): name
    for name in ("alpha", "beta", "gamma", "delta", "epsilon", "theta", "kappa", "mu", "sigma", "tau", "chi", "omega")
}
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    **{character: f"\\text{name}{{}}" for character, name in _TEXT_SYMBOLS.items()},
    **{character: f"$\\{name}$" for character, name in _MATH_SYMBOLS.items()},
    "²": "$^2$",
    "\N{MINUS SIGN}": "$-$",
}


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|~$^@#!])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


@dataclass(frozen=True, eq=False)
class Table:
    """`frame` holds the numbers. The table prints as text, displays in a notebook, and converts or saves."""

    frame: pd.DataFrame
    #: By model: its response with any success, and what its estimates are.
    responses: dict[str, str]
    headings: dict[str, str]
    notes: tuple[str, ...]
    digits: int

    def _number(self, value: float, section: str) -> str:
        if section == SIZES:
            return f"{value:,.0f}"
        if 0 < abs(value) < 10**-self.digits and section != FIT:  # a small unit must not print as zero
            return f"{value:.1e}" if abs(value) < 1e-5 else f"{value:.{1 - math.floor(math.log10(abs(value)))}f}"
        digits = self.digits + 1 if section == FIT else self.digits
        return f"{value:.2e}" if abs(value) > 1e9 else f"{value:z.{digits}f}"

    def _cell(self, row: Any) -> str:
        estimate, low, high = (self._number(v, row.section) for v in (row.estimate, row.conf_low, row.conf_high))
        if math.isnan(row.estimate):
            return ""
        return estimate if math.isnan(row.conf_low) else f"{estimate} ({low} to {high})"

    def _sections(self, escape: Callable[[str], str]) -> dict[str, list[list[str]]]:
        """By section, rows of a label and one cell for each model."""
        cells: dict[str, dict[str, dict[str, str]]] = {name: {} for name in (*SECTIONS.values(), FIT, SIZES)}
        for row in self.frame.itertuples():
            cells[row.section].setdefault(row.term, {})[row.model] = self._cell(row)
        cells[FIT] = {name: cells[FIT][name] for name in SHARES.values() if name in cells[FIT]}
        return {
            section: [
                [escape(term), *(by_model.get(name, "") for name in self.headings)] for term, by_model in rows.items()
            ]
            for section, rows in cells.items()
            if rows
        }

    def _header(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [["", *map(escape, texts)] for texts in (self.headings, self.responses.values(), self.headings.values())]

    def __repr__(self) -> str:
        rows, blanks = self._header(str), [""] * len(self.headings)
        for section, body in self._sections(lambda term: f"  {term}").items():
            rows += [[section, *blanks], *body]
        return "\n".join([*aligned(rows), *self.notes])

    def to_markdown(self) -> str:
        names, *kinds = self._header(_markdown)
        rows = [names, ["---", *["---:"] * len(self.headings)], *kinds]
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
