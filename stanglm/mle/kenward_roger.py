"""Kenward and Roger's (1997) F test. See "Tests of several coefficients" in docs/mathematics.md."""

from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg

from stanglm.arrays import Array
from stanglm.mle.precision import Factor
from stanglm.mle.uncertainty import axes_of_inverse

_STEP = 2e-4


class KenwardRoger:
    """From the factor at a REML estimate. Every step adds variance, so none leaves the space even from its boundary."""

    def __init__(self, factor: Factor, sigma: float) -> None:
        design, centre = factor.design, factor.root @ factor.root.T
        scales = np.linalg.cholesky(centre + np.diag(factor.information.noise**2))
        pairs = [pair for b in design.blocks for pair in combinations_with_replacement(range(b.start, b.stop), 2)]
        steps = [_STEP * np.outer(way, way) for way in ((scales[:, a] + scales[:, b]) / 2 for a, b in pairs)]

        def at(covariance: Array) -> Array:
            """Minus half the log-determinants, and then the covariance of beta."""
            spectra = (np.linalg.eigh(covariance[block, block]) for block in design.blocks)
            roots = [vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T for values, vectors in spectra]
            there = factor.information.factor(linalg.block_diag(*roots) if roots else covariance)
            precision = there.beta_information()
            determinants = there.log_determinant + np.linalg.slogdet(precision).logabsdet
            return np.append(
                -determinants / 2, design.to_beta @ np.linalg.solve(precision, design.to_beta.T) * sigma**2
            )

        base, size = at(centre), len(design.to_beta)
        moved = np.array([at(centre + step) for step in steps]).reshape(len(steps), len(base))

        def bend(a: int, b: int) -> Array:
            return (at(centre + steps[a] + steps[b]) - moved[a] - moved[b] + base) / _STEP**2

        bends = {pair: bend(*pair) for pair in combinations_with_replacement(range(len(steps)), 2)}
        slopes = (moved - base) / _STEP
        # The last direction scales all the variances together, and so its derivatives are known.
        information = np.full((len(steps) + 1,) * 2, (design.row_count - size) / 2)
        information[-1, :-1] = information[:-1, -1] = -slopes[:, 0]
        for (a, b), values in bends.items():
            information[a, b] = information[b, a] = values[0]
        axes = axes_of_inverse(information, 1e-9)
        weights = axes @ axes.T
        shortfall = sum((weights[a, b] * (1 + (a != b)) * values for (a, b), values in bends.items()), 0 * base)
        self.plain, self.adjusted = base[1:].reshape(size, size), (base - shortfall)[1:].reshape(size, size)
        self.slopes = (axes.T @ np.vstack([slopes, base])[:, 1:]).reshape(-1, size, size)

    def test(self, rows: Array, beta: Array) -> tuple[float, float]:
        """The statistic for rows @ beta = 0, and its residual degrees of freedom."""
        count, values = len(rows), rows @ beta
        relative = np.linalg.solve(rows @ self.plain @ rows.T, rows @ self.slopes @ rows.T)
        first, second = (np.einsum("kaa->k", relative) ** 2).sum(), np.einsum("kab,kba->", relative, relative)
        size = (first + 6 * second) / (2 * count)
        shape = ((count + 1) * first - (count + 4) * second) / ((count + 2) * second)
        low, middle, high = np.array([shape, count - shape, count + 2 - shape]) * size / (3 * count + 2 - 2 * shape)
        inverse_mean = 1 - second / count
        above, below = (1 + low) * inverse_mean**2, (1 - middle) ** 2 * (1 - high)
        freedom = 4 + (count + 2) * below / (above - below)
        wald = values @ np.linalg.solve(rows @ self.adjusted @ rows.T, values) / count
        # For one row the scale is exactly one, and the general form loses its digits near two degrees of freedom.
        return (wald, 2 / second) if count == 1 else (wald * freedom * inverse_mean / (freedom - 2), freedom)
