"""Profile-likelihood intervals. See "Profile intervals" in docs/mathematics.md."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.estimate import MLEstimate
from stanglm.mle.nest import Tier
from stanglm.mle.objective import Objective, root_pattern
from stanglm.mle.optimise import Iterate, curvature_at, maximise, positive_definite
from stanglm.mle.search import likelihood_of
from stanglm.model.families.links import LOG
from stanglm.model.parameters import Parameters

_COMPLEX_STEP = 1e-30
_LARGEST_ATANH = 12.0
_LARGEST_OWN = 15.0
_FURTHEST = 1e6  # times the first step; an end beyond it is infinite


@dataclass(frozen=True, eq=False)
class Chart:
    """Coordinates in which the profiled quantity is the one at `place`. `to_x` takes them in columns."""

    to_x: Callable[[Array], Array]
    estimate: Array
    #: The estimate, moved off any boundary that a gradient could not leave.
    start: Array
    place: int
    limits: tuple[float, float] = (-np.inf, np.inf)


class Profiles:
    def __init__(self, design: Design, estimate: MLEstimate, level: float, frees_beta: bool = False) -> None:
        self.design, self.reach = design, float(special.ndtri((1 + level) / 2))
        likelihood = likelihood_of(design, estimate.method, estimate.nodes_by_tier(design))
        self.objective = Objective(likelihood, True, root_pattern(design, is_triangular=False), frees_beta)
        point = estimate.parameters
        self.root, self.triangle = design.root_of(point)[:, :, 0], root_pattern(design)
        self.own = design.own_of(point)[:, 0]
        self.beta = design.beta_of(point)[: 0 if self.objective.is_profiled else None, 0]

    def linear(self, values_of: Callable[[Parameters], Array], row: int) -> Array:
        """Of one row of a function that is linear in the own parameters and beta, which must be free."""
        size, blocks = self.triangle.sum(), self.design.own.blocks
        # A threshold is linear in the gaps, and not in their logs.
        is_gap = np.concatenate(
            [np.zeros(size, dtype=bool), *(b.is_gap for b in blocks), np.zeros(len(self.beta), bool)]
        )
        base = self._turned(slice(0, 0), np.zeros((0, 0)))
        estimate, start = (np.append(point, self.beta) for point in (base.estimate, base.start))
        estimate[is_gap] = start[is_gap] = np.exp(estimate[is_gap])

        def freed(y: Array) -> Array:
            if (y[is_gap].real <= 0).any():
                raise FloatingPointError("thresholds crossed")
            y = y.copy()
            y[is_gap] = np.log(y[is_gap])
            return y

        points = freed(estimate[:, None] + np.pad(np.eye(len(estimate) - size), ((size, 0), (1, 0))))[size:]
        own, beta = np.vsplit(points, [len(self.own)])
        value, *moved = values_of(self.design.parameters(beta, np.dstack([self.root] * beta.shape[1]), own))[row]
        slopes = np.array(moved) - value
        rotation = linalg.block_diag(np.eye(size), _positive_qr(slopes[:, None])[0])
        chart = Chart(lambda y: base.to_x(freed(rotation @ y)), estimate @ rotation, start @ rotation, size)
        return value + np.linalg.norm(slopes) * (self.ends(chart, self.beta[:0]) - chart.estimate[size])

    def single(self, name: str) -> Array:
        """Of a block with one parameter."""
        block, place = next(b for b in self.design.own.blocks if b.name == name), self.design.own.places[name].start
        chart = self._turned(slice(0, 0), np.zeros((0, 0)))
        limits = min(-_LARGEST_OWN, self.own[place]), max(_LARGEST_OWN, self.own[place])
        ends = self.ends(replace(chart, place=self.triangle.sum() + place, limits=limits))
        return block.scale.inverse(block.origin + ends) * np.where(
            (ends[1] >= limits[1]) & (block.scale is LOG), [1, np.inf], 1
        )

    def sd(self, group: int, column: int) -> Array:
        block, (direction,) = self._directions(group, [column])
        chart = self._turned(block, direction[:, None])
        return self.ends(replace(chart, limits=(0, np.inf))) * np.linalg.norm(direction)

    def correlation(self, group: int, pair: tuple[int, int]) -> Array:
        """For two columns whose SDs are clear of zero."""
        block, directions = self._directions(group, list(pair))
        turned = self._turned(block, directions.T)
        along, across = _positive_qr(directions.T)[1][:, 1] / np.linalg.norm(directions[1])
        first, second, third = (self._place(block.start + a, block.start + b) for a, b in ((0, 0), (1, 0), (1, 1)))

        def from_triangle(y: Array) -> Array:
            y, shared, own = y.copy(), along * y[first] + across * y[second], across * y[third]
            y[second] = np.hypot(shared, own)
            y[third] = np.clip(np.arcsinh(shared / max(own, 1e-300)), -_LARGEST_ATANH, _LARGEST_ATANH)
            return y

        def to_x(y: Array) -> Array:
            if (y[[first, second]].real <= 0).any():
                raise FloatingPointError("an SD passed through zero")
            y, sd, atanh = y.copy(), y[second], y[third]
            y[second], y[third] = (sd * np.tanh(atanh) - along * y[first]) / across, sd / np.cosh(atanh) / across
            return turned.to_x(y)

        limits = (-_LARGEST_ATANH, _LARGEST_ATANH)
        ends = self.ends(Chart(to_x, from_triangle(turned.estimate), from_triangle(turned.start), third, limits))
        return np.where(np.abs(ends) < _LARGEST_ATANH, np.tanh(ends), np.sign(ends))

    def _directions(self, group: int, columns: list[int]) -> tuple[slice, Array]:
        """The block of Lambda that holds these columns of a grouping, and each one's effect in that block's terms."""
        tier: Tier = next(tier for tier in self.design.tiers if tier.group == group)
        own = next(block for block in self.design.model.groups[group].blocks if block.stop > columns[0])
        block = slice(tier.columns.start + own.start, tier.columns.start + own.stop)
        return block, self.design.bases[group][columns, own] * self.design.unit

    def _place(self, row: int, column: int) -> int:
        return int(self.triangle[:row].sum() + self.triangle[row, :column].sum())

    def _turned(self, block: slice, directions: Array) -> Chart:
        """Lambda, no longer relative to sigma, as a rotation of a triangle whose first rows are these directions'."""
        rotation, size = np.eye(self.design.width), self.triangle.sum()
        rotation[block, block] = _positive_qr(directions)[0]
        lower = np.zeros(rotation.shape)
        for each in self.design.blocks:
            lower[each, each] = _positive_qr((rotation.T @ self.root)[each, each].T)[1].T
        start = lower.copy()
        np.fill_diagonal(start, np.maximum(lower.diagonal(), 0.02))

        def to_x(y: Array) -> Array:
            lowers = np.zeros((*rotation.shape, y.shape[1]), dtype=y.dtype)
            lowers[self.triangle] = y[:size]
            roots = np.tensordot(rotation, lowers, 1)[self.objective.pattern]
            return np.vstack([roots / self.design.own.sigma(y[size:]), y[size:]])

        points = (np.append(matrix[self.triangle], self.own) for matrix in (lower, start))
        return Chart(to_x, next(points), next(points), self._place(block.start, block.start) if directions.size else 0)

    def _in_chart(self, chart: Chart, y: Array) -> Iterate:
        """`y` is the chart's coordinates, and then any beta."""
        size = len(chart.estimate)
        theta = chart.to_x(y[:size, None] + 1j * _COMPLEX_STEP * np.eye(size))
        here = self.objective(np.append(theta[:, 0].real, y[size:]))
        gradient = np.append(here.gradient[: len(theta)] @ theta.imag / _COMPLEX_STEP, here.gradient[len(theta) :])
        return Iterate(y, here.value, gradient, here.point)

    def ends(self, chart: Chart, beta: Array | None = None) -> Array:
        beta = self.beta if beta is None else beta
        self.objective.likelihood.renew()
        best = self._in_chart(chart, np.append(chart.estimate, beta))
        is_interior = np.array_equal(chart.start, chart.estimate)
        start = best if is_interior else self._in_chart(chart, np.append(chart.start, beta))
        steps = np.where(np.arange(len(chart.start)) < self.triangle.sum(), 1e-5, 1e-3)
        last_block = start.point.beta_information() if len(beta) else np.zeros((0, 0))
        curvature = positive_definite(curvature_at(lambda y: self._in_chart(chart, y), start, last_block, steps))
        return np.array([self._end(chart, best, start.x, curvature, side) for side in (-1, 1)])

    def _end(self, chart: Chart, best: Iterate, y: Array, curvature: Array, side: int) -> float:
        """Newton's method on the root of twice the drop, which is nearly straight, kept within a bracket."""
        place, centre = chart.place, best.x[chart.place]
        limit = abs(chart.limits[side > 0] - centre)
        free = np.delete(np.arange(len(y)), place)
        inner = curvature[np.ix_(free, free)]
        follow = -np.linalg.solve(inner, curvature[free, place])
        error = 1 / np.sqrt(max(curvature[place, place] + follow @ curvature[free, place], 1e-12))
        distance = first = min(self.reach * error, max(abs(centre), 0.5), limit)
        inside, outside = 0.0, np.inf
        while limit and distance < _FURTHEST * first and outside - inside > 1e-5 * distance:
            value = centre + side * distance
            drift = follow * (value - y[place])
            there, slope, inner = self._best_given(chart, value, [y[free] + drift, y[free]], inner)
            root = np.sqrt(2 * max(best.value - there.value, 0)) if there else np.inf
            newton = distance + (self.reach - root) * root / (-side * slope) if there and side * slope < 0 else np.inf
            if abs(root - self.reach) < 0.01 and abs(newton - distance) < 0.05 * distance:
                return centre + side * min(newton, limit)
            if root > self.reach:
                outside = distance
            elif distance >= limit:
                return chart.limits[side > 0]
            else:
                inside = distance
            if there and root < 1.3 * self.reach:
                y = np.insert(there.x, place, value)
                follow = (y[free] - best.x[free]) / (side * distance)
            is_bracketed = inside < newton < min(outside, 3 * distance)
            distance = min(newton if is_bracketed else min((inside + outside) / 2, 3 * distance), limit)
        return centre + side * (distance if distance < _FURTHEST * first or not limit else np.inf)

    def _best_given(
        self, chart: Chart, value: float, guesses: list[Array], curvature: Array
    ) -> tuple[Iterate | None, float, Array]:
        """The maximum over the other coordinates, the profile's slope there, and the curvature that was learnt."""
        slopes = {}

        def given(others: Array) -> Iterate:
            here = self._in_chart(chart, np.insert(others, chart.place, value))
            slopes[others.tobytes()] = here.gradient[chart.place]
            return Iterate(others, here.value, np.delete(here.gradient, chart.place), here.point)

        for guess in guesses:
            try:
                with np.errstate(all="ignore"):
                    self.objective.likelihood.renew()
                    there, learnt = maximise(
                        given, given(guess), curvature, 1e-5, lambda _: len(slopes) > 100 + 10 * len(curvature)
                    )
            except FloatingPointError, np.linalg.LinAlgError:
                continue
            if np.isfinite(there.value):
                return there, slopes[there.x.tobytes()], learnt
        return None, np.nan, curvature


def _positive_qr(matrix: Array) -> tuple[Array, Array]:
    """With a square Q, and no negative entry on the diagonal of R."""
    rotation, triangle = linalg.qr(matrix)
    signs = np.ones(len(rotation))
    signs[: matrix.shape[1]] = np.where(triangle.diagonal() < 0, -1, 1)
    return rotation * signs, (triangle * signs[:, None])[: matrix.shape[1]]
