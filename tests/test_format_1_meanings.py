"""The files were written by stanglm 0.1.0, and the expected numbers are its own predictions for new rows."""

import numpy as np
import pandas as pd
import pytest

import stanglm
from tests.support import ROOT


@pytest.mark.parametrize("name", ["calls", "terms"])
def test_a_formula_keeps_the_meaning_it_was_fitted_with(name, tmp_path):
    path = ROOT / f"tests/formats/version-1-meanings-{name}.nc"
    rows, fit = pd.read_csv(path.with_suffix(".csv")), stanglm.load(path)
    fit.save(tmp_path / "again.nc")
    for same in (fit, stanglm.load(tmp_path / "again.nc")):
        predicted = same.predict(rows)
        np.testing.assert_allclose(predicted["estimate"], rows["expected"], rtol=1e-9)
        np.testing.assert_allclose(predicted["std_error"], rows["expected_error"], rtol=1e-6)
