"""Where a delimited text's header is, and what separates its fields."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from stanglm.errors import StanglmError
from stanglm.reading.numbers import NUMBER
from stanglm.reading.options import ReadOptions

_SEPARATORS = (",", ";", "\t", "|", " ")
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class Layout:
    sep: str
    #: One for each field of a data row. Blank where the file gives none.
    names: list[str]
    #: The lines up to and including the header.
    skipped_lines: int
    sample: list[list[str]]

    @cached_property
    def _named_width(self) -> int:
        return max(k for k, name in enumerate(self.names) if name) + 1

    def fits(self, row: list[str]) -> bool:
        """Blank fields at the end of the header may be left out of a row, and spare tabs cannot be seen."""
        spare = row[len(self.names) :]
        return len(row) >= self._named_width and (not spare or (self.sep == "\t" and not any(spare)))

    @property
    def regularity(self) -> float:
        return sum(map(self.fits, self.sample)) / len(self.sample)


def rows_of(text: str, sep: str) -> Iterator[tuple[int, list[str]]]:
    """Rows that are not empty, each with the number of its last line."""
    reader = csv.reader((line[0] for line in re.finditer(r".*\n|.+", text)), delimiter=sep, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def find_layout(text: str, options: ReadOptions) -> tuple[Layout, str]:
    """Also gives the text, in which tabs have become spaces if the two are used alike."""
    start = text if len(text) < _SAMPLE_CHARACTERS else text[: text.rfind("\n", 0, _SAMPLE_CHARACTERS) + 1]
    separators = options.sep or [sep for sep in _SEPARATORS if sep in start or sep == ","]
    candidates = [found for sep in separators if (found := _candidate(start, sep, options))]
    if not candidates:
        raise StanglmError("it has no header row with data beneath it")
    layout = max(candidates, key=lambda candidate: candidate[0])[1]
    if options.sep in (None, " ") and (layout.sep in "\t " or len(layout.names) == 1):
        spaced = _candidate(_spaced(start), " ", options)
        if spaced and _mends(spaced[1], layout, options):
            return spaced[1], _spaced(text)
    return layout, text


def _spaced(text: str) -> str:
    return "\n".join(line.strip(" ") for line in text.replace("\t", " ").split("\n"))


def _mends(spaced: Layout, usual: Layout, options: ReadOptions) -> bool:
    """A tab may set off an empty cell or a label with spaces, so any white space separates only where that fails."""
    if len(spaced.names) < 2 or spaced.regularity < 1:
        return False
    took_data_for_header = spaced.skipped_lines < usual.skipped_lines and any(map(NUMBER.fullmatch, usual.names))
    found = [len(set(options.names) & set(layout.names)) for layout in (spaced, usual)]
    if found[0] != found[1]:
        return found[0] > found[1]
    is_unsplit = len(usual.names) == 1 or any("\t" in name for name in usual.names)
    return took_data_for_header or is_unsplit or (usual.regularity < 1 and len(spaced.sample) >= len(usual.sample))


def _candidate(text: str, sep: str, options: ReadOptions) -> tuple[tuple[float, ...], Layout] | None:
    try:
        rows = list(islice(rows_of(text, sep), _SAMPLE_ROWS))
    except csv.Error:
        return None
    if len(rows) < 2:
        return None
    wanted = {name.casefold() for name in options.names}
    filled = [max(k for k, cell in enumerate(cells) if cell) + 1 for _, cells in rows]
    usual = Counter(filled[::-1]).most_common(1)[0][0]

    def suitability(position: int) -> tuple[int, bool]:
        """A title has fewer cells than the data. R's header may have one fewer, for its row names."""
        cells = rows[position][1]
        is_wide = sum(map(bool, cells)) >= max(usual - 1, min(usual, 2)) or (usual == 2 and not cells[0])
        return len(wanted & {cell.casefold() for cell in cells}), is_wide

    position = max(range(min(len(rows) - 1, 50)), key=suitability)
    if position + 2 < len(rows) and filled[position] < usual == filled[position + 1] and not wanted:
        # One cell short, and followed by a row of words above numbers: that was a title.
        has_numbers = [any(map(NUMBER.fullmatch, rows[position + k][1])) for k in (1, 2)]
        position += has_numbers == [False, True]
    (line, names), sample = rows[position], [cells for _, cells in rows[position + 1 :]]
    if all(len(cells) == len(names) + 1 for cells in sample):
        has_row_names = len({cells[0] for cells in sample}) == len(sample) and any(cells[-1] for cells in sample)
        names = ["", *names] if has_row_names else names if any(cells[-1] for cells in sample) else [*names, ""]
    layout = Layout(sep, options.spelling(names), line, sample)
    is_table = len(names) > 1 and layout.regularity > 0.5
    score = (
        suitability(position)[0],
        is_table,
        sep != " " if is_table else sep == ",",
        -position,
        layout.regularity,
        len(names),
    )
    return score, layout
