import pytest

from stanglm.model.monomials import Monomial, monomials
from tests.support import model_of, simulated

DATA = simulated()


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        *((term, [{"x": 1}]) for term in ("x", "scale(x)", "I(x - 3)", "I((x - mean(x)) / (2 * sd(x)))")),
        *((term, [{"x": 2}]) for term in ("I(x^2)", "I((x - 2000)^2)", "I(x * x)", "I(x^2 - x)", "x:scale(x)")),
        *((term, [{"x": 1, "w": 1}]) for term in ("x:w", "I(x * w)", "I(-x * (w + 1))")),
        ("poly(x, 2, raw = TRUE)", [{"x": 1}, {"x": 2}]),
        ("scale(x)[, 1] + poly(w, 3)[, 2]", [{"x": 1}, {"w": 2}]),
        ("poly(x, 2):w", [{"x": 1, "w": 1}, {"x": 2, "w": 1}]),
        ("exp(x) + I(exp(x)^2)", [{"exp(x)": 1}, {"exp(x)": 2}]),
        ("I((x + w)^2)", [{"x + w": 2}]),
        ("bs(x)", [{"bs(x)1": 1}, {"bs(x)2": 1}, {"bs(x)3": 1}]),
    ],
)
def test_degrees(term, expected):
    assert [column.degrees for column in monomials(model_of(f"y ~ {term}", DATA).fixed)] == [{}, *expected]


def test_factors_are_named_and_dropped_columns_left_out():
    found = monomials(model_of("y ~ I(2 * x) + x * f", DATA).fixed)
    none, f = frozenset(), frozenset("f")
    assert found == (Monomial(none, {}), Monomial(none, {"x": 1}), *[Monomial(f, {})] * 2, *[Monomial(f, {"x": 1})] * 2)
