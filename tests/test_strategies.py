import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from stanglm.bayes.reweighting import resampled
from stanglm.engine.engines import stanli_model
from stanglm.programs import strategy as choosing
from stanglm.programs.quadrature import QuadratureProgram
from stanglm.programs.tiny_groups import Batch, Grid, draw_intercepts
from stanglm.programs.whitening import fitted_tails, tail_terms
from tests.densities import Oracle
from tests.support import EVERYTHING, GU1, assert_same_posterior, dataset, program_for, quick_fit, simulated

DATA = simulated()
USER = {"Intercept": "student_t(4, 1, 30)", "b": "normal(0.5, 2)", "b:x": "cauchy(0, 1)", "sd": "student_t(3, 0.2, 2)"}
STRUCTURES = {
    "nested": ("x + f + (x | a) + (1 | b) + (w || top)", USER | {"sd:b": "gamma(2, 1)", "cor": "lkj(3)"}),
    "crossed": ("x + w + offset(shift) + (1 | a) + (w | b) + (x | c)", USER | {"cov:c": "decov(2, 1.5, 3, 0.7)"}),
    "three columns": ("x + w + (x + w | b)", USER | {"sd": "exponential(0.5)", "cor": "lkj(2)"}),
}
RESPONSES = [("y", "marginal"), ("y", "transport"), ("yes", "transport")]
CASES = [
    pytest.param(f"{response} ~ {terms}", strategy, priors, {}, id=f"{response}-{strategy}-{name}-{kind}")
    for response, strategy in RESPONSES
    for name, (terms, given) in STRUCTURES.items()
    for kind, priors in (("default", None), ("user", given))
] + [
    ("y ~ x + f", "marginal", {"sigma": "cauchy(0, 5)", "b": "flat"}, {}),
    ("y ~ 0 + (1 | a)", "marginal", None, {}),
    ("yes ~ 0 + f + x", "transport", None, {}),
    ("yes ~ x + (0 + w | b)", "transport", None, {"link": "probit"}),
    ("k | trials(n) ~ x + (1 | b)", "transport", None, {}),
    ("k | trials(n) ~ x + (1 | b)", "transport", None, {"link": "cloglog"}),
    ("count ~ x + offset(shift) + (1 | a) + (1 | c)", "transport", None, {"family": "poisson"}),
    ("yes ~ f + (1 | pair)", "quadrature", None, {}),
    ("yes ~ x + w + offset(shift) + (1 | pair) + (w | b) + (1 | top)", "quadrature", USER, {}),
    ("k | trials(n) ~ f + (1 | x) + (1 | c)", "quadrature", None, {}),
]


@pytest.mark.parametrize(("formula", "strategy", "priors", "options"), CASES)
def test_log_density_is_the_plain_programs(formula, strategy, priors, options):
    program = program_for(formula, DATA, strategy, priors, **options)
    if strategy == "quadrature":
        program = QuadratureProgram(program.coordinates, program.pilot, 4000, Grid(0.15, 12, 2))
    tuned, oracle = stanli_model(program.code, program.data), Oracle(program, priors)
    points = np.random.default_rng(0).normal(size=(3, tuned.n_unconstrained))
    gaps = [tuned.log_prob_grad(x)[0] - oracle.log_density(x) for x in points]
    assert np.ptp(gaps) < 1e-4


@pytest.mark.filterwarnings("ignore::stanglm.ConvergenceWarning")
@pytest.mark.parametrize(("formula", "strategy", "priors", "options"), CASES)
def test_draws_are_the_plain_programs(formula, strategy, priors, options):
    tuned = quick_fit(formula, DATA, strategy=strategy, priors=priors, adapt_delta=0.95, **options)
    assert tuned.strategy == strategy
    plain = tuned.update(strategy="plain", seed=2, warmup=500)
    if plain.tidy(EVERYTHING).ess_bulk.min() < 300:  # too few to serve as a reference
        plain = plain.update(thin=6)
    assert_same_posterior(tuned, plain)


def test_the_plain_program_is_the_model_as_scipy_states_it():
    priors = {"Intercept": "normal(40, 9)", "b": "cauchy(0, 2)", "sd": "exponential(0.2)", "sigma": "gamma(2, 0.1)"}
    program = program_for("y ~ x + offset(shift) + (1 | c)", DATA, "plain", priors)
    stan, random, gaps = stanli_model(program.code, program.data), np.random.default_rng(0), []
    for _ in range(3):
        beta, (sigma, sd), z = random.normal([50, 2]), random.uniform(5, 15, 2), random.normal(size=7)
        mean = beta[0] + beta[1] * (DATA.x - DATA.x.mean()) + DATA["shift"] + sd * z[DATA.c]
        expected = stats.norm.logpdf(DATA.y, mean, sigma).sum() + stats.norm.logpdf(z).sum() + np.log(sigma * sd)
        expected += stats.norm.logpdf(beta[0], 40, 9) + stats.cauchy.logpdf(beta[1], 0, 2)
        expected += stats.expon.logpdf(sd, scale=5) + stats.gamma.logpdf(sigma, 2, scale=10)
        point = stan.unconstrain({"beta": beta, "sigma": sigma, "scale_1": [sd], "z_1": z[:, None]})
        gaps.append(stan.log_prob_grad(point)[0] - expected)
    assert np.ptp(gaps) < 1e-8


