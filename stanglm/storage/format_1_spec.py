"""The specification behind a file of format 1, which stored its formula and columns but not what was declared."""

from typing import Any

from stanglm.model.columns import sorted_labels
from stanglm.reading.numbers import NUMBER
from stanglm.storage.format_1_meanings import format_1_meanings


def recovered_spec(state: dict[str, Any]) -> dict[str, Any]:
    levels = {name: column["labels"] for name, column in state["columns"] if "labels" in column}
    return state["model"] | {
        "factors": [name for name, labels in levels.items() if all(map(NUMBER.fullmatch, labels))],
        "reference": {name: labels[0] for name, labels in levels.items() if labels[0] != sorted_labels(labels)[0]},
        "meanings": format_1_meanings(state["model"]["formula"], [name for name, _ in state["columns"]]),
    }
