"""What there is to say about a fit in words, for every kind of output."""

import warnings
from itertools import combinations

import numpy as np

from stanglm.errors import ConvergenceWarning, counted
from stanglm.fitting.results import BayesResult, MLResult, Result
from stanglm.model.model import Model
from stanglm.summaries.overdispersion import overdispersion
from stanglm.summaries.overruling import overruled


def title(result: Result) -> str:
    if isinstance(result, BayesResult):
        return "Draws from the prior" if result.settings.prior_only else "Bayesian fit"
    return "Penalised quasi-likelihood fit" if result.estimate.method == "PQL" else "Maximum-likelihood fit"


def response_columns(model: Model) -> dict[str, str]:
    """For a file of numbers, which would mean the opposite under another success."""
    return {"response": model.formula.response.text} | ({"success": model.success} if model.success else {})


def facts(result: Result) -> dict[str, str]:
    model = result.model
    success = f"; success is {model.formula.response.label} = {model.success}" if model.success else ""
    trials = f", counting as {model.observations.weights.sum():,.0f}" if model.observations.is_weighted else ""
    trials += f" of {model.counts.sum():,.0f} trials" if model.trials.max() > 1 else ""
    reason = "missing values or no trials" if model.family.support.has_trials else "missing values"
    lost = {
        f"left out by the subset {model.spec.subset}": model.excluded_rows,
        f"dropped for {reason}": model.dropped_rows,
    }
    reason += " or no weight" * ("weights" in model.formula.additions)
    dropped = f" ({'; '.join(f'{n:,} {why}' for why, n in lost.items() if n)})" if any(lost.values()) else ""
    scale = ", on the log" if model.family.to_linear is np.log else ""
    found = {
        "formula": " ".join(model.formula.text.split()),
        "family": f"{model.family.name} ({model.family.link.name} link{scale}){success}"
        + "".join(f"; {name} {text.strip()}" for name, text in model.spec.predictors.items()),
        "rows": f"{model.nobs:,}{trials}{dropped}",
        "groups": _groups(model),
        "aliased": f"{', '.join(model.aliased)} (dropped: determined by the other columns)" if model.aliased else "",
        **(_sampler(result) if isinstance(result, BayesResult) else _likelihood(result)),
    }
    return {name: text for name, text in found.items() if text}


def _groups(model: Model) -> str:
    """Of more than three factors, only each one's nearest holders are named."""
    pairs = list(combinations(sorted(model.groups, key=lambda grouping: -grouping.size), 2))
    nested = [(inner, outer) for inner, outer in pairs if inner.parents(outer) is not None]
    if len(model.groups) <= 3:
        parts = [f"{a.name} {'nested in' if (a, b) in nested else 'crossed with'} {b.name}" for a, b in pairs]
    else:
        parts = [
            f"{a.name} nested in {b.name}"
            for a, b in nested
            if not any((a, between) in nested and (between, b) in nested for between in model.groups)
        ]
        parts += ["otherwise crossed" if nested else "all crossed"] * (len(nested) < len(pairs))
    return "; ".join([", ".join(f"{grouping.name} {grouping.size:,}" for grouping in model.groups), *parts])


def _sampler(result: BayesResult) -> dict[str, str]:
    settings, posterior = result.settings, result.posterior
    draws = f"{counted(settings.chains, 'chain')} of {settings.draws:,} draws"
    how = f"{posterior.strategy} strategy on {posterior.engine_version}" if posterior.code else "drawn directly"
    return {"sampler": f"{draws}, seed {settings.seed}, {how}", "reruns": "; then ".join(posterior.reruns)}


