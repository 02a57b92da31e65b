"""The linear predictor of a transport program, with the sums that many rows share computed once.

A bundle is a set of columns of X and Z whose values and groups fall into few patterns, such as a subject's intercept
with its slope on a factor. Each pattern has one subtotal, which its rows take as they would a group's intercept.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stanglm.arrays import Array, distinct_rows
from stanglm.mle.design import Design

#: Of a gradient, in about nanoseconds: for one row of a column of each kind, for one pattern, and for one bundle.
_INTERCEPT_COST, _SLOPE_COST, _COEFFICIENT_COST, _PATTERN_COST, _BUNDLE_COST = 1.8, 2.6, 0.6, 7.0, 300.0


def effects_data(values: Array, effects: Array, prefix: str = "") -> dict[str, Any]:
    """Z, as each row's values and the sampled effects that they multiply."""
    is_intercept = (values == 1).all(axis=0)
    return {
        f"{prefix}intercepts": int(is_intercept.sum()),
        f"{prefix}intercept_at": effects[:, is_intercept].T + 1,
        f"{prefix}slopes": int((~is_intercept).sum()),
        f"{prefix}slope_at": effects[:, ~is_intercept].T + 1,
        f"{prefix}slope_value": values[:, ~is_intercept].T,
    }


@dataclass(frozen=True, eq=False)
class _Bundle:
    #: Places among the columns of Z and then X.
    columns: tuple[int, ...]
    #: A row of each pattern, and each row's pattern.
    examples: Array
    patterns: Array

    def joined(self, other: _Bundle) -> _Bundle:
        return _Bundle(self.columns + other.columns, *distinct_rows(np.column_stack([self.patterns, other.patterns])))


def _bundles(values: Array, effects: Array, X: Array) -> list[_Bundle]:
    """Each column joins the bundle to which it adds the fewest patterns, if that pays."""
    rows, pattern_cost = len(X), _PATTERN_COST + _COEFFICIENT_COST * X.shape[1]
    costs = np.where((values == 1).all(axis=0), _INTERCEPT_COST, _SLOPE_COST)
    costs = rows * np.pad(costs, (0, X.shape[1]), constant_values=_COEFFICIENT_COST)
    features = [*map(np.column_stack, zip(effects.T, values.T)), *X.T[:, :, None]]
    bundles: list[_Bundle] = []
    for column, feature in enumerate(features):
        alone = _Bundle((column,), *distinct_rows(feature))
        if len(alone.examples) > rows / 4:
            continue
        trials = [bundle.joined(alone) for bundle in bundles]
        added = [len(trial.examples) - len(bundle.examples) for trial, bundle in zip(trials, bundles)]
        if added and min(added) * pattern_cost < costs[column]:
            bundles[np.argmin(added)] = trials[np.argmin(added)]
        else:
            bundles.append(alone)
    return [
        bundle
        for bundle in bundles
        if costs[list(bundle.columns)].sum()
        > rows * _INTERCEPT_COST + len(bundle.examples) * pattern_cost + _BUNDLE_COST
    ]


def predictor_data(design: Design, rows: Array) -> dict[str, Any]:
    """For these rows of the design. The subtotals stand after the effects."""
    values, effects, width = design.row_values[rows], design.row_effects[rows], design.width
    centred, X = (design.model.X - design.model.centre)[rows], design.X[rows]
    bundles = _bundles(values, effects, centred) if width else []
    is_in = np.array([np.isin(range(width + X.shape[1]), bundle.columns) for bundle in bundles], dtype=bool)
    in_Z, in_X = np.hsplit(is_in.reshape(len(bundles), width + X.shape[1]), [width])
    count, widest = sum(len(bundle.examples) for bundle in bundles), in_Z.sum(axis=1).max(initial=0)
    own_X, own_values = np.empty((count, X.shape[1])), np.zeros((count, widest))
    own_effects, subtotal_at, first = np.zeros((count, widest), dtype=np.intp), [], 0
    for bundle, of_Z, of_X in zip(bundles, in_Z, in_X):
        places = slice(first, first + len(bundle.examples))
        own_X[places] = centred[bundle.examples][:, of_X] @ design.orthonormalising[of_X]
        own_values[places, : of_Z.sum()] = values[bundle.examples][:, of_Z]
        own_effects[places, : of_Z.sum()] = effects[bundle.examples][:, of_Z]
        X -= own_X[first + bundle.patterns]
        subtotal_at.append(design.effect_count + first + bundle.patterns)
        first = places.stop
    left = ~in_Z.any(axis=0)
    # What the bundles leave of X needs only as many columns as they leave of the model's.
    basis = np.linalg.qr(centred[:, ~in_X.any(axis=0)])[0] if in_X.any() else X
    return (
        effects_data(
            np.hstack([np.ones((len(rows), len(bundles))), values[:, left]]),
            np.column_stack([*subtotal_at, effects[:, left]]),
        )
        | effects_data(own_values, own_effects, "pattern_")
        | {"P": count, "pattern_X": own_X}
        | {"B": basis.shape[1], "X": basis, "X_map": basis.T @ X if in_X.any() else np.eye(X.shape[1])}
        | {"offsets": design.offset[rows], "has_offsets": int(design.offset.any())}
    )
