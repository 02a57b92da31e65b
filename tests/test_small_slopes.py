"""The surrogate for small groups with a slope, against direct integration and the exact programs."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import stanglm
from stanglm.engine.engines import stanli_model
from stanglm.programs import small_slopes
from stanglm.programs.settings import SamplerSettings
from stanglm.programs.shifted_grids import ShiftedGrids
from stanglm.programs.small_slopes import SmallSlopesProgram
from tests.support import assert_same_posterior, dataset, program_for, quick_fit


def visits(groups, sd, seed):
    """One to seven visits each, with an intercept of this SD and a slope of half as much."""
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), random.choice([1, 3, 5, 6, 7], groups))
    data = pd.DataFrame({"g": g, "t": random.uniform(0, 3, len(g)), "x": random.normal(size=len(g))})
    data["n"], data["w"] = random.integers(1, 4, (2, len(g)))
    effects = random.normal(0, [[sd], [sd / 2]], (2, groups))[:, g]
    chances = special.expit(effects[0] + (effects[1] + 0.4) * data.t + 0.5 * data.x - 1)
    return data.assign(y=random.binomial(1, chances), k=random.binomial(data.n, chances))


DATA = visits(110, 2, seed=0)


@pytest.mark.parametrize(
    ("formula", "scale"),
    [
        ("y ~ t + x + (t | g)", 1),
        ("y ~ t + (t | g)", 1e-4),
        ("y ~ t + (t | g)", 4),
        ("k | trials(n) ~ t + offset(x / 2) + (t || g)", 1),
        ("y | weights(w) ~ t + (0 + t + x | g)", 1),
    ],
)
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_a_coarse_grid_is_unbiased_and_its_nodes_are_exact_draws(formula, scale, precision, monkeypatch):
    monkeypatch.setattr(ShiftedGrids, "_precision", lambda *_: precision)
    program, repeats = program_for(formula, visits(25, 2, seed=1), "transport"), 4000
    design, pilot = program.design, program.pilot
    root, beta, (tier,) = scale * pilot.factor.root, pilot.whitening.beta_centre + 0.2, design.tiers
    logs, u = ShiftedGrids(pilot)(
        5, np.tile(root[:, :, None], repeats), np.tile(beta[:, None], repeats), np.random.default_rng(2)
    )

    axis = np.linspace(-7, 7, 401)
    nodes = np.reshape(np.meshgrid(axis, axis), (2, -1))
    eta = (design.offset + design.X @ beta)[:, None] + tier.Z @ root @ nodes
    rows = design.model.observations.weights[:, None] * (
        design.y[:, None] * eta - design.trials[:, None] * np.logaddexp(0, eta)
    )
    mass = np.exp(np.eye(tier.size)[tier.codes].T @ rows) * special.softmax(-(nodes**2).sum(axis=0) / 2)
    first, second = u.reshape(2, tier.size, repeats)
    for function in (lambda a, b: 1, lambda a, b: a, lambda a, b: b, lambda a, b: a * b, lambda a, b: a**2 + b**4):
        found, expected = np.exp(logs) * function(first, second), (mass * function(*nodes)).sum(axis=1)
        scores = (found.mean(axis=1) - expected) / found.std(axis=1) * np.sqrt(repeats)
        assert np.abs(scores).max() < 4.5
        assert abs(scores.mean()) < 4 / np.sqrt(tier.size)


def test_the_groups_errors_are_independent():
    """Or the product of their estimates would be biased."""
    pilot = program_for("y ~ t + (t | g)", DATA, "transport").pilot
    points = np.tile(pilot.factor.root[:, :, None], 2000), np.tile(pilot.whitening.beta_centre[:, None], 2000)
    logs = ShiftedGrids(pilot)(4, *points, np.random.default_rng(3))[0]
    assert logs.sum(axis=0).var() == pytest.approx(logs.var(axis=1).sum(), rel=0.15)


@pytest.mark.parametrize("formula", ["y ~ t + x + (t | g)", "y ~ t + offset(x) + (t || g)", "y ~ 0 + (t | g)"])
def test_the_weights_undo_what_stan_samples(formula):
    program = program_for(formula, DATA, "surrogate", {"cov": "decov(2, 2, 3, 1)"})
    stan, whitening, size = stanli_model(program.code, program.data), program.pilot.whitening, program.coordinates.size
    white = np.random.default_rng(4).normal(size=(stan.n_unconstrained, 20)) * np.linspace(0.5, 3, 20)
    theta, beta = whitening(white[:size], white[size:])
    expected = program.regression(program.odds.features(program.coordinates.root(theta), beta))
    expected += program.coordinates.log_prior(theta, beta) + whitening.log_jacobians(white[:size])
    assert np.ptp([stan.log_prob_grad(x)[0] for x in white.T.copy()] - expected) < 1e-6


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("outcome ~ treatment * time + (time | patientID)", dataset("toenail")),
        ("k | trials(n) ~ t + offset(x / 2) + (t || g)", DATA),
        ("y ~ t + x + (t | g)", visits(200, 0, seed=5)),
    ],
    ids=["toenail", "binomial", "no variation"],
)
def test_draws_are_those_of_the_exact_programs(formula, data):
    fit = quick_fit(formula, data)
    assert (fit.strategy, fit.reruns) == ("surrogate", ())
    assert_same_posterior(fit, fit.update(strategy="transport", seed=2))


def test_weights_mend_a_surrogate_that_is_wrong(monkeypatch):
    def tilted(self, *arguments):
        regression = fitted(self, *arguments)
        regression.polynomial.coefficients[-1, 0] += 0.15
        return regression

    options, fitted = {"draws": 4000, "warmup": 100}, SmallSlopesProgram._regression
    right = quick_fit("y ~ t + x + (t | g)", visits(300, 1, seed=6), **options)
    monkeypatch.setattr(SmallSlopesProgram, "_regression", tilted)
    mended = right.update(seed=2)
    assert (mended.strategy, mended.reruns) == ("surrogate", ())
    assert_same_posterior(right, mended, ["fixed", "ran_pars"])
    monkeypatch.setattr("stanglm.bayes.reweighting.resampled", lambda log_weights, seed: np.arange(log_weights.size))
    with pytest.raises(AssertionError):
        assert_same_posterior(right, right.update(seed=2), ["fixed", "ran_pars"])


@pytest.mark.filterwarnings("ignore::stanglm.ConvergenceWarning")
def test_draws_do_not_depend_on_the_cores():
    one, two = (quick_fit("y ~ t + (t | g)", DATA, draws=80, cores=n, warmup=50) for n in (1, 2))
    assert one.strategy == "surrogate"
    assert one.draws(pattern=".").equals(two.draws(pattern="."))


@pytest.mark.parametrize("limit", ["_MOST_NOISE", "_MOST_ERROR", "MOST_HEAVY_SHARE"])
def test_it_gives_way_before_sampling(limit, monkeypatch):
    monkeypatch.setattr(small_slopes, limit, 0)
    assert program_for("y ~ t + (t | g)", DATA).strategy == "transport"
    with pytest.raises(stanglm.StanglmError, match="surrogate strategy cannot fit"):
        program_for("y ~ t + (t | g)", DATA, "surrogate")


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        ("y ~ t + (t | g)", DATA[DATA.g < 99], {}),
        ("y ~ t + (t | g)", DATA, {"link": "probit"}),
        ("y ~ t + (t + x | g)", DATA, {}),
        ("y ~ t + (t | g) + (1 | n)", DATA, {}),
        ("k | trials(n) ~ t + (t | g)", DATA.assign(n=DATA.n + 90 * (DATA.index == 0)), {}),
    ],
    ids=["few groups", "probit", "three effects", "crossed", "one large group"],
)
def test_other_models_are_left_to_transport(formula, data, options):
    assert program_for(formula, data, **options).strategy == "transport"


def test_rows_that_hold_no_trials_change_nothing():
    emptied = DATA.assign(n=DATA.n * (DATA.g < 105), k=DATA.k * (DATA.g < 105))
    first, second = (quick_fit("k | trials(n) ~ t + (t | g)", data) for data in (emptied, emptied[emptied.n > 0]))
    assert (first.strategy, second.strategy) == ("surrogate", "surrogate")
    assert_same_posterior(first, second, ["fixed", "ran_pars"])


AWKWARD = {
    "separated": DATA.assign(y=DATA.y * (DATA.x < 1), x=1 * (DATA.x >= 1)),
    "three events": DATA.assign(y=1 * (DATA.index % 200 == 0)),
    "no change within a group": DATA.assign(y=DATA.g % 2),
    "a slope that no group varies": DATA.assign(t=DATA.g % 3),
    "an outlying time": DATA.assign(t=DATA.t.mask(DATA.index == 7, 3000)),
    "an outlying predictor": DATA.assign(x=DATA.x.mask(DATA.index == 7, -1e6)),
    "one row each": DATA.drop_duplicates("g"),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_get_even_weights_or_transport(name):
    program = program_for("y ~ t + x + (t | g)", AWKWARD[name])
    if program.strategy != "transport":
        white = np.random.default_rng(7).normal(0, 0.7, (6, 200))
        log_weights = program.weighted({"theta_white": white[:3], "beta_white": white[3:]}, SamplerSettings(1))[1]
        assert np.subtract(*np.quantile(log_weights, [0.75, 0.25])) < 0.4
