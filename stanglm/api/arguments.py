"""What to write in place of an argument that a fitting function does not take."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from stanglm.errors import StanglmError, unknown

# Names are in lower case, with _ for R's dot.
_ADVICE = {
    "weights weight freq_weights var_weights sample_weight": "Weights go in the formula: y | weights(w) if a row "
    "counts w times, y | precision(w) for lmer's weights, which divide the residual variance, or y | se(s) for known "
    "standard errors. For a binomial share, write successes | trials(n)",
    "offset exposure": "An offset goes in the formula, as in y ~ x + offset(log(t))",
    "trials": "Trials go in the formula, as in y | trials(n) ~ x",
    "random groups re_formula vc_formula": "Group terms go in the formula, as in y ~ x + (1 + x | g)",
    "correlation autocor": "Correlated residuals go in the formula, as in y ~ x + ar(time, g)",
    "contrasts contrast": "Write coding='sum', or coding={'arm': 'helmert'}",
    "iter iterations iter_sampling samples": "Write draws= for the draws that each chain keeps, and warmup=",
    "tune iter_warmup": "Write warmup=",
    "random_seed random_state": "Write seed=",
    "target_accept": "Write adapt_delta=",
    "control": "For a Bayesian fit, write adapt_delta= and max_treedepth=. fit_ml has no optimiser to choose",
    "prior prior_intercept prior_aux prior_covariance": "Give fit a dictionary, as in priors={'b': 'normal(0, 1)'}",
    "sample_prior prior_pd": "Give fit prior_only=True",
    "na_action dropna": "Rows with a missing value are always dropped, and counted",
    "sep decimal missing sheet": "Give it to read_table, and pass the table as data",
    "ziformula zi": "Write zero_inflation='~ x'",
    "dispformula": "Write dispersion='~ x'",
    "reml nagq method": "It applies to fit_ml, as reml=, nagq= or method=",
    "priors chains draws warmup cores seed adapt_delta max_treedepth thin prior_only engine strategy progress": "It "
    "applies to fit, which samples. fit_ml has no priors and draws nothing",
}
_INSTEAD = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def refuse_unknown(kind: str, given: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            folded = name.casefold().replace(".", "_")
            if folded in _INSTEAD and folded not in known:
                raise StanglmError(f"There is no {kind} {name!r}. {_INSTEAD[folded]}.")
            raise unknown(kind, name, known)


def refuse_unknown_arguments(fitter: Callable[..., Any], given: Iterable[str]) -> None:
    parameters = inspect.signature(fitter).parameters.values()
    refuse_unknown("argument", given, (p.name for p in parameters if p.kind is not p.VAR_KEYWORD))
