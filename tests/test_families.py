import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import stanglm
from stanglm import StanglmError
from stanglm.engine.engines import stanli_model
from stanglm.mle.design import Design
from stanglm.mle.objective import Objective
from stanglm.mle.search import likelihood_of
from stanglm.model.blocks import own_keywords
from stanglm.model.priors import resolve_priors
from tests.densities import Oracle, of_blocks
from tests.family_cases import DATA, MODELS, every_model, model_named
from tests.support import dataset, model_of, program_for, quick_fit, reference

REFERENCE, BRMS = reference("families")["cases"], reference("brms")["cases"]


def words(fit):
    return " ".join(repr(fit).split())


@pytest.mark.parametrize("name", REFERENCE)
def test_the_fits_of_glmmtmb_ordinal_and_nlme(name):
    case = REFERENCE[name]
    fit = stanglm.fit_ml(case["formula"], dataset(case["data"]), **case["options"])
    assert fit.converged
    assert fit.loglik == pytest.approx(case["loglik"], abs=0.01)
    table = fit.tidy().set_index(["effect", "term"])
    for row in case["estimates"]:
        found = table.loc[row["effect"], row["term"]].squeeze()
        assert found.estimate == pytest.approx(row["estimate"], abs=0.02 * found.std_error)
        assert found.std_error == pytest.approx(row.get("std_error", found.std_error), rel=0.02)
    spreads = fit.varcorr().set_index(["group", "term"]).estimate
    for row in case["sds"]:
        assert spreads[row["group"], row["term"]] == pytest.approx(row["estimate"], rel=2e-3, abs=1e-3)


def sampled(name, **options):
    case = REFERENCE[name]
    model = {key: value for key, value in case["options"].items() if key not in ("nagq", "reml")}
    return quick_fit(case["formula"], dataset(case["data"]), **model, **options)


@pytest.mark.parametrize("name", REFERENCE)
def test_the_default_posterior_passes_its_checks(name):
    assert sampled(name).converged


@pytest.mark.parametrize("name", BRMS)
def test_brms_gives_the_same_posterior_under_the_same_priors(name):
    fit, expected = sampled(name, priors=BRMS[name]["priors"]), pd.DataFrame(BRMS[name]["summary"]).T
    draws, checks = fit.draws(), fit.diagnostics().table
    assert set(draws) == set(expected.index)
    assert (
        (draws.mean() - expected["mean"]).abs() / np.hypot(checks.mcse, expected.mcse_mean.reindex(checks.index))
    ).max() < 4
    errors = np.hypot(draws.std() / np.sqrt(checks.ess_tail), expected.mcse_sd.reindex(checks.index))
    assert ((draws.std() - expected.sd).abs() / errors).max() < 4


def scipy_log_density(name, model, own, eta):
    """Each row's, written from the definitions in the manual."""
    y, n, mean, chance = model.y[:, None], model.trials[:, None], np.exp(eta), special.expit(eta)
    shape, sigma, phi = (own.get(key) for key in ("shape", "sigma", "phi"))
    if name == "ordinal":
        cdf = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}[model.family.link.name].cdf
        return np.log(np.maximum(cdf(own["upper"] - eta) - cdf(own["lower"] - eta), 1e-300))
    frozen = {
        "gaussian": lambda: stats.norm(eta, sigma),
        "bernoulli": lambda: stats.bernoulli(chance),
        "binomial": lambda: stats.binom(n, chance),
        "poisson": lambda: stats.poisson(mean),
        "negative_binomial": lambda: stats.nbinom(shape, shape / (shape + mean)),
        "gamma": lambda: stats.gamma(shape, scale=mean / shape),
        "lognormal": lambda: stats.lognorm(sigma, scale=mean),
        "student_t": lambda: stats.t(own["nu"], eta, sigma),
        "beta": lambda: stats.beta(chance * phi, (1 - chance) * phi),
        "beta_binomial": lambda: stats.betabinom(n, chance * phi, (1 - chance) * phi),
    }[name]()
    is_discrete = hasattr(frozen, "pmf")
    logs = frozen.logpmf(y) if is_discrete else frozen.logpdf(np.where(y == 0, 1, y))
    if not model.family.zeros:
        return logs
    zero = special.expit(own["zero"])
    if model.family.zeros == "zero_inflation":
        return np.log(zero * (y == 0) + (1 - zero) * np.exp(logs) + 1e-300)
    return np.where(y == 0, np.log(zero), np.log1p(-zero) + logs - (frozen.logsf(0) if is_discrete else 0))


