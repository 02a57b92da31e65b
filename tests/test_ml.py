import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stanglm
from stanglm import StanglmError
from stanglm.mle import information, nodes
from stanglm.mle.design import Design
from stanglm.mle.gaussian import GaussianLikelihood
from stanglm.mle.laplace import LaplaceLikelihood
from stanglm.mle.objective import Objective
from stanglm.mle.quadrature import QuadratureLikelihood
from tests.support import GU1, SLEEP, dataset, model_of, reference, simulated

LME4, NESTED, R = reference("lme4")["cases"], reference("nested")["cases"], reference("r_tests")
DATA = simulated()


def lme4_fit(name):
    case = LME4[name]
    return stanglm.fit_ml(
        case["formula"], dataset(case["data"]), case["family"], case.get("link"), case["nagq"], case["reml"]
    )


@pytest.mark.parametrize("name", LME4)
def test_lme4s_fits(name):
    case, fit = LME4[name], lme4_fit(name)
    assert fit.converged
    assert fit.nobs == case["nobs"]
    assert fit.loglik == pytest.approx(case["loglik"], abs=0.01)
    expected, found = pd.DataFrame(case["fixed"]).set_index("term"), fit.fixef()
    assert list(found.index) == list(expected.index)
    assert (np.abs(found.estimate - expected.estimate) < 0.02 * expected.std_error).all()
    np.testing.assert_allclose(found.std_error, expected.std_error, rtol=0.02)
    spreads = fit.varcorr().set_index(["group", "term"]).estimate
    for row in case["sd_cor"]:
        term = f"cor__{row['var1']}.{row['var2']}" if "var2" in row else f"sd__{row.get('var1', 'Observation')}"
        assert spreads[row["grp"].removesuffix(".1"), term] == pytest.approx(row["sdcor"], rel=2e-3, abs=2e-3)
    modes = fit.ranef().set_index(["group", "level", "term"])
    for row in case["first_modes"]:
        mode = modes.loc[row["grpvar"], row["grp"], row["term"]]
        assert mode.estimate == pytest.approx(row["condval"], abs=0.005 * mode.std_error + 1e-8)
        if (
            "condsd" in row and "link" not in case
        ):  # with other links lme4 gives the expected curvature, and we the observed
            assert mode.std_error == pytest.approx(row["condsd"], rel=0.005)


@pytest.mark.parametrize("name", NESTED)
def test_three_levels_match_brute_force_by_default(name):
    case = NESTED[name]
    fit = stanglm.fit_ml(case["formula"], dataset("guImmun"))
    assert (fit.method, fit.converged) == ("quadrature", True)
    assert fit.loglik == pytest.approx(case["loglik"], abs=0.02)
    assert fit.fixef().estimate.to_dict() == pytest.approx(case["fixed"], abs=0.01)
    expected = [case[key] for key in ("sd_mom", "sd_comm", "sd_comm_kid2pY", "cor_comm") if key in case]
    assert fit.varcorr().estimate.tolist() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", ["gu1_agq", "gu1_probit", "toenail_agq"])
def test_automatic_nodes_reach_the_converged_answer(name):
    case = LME4[name]
    fit = stanglm.fit_ml(case["formula"], dataset(case["data"]), link=case.get("link"))
    assert fit.loglik == pytest.approx(case["loglik"], abs=0.01)
    assert fit.varcorr().estimate[0] == pytest.approx(case["sd_cor"][0]["sdcor"], abs=0.005)


@pytest.mark.parametrize("sparse_from", [0, 10**9])
@pytest.mark.parametrize(
    ("formula", "options", "likelihood"),
    [
        ("y ~ x + (x | a) + (1 | b) + (w | c)", {}, lambda design: GaussianLikelihood(design, reml=True)),
        ("yes ~ x + (x | a) + (1 | b) + (w | c)", {"link": "probit"}, LaplaceLikelihood),
        ("count ~ x + (x + w | b)", {"family": "poisson"}, lambda design: QuadratureLikelihood(design, [2])),
        (
            "k | trials(n) ~ x + (w | a) + (x | b) + (1 | top)",
            {"link": "cloglog"},
            lambda d: QuadratureLikelihood(d, [2, 3, 2]),
        ),
    ],
)
def test_gradients_are_exact(formula, options, likelihood, sparse_from, monkeypatch):
    monkeypatch.setattr(information, "_CELLS_WORTH_SPARSITY", sparse_from)
    objective, random = Objective(likelihood(Design(model_of(formula, DATA, **options)))), np.random.default_rng(0)
    x = objective.start().x
    x = x + random.normal(0, 0.2, len(x))
    differences = [(objective(x + h).value - objective(x - h).value) / 2e-4 for h in 1e-4 * np.eye(len(x))]
    np.testing.assert_allclose(objective(x).gradient, differences, atol=1e-4, rtol=1e-5)


def test_one_node_is_laplace():
    design = Design(model_of("yes ~ x + (w | a) + (1 | b)", DATA))
    laplace, quadrature = (
        Objective(f).start() for f in (LaplaceLikelihood(design), QuadratureLikelihood(design, [1, 1]))
    )
    assert quadrature.value == pytest.approx(laplace.value, abs=1e-9)
    np.testing.assert_allclose(quadrature.gradient, laplace.gradient, atol=1e-8)


