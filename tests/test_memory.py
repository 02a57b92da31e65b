"""Draws of group effects that are too many for the memory."""

import tracemalloc

import pytest

import stanglm
from benchmarks.cases import simulate
from stanglm import spilling
from tests.support import quick_fit

FORMULA, DATA = "y ~ x + (1 | g)", simulate(6000, 3000, "gaussian")


def test_effects_on_disk_give_the_same_answers_a_block_at_a_time(monkeypatch, tmp_path):
    def answers(fit):
        fit.save(tmp_path / "fit.nc")
        loaded = stanglm.load(tmp_path / "fit.nc")
        return fit.ranef(), fit.predict(), stanglm.compare_eb(fit), fit.coef(), loaded.ranef()

    expected = answers(quick_fit(FORMULA, DATA))
    monkeypatch.setattr(spilling, "MOST_BYTES_IN_MEMORY", 0)
    tracemalloc.start()
    try:
        found, peak = answers(quick_fit(FORMULA, DATA)), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert all(ours.equals(theirs) for ours, theirs in zip(found, expected))
    assert peak < 3000 * 4000 * 8 / 3


def test_a_full_disk_is_named():
    with pytest.raises(stanglm.StanglmError, match="TMPDIR"):
        spilling.room_for((10**9, 10**6))