@pytest.mark.parametrize("name", [name for name in MODELS if not name.startswith("ar")])
def test_the_default_likelihood_is_the_direct_integral(name):
    formula, options = model_named(name)
    fit = stanglm.fit_ml(formula, DATA, reml=False, **options)
    model, point = fit._result.model, fit._result.parameters
    u = np.linspace(-7, 7, 701)
    eta = model.X @ point.beta + point.roots[0][0, 0] * u
    rows = scipy_log_density(fit.family, model, own_keywords(model.blocks, point.own, model.observations), eta)
    by_group = pd.DataFrame(rows * model.observations.weights[:, None]).groupby(model.groups[0].codes).sum().to_numpy()
    joint = by_group + stats.norm.logpdf(u)
    assert fit.converged
    assert fit.loglik == pytest.approx((special.logsumexp(joint, axis=1) + np.log(u[1] - u[0])).sum(), abs=0.005)
    means = special.softmax(joint, axis=1) @ u * point.roots[0][0, 0]
    np.testing.assert_allclose(fit.eb().eb_mean, means, atol=2e-3 * fit.varcorr().estimate[0])


@pytest.mark.parametrize("terms", ["x + (w | a)", "x + (1 | a) + (w | c)", "x + (1 | f)", "x"])
def test_correlated_residuals_have_the_dense_normals_likelihood(terms):
    data = DATA.sample(frac=0.8, random_state=0)
    fit = stanglm.fit_ml(f"y ~ {terms} + ar(time, a)", data, reml=False, dispersion="~ w")
    model, point = fit._result.model, fit._result.parameters
    sds, steps = (
        np.exp(np.polyval(point.own["dispersion"][::-1, 0], data.w)),
        np.abs(np.subtract.outer(*[data.time.values] * 2)),
    )
    covariance = np.outer(sds, sds) * point.own["ar"][0, 0] ** steps * np.equal.outer(*[data.a.values] * 2)
    for grouping, effects in zip(model.groups, point.covariances):
        covariance += (grouping.codes == grouping.codes[:, None]) * (grouping.Z @ effects[:, :, 0] @ grouping.Z.T)
    assert fit.converged
    assert fit.loglik == pytest.approx(stats.multivariate_normal.logpdf(data.y, model.X @ point.beta[:, 0], covariance))
    np.testing.assert_allclose(fit.vcov(), np.linalg.inv(model.X.T @ np.linalg.solve(covariance, model.X)), rtol=1e-6)


