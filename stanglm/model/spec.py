"""All that the user declared about a model. Building, `update`, caching and saving read it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from stanglm.errors import StanglmError
from stanglm.model.codings import plain_coding
from stanglm.model.columns import label_of
from stanglm.model.formula import Formula, parse_formula, parse_predictor


@dataclass(frozen=True)
class Spec:
    """Its values are plain JSON. None leaves a choice to the data."""

    formula: str
    family: str | None = None
    link: str | None = None
    success: Any = None
    factors: Sequence[str] = ()
    reference: Mapping[str, Any] | None = None
    coding: str | Mapping[str, Any] | None = None
    subset: str | None = None
    dispersion: str | None = None
    zero_inflation: str | None = None
    hurdle: str | None = None
    #: For a fit from an earlier release: the variables that it read differently, each as it would be written today.
    #: The whole formula is a key too, if its terms were grouped differently.
    meanings: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.reference, Mapping | None):
            raise StanglmError("reference must be a dictionary from column to level, such as {'arm': 'placebo'}.")
        if not isinstance(self.factors, Iterable | None):
            raise StanglmError("factors must be a list of columns, such as ['dose'].")
        if not isinstance(self.subset, str | None):
            raise StanglmError("subset must be a condition in text, such as 'age >= 18 & !is.na(bmi)'.")
        if self.zero_inflation is not None and self.hurdle is not None:
            raise StanglmError("Give zero_inflation or hurdle, not both: a hurdle already gives every zero its chance.")
        plain = {
            "coding": plain_coding(self.coding),
            "success": None if self.success is None else label_of(self.success),
            "factors": (self.factors,) if isinstance(self.factors, str) else tuple(self.factors or ()),
            "reference": {name: label_of(level) for name, level in (self.reference or {}).items()},
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Spec:
        """From a fitting function's arguments."""
        return cls(**{entry.name: arguments[entry.name] for entry in fields(cls) if entry.name in arguments})

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that declare the same model again, beside the formula."""
        return {name: value for name, value in vars(self).items() if name not in ("formula", "meanings")}

    @property
    def predictors(self) -> dict[str, str]:
        """The formulas beside the main one."""
        return {
            name: text
            for name in ("dispersion", "zero_inflation", "hurdle")
            if (text := getattr(self, name)) is not None
        }

    @property
    def zeros(self) -> str | None:
        return next((name for name in self.predictors if name != "dispersion"), None)

    def parsed(self, columns: Sequence[str] = ()) -> Formula:
        others = {name: parse_predictor(text) for name, text in self.predictors.items()}
        return replace(parse_formula(self.formula, columns, self.meanings), others=others)

    @property
    def declared_factors(self) -> list[str]:
        coded = self.coding if isinstance(self.coding, Mapping) else ()
        return [*self.factors, *(self.reference or {}), *coded]
