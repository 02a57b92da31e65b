"""B-splines and natural cubic splines, with the knots and columns that R chooses."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from formulaic.transforms import basis_spline

from stanglm.arrays import Array
from stanglm.errors import ExtrapolationWarning, StanglmError
from stanglm.model import limits
from stanglm.model.functions import Learnt, as_numbers, whole

#: The bs() of format 1, which took its knots from the rows outside the boundary too. Only saved fits call it.
FORMAT_1_BS = ".format_1_bs"


def _learn_knots(state: Learnt, values: Array, df: Any, fewest_df: int, knots: Any, boundary: Any) -> None:
    low, high = (values.min(), values.max()) if boundary is None else np.sort(as_numbers(boundary))
    inside = values[(values >= low) & (values <= high)]
    if low == high or not len(inside):
        raise StanglmError("it needs different values between its boundary knots")
    if knots is None:
        count = 0 if df is None else whole("df", df, limits.FIXED_COLUMNS) - fewest_df
        if count < 0:
            raise StanglmError(f"df must be at least {fewest_df}")
        knots = np.quantile(inside, np.linspace(0, 1, count + 2)[1:-1])
        # Tied values can put a knot on the boundary. It moves an eighth of the way to the next.
        for end in (low, high):
            if (others := knots[knots != end]).size:
                knots[knots == end] += (others[np.abs(others - end).argmin()] - end) / 8
    knots = np.sort(np.ravel(as_numbers(knots)))
    if ((knots < low) | (knots > high)).any():
        raise StanglmError(f"its knots must lie between the boundary knots, {low:g} and {high:g}")
    state.update(low=low, high=high, knots=knots)


def _basis(state: Learnt, degree: int) -> Any:
    from scipy.interpolate import BSpline

    knots = np.pad([state["low"], *state["knots"], state["high"]], degree, mode="edge")
    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)


def _warn_if_outside(name: str, state: Learnt, values: Array) -> None:
    low, high = state["low"], state["high"]
    # The margin lets a numerical slope step past the last fitted value.
    if (np.abs(values - np.clip(values, low, high)) > 1e-4 * (high - low)).any():
        message = (
            f"{name}() is extrapolating: its boundary knots are {low:g} and {high:g}, but the values run from "
            f"{values.min():g} to {values.max():g}. The curve is unreliable beyond the knots."
        )
        warnings.warn(message, ExtrapolationWarning, stacklevel=2)


def _bs(
    state: Learnt,
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> Array:
    values, degree = as_numbers(x).reshape(len(x)), whole("the degree", degree, 30)
    if not state:
        _learn_knots(state, values, df, degree + bool(intercept), knots, boundary_knots)
    _warn_if_outside("bs", state, values)
    ends = state["low"], state["high"]
    return _cox_de_boor({}, values, None, state["knots"], degree, intercept=intercept, boundary_knots=ends)


def _ns(
    state: Learnt, x: Any, df: Any = None, knots: Any = None, intercept: bool = False, boundary_knots: Any = None
) -> Array:
    values, first = as_numbers(x).reshape(len(x)), int(not intercept)
    if not state:
        _learn_knots(state, values, df, 2 - first, knots, boundary_knots)
    ends = [state["low"], state["high"]]
    if np.isin(state["knots"], ends).any():
        raise StanglmError("a knot lies on its boundary; give other knots, or a smaller df")
    _warn_if_outside("ns", state, values)
    basis, nearest = _basis(state, 3), np.clip(values, *ends)
    columns = basis(nearest) + (values - nearest)[:, None] * basis(nearest, nu=1)
    # Keep the combinations that have no curvature at either end.
    directions = np.linalg.qr(basis(ends, nu=2)[:, first:].T, mode="complete")[0]
    return columns[:, first:] @ directions[:, 2:]


def _cox_de_boor(state: Learnt, x: Any, df: Any = None, knots: Any = None, degree: Any = 3, **options: Any) -> Array:
    values, knots = as_numbers(x).reshape(len(x)), None if knots is None else np.sort(np.ravel(knots))
    df, degree = df and whole("df", df, limits.FIXED_COLUMNS), whole("the degree", degree, 30)
    intercept, (low, high) = options.get("intercept", False), options.get("boundary_knots", (None, None))
    basis = basis_spline(values, df, knots, degree, intercept, low, high, "extend", _state=state)
    return np.column_stack(list(basis.values()))


STATEFUL: dict[str, Callable[..., Any]] = {"bs": _bs, "ns": _ns, FORMAT_1_BS: _cox_de_boor}