def test_a_strong_correlation_of_residuals_converges():
    walk = np.random.default_rng(0).normal(size=600).cumsum()
    fit = stanglm.fit_ml("y ~ (1 | g) + ar(t, g)", {"y": walk, "t": range(600), "g": np.arange(600) // 12})
    assert fit.converged
    assert 0.7 < fit.tidy("family").conf_low[0] < fit.tidy("family").conf_high[0] <= 1


@every_model
@pytest.mark.parametrize(
    ("terms", "nodes"), [("(w | a) + (1 | c)", ()), ("(1 | a) + (1 | b)", (3, 2)), ("(1 | a) + (1 | c)", (3, 1))]
)
def test_gradients_are_exact(name, terms, nodes):
    formula, options = model_named(name, f"x + {terms}")
    objective = Objective(likelihood_of(Design(model_of(formula, DATA, **options)), "REML", nodes))
    x = objective.start().x
    x = x + np.random.default_rng(0).normal(0, 0.1, len(x))
    gradient = objective(x).gradient
    differences = [(objective(x + h).value - objective(x - h).value) / 2e-5 for h in 1e-5 * np.eye(len(x))]
    np.testing.assert_allclose(gradient, differences, atol=2e-3 if 1 in nodes else 2e-4, rtol=1e-5)


@every_model
def test_the_tuned_log_density_is_the_plain_programs(name):
    formula, options = model_named(name, "x + offset(shift) + (w | top) + (1 | c)")
    program = program_for(formula, DATA, **options)
    tuned, oracle = stanli_model(program.code, program.data), Oracle(program, None)
    points = np.random.default_rng(0).normal(size=(3, tuned.n_unconstrained))
    assert program.strategy != "plain"
    assert np.ptp([tuned.log_prob_grad(x)[0] - oracle.log_density(x) for x in points]) < 1e-4


@pytest.mark.parametrize(
    ("name", "terms", "priors"),
    [
        ("negative_binomial", "x", {"shape": "gamma(2, 0.5)"}),
        ("student_t", "x + (w | b)", {"nu": "lognormal(1, 0.5)", "sigma": "cauchy(3, 9)", "sd:b:w": "normal(1, 2)"}),
        (
            "hurdle gamma",
            "x + (1 | b)",
            {"hurdle": "normal(1, 2)", "dispersion:fq": "cauchy(0.3, 1)", "dispersion:Intercept": "flat"},
        ),
        ("ordinal logit", "(1 | b)", {"threshold": "student_t(3, 1, 2)"}),
        ("ar", "x", {"ar": "normal(0.3, 0.2)"}),
        ("se", "x", None),
    ],
)
def test_a_users_priors_reach_the_tuned_program(name, terms, priors):
    formula, options = model_named(name, terms)
    program = program_for(formula, DATA, priors=priors, **options)
    tuned, oracle = stanli_model(program.code, program.data), Oracle(program, priors)
    points = np.random.default_rng(0).normal(size=(3, tuned.n_unconstrained))
    assert np.ptp([tuned.log_prob_grad(x)[0] - oracle.log_density(x) for x in points]) < 1e-4


@every_model
def test_the_plain_program_has_the_likelihood_of_fit_ml(name):
    formula, options = model_named(name, "x")
    program = program_for(formula, DATA, "plain", **options)
    whole, prior = (stanli_model(program.code, program.data | {"prior_only": flag}) for flag in (0, 1))
    design, gaps = Design(program.model), []
    for x in np.random.default_rng(0).normal(0, 0.1, (3, design.own.size + design.X.shape[1])):
        own, beta = x[: design.own.size], x[design.own.size :]
        point = design.parameters(beta[:, None], np.zeros((0, 0, 1)), own[:, None])
        stan = of_blocks(program.model, resolve_priors(program.model, None), point)
        stan = whole.unconstrain({key: np.asarray(value).tolist() for key, value in stan.items()})
        ours = likelihood_of(design, "ML", ())(np.zeros((0, 0)), own, beta).loglik
        gaps.append(whole.log_prob_grad(stan)[0] - prior.log_prob_grad(stan)[0] - ours)
    assert np.ptp(gaps) < 1e-7


@every_model
def test_each_fit_is_whole(name, tmp_path):
    formula, options = model_named(name)
    ml, fb = stanglm.fit_ml(formula, DATA, **options), quick_fit(formula, DATA, **options)
    assert fb.converged
    assert "overrule" not in repr(fb)
    assert ml.tidy()[["effect", "term"]].equals(fb.tidy()[["effect", "term"]])
    assert (np.abs(fb.fixef().estimate - ml.fixef().estimate) < 0.5 * ml.fixef().std_error).all()
    comparison = stanglm.compare_eb(fb, ml)
    assert ml.singular or (np.abs(comparison.fb_mean - comparison.eb_mean) < 0.5 * comparison.fb_sd).all()
    new = DATA[:12].assign(a=np.arange(18, 30))
    for kind, groups in [
        ("linear", "zero"),
        ("mean", "conditional"),
        ("mean", "marginal"),
        ("response", "conditional"),
    ]:
        ours, theirs = (fit.predict(new, kind, groups) for fit in (ml, fb))
        assert (np.abs(ours.estimate - theirs.estimate).to_numpy() < 0.5 * theirs.std_error.to_numpy()).all()
        if ml.singular and groups == "conditional":  # ML then takes the group effects to be known zeros
            continue
        np.testing.assert_allclose(
            ours.conf_high - ours.conf_low,
            theirs.conf_high - theirs.conf_low,
            rtol=0.35,
            atol=1.01 * (kind == "response"),
        )
    effects = [fit.marginal_effects("x") for fit in (ml, fb)]
    np.testing.assert_allclose(effects[0].std_error, effects[1].std_error, rtol=0.35)
    if name == "se":  # whose stated errors are not those that the data were made with
        np.testing.assert_allclose(ml.residuals("pearson"), ml.residuals() / DATA.error)
    elif fb.family != "student_t":  # whose variance is barely finite here
        assert np.average(ml.residuals("pearson") ** 2) == pytest.approx(1, abs=0.5)
        assert 0 < fb.bayes_r2().estimate < 1
    for fit in (ml, fb):
        fit.save(tmp_path / "fit.nc")
        loaded = stanglm.load(tmp_path / "fit.nc")
        pd.testing.assert_frame_equal(loaded.tidy(), fit.tidy())
        pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new))
    assert repr(stanglm.table(ml, fb))


