"""The surrogate strategy, against the plain program and direct integration."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import stanglm
from benchmarks.cases import larger, simulate
from stanglm.engine.engines import stanli_model
from stanglm.programs import surrogate
from stanglm.programs.program import log_density_tolerance
from tests.densities import Oracle
from tests.support import assert_same_posterior, program_for, quick_fit

BINARY = simulate(4000, 100, "bernoulli", outer=20, seed=3)


def of_family(family, **options):
    return "y ~ x + (1 | g)", larger(family, 3000, **options).data(), {"family": family, **options}


CASES = {
    "bernoulli": ("y ~ x + level + (1 | g)", BINARY, {}),
    "few groups": ("y ~ x + offset(x / 9) + (1 | top)", BINARY.assign(top=BINARY.top % 6), {"link": "probit"}),
    "no groups": ("y ~ x + arm", BINARY, {}),
    "negative_binomial": of_family("negative_binomial"),
    "no overdispersion": ("y ~ x + (1 | g)", simulate(4000, 100, "poisson", seed=6), {"family": "negative_binomial"}),
    "ordinal": of_family("ordinal"),
    "dispersion": of_family("gaussian", dispersion="~ arm"),
}


@pytest.mark.parametrize("name", CASES)
def test_log_density_is_the_plain_programs(name):
    formula, data, options = CASES[name]
    program = program_for(formula, data, "surrogate", **options)
    program._fill_effects = lambda effects, *_: effects.fill(0)  # which the oracle integrates out
    stan, oracle = stanli_model(program.code, program.data), Oracle(program, None)
    points = np.random.default_rng(1).normal(size=(4, stan.n_unconstrained)) * 0.8
    gaps = [stan.log_prob_grad(x)[0] - oracle.log_density(x) for x in points]
    assert np.std(gaps) < log_density_tolerance(4000)


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("y ~ x + (1 | g) + (1 | top)", simulate(1200, 100, "poisson", outer=25, seed=4)),
        ("y ~ x + (x | g)", simulate(2000, 100, "poisson", slope_sd=0.3, seed=5)),
    ],
    ids=["three levels", "slopes"],
)
def test_draws_are_those_of_the_exact_programs(formula, data, monkeypatch):
    monkeypatch.setattr(surrogate, "_MOST_WORK", 10**5)
    fit = quick_fit(formula, data, family="poisson", strategy="surrogate")
    assert fit.strategy == "surrogate"
    assert_same_posterior(fit, fit.update(strategy="transport", seed=2))


def test_skewed_effects_have_their_conditional_distribution():
    """Under a large SD, a group with no successes has an effect that is far from normal."""
    random, g = np.random.default_rng(0), np.arange(6000) // 15
    data = pd.DataFrame({"g": g, "y": random.binomial(1, special.expit(random.normal(-2, 2, 400)[g]))})
    fit = quick_fit("y ~ (1 | g)", data)
    assert (fit.strategy, fit.reruns) == ("surrogate", ())
    intercepts, sds = fit.draws().to_numpy().T[:, :, None]
    grid = np.linspace(-12, 6, 721)
    density = special.softmax(-15 * np.logaddexp(0, intercepts + grid) - (grid / sds) ** 2 / 2, axis=1).mean(axis=0)
    effects = fit.draws(pattern="=").to_numpy()[:, data.groupby("g").y.sum() == 0]
    for cut in (-6, -4, -2, 0):
        expected = np.interp(cut, grid + 0.0125, density.cumsum())
        assert (effects < cut).mean() == pytest.approx(expected, abs=6 * np.sqrt(expected / effects.size))


@pytest.mark.filterwarnings("ignore::stanglm.ConvergenceWarning")
def test_draws_do_not_depend_on_the_cores():
    one, two = (quick_fit("y ~ x + (1 | g)", BINARY, draws=50, cores=n, warmup=50).draws(pattern=".") for n in (1, 2))
    assert one.equals(two)


def test_large_counts_keep_their_digits():
    data = simulate(600, 30, "poisson", seed=6)
    data["y"] = np.random.default_rng(0).poisson(1e4 * np.exp(data.level + 0.1 * data.x))
    fit = quick_fit("y ~ x + (1 | g)", data, family="poisson", strategy="surrogate")
    assert_same_posterior(fit, fit.update(strategy="transport", seed=2))


def test_a_surrogate_that_is_too_rough_gives_way_before_sampling(monkeypatch):
    monkeypatch.setattr(surrogate, "log_density_tolerance", lambda draws: 1e-9)
    assert program_for("y ~ x + (1 | g)", BINARY).strategy == "transport"
    with pytest.raises(stanglm.StanglmError, match="surrogate strategy cannot fit"):
        program_for("y ~ x + (1 | g)", BINARY, "surrogate")
    with pytest.raises(stanglm.StanglmError, match="all nested"):
        program_for("y ~ x + (1 | g) + (1 | arm)", BINARY, "surrogate")
