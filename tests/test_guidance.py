"""Results say what they are, and habits from R meet a pointer."""

import pytest

import stanglm
from tests.support import dataset

OWLS = "SiblingNegotiation ~ FoodTreatment + offset(log(BroodSize)) + (1 | Nest)"


@pytest.fixture(scope="module")
def owls():
    poisson = stanglm.fit_ml(OWLS, dataset("Owls"), "poisson")
    spread = poisson.update(family="negative_binomial")
    inflated = {"zip": poisson.update(zero_inflation="~ 1"), "zinb": spread.update(zero_inflation="~ 1")}
    return {"poisson": poisson, "zip": inflated["zip"], "nb": spread, "zinb": inflated["zinb"]}


def test_each_fit_is_tested_against_the_best_of_the_largest_nested_in_it(owls):
    tests = stanglm.compare(owls)
    assert tests.against.to_dict() == {"poisson": "", "zip": "poisson", "nb": "poisson", "zinb": "nb"}
    assert tests.statistic["zinb"] == pytest.approx(2 * (owls["zinb"].loglik - owls["nb"].loglik))


def test_means_say_what_they_hold_fixed_and_still_plot_when_sorted(owls):
    means = owls["nb"].marginal_means("FoodTreatment", level=0.9).sort_values("estimate")
    for text in (repr(means), means._repr_html_(), stanglm.table(means).to_markdown()):
        assert f"BroodSize = {dataset('Owls').BroodSize.mean():.4g}" in text
        assert "typical group" in text
    assert "90% interval" in str(stanglm.table(means))
    assert "BroodSize" not in repr(owls["nb"].marginal_means("FoodTreatment", at={"BroodSize": 1})).partition("Held")[2]
    assert means.plot().axes[0].get_yticklabels()[0].get_text() == "Satiated"
    assert len(means[["estimate"]].plot().lines) == 1


def test_a_table_says_which_rows_an_inflated_fits_ratios_describe(owls):
    assert "not extra zeros" in str(stanglm.table(owls["zinb"]))
    assert "extra zeros" not in str(stanglm.table(owls["nb"]))


def test_verdicts_print_whole(owls):
    checks = owls["poisson"].check()
    assert all(verdict in repr(checks) for verdict in checks.verdict)


def test_a_fits_parameters_simulate_as_the_fit_does(owls):
    fit = owls["zinb"]
    drawn = stanglm.simulate(OWLS, dataset("Owls"), fit.parameters(), fit.family, seed=1, zero_inflation="~ 1")
    assert drawn.SiblingNegotiation.equals(fit.simulate(seed=1).SiblingNegotiation)


def test_habits_from_r_meet_a_pointer(sleep_ml):
    with pytest.raises(AttributeError, match="predict"):
        sleep_ml.fitted()
    with pytest.raises(stanglm.StanglmError, match="caterpillar"):
        sleep_ml.plot()
    assert not hasattr(sleep_ml, "loo")
