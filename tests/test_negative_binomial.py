import numpy as np
import pandas as pd
import pytest

import stanglm
from benchmarks.calibration import Case, p_values
from stanglm.cli import main
from stanglm.executors import Workers
from tests.support import assert_same_posterior, dataset, quick_fit, reference

OWLS = reference("families")["cases"]["owls_negative_binomial"]


def test_the_command_line_gives_glmmtmbs_fit(tmp_path):
    dataset("Owls").to_csv(tmp_path / "owls.csv")
    options = ["--family", "negative_binomial", "--method", "ml", "--nagq", "1", "--out", f"{tmp_path}/out"]
    assert main(["fit", f"{tmp_path}/owls.csv", OWLS["formula"], *options]) == 0
    found, expected = (
        pd.read_csv(tmp_path / "out/estimates.csv").query("level.isna()").set_index("term"),
        pd.DataFrame(OWLS["estimates"]),
    )
    np.testing.assert_allclose(found.estimate[expected.term], expected.estimate, atol=0.002)
    assert stanglm.load(tmp_path / "out").loglik == pytest.approx(OWLS["loglik"], abs=0.01)


def test_the_draws_are_the_plain_programs():
    tuned = quick_fit(OWLS["formula"], dataset("Owls")[:150], family="negative_binomial")
    assert_same_posterior(tuned, tuned.update(strategy="plain", seed=2, warmup=500))


def test_ranks_are_uniform():
    assert p_values(Case("transport", "(1 | a)", "negative_binomial"), 64, "stanli", Workers(1)).min() > 0.0005