@every_model
def test_simulated_responses_have_the_familys_mean_and_variance(name):
    formula, options = model_named(name, "x")
    fit = stanglm.fit_ml(formula, DATA, **options)
    model, point = fit._result.model, fit._result.parameters
    own = own_keywords(model.blocks, point.own, model.observations.take(slice(4)), model.scores)
    own |= {"nu": np.full((1, 1), 9.0)} if "nu" in own else {}
    eta, n = np.array([[-3.0], [-1], [0], [1]]) + model.X[:4] @ point.beta, model.trials[:4, None]
    drawn = model.as_numbers(model.family.simulate(np.random.default_rng(0), np.repeat(eta, 40_000, axis=1), n, **own))
    squares = (drawn - n * model.family.mean(eta, **own)) ** 2
    for values, expected in ((drawn, model.family.mean(eta, **own)), (squares, model.family.variance(eta, n, **own))):
        assert (np.abs(values.mean(axis=1) - (n * expected)[:, 0]) < 4.5 * stats.sem(values, axis=1) + 1e-4).all()
    expected = integrate.quad_vec(lambda b: model.family.mean(eta + b, **own) * stats.norm.pdf(b, 0, 1.3), -15, 15)[0]
    np.testing.assert_allclose(model.family.mean(eta, np.full(eta.shape, 1.3**2), **own), expected, rtol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "negative_binomial",
        "ordinal probit",
        "hurdle gamma",
        "student_t",
        "weights gaussian",
        "ar",
        "precision",
        "dispersion gaussian",
    ],
)
@pytest.mark.parametrize("group", [None, "a"])
def test_loo_agrees_with_kfold(name, group):
    formula, options = model_named(name)
    data = DATA[(DATA.a < 20) & DATA.heavy.between(-50, 150)]  # no one row may be all that ML knows of the tails
    estimated = quick_fit(formula, data, **options).loo(group, refit=False)
    refitted = stanglm.fit_ml(formula, data, **options).kfold(10, group, workers=1)
    assert estimated.elpd == pytest.approx(refitted.elpd, abs=0.025 * refitted.model.counts.sum())


