"""The public functions and classes."""

from stanglm.api.bayes_fit import BayesFit, fit
from stanglm.api.comparing import compare, compare_eb, pool, table
from stanglm.api.data import load_dataset, read_table
from stanglm.api.ml_fit import MLFit, fit_ml
from stanglm.api.planning import power, simulate
from stanglm.api.saving import load

__all__ = [
    "BayesFit",
    "MLFit",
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
