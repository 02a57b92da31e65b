"""Which functions a formula may call, and what to write in place of well-known ones that it may not."""

import ast
from collections.abc import Callable
from typing import Any

from stanglm.errors import StanglmError, unknown
from stanglm.model import codings, factors, functions, splines
from stanglm.model.syntax import Expression

FUNCTIONS: dict[str, Callable[..., Any]] = functions.PLAIN | factors.PLAIN | codings.PLAIN
#: These remember what they learnt from the fitted rows in their first argument, and replay it on new ones.
STATEFUL: dict[str, Callable[..., Any]] = functions.STATEFUL | factors.STATEFUL | codings.STATEFUL | splines.STATEFUL

_ADVICE = {
    "s te ti t2 gp lo ps pspline rcs cr cc nsk": "Penalised smooths and other splines are not supported. "
    "The nearest is a natural spline, as in ns(x, df = 4)",
    "ar1 ou arma ma car sar corAR1": "For residuals that correlate over time, write + ar(time, g)",
    "cs homcs toep rr homdiag unstr cosy mat gau": "Group effects are correlated freely, as in (x | g), "
    "or not at all, as in (x || g)",
    "mo": "Monotonic effects are not supported. The nearest is ordered(x), or C(x, contr.sdif) for each step",
    "me mi": "Measurement error and imputation within the model are not supported. Impute first",
    "mm mmc": "Multiple membership is not supported. The nearest is a term for each factor, as in (1 | a) + (1 | b)",
    "Error strata cluster frailty": "Write groups as a term such as (1 | g)",
    "Surv cens": "Censored responses are not supported. The nearest is a binary row for each period, by cloglog",
    "mvbind": "A model has one response. Stack the responses in one column, with a factor that says which is which",
    "trials weights precision se": "It belongs after the response, as in y | {name}(column) ~ x",
    "lag lead diff cumsum rank": "Its values would depend on the other rows. Add it to the data as a column",
    "i dummy": "For a factor write factor(x), and for one of its levels (x == 'a')",
    "ln": "The natural logarithm is log(x)",
    "logit": "Write qlogis(p)",
    "is.na complete.cases": "Rows with a missing value are dropped before terms are computed, so it works only "
    "in subset. Fill the gaps in the data",
}
_UNSUPPORTED = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def unknown_function(name: str) -> StanglmError:
    if name in _UNSUPPORTED:
        return StanglmError(f"{name}() is not supported in a term. {_UNSUPPORTED[name].format(name=name)}.")
    return unknown("function", name, [known for known in [*FUNCTIONS, *STATEFUL] if known[0].isalpha()])


def require_known_functions(variable: Expression) -> None:
    for node in ast.walk(variable.tree):
        match node:
            case ast.Call(ast.Name(name)) if name not in FUNCTIONS and name not in STATEFUL:
                raise unknown_function(name)