@pytest.mark.parametrize(("successes", "sd"), [(0, 4.0), (2, 2.5), (3, 0.3), (3, 9.0)])
def test_integrated_intercepts_are_drawn_exactly(successes, sd):
    eta, count = np.array([-2.0, 0.5, 1.0]), 20_000
    batch = Batch(np.array([0]), np.arange(3)[:, None], np.array([successes]))
    odds = np.repeat(np.exp(eta)[:, None], count, axis=1)
    drawn = draw_intercepts(batch, odds, np.full(count, sd), np.array([5.0]), np.random.default_rng(0))[0]
    grid = np.linspace(-7 * sd, 7 * sd, 20_001)
    density = special.softmax(
        successes * grid - np.logaddexp(0, eta[:, None] + grid).sum(axis=0) - (grid / sd) ** 2 / 2
    )
    assert stats.kstest(drawn, lambda b: np.interp(b, grid, density.cumsum())).pvalue > 0.001


@pytest.fixture(scope="module")
def mothers():
    return quick_fit(GU1, dataset("guImmun")[:400], progress=True)


@pytest.mark.parametrize(("grid", "strategy"), [(Grid(0.9, 3.5, 2.5), "quadrature"), (Grid(2.5, 2, 2.5), "transport")])
def test_a_coarse_grid_is_mended_by_weights_and_a_hopeless_one_is_replaced(
    mothers, grid, strategy, monkeypatch, capsys
):
    monkeypatch.setattr(QuadratureProgram, "_coarsest_grid", lambda self: grid)
    mended = mothers.update(seed=2)
    assert not mothers.reruns
    assert mended.strategy == strategy
    assert ("Weighting" in capsys.readouterr().err and not mended.reruns) == (strategy == "quadrature")
    assert_same_posterior(mothers, mended, ("fixed", "ran_pars"))


def test_tiny_probit_groups_mix_well():
    fit = quick_fit(GU1, dataset("guImmun")[:600], link="probit")
    assert fit.strategy == "transport"
    assert fit.diagnostics().table.ess_bulk.min() > 1000
    statistics, sds = fit.to_arviz().sample_stats, fit.draws()["sd__(Intercept)[mom]"]
    assert abs(np.corrcoef(statistics["energy"].to_numpy().ravel(), sds)[0, 1]) < 0.2


def test_tiny_groups_with_slopes_mix_well():
    random, (person, week) = np.random.default_rng(3), np.divmod(np.arange(1600), 4)
    intercepts, slopes = random.multivariate_normal([6, -2], [[7, -1.5], [-1.5, 2]], 400)[person].T
    data = pd.DataFrame({"person": person, "week": week, "y": random.logistic(size=1600) < intercepts + slopes * week})
    fit = quick_fit("y ~ week + (week | person)", data, chains=2, draws=500)
    assert fit.diagnostics().table.ess_bulk.min() > 400


@pytest.mark.parametrize("seed", [3, 5])
def test_a_parameter_that_levels_off_brings_no_divergences(seed):
    formula = "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)"
    fit = quick_fit(formula, dataset("cbpp"), family="beta_binomial", seed=seed)
    assert (fit.reruns, fit.diagnostics().divergences) == ((), 0)


def test_resampling_follows_the_weights_within_each_chain():
    draws = np.random.default_rng(0).standard_normal((4, 20_000))
    chosen = resampled(0.3 * draws, seed=1)
    assert (np.diff(chosen) >= 0).all()
    assert (chosen // 20_000 == np.arange(80_000) // 20_000).all()
    assert draws.ravel()[chosen].mean() == pytest.approx(0.3, abs=0.015)


@given(st.lists(st.floats(0.05, 3), min_size=8, max_size=8))
def test_fitted_tails_always_rise(gaps):
    scores, values = np.cumsum(np.reshape(gaps, (2, 4)), axis=1) - 3
    assert (np.diff(fitted_tails(scores, values, 0.01) @ tail_terms(np.linspace(-30, 30, 601))) > 0).all()


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ (1 | pair)", "marginal"),
        ("yes ~ (1 | pair) + (1 | b)", "quadrature"),
        ("yes ~ (1 | pair) + (1 | c)", "transport"),
        ("yes ~ (1 | b)", "transport"),
    ],
)
def test_auto_chooses_by_structure(formula, expected):
    assert program_for(formula, DATA).strategy == expected


def test_a_failed_pilot_falls_back_to_the_plain_program(monkeypatch, capsys):
    def fail(*_):
        raise np.linalg.LinAlgError("singular")

    monkeypatch.setattr(choosing, "fit_pilot", fail)
    assert quick_fit("y ~ x + (1 | a)", DATA).strategy == "plain"
    assert "pilot fit failed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("formula", "data", "priors"),
    [
        ("Yield ~ (1 | Batch)", dataset("Dyestuff2"), None),
        ("yes ~ f + (1 | b)", DATA.assign(yes=np.where(DATA.f == "q", 1, DATA.yes)), None),
        ("Reaction ~ Days + (1 | Subject)", dataset("sleepstudy"), {"b": "normal(0, 0.1)", "sd": "normal(0, 1)"}),
    ],
    ids=["singular", "separated", "priors far from the data"],
)
def test_awkward_likelihoods_still_sample_well(formula, data, priors):
    fit = quick_fit(formula, data, priors=priors)
    assert fit.converged
    assert_same_posterior(fit, fit.update(strategy="plain", seed=2))
