"""One step for each format version, from its stored state to the next version's."""

from collections.abc import Callable
from typing import Any

from stanglm.model.model import Model
from stanglm.storage.format_1_spec import recovered_spec

State = dict[str, Any]


def _from_version_1(state: State, model_of: Callable[[State], Model]) -> State:
    chosen = {name: state["model"][name] for name in ("family", "link", "success")}
    if "estimate" in state:
        # Its intervals stay as they were: the variances count as known, and their own intervals are Wald's.
        point = state["estimate"]["parameters"]
        none = {
            "beta": point["beta"][:, :0],
            "roots": [root[:, :, :0] for root in point["roots"]],
            "sigma": point["sigma"][:0],
            "effects": [],
        }
        state["estimate"] |= {"nudged": none, "freedom_points": none, "has_profile": False}
    state |= {"spec": recovered_spec(state), "chosen": chosen, "codes": {}, "keeps_aliased": False, "excluded_rows": 0}
    state["checks_estimability"] = False
    if "priors" in state:
        state["priors"]["combinations"] = model_of(state).uncentring(-state["priors"].pop("centre"))
    return state


_STEPS = (_from_version_1,)


def upgraded(state: State, version: int, model_of: Callable[[State], Model]) -> State:
    for step in _STEPS[version - 1 :]:
        state = step(state, model_of)
    return state
