"""Special functions where SciPy's are slow, or lose their digits."""

import numpy as np
from scipy import special

from stanglm.arrays import Array

_STIRLING_FROM = 100
_SHIFT = 6


def log_gamma_ratio(a: Array, k: Array) -> Array:
    """log(gamma(a + k) / gamma(a)), which for large `a` is a small difference of huge terms."""
    if np.max(a, initial=0) < _STIRLING_FROM:
        return special.gammaln(a + k) - special.gammaln(a)
    is_large = np.minimum(a, a + k) >= _STIRLING_FROM
    start, step = np.where(is_large, a, 1), np.where(is_large, k, 0)
    end = start + step
    series = (1 / end - 1 / start) / 12 - (end**-3.0 - start**-3.0) / 360
    stirling = step * (np.log(start) - 1) + (end - 0.5) * np.log1p(step / start) + series
    return np.where(is_large, stirling, special.gammaln(a + k) - special.gammaln(a))


def polygammas(x: Array) -> tuple[Array, Array, Array]:
    """The first three derivatives of log gamma, by their recurrences and asymptotic series."""
    second, third = np.zeros(x.shape), np.zeros(x.shape)
    for shift in range(_SHIFT):
        inverse = 1 / (x + shift)
        square = inverse * inverse
        second += square
        third -= 2 * square * inverse
    r = 1 / (x + _SHIFT)
    s = r * r
    second += r + s * (0.5 + r * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * 5 / 66)))))
    third -= s * (1 + r + s * (0.5 - s * (1 / 6 - s * (1 / 6 - s * (0.3 - s * 5 / 6)))))
    return special.digamma(x), second, third
