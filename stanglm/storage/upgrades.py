"""One step for each format version, from its stored state to the next version's."""

from typing import Any

from stanglm.storage.format_1_spec import recovered_spec

State = dict[str, Any]


def _from_version_1(state: State) -> State:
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
    return state | {"spec": recovered_spec(state), "chosen": chosen}


_STEPS = (_from_version_1,)


def upgraded(state: State, version: int) -> State:
    for step in _STEPS[version - 1 :]:
        state = step(state)
    return state
