"""Multilevel regression from lme4 formulas: fully Bayesian through Stan, or by maximum likelihood."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stanglm.errors import ConvergenceWarning, EngineError, StanglmError

if TYPE_CHECKING:
    from stanglm.api import (
        BayesFit,
        MLFit,
        compare,
        compare_eb,
        fit,
        fit_ml,
        load,
        load_dataset,
        pool,
        power,
        read_table,
        simulate,
        table,
    )

__version__ = "0.2.0"
__all__ = [
    "BayesFit",
    "ConvergenceWarning",
    "EngineError",
    "MLFit",
    "StanglmError",
    "compare",
    "compare_eb",
    "fit",
    "fit_ml",
    "load",
    "load_dataset",
    "pool",
    "power",
    "read_table",
    "simulate",
    "table",
]


def __getattr__(name: str) -> Any:
    # NumPy and pandas load on first use, so that `stanglm --help` answers at once.
    if name in __all__:
        return getattr(import_module("stanglm.api"), name)
    raise AttributeError(f"module 'stanglm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
