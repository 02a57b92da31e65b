"""Parameters that a user states by name, for simulation."""

from collections.abc import Mapping
from numbers import Real

import numpy as np

from stanglm.arrays import Array
from stanglm.errors import StanglmError, listing, require_choice
from stanglm.model.families.links import LOG
from stanglm.model.labels import block_names
from stanglm.model.matrices import INTERCEPT
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters

_SHORT_NAMES = {"Intercept": INTERCEPT, "sigma": "sd__Observation[Residual]"}


def stated_parameters(model: Model, stated: Mapping[str, float]) -> Parameters:
    """By their names in `draws`. A correlation that is left out is zero."""
    if not isinstance(stated, Mapping) or not all(isinstance(v, Real) and np.isfinite(v) for v in stated.values()):
        raise StanglmError("parameters must be a dictionary of finite numbers, such as {'x': 0.5, 'sigma': 1}.")
    given = {_SHORT_NAMES.get(name, name): float(value) for name, value in stated.items()}
    sds = [[f"sd__{column}[{g.name}]" for column in g.columns] for g in model.groups]
    pairs = [
        {f"cor__{g.columns[a]}.{g.columns[b]}[{g.name}]": (a, b) for a, b in g.correlated_pairs} for g in model.groups
    ]
    own = {block.name: block_names(block) for block in model.blocks}
    needed = [name for names in (model.fixed.names, *sds, *own.values()) for name in names]
    for name in given:
        require_choice("parameter", name, [*needed, *(name for names in pairs for name in names)])
    if lacking := [name for name in needed if name not in given]:
        raise StanglmError(f"parameters lacks {listing(lacking)}.")

    def column(names: list[str] | tuple[str, ...]) -> Array:
        return np.array([given[name] for name in names]).reshape(-1, 1)

    roots = []
    for grouping, names, places in zip(model.groups, sds, pairs):
        correlations = np.eye(len(names))
        for name, (a, b) in places.items():
            correlations[a, b] = correlations[b, a] = given.get(name, 0)
        values, vectors = np.linalg.eigh(correlations)
        if values.min() < -1e-9 or column(names).min() < 0:
            raise StanglmError(f"No effects of {grouping.name} can have those SDs and correlations.")
        roots.append((column(names) * vectors * np.sqrt(np.maximum(values, 0)))[:, :, None])
    for block in model.blocks:
        values = column(own[block.name])[:, 0]
        is_outside = block.is_single and (values[0] <= 0 if block.scale is LOG else abs(values[0]) >= 1)
        if is_outside or (block.centre is not None and (np.diff(values) <= 0).any()):
            raise StanglmError(f"{listing(own[block.name])} cannot be {listing(map(str, values))}.")
    return Parameters(column(model.fixed.names), tuple(roots), {name: column(names) for name, names in own.items()}, ())