@pytest.mark.parametrize(
    "name",
    ["negative_binomial", "ordinal logit", "inflated poisson", "beta_binomial", "lognormal", "dispersion gaussian"],
)
def test_weights_are_repeated_rows(name):
    formula, options = model_named(name, "x + (w | b)")
    counts = DATA.n - 1
    weighted = formula.replace(" ~", " + weights(copies) ~" if "trials" in formula else " | weights(copies) ~")
    first = stanglm.fit_ml(weighted, DATA.assign(copies=counts), **options)
    second = stanglm.fit_ml(formula, DATA.loc[DATA.index.repeat(counts)], **options)
    assert [first.loglik, first.bic] == pytest.approx([second.loglik, second.bic], abs=1e-5)
    pd.testing.assert_frame_equal(first.tidy("fixed"), second.tidy("fixed"), rtol=5e-3, atol=1e-5)
    summaries = (
        quick_fit(fit.formula, fit._table, prior_only=True, **options).prior_summary() for fit in (first, second)
    )
    pd.testing.assert_frame_equal(*summaries)


def test_weights_are_data_to_the_tuned_programs():
    for plain, other in [("yes", "yes | weights(n)"), ("y", "y | precision(n)"), ("y", "y | weights(n)")]:
        assert program_for(f"{plain} ~ x + (1 | b)", DATA).code == program_for(f"{other} ~ x + (1 | b)", DATA).code
    codes = {
        program_for("spread ~ (1 | b)", DATA, family="negative_binomial", dispersion=d).code for d in (None, "~ f")
    }
    assert len(codes) == 1


def test_an_ordinal_fit_predicts_each_category_and_ignores_a_predictors_origin():
    fit = stanglm.fit_ml("rating ~ x * f + (1 | a)", DATA, "ordinal")
    moved = fit.update(data=DATA.assign(x=DATA.x + 2000))
    predicted = fit.predict(DATA[:3], groups="zero")
    assert predicted.category.tolist() == list("12345") * 3
    below = special.expit(fit.tidy("threshold").estimate - fit.predict(DATA[:1], "linear", "zero").estimate[0])
    np.testing.assert_allclose(predicted.loc[0].estimate.cumsum(), [*below, 1])
    pd.testing.assert_frame_equal(moved.predict(DATA[:3].assign(x=DATA.x + 2000), groups="zero"), predicted, rtol=1e-3)
    assert fit.marginal_effects("x").estimate.sum() == pytest.approx(0, abs=1e-9)
    assert set(fit.predict_draws(DATA[:3], "response").to_numpy().flat) == {1, 2, 3, 4, 5}


def test_two_ordered_categories_are_a_bernoulli_response():
    ordinal, binary = (stanglm.fit_ml("yes ~ x + (1 | a)", DATA, family) for family in ("ordinal", "bernoulli"))
    assert ordinal.loglik == pytest.approx(binary.loglik, abs=1e-3)
    np.testing.assert_allclose(ordinal.tidy().std_error[[1, 0, 2]], binary.tidy().std_error, rtol=2e-3)
    for groups in ("conditional", "marginal"):
        found, expected = (fit.predict(groups=groups) for fit in (ordinal, binary))
        np.testing.assert_allclose(found[found.category == "1"].estimate, expected.estimate, atol=1e-3)
        ends = ["conf_low", "conf_high"]
        np.testing.assert_allclose(found[found.category == "1"][ends], expected[ends], atol=0.02)


@pytest.mark.parametrize(
    ("response", "family", "simpler"),
    [
        ("count", "negative_binomial", "poisson"),
        ("k | trials(n)", "beta_binomial", "binomial"),
        ("error", "student_t", "gaussian"),
    ],
)
def test_a_family_parameter_at_its_limit_is_said_to_be(response, family, simpler):
    data = DATA.assign(count=DATA["count"].clip(1, 3), k=DATA.n // 2)
    fit, plain = (stanglm.fit_ml(f"{response} ~ x + (1 | a)", data, name, reml=False) for name in (family, simpler))
    assert fit.converged
    assert f"family='{simpler}' fits as well" in words(fit)
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-3)
    np.testing.assert_allclose(fit.fixef().std_error, plain.fixef().std_error, rtol=0.01)
    own = fit.tidy("family").iloc[0]
    assert own.conf_low < 1000 < own.conf_high == np.inf
    assert stanglm.compare(fit, plain).df.iloc[1] == 1