def test_the_gaussian_likelihood_is_the_dense_normals():
    fit = stanglm.fit_ml("y ~ x + (w | a) + (1 | b) + (1 | c)", DATA, reml=False)
    covariance = np.eye(240) * fit.varcorr().estimate.iloc[-1] ** 2
    for grouping, effects in zip(fit._result.model.groups, fit._result.parameters.covariances):
        covariance += (grouping.codes == grouping.codes[:, None]) * (grouping.Z @ effects[:, :, 0] @ grouping.Z.T)
    X, Z = fit.model_matrix().to_numpy(), fit.effects_matrix().to_numpy()
    mean = X @ fit.fixef().estimate
    assert fit.loglik == pytest.approx(stats.multivariate_normal.logpdf(DATA.y, mean, covariance), abs=1e-7)
    residual = fit.varcorr().estimate.iloc[-1] ** 2 * np.linalg.solve(covariance, DATA.y - mean)
    np.testing.assert_allclose(DATA.y - mean - Z @ fit.ranef().estimate, residual, atol=1e-6)
    rows = np.flatnonzero(DATA.a == 3)
    block = covariance[np.ix_(rows, rows)]
    np.testing.assert_allclose(fit.implied_correlation(3, "a"), block / np.sqrt(np.outer(*[block.diagonal()] * 2)))


@pytest.mark.parametrize("case", R["satterthwaite"], ids=lambda case: case["data"])
def test_satterthwaite_is_lmertests(case):
    table = stanglm.fit_ml(case["formula"], dataset(case["data"])).tidy("fixed")
    np.testing.assert_allclose(table.df, case["df"], rtol=2e-3)
    np.testing.assert_allclose(np.log(table.p_value), np.log(case["p_value"]), rtol=5e-3)


def test_a_model_with_no_groups_is_glms():
    fit = stanglm.fit_ml("cbind(admit, reject) ~ male + dept", dataset("UCBadmit"))
    for name in ("estimate", "std_error"):
        np.testing.assert_allclose(fit.fixef()[name], R["glm"][name], atol=1e-5)
    assert fit.loglik == pytest.approx(R["glm"]["loglik"])
    line, table = stats.linregress(DATA.x, DATA.y), stanglm.fit_ml("y ~ x", DATA).tidy("fixed")
    assert table.loc[1, ["estimate", "std_error", "df"]].tolist() == pytest.approx(
        [line.slope, line.stderr, 238], rel=1e-4
    )


def test_pql_is_masss_and_has_no_likelihood():
    fit = stanglm.fit_ml(LME4["cbpp_agq"]["formula"], dataset("cbpp"), method="pql")
    np.testing.assert_allclose(fit.tidy().estimate, [*R["pql"]["fixed"], R["pql"]["sd"]], atol=2e-3)
    assert np.isnan([fit.loglik, fit.aic, fit.bic]).all()
    with pytest.raises(StanglmError, match="no likelihood"):
        stanglm.compare(fit, fit.update(method="ml"))


def test_likelihood_ratio_tests_refit_by_ml(sleep_ml):
    table = stanglm.compare(sleep_ml, sleep_ml.update(". ~ . - Days"))
    assert table["method"].tolist() == ["ML", "ML"]
    for name in ("aic", "bic"):
        np.testing.assert_allclose(table[name], R["anova"][name], atol=1e-3)
    for name in ("statistic", "p_value"):
        assert table[name].iloc[1] == pytest.approx(R["anova"][name], rel=1e-3)
    assert set(stanglm.compare(sleep_ml, sleep_ml.update("Reaction ~ Days + (1 | Subject)"))["method"]) == {"REML"}


def test_comparison_needs_the_same_rows_and_tests_only_nested_models(sleep_ml):
    data = dataset("sleepstudy")
    for first, second in [(data, data[1:]), (data[:-1], data[1:])]:
        with pytest.raises(StanglmError, match="different rows"):
            stanglm.compare(sleep_ml.update(data=first), sleep_ml.update(data=second))
    table = stanglm.compare(stanglm.fit_ml("y ~ x + (1 | a)", DATA), stanglm.fit_ml("y ~ f + (1 | a)", DATA))
    assert table["p_value"].isna().all()


def test_nesting_is_found_from_the_data_and_printed():
    nested, crossed = (
        stanglm.fit_ml(f"strength ~ {t}", dataset("Pastes")) for t in ("(1 | batch/cask)", "(1 | batch) + (1 | cask)")
    )
    assert [-2 * nested.loglik, -2 * crossed.loglik] == pytest.approx([246.9907, 301.4709], abs=1e-3)
    assert "cask:batch 30, batch 10; cask:batch nested in batch" in repr(nested)
    assert "batch 10, cask 3; batch crossed with cask" in repr(crossed)
    assert list(stanglm.fit_ml("yes ~ (1 | b) + (1 | a)", DATA).nodes) == ["b", "a"]


