"""A quick slice of `make calibrate`."""

import pytest

from benchmarks.calibration import CASES, p_values
from stanglm.executors import Workers


@pytest.mark.parametrize("name", ["marginal crossed", "transport bernoulli", "quadrature binomial"])
def test_ranks_are_uniform(name):
    assert p_values(CASES[name], 64, "stanli", Workers(1)).min() > 0.0005


def test_a_missing_jacobian_term_is_caught():
    assert p_values(CASES["transport poisson"], 64, "stanli", Workers(1), is_broken=True).min() < 1e-6
