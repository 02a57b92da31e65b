"""Where a delimited text's header is, and what separates its fields."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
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


def rows_of(text: str, sep: str) -> Iterator[tuple[int, list[str]]]:
    """Rows that are not empty, each with the number of its last line."""
    reader = csv.reader((line[0] for line in re.finditer(r".*\n|.+", text)), delimiter=sep, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def find_layout(text: str, options: ReadOptions) -> Layout:
    start = text if len(text) < _SAMPLE_CHARACTERS else text[: text.rfind("\n", 0, _SAMPLE_CHARACTERS) + 1]
    separators = options.sep or [sep for sep in _SEPARATORS if sep in start or sep == ","]
    candidates = [found for sep in separators if (found := _candidate(start, sep, options))]
    if not candidates:
        raise StanglmError("it has no header row with data beneath it")
    return max(candidates, key=lambda candidate: candidate[0])[1]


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
    regularity = sum(len(cells) == len(names) for cells in sample) / len(sample)
    is_table = len(names) > 1 and regularity > 0.5
    score = (
        suitability(position)[0],
        is_table,
        sep != " " if is_table else sep == ",",
        -position,
        regularity,
        len(names),
    )
    return score, Layout(sep, options.spelling(names), line, sample)
