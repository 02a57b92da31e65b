"""Nested Python values as JSON beside checksummed arrays, and back."""

import json
import zlib
from typing import Any

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.model.columns import column_values


class Packer:
    """Moves a structure's arrays aside, and leaves references to them in what is then plain JSON."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value.item()
        self.arrays[name := f"a{len(self.arrays)}"] = (
            np.ascontiguousarray(value).view(np.uint8 if value.dtype == bool else value.dtype).ravel()
        )
        return {"$array": name, "shape": value.shape, "type": value.dtype.str, "crc": checksum(self.arrays[name])}


def checksum(values: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(values).data)


def packed_column(column: pd.Series) -> dict[str, Any]:
    values = column_values(column)
    if isinstance(values, pd.Categorical):
        return {"labels": list(values.categories), "codes": values.codes}
    return {"values": values}


def packed_index(level: pd.Index) -> dict[str, Any]:
    name = None if level.name is None else str(level.name)
    if level.dtype.kind == "M":
        zone = getattr(level.dtype, "tz", None)
        return {"name": name, "times": level.asi8, "unit": level.unit, "zone": zone and str(zone)}
    is_plain = isinstance(level.dtype, np.dtype) and level.dtype.kind in "iufb"
    values = (
        level.to_numpy() if is_plain else [v if isinstance(v, str | int | float) else str(v) for v in level.tolist()]
    )
    return {"name": name, "values": values}


def unpacked_index(level: dict[str, Any]) -> pd.Index:
    if "times" not in level:
        return pd.Index(level["values"], name=level["name"])
    times = pd.DatetimeIndex(level["times"].view(f"datetime64[{level['unit']}]"), name=level["name"])
    return times.tz_localize("UTC").tz_convert(level["zone"]) if level["zone"] else times


def verified(values: Array, crc: int) -> Array:
    if checksum(values) != crc:
        raise ValueError("a checksum does not match")
    return values


def unpacked(group: Any) -> dict[str, Any]:
    def restore(entry: dict[str, Any]) -> Any:
        if "$array" not in entry:
            return entry
        return verified(group[entry["$array"]].to_numpy(), entry["crc"]).astype(entry["type"]).reshape(entry["shape"])

    return json.loads(verified(group["json"].to_numpy(), group.attrs["crc"]).tobytes(), object_hook=restore)
