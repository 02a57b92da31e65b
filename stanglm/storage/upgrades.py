"""One step for each format version, from its stored state to the next version's."""

from typing import Any

import numpy as np

from stanglm.storage.format_1_spec import recovered_spec
from stanglm.storage.stored_model import stored_model

State = dict[str, Any]


def _from_version_1(state: State) -> State:
    """The fit keeps all its numbers. So an ML fit's variances count as known and have Wald intervals, and every row
    counts as estimable."""
    unused = dict.fromkeys(("coding", "subset", "dispersion", "zero_inflation", "hurdle"))
    state |= {
        "spec": unused | recovered_spec(state),
        "chosen": {k: state["model"][k] for k in ("family", "link", "success")},
    }
    state |= {"codes": {}, "keeps_aliased": False, "excluded_rows": 0, "checks_estimability": False, "categories": []}
    point = state["estimate"]["parameters"] if "estimate" in state else state["parameters"]
    point["own"] = {"sigma": point["sigma"][None]} if state["model"]["family"] == "gaussian" else {}
    if "estimate" in state:
        none = {"beta": point["beta"][:, :0], "roots": [root[:, :, :0] for root in point["roots"]], "effects": []}
        none["own"] = {name: values[:, :0] for name, values in point["own"].items()}
        state["estimate"] |= {"nudged": none, "freedom_points": none, "has_profile": False, "unbounded": []}
        return state
    priors = state["priors"]
    priors["coefficients"] = {
        "priors": priors["coefficients"],
        "combinations": stored_model(state).uncentring(-priors["centre"]),
    }
    priors["own"] = {name: {"priors": [priors[name]], "combinations": np.eye(1)} for name in point["own"]}
    for covariance, basis in zip(priors["covariances"], priors["bases"]):
        covariance["spreads"] = [covariance["spread"]] * len(basis)
    return state


def _from_version_2(state: State) -> State:
    """Every factorisation was exact."""
    if "estimate" in state:
        state["estimate"]["probe_errors"] = []
    return state


_STEPS = (_from_version_1, _from_version_2)


def upgraded(state: State, version: int) -> State:
    for step in _STEPS[version - 1 :]:
        state = step(state)
    return state
