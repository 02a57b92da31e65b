import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stanglm import StanglmError
from stanglm.model.formula import parse_formula
from stanglm.model.updating import updated_formula
from tests.support import model_of, reference, simulated

R = reference("model_matrices")
DATA = simulated()


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["formula"])
def test_columns_and_names_are_those_of_r(case):
    model = model_of(case["formula"], pd.DataFrame(R["data"]))
    assert list(model.fixed.names) == case["columns"]
    np.testing.assert_allclose(np.sqrt(np.arange(1, 37)) @ model.X, case["weighted_sums"], atol=1e-8)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("(1 | a)", {"a": [["(Intercept)"]]}),
        ("(x | a)", {"a": [["(Intercept)", "x"]]}),
        ("(0 + x | a)", {"a": [["x"]]}),
        ("(x - 1 | a)", {"a": [["x"]]}),
        ("(-1 + x|a)", {"a": [["x"]]}),
        ("(x || a)", {"a": [["(Intercept)"], ["x"]]}),
        ("(f || a)", {"a": [["(Intercept)"], ["fq"], ["fr"]]}),
        ("(1 | a) + (0 + x + w | a)", {"a": [["(Intercept)"], ["x", "w"]]}),
        ("(1 | b/f)", {"f:b": [["(Intercept)"]], "b": [["(Intercept)"]]}),
        ("(1 | top/b/f)", {name: [["(Intercept)"]] for name in ("f:b:top", "b:top", "top")}),
        ("(1 | b:f) + (0 + x | f:b)", {"b:f": [["(Intercept)"], ["x"]]}),
        ("(1 | a) + (1 | c) - (1 | a)", {"c": [["(Intercept)"]]}),
        ("(I(x^2) | factor(c))", {"factor(c)": [["(Intercept)", "I(x^2)"]]}),
    ],
)
def test_group_terms(terms, expected):
    model = model_of(f"y ~ {terms}", DATA)
    assert {g.name: [list(g.columns[block]) for block in g.blocks] for g in model.groups} == expected
    assert model.fixed.names == ("(Intercept)",)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ xx + (1 | a)", "no column 'xx'. Did you mean 'x'"),
        ("y ~ x + (1 | a", "bracket or quote has no partner, at character 9"),
        ("y ~ x + * w", r"Cannot read '\*' here, at character 9"),
        ("y ~ x w", "character"),
        ("x + w", "needs a response"),
        ("y ~ x + 1 | a", "own brackets"),
        ("y ~ x * (1 | a)", "on its own"),
        ("y ~ (1 | a + b)", "After the bar"),
        ("y ~ (0 | a)", "neither an intercept nor a slope"),
        ("y ~ x^2", r"write I\(x\^2\)"),
        ("y ~ 2 * x", "not a column"),
        ("y | x ~ w", "After the response's bar"),
        ("y ~ y", "also among the predictors"),
        ("y ~ 0", "nothing to estimate"),
        ("y ~ x:offset(w)", "stand alone"),
        ("y ~ lg(x)", "Did you mean 'log'"),
        ("y ~ log(w)", r"log\(w\) is infinite or undefined in the row with index"),
        ("y ~ log(f)", "needs numbers"),
        ("y ~ poly(x, 0)", "degree"),
        ("y ~ (x | a) + (w | a)", r"intercept varies by a twice.*\(x \+ w \| a\).*\(x \| a\) \+ \(0 \+ w \| a\)"),
        ("y ~ open('x')", "no function 'open'"),
        ("y ~ I(x.__class__)", "no column"),
        ("y ~ I((lambda: 1)())", "Cannot read"),
        ("y ~ " + "(" * 40 + "x" + ")" * 40, "Too many nested brackets"),
        ("y ~ " + "*".join(f"I(x+{k})" for k in range(30)), "Too many terms"),
        ("y ~ factor(x):factor(w)", "Too many fixed columns"),
        ("y ~ (factor(x) | a)", "Too many columns"),
    ],
)
def test_a_wrong_formula_is_explained(formula, message):
    with pytest.raises(StanglmError, match=message):
        model_of(formula, DATA)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (". ~ . - (1 | a)", "y ~ x + (1 | a) - (1 | a)"),
        (". ~ . + w", "y ~ x + (1 | a) + w"),
        ("~ . - x", "y ~ 1 + (1 | a)"),
        ("log(.) ~ w", "log(y) ~ w"),
    ],
)
def test_a_dot_stands_for_the_old_side(change, expected):
    assert updated_formula(parse_formula("y ~ x + (1 | a)"), change) == expected


PIECES = [
    *"yxwfa01~+-*:/^|(), .`'",
    "||",
    "I(",
    "log(",
    "scale(",
    "poly(",
    "c(",
    "cbind(",
    "%in%",
    "2",
    "trials(",
    "{",
    "[",
]


@settings(max_examples=600)
@given(
    st.sampled_from(["", "y ~ ", "y ~ I(", "y ~ (x |"]), st.lists(st.sampled_from(PIECES), max_size=8), st.booleans()
)
def test_any_text_gives_a_model_or_our_error(start, pieces, closed):
    try:
        model = model_of(start + "".join(pieces) + ")" * closed, DATA[["y", "x", "w", "f", "a"]])
    except StanglmError as error:
        assert str(error)
    else:
        assert np.linalg.matrix_rank(model.X) == len(set(model.fixed.names))


@given(st.permutations(["x", "f", "x:f", "I(w^2)", "(w | a)", "(1 | c)"]), st.sampled_from(["+", " + ", "\n+\t"]))
def test_order_and_spacing_of_terms_leave_the_model_alone(terms, plus):
    model = model_of("y~" + plus.join(terms), DATA)
    expected = model_of("y ~ x * f + I(w^2)", DATA).X
    assert np.linalg.matrix_rank(np.hstack([model.X, expected])) == model.X.shape[1] == expected.shape[1]
    assert {g.name: g.columns for g in model.groups} == {"a": ("(Intercept)", "w"), "c": ("(Intercept)",)}
