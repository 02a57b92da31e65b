"""Every field of a saved fit's records, by its stored name. A change here needs a new format version."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stanglm.mle.estimate import MLEstimate
from stanglm.mle.search import MLSettings
from stanglm.model.distributions import Distribution
from stanglm.model.parameters import Parameters
from stanglm.model.priors import CovariancePrior, Prior, Priors, VectorPrior
from stanglm.model.spec import Spec
from stanglm.programs.settings import SamplerSettings, Tuning


@dataclass(frozen=True)
class Form:
    """From a value to JSON and arrays, and back."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


PLAIN = Form(lambda value: value, lambda stored: stored)


def _many(form: Form = PLAIN) -> Form:
    return Form(lambda values: list(map(form.write, values)), lambda stored: tuple(map(form.read, stored)))


def _by_name(form: Form) -> Form:
    def each(convert: Callable[[Any], Any]) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
        return lambda values: {name: convert(value) for name, value in values.items()}

    return Form(each(form.write), each(form.read))


def _optional(form: Form) -> Form:
    return Form(lambda value: value and form.write(value), lambda stored: stored and form.read(stored))


def _record(kind: Callable[..., Any], plain: str, **others: Form) -> Form:
    fields = dict.fromkeys(plain.split(), PLAIN) | others
    return Form(
        lambda value: {name: form.write(getattr(value, name)) for name, form in fields.items()},
        lambda stored: kind(**{name: form.read(stored[name]) for name, form in fields.items()}),
    )


SPEC = _record(
    Spec, "formula family link success factors reference coding subset dispersion zero_inflation hurdle meanings"
)
PARAMETERS = _record(Parameters, "beta own", roots=_many(), effects=_many())

_DISTRIBUTION = _record(Distribution, "name", arguments=_many())
_PRIOR = _record(Prior, "", used=_DISTRIBUTION, unadjusted=_optional(_DISTRIBUTION))
_VECTOR_PRIOR = _record(VectorPrior, "combinations", priors=_many(_PRIOR))
PRIORS = _record(
    Priors,
    "given",
    coefficients=_VECTOR_PRIOR,
    covariances=_many(_record(CovariancePrior, "", spreads=_many(_PRIOR), correlation=_PRIOR)),
    bases=_many(),
    own=_by_name(_VECTOR_PRIOR),
)
SAMPLER_SETTINGS = _record(
    SamplerSettings, "seed chains draws warmup thin adapt_delta max_treedepth prior_only engine strategy"
)
TUNING = _record(Tuning, "warmup thin adapt_delta max_treedepth")
RUN = _record(dict, "strategy code engine_version", reruns=_many())

ML_SETTINGS = _record(MLSettings, "nagq reml method")
ESTIMATE = _record(
    MLEstimate,
    "vcov freedom variance_errors loglik parameter_count method laplace_reason separated_directions "
    "failure has_profile",
    **dict.fromkeys(("parameters", "nudged", "freedom_points"), PARAMETERS),
    **dict.fromkeys(("mode_errors", "nodes", "biased", "singular", "separated", "unbounded", "probe_errors"), _many()),
)