def test_laplace_says_why_it_was_used_and_when_it_is_biased(monkeypatch):
    text = " ".join(repr(stanglm.fit_ml("yes ~ x + (1 | pair) + (1 | c)", DATA)).split())
    assert "Laplace's approximation for c, because pair and c are crossed" in text
    assert "biased" not in repr(lme4_fit("verbagg"))
    with pytest.raises(StanglmError, match="nagq=5 is not possible"):
        stanglm.fit_ml("yes ~ (1 | a) + (1 | c)", DATA, nagq=5)
    monkeypatch.setattr(nodes, "MOST_CELLS", 1000)
    text = " ".join(repr(stanglm.fit_ml(GU1, dataset("guImmun"))).split())
    assert "past the limit" in text
    assert "likely to be biased" in text
    assert "Use stanglm.fit" in text


def test_separation_is_named_and_its_test_withheld():
    fit = stanglm.fit_ml("yes ~ f + x + (1 | a)", DATA.assign(yes=np.where(DATA.f == "q", 1, DATA.yes)))
    assert (fit.separated, fit.converged) == (("fq",), True)
    table = fit.tidy("fixed").set_index("term")
    assert table.loc["fq", ["std_error", "conf_low", "p_value"]].isna().all()
    without = stanglm.fit_ml("yes ~ f + x + (1 | a)", DATA[DATA.f != "q"]).fixef()
    np.testing.assert_allclose(table.drop("fq")[list(without)], without, atol=2e-3)
    assert "Separation" in repr(fit)
    assert stanglm.fit_ml("I(x > 3) ~ x", DATA).separated == ("(Intercept)", "x")
    assert not stanglm.fit_ml("yes ~ x + (1 | a)", DATA.assign(yes=np.where(DATA.a < 5, 1, DATA.yes))).separated


def test_a_singular_fit_is_exactly_zero_and_called_so():
    fit = lme4_fit("dyestuff2_singular")
    assert fit.varcorr().estimate.tolist() == [0, pytest.approx(3.715684, abs=1e-6)]
    assert (fit.singular, fit.converged) == (True, True)
    assert "Singular fit" in repr(fit)
    assert (fit.eb().filter(like="eb_") == 0).all().all()
    assert fit.icc() == 0


def test_non_convergence_is_named():
    with pytest.warns(stanglm.ConvergenceWarning, match="Not converged"):
        fit = stanglm.fit_ml("I(a < 12) ~ 1 + (1 | a)", DATA)
    assert (fit.converged, fit.singular) == (False, False)
    with pytest.warns(stanglm.ConvergenceWarning, match="flat"):
        stanglm.fit_ml("y ~ (1 | a) + (1 | twin)", DATA.assign(twin=DATA.a))


def test_standard_errors_include_the_sds_uncertainty():
    pairs = [(0, 0)] * 42 + [(0, 1)] * 8 + [(1, 0)] * 18 + [(1, 1)] * 32
    data = {"y": np.ravel(pairs), "treated": [1, 0] * 100, "pair": np.repeat(range(100), 2)}
    table = stanglm.fit_ml("y ~ treated + (1 | pair)", data, nagq=21).tidy()
    assert [table.estimate[1], table.std_error[1], table.estimate[2]] == pytest.approx(
        [0.81093, 0.42492, 2.684], abs=5e-4
    )


def test_icc_and_r2():
    sleep, three_levels = lme4_fit("sleep_reml"), lme4_fit("gu4_laplace")
    assert [sleep.icc(), *sleep.r2()] == pytest.approx([0.72166, 0.27865, 0.79922], abs=1e-5)
    assert [round(three_levels.icc(), 2), *three_levels.r2().round(3)] == [0.37, 0.129, 0.450]


def test_r2_of_counts_is_that_of_their_rows():
    fit, data = lme4_fit("cbpp_laplace"), dataset("cbpp")
    rows = data.loc[data.index.repeat(data["size"])]
    rows = rows.assign(ill=rows.groupby(level=0).cumcount() < rows.incidence)
    np.testing.assert_allclose(fit.r2(), fit.update("ill ~ .", rows, family="bernoulli").r2(), atol=1e-6)
    assert fit.icc() == pytest.approx(0.1114, abs=1e-4)
    # The published 0.0882 and 0.1897 divide the variance of X beta by the 842 trials, where we divide by 841.
    marginal, conditional = fit.r2()
    total = 1 - marginal / 842
    assert [marginal * 841 / 842 / total, (conditional - marginal / 842) / total] == pytest.approx(
        [0.0882, 0.1897], abs=1e-4
    )


def test_row_order_and_units_do_not_matter(sleep_ml):
    data = dataset("sleepstudy").sample(frac=1, random_state=0)
    fit = stanglm.fit_ml(SLEEP, data.assign(Reaction=data.Reaction * 1e-6, Days=data.Days * 1e5))
    for name in ("statistic", "df"):
        np.testing.assert_allclose(fit.tidy("fixed")[name], sleep_ml.tidy("fixed")[name], rtol=1e-4)
