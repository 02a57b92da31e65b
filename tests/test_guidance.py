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
