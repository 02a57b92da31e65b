"""A cheap refit gives what a whole fit to the same response gives."""

import numpy as np
import pytest

import stanglm
from stanglm.executors import Workers
from stanglm.fitting.results import MLResult
from stanglm.mle.refit import refitter
from stanglm.model.labels import labelled
from stanglm.validation.simulation import simulated_response
from tests.family_cases import DATA
from tests.support import dataset

#: Formula, rows, options, runs, and whether they are solved in bulk.
CASES = {
    "an SD of zero": ("Yield ~ (1 | Batch)", dataset("Dyestuff2"), {}, 20, True),
    "singular slopes": ("y ~ x + (x | c)", DATA, {}, 10, True),
    "nested and crossed": ("amount | precision(n) ~ x + (1 | a) + (w || c)", DATA, {"family": "lognormal"}, 4, True),
    "by ML": ("y ~ x + f + (1 | a) + (1 | b)", DATA, {"reml": False}, 6, True),
    "quadrature": ("yes ~ x + f + (1 | a)", DATA[:72], {}, 12, True),
    "a slope by Laplace": ("count ~ x + offset(shift) + (0 + w | a)", DATA, {"family": "poisson", "nagq": 1}, 8, True),
    "a shape": ("spread ~ x + (1 | a)", DATA, {"family": "negative_binomial"}, 6, False),
    "thresholds": ("rating ~ x + (1 | a)", DATA, {"family": "ordinal"}, 3, False),
    "a series": ("y ~ x + (1 | a) + ar(time, a)", DATA, {}, 3, False),
}


def both_ways(fit, runs):
    result = fit._result
    responses = np.array([simulated_response(result.model, result.parameters, 0, run) for run in range(runs)])
    whole = [MLResult.fitted(refitter.with_response(result.model, y), result.settings) for y in responses]
    return refitter.Refitter(result.model, result.settings, result.estimate), responses, whole


@pytest.mark.parametrize("name", CASES)
def test_a_refit_has_the_estimates_of_a_whole_fit(name, monkeypatch):
    formula, data, options, runs, is_in_bulk = CASES[name]
    fit = stanglm.fit_ml(formula, data, **options)
    refit, responses, whole = both_ways(fit, runs)
    monkeypatch.delattr(refitter, "search")
    tests = [(np.sqrt(fit.vcov.diagonal()), 1 / fit.freedom) for fit, _ in refit.fits(responses)]
    expected_tests = [(np.sqrt(each.vcov.diagonal()), 1 / each.estimate.freedom) for each in whole]
    np.testing.assert_allclose(tests, expected_tests, rtol=0.01, atol=1e-6)
    monkeypatch.delattr(refitter.Refitter, "_optimum" if is_in_bulk else "_together")
    monkeypatch.delattr(refitter, "estimate")
    found, expected = (
        np.hstack([np.vstack([part.values for part in labelled(refit.model, point)]) for point in points])
        for points in (refit(responses), [each.parameters for each in whole])
    )
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    np.testing.assert_array_equal(found == 0, expected == 0)
    assert np.nanmax(np.abs(found - expected) / np.nanstd(expected, axis=1, keepdims=True).clip(0.01)) < 0.02
    if name in ("an SD of zero", "singular slopes", "quadrature"):
        assert {bool(each.estimate.singular) for each in whole} == {True, False}


def test_a_refit_fails_where_a_whole_fit_is_separated():
    refit, responses, whole = both_ways(stanglm.fit_ml("yes ~ x + f + (1 | c)", DATA[:24]), 10)
    is_reliable = [each.is_reliable for each in whole]
    assert [each is not None for each in refit(responses)] == is_reliable
    assert set(is_reliable) == {True, False}


def test_a_small_job_starts_no_process(sleep_ml, monkeypatch):
    monkeypatch.delattr(Workers, "_executor")
    assert sleep_ml.tidy("fixed", interval="bootstrap", runs=260).attrs["failed"] == 0
