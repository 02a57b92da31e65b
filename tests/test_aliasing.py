from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import stanglm
from stanglm.engine.engines import stanli_model
from stanglm.fitting.tasks import Task
from stanglm.model.expressions import Evaluator
from stanglm.model.spec import Spec
from stanglm.programs.settings import SamplerSettings
from tests.densities import Oracle
from tests.support import ROOT, model_of, program_for, quick_fit, simulated

NAMES = [f"x{k}" for k in range(40)]
WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 41)), columns=["y", *NAMES])
CELLS = pd.read_csv(ROOT / "tests/data/faults/empty_cell.csv")


def test_a_prior_identifies_more_columns_than_rows_in_any_order(tmp_path):
    priors = {"b": "normal(0, 1)"}
    first, second = (quick_fit("y ~ " + " + ".join(order), WIDE, priors=priors) for order in (NAMES, NAMES[::-1]))
    assert first.converged
    a, b = (fit.tidy().set_index("term").loc[NAMES] for fit in (first, second))
    assert (np.abs(a.estimate - b.estimate) / np.hypot(a.mcse, b.mcse)).max() < 4.5
    first.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(stanglm.load(tmp_path / "fit.nc").predict(WIDE), first.predict(WIDE))


@pytest.mark.parametrize(
    ("formula", "table", "priors", "dropped"),
    [
        ("y ~ .", WIDE.assign(one=2.0), {}, 1),
        ("y ~ .", WIDE, {"b": "flat"}, 11),
        ("y ~ x + w + I(x + w)", simulated(), {}, 1),
        ("y ~ x + w + I(x + w)", simulated(), {"b": "normal(0, 1)"}, 0),
        ("y ~ f + I(f == 'q')", simulated(), {"b": "normal(0, 1)"}, 1),
    ],
)
def test_which_aliased_columns_are_dropped(formula, table, priors, dropped):
    assert len(Task.checked(Spec(formula), table, SamplerSettings(1), priors).model.aliased) == dropped


def excess(model, table):
    return model.fixed.excess(Evaluator(table, model.state))


@pytest.mark.parametrize("declared", [{}, {"reference": {"f": "c", "h": "v"}}, {"coding": "sum"}, {"coding": "poly"}])
@pytest.mark.parametrize("terms", ["f * h", "0 + f:h", "f + h + f:h:tiny"])
def test_only_the_empty_cell_is_in_excess(terms, declared):
    model = model_of(f"y ~ {terms}", CELLS.assign(tiny=1e-9 * np.sqrt(1 + np.arange(len(CELLS)))), **declared)
    grid = pd.DataFrame([(f, h, 1e-9) for f in "abc" for h in "uv"], columns=["f", "h", "tiny"])
    assert (np.abs(excess(model, grid)).max(axis=1) > 1e-6).tolist() == [False] * 5 + [True]


def test_a_difference_can_be_estimable_where_its_rows_are_not():
    data = simulated().assign(start=lambda d: 1.7e9 + 100 * d.x, end=lambda d: d.start + 60)
    model = model_of("y ~ start + end + w", data)
    assert np.abs(excess(model, data)).max() < 1e-6
    longer = excess(model, data.assign(end=data.end + 1))
    assert np.abs(longer).min() > 1e-6 > np.abs(longer[0] - longer[1]).max()
    assert not excess(replace(model, fixed=replace(model.fixed, null_directions=None)), data).size


def test_the_wide_programs_log_density_is_the_plain_ones():
    program = program_for("y ~ . - g + (1 | g)", WIDE.assign(g=np.arange(30) % 5))
    tuned, oracle = stanli_model(program.code, program.data), Oracle(program, None)
    points = np.random.default_rng(0).normal(size=(3, tuned.n_unconstrained))
    assert np.ptp([tuned.log_prob_grad(x)[0] - oracle.log_density(x) for x in points]) < 1e-4
