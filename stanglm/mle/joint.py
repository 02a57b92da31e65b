"""The normal approximation to an ML fit's parameters and effects together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from stanglm.arrays import Array, blocks_of
from stanglm.mle.design import Design
from stanglm.mle.freedom import satterthwaite
from stanglm.mle.information import Information
from stanglm.mle.precision import Factor
from stanglm.mle.uncertainty import NUDGE, axes_of_inverse
from stanglm.model.parameters import Parameters
from stanglm.parallel import thread_map


@dataclass(frozen=True, eq=False)
class Spread:
    """Of the coefficients and effects, given the variance parameters. Axes are independent, and one SD long."""

    #: The variance parameters, in the model's units.
    point: Parameters
    factor: Factor
    sigma: Array
    beta_axes: Array
    #: How Z' times the scores moves with the own parameters, along the first axes.
    score_axes: Array | None = None

    @cached_property
    def effect_axes(self) -> Array:
        """How the effects' modes move with beta."""
        design, root = self.factor.design, self.factor.root
        totals = -self.factor.information.fixed_products[1] @ self.beta_axes
        if self.score_axes is not None:
            totals[:, : self.score_axes.shape[1]] += self.score_axes
        return design.times(root, self.factor.solve(design.times(root.T, totals)))

    def variances(self, X: Array, Z: sparse.csr_array | None = None, more: Array | None = None) -> Array:
        """Of each row of X beta + Z b, where Z is from `Design.rows_like`. `more` adds to it along the first axes."""
        design = self.factor.design
        axes, has_effects = design.to_beta @ self.beta_axes, Z is not None and Z.count_nonzero()
        standardised = Z @ design.expanded(self.factor.root * self.sigma) if has_effects else None
        effect_axes = self.effect_axes if has_effects else None

        def of_rows(rows: slice) -> Array:
            along_axes = X[rows] @ axes
            if more is not None:
                along_axes[:, : more.shape[1]] += more[rows]
            if Z is None or standardised is None:
                return (along_axes**2).sum(axis=1)
            along_axes += Z[rows] @ effect_axes
            return (along_axes**2).sum(axis=1) + self.factor.inverse_forms(standardised[rows].T.tocsr())

        dense_width = X.shape[1] + (
            min(design.effect_count - design.nests[0].effects.stop, 1000) if design.nests else 0
        )
        return np.concatenate([[], *thread_map(of_rows, blocks_of(len(X), dense_width, 2**21))])


def working_spreads(information: Information, points: Parameters) -> Iterator[Spread]:
    """At each of `points`, with the rows' weights held unless they are those of normal residuals."""
    design = information.design
    roots, owns = design.root_of(points), design.own_of(points)
    for k, sigma in enumerate(design.own.sigma(owns)):
        if design.family.is_least_squares and design.own.size > design.own.is_relative:
            information = Information(design, design.own.precision(owns[:, k])[0])
        factor = information.factor(roots[:, :, k] / sigma)
        precision = factor.beta_information() / sigma**2 + 1e-9 * np.eye(design.X.shape[1])  # bounds separation
        yield Spread(points.select(slice(k, k + 1)), factor, sigma, axes_of_inverse(precision, 1e-15))


def freedom_of(
    information: Information, points: Parameters, variances: Callable[[Spread], Array], X: Array | None
) -> Array:
    drift = None if X is None else X @ (points.beta[:, 1:] - points.beta[:, :1]) / NUDGE
    return satterthwaite(map(variances, working_spreads(information, points)), drift)


class JointNormal:
    """`nudged` and `freedom_points` are those of an `MLEstimate`."""

    def __init__(
        self, design: Design, point: Parameters, vcov: Array, nudged: Parameters, freedom_points: Parameters
    ) -> None:
        self.design, self.point, self.nudged, self.freedom_points = design, point, nudged, freedom_points
        self.beta, self.effects = design.beta_of(point), design.effects_of(point)
        self.root, self.own = design.root_of(point), design.own_of(point)
        self.own_axes, self.sigma = (design.own_of(nudged) - self.own) / NUDGE, design.own.sigma(self.own)
        eta, score_axes = design.offset + (design.X @ self.beta + design.Z @ self.effects)[:, 0], None
        if design.family.is_least_squares:
            information = Information(design, design.own.precision(self.own[:, 0])[0])
        else:
            information = Information(design, design.own.rows(self.own[:, 0]).derivatives(eta)[1]).positive
            by_own = design.own.row_gradients(self.own[:, 0], lambda rows: rows.derivatives(eta)[0])
            score_axes = design.Zt @ by_own @ self.own_axes
        drift = (design.beta_of(nudged) - self.beta) / NUDGE
        covariance = np.linalg.solve(design.to_beta, np.linalg.solve(design.to_beta, vcov).T)
        values, vectors = np.linalg.eigh(covariance - drift @ drift.T)
        axes = np.hstack([drift, vectors * np.sqrt(np.maximum(values, 0))])
        #: Its first axes are those of `nudged`.
        self.spread = Spread(point, information.factor(self.root[:, :, 0] / self.sigma), self.sigma, axes, score_axes)

    def freedom(self, variances: Callable[[Spread], Array], X: Array | None) -> Array | float:
        """Of the linear functions whose variances are given. `X` is theirs, if they are of beta alone."""
        if self.freedom_points.count < 2:
            return np.inf
        return freedom_of(self.spread.factor.information, self.freedom_points, variances, X)

    def draw(self, count: int, random: np.random.Generator) -> Parameters:
        design, spread = self.design, self.spread
        white = random.standard_normal((spread.beta_axes.shape[1], count))
        # With exactly the right mean and covariance, the fixed part's standard errors have no simulation noise.
        white -= white.mean(axis=1, keepdims=True)
        white = np.linalg.solve(np.linalg.cholesky(white @ white.T / (count - 1)), white)
        noise = spread.factor.noise(count, random)
        effects = design.times(self.root[:, :, 0], noise)
        effects += spread.effect_axes @ white
        effects += self.effects
        steps = white[: self.nudged.count]
        root = self.root + (design.root_of(self.nudged) - self.root) / NUDGE @ steps
        return design.parameters(self.beta + spread.beta_axes @ white, root, self.own + self.own_axes @ steps, effects)
