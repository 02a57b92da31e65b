"""What is known about a file before it is read."""

from collections.abc import Sequence
from dataclasses import dataclass

from stanglm.errors import StanglmError
from stanglm.reading.numbers import NUMBER


@dataclass(frozen=True)
class ReadOptions:
    sep: str | None = None
    decimal: str | None = None
    missing: Sequence[str] | None = None
    sheet: str | None = None
    #: The columns that will be used. They identify the header row and the separator.
    names: Sequence[str] = ()
    #: Those of them that hold labels, where 1.1 and 1.10 differ.
    labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.sep in ("tab", "\\t"):
            object.__setattr__(self, "sep", "\t")
        if self.sep is not None and (not isinstance(self.sep, str) or len(self.sep) != 1 or self.sep in '"\r\n'):
            raise StanglmError(f"sep must be one character, or 'tab', not {self.sep!r}.")
        if self.decimal not in (None, ".", ","):
            raise StanglmError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.missing is not None:
            markers = [self.missing] if isinstance(self.missing, str | int | float) else self.missing
            object.__setattr__(self, "missing", tuple(map(str, markers)))

    @property
    def missing_numbers(self) -> list[float]:
        """The markers that are numbers, which match by value: -99 is also -99.0."""
        return [float(marker) for marker in self.missing or () if NUMBER.fullmatch(marker)]

    def spelling(self, header: Sequence[str]) -> list[str]:
        """The header, with a name that differs only in letter case spelt as it was asked for."""
        names, folded = list(header), [name.casefold() for name in header]
        for wanted in self.names:
            if wanted not in names and folded.count(wanted.casefold()) == 1:
                position = folded.index(wanted.casefold())
                names[position] = names[position] if names[position] in self.names else wanted
        return names
