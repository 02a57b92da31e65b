"""The Gaussian likelihood by penalised least squares: "Normal responses" in docs/mathematics.md.

Once it is set up, nested models with independent residuals of one SD cost nothing per row.
"""

from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.information import Information
from stanglm.mle.nest import Weights, weigh
from stanglm.mle.precision import Factor
from stanglm.mle.value import LikelihoodValue

_STEP = 1e-4


class _Products:
    """Of [y, X] and Z, under one set of weights."""

    def __init__(self, design: Design, y: Array, weights: Weights, log_determinant: float) -> None:
        self.information, self.log_determinant = Information(design, weights), log_determinant
        columns = np.column_stack([y, design.X])
        weighted = weigh(weights, columns)
        self.squares, self.totals = columns.T @ weighted, design.Zt @ weighted
        self._factor: Factor | None = None

    def factor(self, root: Array) -> Factor:
        """The last one serves again when only beta or sigma changes."""
        if self._factor is None or not np.array_equal(self._factor.root, root):
            self._factor = self.information.factor(root)
        return self._factor


@dataclass(frozen=True, eq=False)
class _Solution:
    loglik: float
    beta: Array
    variance: float
    solved: Array
    schur: Array


class GaussianLikelihood:
    """`working` is a response and weights to use in place of the design's own."""

    def __init__(self, design: Design, reml: bool = False, working: tuple[Array, Weights] | None = None) -> None:
        self.design, self.reml = design, reml
        #: The places in `own` of the parameters that change the weights.
        self.moving = range(0) if working else range(design.own.is_relative, design.own.size)
        self._last = (np.zeros(0), _Products(design, *working, 0.0)) if working else None
        self.freedom = design.row_count - (design.X.shape[1] if reml else 0)
        self.constant = design.log_jacobian - self.freedom * np.log(2 * np.pi) / 2
        if reml:
            # The restricted likelihood depends on the scale of X, and is reported for the user's own.
            self.constant += np.linalg.slogdet(design.to_beta).logabsdet

    def renew(self) -> None:
        """Nothing here adapts to the parameters."""

    def _new_products(self, own: Array) -> _Products:
        return _Products(self.design, self.design.y, *self.design.own.precision(np.nan_to_num(own)))

    def products(self, own: Array) -> _Products:
        if self._last is None or (self.moving and not np.array_equal(self._last[0], own[self.moving])):
            self._last = own[self.moving], self._new_products(own)
        return self._last[1]

    def _solve(self, products: _Products, root: Array, variance: float, beta: Array | None) -> _Solution:
        """Equations (7) and (8)."""
        factor, right = products.factor(root), self.design.times(root.T, products.totals)
        solved = factor.solve(right)
        schur = products.squares - right.T @ solved
        if beta is None:
            beta = np.linalg.solve(schur[1:, 1:], schur[1:, 0])
        contrast = np.append(1, -beta)
        squares = contrast @ schur @ contrast
        variance = squares / self.freedom if np.isnan(variance) else variance
        deviance = (
            factor.log_determinant - products.log_determinant + self.freedom * np.log(variance) + squares / variance
        )
        if self.reml:
            deviance += np.linalg.slogdet(schur[1:, 1:]).logabsdet
        return _Solution(float(self.constant - deviance / 2), beta, variance, solved, schur)

    def best_beta(self, root: Array, own: Array) -> Array:
        return self._solve(self.products(own), root, 1.0, None).beta

    def __call__(self, root: Array, own: Array, beta: Array | None = None) -> LikelihoodValue:
        """With the gradient of equation (9). Beta takes its best value unless given, and so does a log sigma of NaN."""
        design, products = self.design, self.products(own)
        best = self._solve(products, root, float(design.own.sigma(own)) ** 2, beta)
        factor, contrast = products.factor(root), np.append(1, -best.beta)
        schur_gradient = np.outer(contrast, contrast) / best.variance
        if self.reml:
            schur_gradient[1:, 1:] += np.linalg.inv(best.schur[1:, 1:])
        residual_totals = products.totals - products.information.whole @ design.times(root, best.solved)
        root_gradient = design.outer(residual_totals @ schur_gradient, best.solved)
        own, own_gradient = own.copy(), np.zeros(len(own))
        if design.own.is_relative:
            own[0], own_gradient[0] = (
                np.log(best.variance) / 2,
                contrast @ best.schur @ contrast / best.variance - self.freedom,
            )
        for k in self.moving:
            steps = np.outer([_STEP, -_STEP], np.arange(len(own)) == k)
            above, below = (
                self._solve(self._new_products(own + step), root, best.variance, best.beta) for step in steps
            )
            own_gradient[k] = (above.loglik - below.loglik) / (2 * _STEP)
        return LikelihoodValue(
            loglik=best.loglik,
            beta=best.beta,
            own=own,
            modes=best.solved @ contrast,
            factor=factor,
            root_gradient=root_gradient - factor.log_determinant_gradients(False)[0] / 2,
            beta_gradient=best.schur[1:] @ contrast / best.variance,
            own_gradient=own_gradient,
            rounding=factor.slack + 1e-15 * float(products.squares[0, 0] / best.variance),
        )
