"""A model as its specification and the rows that it used. It is rebuilt from those, and checked by its names."""

from dataclasses import replace
from typing import Any

import pandas as pd

from stanglm.model.building import SAVED_ROWS, build_model
from stanglm.model.level_codes import CODES
from stanglm.model.model import Model
from stanglm.storage.packing import packed_column, packed_index, unpacked_index
from stanglm.storage.schema import SPEC


def _names(model: Model) -> list[Any]:
    return [list(model.fixed.names), *([g.name, list(g.columns), g.levels] for g in model.groups)]


def model_state(model: Model) -> dict[str, Any]:
    return {
        "spec": SPEC.write(model.spec),
        "chosen": {"family": model.family.name, "link": model.family.link.name, "success": model.success},
        "columns": [[name, packed_column(column)] for name, column in model.frame.items()],
        "index": [packed_index(model.index.get_level_values(k)) for k in range(model.index.nlevels)],
        "is_used": model.is_used,
        "excluded_rows": model.excluded_rows,
        "codes": model.frame.attrs.get(CODES, {}),
        "keeps_aliased": model.keeps_aliased,
        "checks_estimability": model.fixed.null_directions is not None,
        "names": _names(model),
        "categories": model.categories,
    }


def stored_model(state: dict[str, Any]) -> Model:
    levels = [unpacked_index(level) for level in state["index"]]
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    columns = {
        name: pd.Categorical.from_codes(column["codes"], column["labels"]) if "labels" in column else column["values"]
        for name, column in state["columns"]
    }
    spec = SPEC.read(state["spec"])
    rows = pd.DataFrame(columns, index=index[state["is_used"]])
    met = {"subset": spec.subset, "factors": spec.declared_factors}
    rows.attrs = {CODES: state["codes"], SAVED_ROWS: met}
    model = build_model(replace(spec, **state["chosen"]), rows, state["keeps_aliased"])
    model.frame.attrs[SAVED_ROWS] = met
    if not state["checks_estimability"]:
        model = replace(model, fixed=replace(model.fixed, null_directions=None))
    if _names(model) != state["names"] or list(model.categories) != state["categories"]:
        raise ValueError("its formula no longer gives the stored columns")
    return replace(model, spec=spec, index=index, is_used=state["is_used"], excluded_rows=state["excluded_rows"])
