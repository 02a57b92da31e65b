"""Quick looks through a table's bytes, each of which spares most files a slow, careful path."""

import re
from collections.abc import Callable

import numpy as np

from stanglm.arrays import Array, blocks_of
from stanglm.parallel import thread_map


def _count(data: Array, width: int, marks: Callable[..., Array]) -> int:
    """Of the runs of `width` bytes that `marks` picks, given their first bytes, their second bytes and so on."""

    def in_stretch(stretch: slice) -> int:
        shifted = [data[stretch.start + k : stretch.stop + k] for k in range(width)]
        blocks = blocks_of(len(shifted[0]), 1, 2**19)
        return sum(int(np.count_nonzero(marks(*(part[block] for part in shifted)))) for block in blocks)

    return sum(thread_map(in_stretch, blocks_of(len(data) - width + 1, 1, 2**24)))


def _is_digit(data: Array) -> Array:
    return (data >= ord("0")) & (data <= ord("9"))


def occurrences(data: Array, character: str) -> int:
    return _count(data, 1, lambda part: part == ord(character))


def has_lone_return(data: Array) -> bool:
    return _count(data, 2, lambda first, second: (first == ord("\r")) & (second != ord("\n"))) > 0


def has_padded_number(data: Array, sep: str) -> bool:
    """Whether any field may begin like 007."""

    def marks(earlier: Array, before: Array, first: Array, second: Array) -> Array:
        # In ASCII, line ends, tabs, spaces, quotes and commas all come before the minus sign.
        is_suspect = before < ord("-") if sep < "-" else (before < ord("-")) | (before == sep.encode()[-1])
        is_suspect &= first == ord("0")
        is_suspect &= second >= ord("0")
        if not is_suspect.any():
            return is_suspect[:0]
        at = np.flatnonzero(is_suspect)
        is_hour_after_date = (before[at] == ord(" ")) & _is_digit(earlier[at]) & (sep != " ")
        return _is_digit(second[at]) & ~is_hour_after_date

    return re.match(rb"\D?0\d", data[:3].tobytes()) is not None or _count(data, 4, marks) > 0
