"""The Gaussian likelihood by penalised least squares. Once it is set up, nested models cost nothing per row."""

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.nest import scale_rows
from stanglm.mle.precision import Factor, Information
from stanglm.mle.value import LikelihoodValue


class GaussianLikelihood:
    """`working` is a response and weights to use in place of the design's own."""

    def __init__(self, design: Design, reml: bool = False, working: tuple[Array, Array] | None = None) -> None:
        self.design, self.reml = design, reml
        y, weights = working or (design.y, np.ones(len(design.y)))
        self.information = Information(design, weights)
        self._factor: Factor | None = None  # the last one, which serves again when only beta or sigma changes
        columns = np.column_stack([y, design.X])
        weighted = weights[:, None] * columns
        self.squares, self.totals = columns.T @ weighted, design.Zt @ weighted
        self.ZtZ = design.Zt @ scale_rows(design.Z, weights[:, None])
        self.freedom = len(design.y) - (design.X.shape[1] if reml else 0)
        self.constant = -self.freedom * np.log(2 * np.pi) / 2 - len(design.y) * np.log(design.unit)
        if reml:
            # The restricted likelihood depends on the scale of X, and is reported for the user's own.
            self.constant += np.linalg.slogdet(design.to_beta).logabsdet

    def renew(self) -> None:
        """Nothing here adapts to the parameters."""

    def __call__(self, root: Array, beta: Array | None = None, sigma: float | None = None) -> LikelihoodValue:
        """Beta and sigma take their best values unless they are given."""
        if self._factor is None or not np.array_equal(self._factor.root, root):
            self._factor = self.information.factor(root)
        design, factor = self.design, self._factor
        right = design.times(root.T, self.totals)
        solved = factor.solve(right)
        schur = self.squares - right.T @ solved
        if beta is None:
            beta = np.linalg.solve(schur[1:, 1:], schur[1:, 0])
        contrast = np.append(1, -beta)
        squares = contrast @ schur @ contrast
        variance = squares / self.freedom if sigma is None else sigma**2
        deviance = factor.log_determinant + self.freedom * np.log(variance) + squares / variance
        schur_gradient = np.outer(contrast, contrast) / variance
        if self.reml:
            deviance += np.linalg.slogdet(schur[1:, 1:]).logabsdet
            schur_gradient[1:, 1:] += np.linalg.inv(schur[1:, 1:])
        residual_totals = self.totals - self.ZtZ @ design.times(root, solved)
        root_gradient = (
            design.outer(residual_totals @ schur_gradient, solved) - factor.log_determinant_gradients(False)[0] / 2
        )
        return LikelihoodValue(
            loglik=float(self.constant - deviance / 2),
            beta=beta,
            sigma=float(np.sqrt(variance)),
            modes=solved @ contrast,
            factor=factor,
            root_gradient=root_gradient,
            beta_gradient=schur[1:] @ contrast / variance,
            log_sigma_gradient=float(squares / variance - self.freedom),
            rounding=1e-15 * float(self.squares[0, 0] / variance),
        )