def _likelihood(result: MLResult) -> dict[str, str]:
    estimate = result.estimate
    by_name = {grouping.name: count for count, grouping in zip(estimate.nodes, result.model.groups)}
    nodes = ", ".join(f"{count} for {name}" for name, count in by_name.items() if count > 1)
    rest = ", ".join(name for name, count in by_name.items() if count == 1)
    because = f", because {estimate.laplace_reason}" if estimate.laplace_reason else ""
    laplace = f", and Laplace's approximation for {rest}" if rest else ""
    method = {
        "quadrature": f"adaptive Gauss-Hermite quadrature (nodes: {nodes}){laplace}{because}",
        "Laplace": f"Laplace's approximation{because}",
        "PQL": "penalised quasi-likelihood, which gives no likelihood",
    }.get(estimate.method, estimate.method)
    if estimate.probe_errors:
        method += (
            "; by iterative solves and seeded probes, which leave errors of about "
            "{:.2g} in the log-likelihood and {:.1g} SE in the estimates".format(*estimate.probe_errors)
        )
    name = "restricted log-likelihood" if estimate.method == "REML" else "log-likelihood"
    criteria = f"{name} {estimate.loglik:.2f}, AIC {result.aic:.1f}, BIC {result.bic:.1f}"
    return {"method": method, "fit": "" if estimate.method == "PQL" else criteria}


def warn_if_unsound(result: Result) -> None:
    if not result.is_sound:
        warnings.warn(verdicts(result)[0], ConvergenceWarning, stacklevel=3)


def _overruling(result: BayesResult) -> list[str]:
    cases = [
        f"{name} is {median:.3g} where the data alone give {low:.3g} to {high:.3g}"
        for name, (median, (low, high)) in overruled(result).items()
    ]
    if not cases:
        return []
    shown = "; ".join(cases[:8]) + (f"; and {len(cases) - 8} more" if len(cases) > 8 else "")
    return [f"The priors overrule the data: {shown}. If that is not meant, give wider priors; see prior_summary()."]


def _overdispersed(result: Result) -> list[str]:
    if (isinstance(result, BayesResult) and result.settings.prior_only) or not (ratio := overdispersion(result)):
        return []
    family = result.model.family
    return [
        f"Overdispersion: the residuals vary {ratio:.1f} times as much as the {family.name} family allows, so the "
        f"intervals may be as little as {ratio**-0.5:.0%} of their right width. Use family={family.remedy!r}."
    ]


def reservations(result: Result) -> list[str]:
    """The verdicts, less one that all is well."""
    return verdicts(result)[isinstance(result, BayesResult) and result.is_sound :]


def verdicts(result: Result) -> list[str]:
    if isinstance(result, BayesResult):
        return [result.posterior.diagnostics.verdict, *_overruling(result), *_overdispersed(result)]
    estimate, notes = result.estimate, []
    if estimate.failure:
        notes.append(
            f"Not converged: {estimate.failure}. Do not rely on these results. Simplify the group terms, "
            "or use stanglm.fit, whose priors keep the estimates finite."
        )
    if estimate.separated:
        notes.append(
            f"Separation: some rows are predicted perfectly, so there is no finite estimate of "
            f"{', '.join(estimate.separated)}. The values shown are where the search stopped, and their standard "
            "errors and tests are withheld. stanglm.fit gives finite estimates."
        )
    if estimate.singular:
        notes.append(
            f"Singular fit: for {', '.join(estimate.singular)}, an SD is estimated as zero or the effects as perfectly "
            "correlated, or very nearly so. The data do not show that much variation; "
            "stanglm.fit shows how much they allow."
        )
    if estimate.biased:
        can_integrate = estimate.method == "PQL" or not estimate.laplace_reason
        notes.append(
            f"{'PQL' if estimate.method == 'PQL' else 'Laplace'} is likely to be biased here, most of all in the SDs, "
            f"because each group of {' and '.join(estimate.biased)} holds little information. "
            f"Use stanglm.fit{', or the default quadrature where groups are nested' if can_integrate else ''}."
        )
    at_infinity = {own.name: f" {own.at_infinity}" for own in result.model.family.own if own.at_infinity}
    if estimate.unbounded:
        notes.append(
            f"At a limit: the likelihood is highest as {', '.join(estimate.unbounded)} runs off without bound, so the "
            "value shown is where the search stopped."
            f"{''.join(at_infinity.get(name, '') for name in estimate.unbounded)}"
        )
    return [*notes, *_overdispersed(result)]
