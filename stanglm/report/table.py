"""A publication table as text, Markdown, HTML, LaTeX, Word and CSV."""

import html
import io
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pandas as pd

from stanglm.errors import StanglmError
from stanglm.files import StrPath, write_whole
from stanglm.report.spreadsheet import to_csv
from stanglm.report.text import aligned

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
    header: list[list[str]]
    #: By section, rows of a label and then cells. One with no name has no heading.
    sections: dict[str, list[list[str]]]
    notes: tuple[str, ...] = ()
    #: How many first cells of a row are the user's text.
    labels: int = 1

    @property
    def _blanks(self) -> list[str]:
        return [""] * (len(self.header[0]) - 1)

    def _header(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [list(map(escape, row)) for row in self.header]

    def _rows(self, escape: Callable[[str], str], heading: str, indent: str = "") -> list[list[list[str]]]:
        """For each section, its `heading` filled in, and then its rows."""
        return [
            [[heading.format(name), *self._blanks]] * bool(name)
            + [[indent * bool(name) + escape(first), *map(escape, rest)] for first, *rest in rows]
            for name, rows in self.sections.items()
        ]

    def __repr__(self) -> str:
        rows = chain(self.header, *self._rows(str, "{}", "  "))
        return "\n".join([*aligned(list(rows), self.labels), *self.notes])

    def to_markdown(self) -> str:
        names, *kinds = self._header(_markdown)
        rule = ["---" if place < self.labels else "---:" for place in range(len(names))]
        rows = chain([names, rule, *kinds], *self._rows(_markdown, "**{}**"))
        return "".join(
            [*(f"| {' | '.join(row)} |\n" for row in rows), *(f"\n{_markdown(note)}\n" for note in self.notes)]
        )

    def to_html(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            rest = "".join(f'<{tag} style="text-align:right;padding:0 .6em">{cell}</{tag}>' for cell in cells[1:])
            return f'<tr><{tag} style="text-align:left;padding:0 .6em">{cells[0]}</{tag}>{rest}</tr>'

        lines = ['<table style="border-collapse:collapse;border-block:1.5px solid">', "<thead>"]
        lines += [*(line(row, "th") for row in self._header(html.escape)), "</thead>"]
        for name, body in self.sections.items():
            heading, rows = [line([name], "th")] * bool(name), (line(list(map(html.escape, row)), "td") for row in body)
            lines += ['<tbody style="border-top:.5px solid">', *heading, *rows, "</tbody>"]
        text = "\n".join([*lines, "</table>", *(f"<p>{html.escape(note)}</p>" for note in self.notes), ""])
        return text.encode("ascii", "xmlcharrefreplace").decode()  # a fragment has no way to declare its encoding

    _repr_html_ = to_html

    def to_latex(self) -> str:
        """A tabular, for a document that loads booktabs."""

        def line(cells: list[str]) -> str:
            return " & ".join([cells[0], *(re.sub(r"(?<![\w])-(?=\d)", "$-$", cell) for cell in cells[1:])]) + r" \\"

        sides = "l" * self.labels + "r" * (len(self.header[0]) - self.labels)
        lines = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", *map(line, self._header(_latex))]
        for rows in self._rows(_latex, r"\emph{{{}}}", r"\quad "):
            lines += [r"\midrule", *map(line, rows)]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", *(f"\n{_latex(note)}" for note in self.notes), ""])

    def to_docx(self) -> bytes:
        """A Word document. It needs the `word` extra."""
        try:
            import docx
            from docx.enum.text import WD_ALIGN_PARAGRAPH
        except ImportError:
            raise StanglmError("A Word table needs python-docx. Install it with: pip install python-docx") from None

        def printable(text: str) -> str:
            return re.sub(r"[\x00-\x1f]", " ", text)  # XML cannot hold these

        document = docx.Document()
        table = document.add_table(0, len(self.header[0]), "Light Shading")
        for rows in [self._header(printable), *self._rows(printable, "{}", "  ")]:
            for row in rows:
                for place, (cell, text) in enumerate(zip(table.add_row().cells, row)):
                    cell.text = text
                    if place >= self.labels:
                        cell.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.RIGHT
        for note in self.notes:
            document.add_paragraph(printable(note))
        document.save(file := io.BytesIO())
        return file.getvalue()

    def to_csv(self) -> str:
        """One row for each model and term, unrounded."""
        return to_csv(self.frame)

    def save(self, path: StrPath) -> None:
        """As .html, .md, .tex, .docx or .csv."""
        forms: dict[str, Callable[[], str | bytes]] = {
            ".html": self.to_html,
            ".md": self.to_markdown,
            ".tex": self.to_latex,
            ".docx": self.to_docx,
            ".csv": self.to_csv,
        }
        if (suffix := Path(path).suffix.lower()) not in forms:
            raise StanglmError(f"Cannot tell the format from {path}. End its name with {', '.join(forms)}.")
        write_whole(path, forms[suffix]())
