"""The surrogate strategy, against the plain program and direct integration."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import stanglm
from benchmarks.cases import larger, simulate
from stanglm.engine.engines import stanli_model
from stanglm.mle.quadrature import QuadratureLikelihood
from stanglm.programs.nested_integral import nested_logliks
from stanglm.programs.program import log_density_tolerance
from stanglm.programs.settings import SamplerSettings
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
def test_draws_are_those_of_the_exact_programs(formula, data):
    fit = quick_fit(formula, data, family="poisson", strategy="surrogate")
    assert fit.strategy == "surrogate"
    assert_same_posterior(fit, fit.update(strategy="transport", seed=2))


@pytest.mark.parametrize(
    ("formula", "family", "nodes"),
    [
        ("y ~ x + (1 | g)", "negative_binomial", (14,)),
        ("y ~ x + (1 | g) + (1 | top)", "poisson", (14, 7)),
        ("y ~ x + offset(x / 9) + (x | g)", "poisson", (14,)),
    ],
)
def test_the_likelihood_of_many_draws_is_that_of_each(formula, family, nodes):
    data = simulate(1500, 60, "poisson", outer=12, slope_sd=0.3, seed=8)
    program = program_for(formula, data, "transport", family=family)
    coordinates, white = program.coordinates, np.random.default_rng(2).normal(size=(9, 11))
    theta, beta = program.pilot.whitening(white[: coordinates.size] / 2, white[-2:])
    roots, own = coordinates.root(theta), theta[coordinates.own]
    found = nested_logliks(program.pilot, nodes, roots, np.vstack([beta, own]), SamplerSettings(1))
    each = QuadratureLikelihood(program.design, nodes)
    expected = [each.value(roots[:, :, draw], own[:, draw], beta[:, draw]) for draw in range(11)]
    assert np.std(expected) > 0.5
    assert np.std(found - expected) < log_density_tolerance(4000) / 2


def test_many_coefficients_get_a_rough_surrogate_and_exact_weights(capsys):
    data = simulate(4000, 100, "poisson", seed=9).assign(site=np.random.default_rng(9).integers(14, size=4000))
    fit = quick_fit("y ~ x + factor(site) + (1 | g)", data, family="poisson", strategy="surrogate", progress=True)
    assert (fit.strategy, fit.reruns) == ("surrogate", ())
    assert "Weighting" in capsys.readouterr().err
    assert_same_posterior(fit, fit.update(strategy="transport", seed=2))


def test_weights_mend_a_surrogate_that_is_wrong():
    program = program_for("y ~ x + (1 | g)", BINARY, "surrogate")
    program.polynomial.coefficients[-1, 0] += 0.2  # which tilts the last variable by a fifth of its SD
    white = np.random.default_rng(3).normal(size=(3, 100))
    weights = program.weighted({"theta_white": white[:1] / 2, "beta_white": white[1:]}, SamplerSettings(1))[1]
    variables = program._variables(*program.pilot.whitening(white[:1] / 2, white[1:]))
    assert np.std(weights + 0.2 * variables[-1]) < log_density_tolerance(4000)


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
    monkeypatch.setattr("stanglm.programs.exact_likelihood.log_density_tolerance", lambda draws: 1e-9)
    assert program_for("y ~ x + (1 | g)", BINARY).strategy == "transport"
    with pytest.raises(stanglm.StanglmError, match="surrogate strategy cannot fit"):
        program_for("y ~ x + (1 | g)", BINARY, "surrogate")
    with pytest.raises(stanglm.StanglmError, match="all nested"):
        program_for("y ~ x + (1 | g) + (1 | arm)", BINARY, "surrogate")