def test_overdispersion_is_named_with_its_remedy(tmp_path):
    formula = REFERENCE["owls_negative_binomial"]["formula"]
    for fit in (
        stanglm.fit_ml(formula, dataset("Owls"), "poisson"),
        quick_fit(formula, dataset("Owls"), family="poisson"),
    ):
        fit.report(tmp_path / "report.html")
        for text in (words(fit), repr(stanglm.table(fit)), (tmp_path / "report.html").read_text()):
            assert "Overdispersion" in text
            assert "negative_binomial" in text
    assert "family='beta_binomial'" in words(stanglm.fit_ml("hits | trials(many) ~ x + (1 | a)", DATA))


def test_overdispersion_is_seldom_claimed_falsely():
    random, alarms = np.random.default_rng(0), 0
    for rate in np.tile([0.05, 0.5, 5, 500], 10):
        y = random.poisson(rate * np.exp(random.normal(0, 0.7, 24)[DATA.a]))
        alarms += "Overdispersion" in repr(
            stanglm.table(stanglm.fit_ml("y ~ x + (1 | a)", DATA.assign(y=y), "poisson", nagq=1))
        )
    assert alarms == 0


@pytest.mark.parametrize("name", ["ordinal logit", "hurdle gamma", "ar lognormal"])
def test_reports_and_plots_suit_the_family(name, tmp_path):
    formula, options = model_named(name)
    fit = quick_fit(formula, DATA, **options)
    fit.report(tmp_path / "report.html")
    expected = {"ordinal logit": "threshold<sub>", "hurdle gamma": "logit(<i>π", "ar lognormal": "correlate as ar"}
    assert expected[name] in (tmp_path / "report.html").read_text()
    assert len(fit.plot.conditional_effects("x").axes[0].lines) == (5 if "ordinal" in name else 1)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(share * kept) ~ x", {"family": "beta"}, "strictly between 0 and 1, but .* is 0 in the row with index"),
        ("w ~ x", {"family": "gamma"}, "numbers above 0"),
        ("amount ~ x", {"family": "negative_binomial"}, "whole numbers"),
        ("f ~ x", {"family": "ordinal"}, "order of f's categories"),
        ("yes ~ x", {"family": "beta_binomial"}, "several trials"),
        ("y | weights(amount) ~ x", {}, "precision.*Sampling weights"),
        ("y | se(w) ~ x", {}, "must be above 0"),
        ("y | se(n) + precision(n) ~ x", {}, "not both"),
        ("y | se(n) ~ x", {"dispersion": "~ f"}, "nothing for dispersion"),
        ("yes | precision(n) ~ x", {}, "has none"),
        ("count ~ x", {"family": "poisson", "dispersion": "~ f"}, "negative_binomial family has one"),
        ("count ~ x", {"hurdle": "~ 1"}, "Name the family"),
        ("count ~ x", {"family": "poisson", "hurdle": "~ 1", "zero_inflation": "~ 1"}, "not both"),
        ("count ~ x", {"family": "poisson", "hurdle": "~ (1 | a)"}, "only fixed terms"),
        ("n ~ x", {"family": "poisson", "zero_inflation": "~ 1"}, "never 0"),
        ("amount ~ x", {"family": "gamma", "zero_inflation": "~ 1"}, "use hurdle"),
        ("y ~ x", {"family": "gaussian", "hurdle": "~ 1"}, "counts or positive amounts"),
        ("yes ~ ar(time, a)", {}, "normal residuals"),
        ("y ~ ar(x, a)", {}, "whole steps"),
        ("y ~ ar(time, b)", {}, "one row for each time"),
        ("y | weights(n) ~ ar(time, a)", {}, "cannot count several times"),
        ("spread ~ (1 | a)", {"family": "negative_binomial", "method": "pql"}, "cannot estimate"),
    ],
)
def test_a_model_with_no_meaning_is_refused(formula, options, message):
    with pytest.raises(StanglmError, match=message):
        stanglm.fit_ml(formula, DATA, **options)
