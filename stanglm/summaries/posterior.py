"""A Bayesian fit's draws, labelled."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.errors import StanglmError, require_choice
from stanglm.fitting.results import BayesResult
from stanglm.model.labels import ALL_EFFECTS, MAIN_EFFECTS, labelled
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters

ARVIZ_STATISTICS = {
    "lp": "lp",
    "accept_stat": "acceptance_rate",
    "stepsize": "step_size",
    "treedepth": "tree_depth",
    "n_leapfrog": "n_steps",
    "divergent": "diverging",
    "energy": "energy",
}


def named_draws(model: Model, parameters: Parameters, effects: Sequence[str] = ALL_EFFECTS) -> dict[str, Array]:
    return {name: row for part in labelled(model, parameters, effects) for name, row in zip(part.names, part.values)}


def draws_frame(result: BayesResult, names: Sequence[str] | str | None, pattern: str | None) -> pd.DataFrame:
    if names is None and pattern is None:
        known = named_draws(result.model, result.parameters, MAIN_EFFECTS)
        names = list(known)
    else:
        known = named_draws(result.model, result.parameters)
    chosen = [names] if isinstance(names, str) else list(names or ())
    for name in chosen:
        require_choice("parameter", name, known)
    if pattern is not None:
        try:
            matches = list(filter(re.compile(pattern).search, known))
        except re.error as error:
            raise StanglmError(f"The pattern {pattern!r} is not a regular expression: {error}.") from None
        if not matches:
            raise StanglmError(f"No parameter's name matches {pattern!r}. Names look like {list(known)[-1]!r}.")
        chosen += matches
    index = pd.MultiIndex.from_product(
        [range(result.settings.chains), range(result.settings.draws)], names=["chain", "draw"]
    )
    return pd.DataFrame({name: known[name] for name in chosen}, index=index)


def posterior_variables(model: Model, parameters: Parameters) -> dict[str, tuple[dict[str, list[str]], Array]]:
    """By variable: its labelled dimensions, and its values with the draws last."""
    variables = {"b": ({"term": list(model.fixed.names)}, parameters.beta)} if model.fixed.names else {}
    names = [grouping.name.replace("/", "_") for grouping in model.groups]  # a slash would start a NetCDF group
    spreads = labelled(model, parameters, "ran_pars")
    for position, (name, grouping, spread) in enumerate(zip(names, model.groups, spreads)):
        if names.count(name) > 1:
            name += f"_{position + 1}"
        width, terms = len(grouping.columns), {f"{name}__term": list(grouping.columns)}
        variables[f"sd_{name}"] = (terms, spread.values[:width])
        if pairs := [term.removeprefix("cor__") for term in spread.terms[width:]]:
            variables[f"cor_{name}"] = ({f"{name}__pair": pairs}, spread.values[width:])
        variables[f"r_{name}"] = (
            {f"{name}__level": grouping.levels} | terms,
            parameters.effects[position].swapaxes(0, 1),
        )
    for block in model.blocks:
        values = parameters.own[block.name]
        variables[block.name] = (
            ({}, values[0]) if block.is_single else ({f"{block.name}__term": list(block.labels)}, values)
        )
    return variables


def to_datatree(result: BayesResult, others: Mapping[str, Mapping[str, Array]] | None = None) -> Any:
    """`others` are more groups, whose arrays have the draws last."""
    from arviz_base import from_dict  # slow to import

    variables = posterior_variables(result.model, result.parameters)
    drawn = {"posterior": {name: values for name, (_, values) in variables.items()}, **(others or {})}
    groups = {
        group: {
            name: np.moveaxis(values, -1, 0).reshape(result.settings.chains, -1, *values.shape[:-1])
            for name, values in arrays.items()
        }
        for group, arrays in drawn.items()
    }
    groups["observed_data"] = {"y": result.model.as_numbers(result.model.y)}
    if statistics := {ARVIZ_STATISTICS[name]: values for name, values in result.posterior.statistics.items()}:
        groups["sample_stats"] = statistics | {"diverging": statistics["diverging"] > 0}
    return from_dict(
        groups,
        coords={name: labels for dimensions, _ in variables.values() for name, labels in dimensions.items()},
        dims={name: list(dimensions) for name, (dimensions, _) in variables.items()} | {"y": ["row"]},
        check_conventions=False,
    )
