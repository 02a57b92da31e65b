"""Prior distributions, written as text such as "normal(0, 1)"."""

import math
import re
from dataclasses import dataclass

from stanglm.errors import StanglmError, unknown
from stanglm.reading.numbers import NUMBER

PARAMETERS = {
    "normal": ("location", "scale"),
    "student_t": ("df", "location", "scale"),
    "cauchy": ("location", "scale"),
    "exponential": ("rate",),
    "gamma": ("shape", "rate"),
    "lognormal": ("log_location", "log_scale"),
    "flat": (),
    "lkj": ("eta",),
    "decov": ("regularization", "concentration", "shape", "scale"),
}


@dataclass(frozen=True)
class Distribution:
    name: str
    arguments: tuple[float, ...] = ()

    def __str__(self) -> str:
        shown = ", ".join(f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}" for value in self.arguments)
        return f"{self.name}({shown})" if self.arguments else self.name

    @property
    def named(self) -> dict[str, float]:
        return dict(zip(PARAMETERS[self.name], self.arguments))

    @property
    def centre_and_spread(self) -> tuple[float, float]:
        """Roughly, of one value under it: an SD under decov, a correlation under LKJ, and a log under lognormal."""
        named = self.named
        if "location" in named:
            return named["location"], named["scale"]
        if "log_scale" in named:
            return named["log_location"], named["log_scale"]
        if "eta" in named:
            return 0, 1 / math.sqrt(2 * named["eta"] + 1)
        scale = 1 / named["rate"] if "rate" in named else named.get("scale", math.inf)
        return named.get("shape", 1) * scale if named else 0, math.sqrt(named.get("shape", 1)) * scale


def parse_distribution(text: object) -> Distribution:
    match = re.fullmatch(r"\s*(\w+)\s*(?:\((.*)\))?\s*", text) if isinstance(text, str) else None
    if match is None:
        raise StanglmError(f"Cannot read the prior {text!r}. Write it as text, such as 'normal(0, 1)'.")
    name, arguments = match[1], [part.strip() for part in match[2].split(",")] if (match[2] or "").strip() else []
    if name not in PARAMETERS:
        raise unknown("prior distribution", name, PARAMETERS)
    if len(arguments) != len(PARAMETERS[name]) or not all(map(NUMBER.fullmatch, arguments)):
        raise StanglmError(f"The prior {text!r} must be {name}({', '.join(PARAMETERS[name])}), with numbers.")
    distribution = Distribution(name, tuple(map(float, arguments)))
    for parameter, value in distribution.named.items():
        if not math.isfinite(value) or ("location" not in parameter and value <= 0):
            raise StanglmError(f"The {parameter} in the prior {text!r} must be a positive, finite number.")
    return distribution
