"""The normal approximation to the coefficients and effects together, with the variances taken as known."""

import numpy as np
from scipy import sparse

from stanglm.arrays import Array, blocks_of
from stanglm.mle.design import Design
from stanglm.mle.precision import Information
from stanglm.model.model import Model
from stanglm.model.parameters import Parameters
from stanglm.parallel import thread_map


class JointNormal:
    def __init__(self, model: Model, point: Parameters, vcov: Array) -> None:
        design = self.design = Design(model)
        self.beta, self.effects = design.beta_of(point), design.effects_of(point)
        self.root, self.sigma = design.root_of(point), point.sigma / design.unit
        eta = design.offset + (design.X @ self.beta + design.Z @ self.effects)[:, 0]
        relative = self.root[:, :, 0] / self.sigma
        self.factor = Information(design, design.family.derivatives(eta, design.y, design.trials)[1]).factor(relative)
        values, vectors = np.linalg.eigh(np.linalg.solve(design.to_beta, np.linalg.solve(design.to_beta, vcov).T))
        #: How beta, and the effects' modes with it, move along each independent axis of beta's uncertainty.
        self.beta_axes = vectors * np.sqrt(np.maximum(values, 0))
        coupling = design.times(relative.T, self.factor.information.fixed_products[1] @ self.beta_axes)
        self.effect_axes = -design.times(relative, self.factor.solve(coupling))

    def _parameters(self, beta_change: Array, effect_change: Array) -> Parameters:
        count = beta_change.shape[1]
        effect_change += self.effects
        root, sigma = np.repeat(self.root, count, axis=2), np.repeat(self.sigma, count)
        return self.design.parameters(self.beta + beta_change, root, sigma, effect_change)

    def along_axes(self) -> Parameters:
        """One SD along each axis of beta's uncertainty."""
        return self._parameters(self.beta_axes, self.effect_axes.copy())

    def variances(self, X: Array, Z: sparse.csr_array) -> Array:
        """Of each row of X beta + Z b, where Z is from `Design.rows_like`."""
        design = self.design
        axes, standardised = design.to_beta @ self.beta_axes, Z @ design.expanded(self.root[:, :, 0])

        def of_rows(rows: slice) -> Array:
            along_axes = X[rows] @ axes + Z[rows] @ self.effect_axes
            return (along_axes**2).sum(axis=1) + self.factor.inverse_forms(standardised[rows].T.tocsr())

        dense_width = X.shape[1] + (design.effect_count - design.nests[0].effects.stop if design.nests else 0)
        return np.concatenate([[], *thread_map(of_rows, blocks_of(len(X), dense_width, 2**21))])

    def draw(self, count: int, random: np.random.Generator) -> Parameters:
        white = random.standard_normal((len(self.beta), count))
        # With exactly the right mean and covariance, the fixed part's standard errors have no simulation noise.
        white -= white.mean(axis=1, keepdims=True)
        white = np.linalg.solve(np.linalg.cholesky(white @ white.T / (count - 1)), white)
        noise = self.factor.colour(random.standard_normal((self.design.effect_count, count)))
        noise = self.design.times(self.root[:, :, 0], noise)
        noise += self.effect_axes @ white
        return self._parameters(self.beta_axes @ white, noise)
