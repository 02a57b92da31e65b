import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st

import stanglm
from stanglm.fitting.tasks import Task
from stanglm.storage.netcdf import FORMAT_VERSION
from tests.support import EVERYTHING, ROOT, quick_fit, simulated

DATA = simulated()
INDEXES = [
    DATA.index * 3,
    DATA.index.astype(str),
    pd.date_range("2020", periods=240, tz="Europe/Zurich"),
    pd.MultiIndex.from_frame(DATA[["f", "a"]]),
]


def assert_same_fit(first, second, data):
    assert repr(first) == repr(second)
    pd.testing.assert_frame_equal(first.tidy(EVERYTHING), second.tidy(EVERYTHING), check_exact=True)
    for rows in (None, data[:20]):
        pd.testing.assert_frame_equal(first.predict(rows), second.predict(rows), check_freq=False)


@pytest.mark.filterwarnings("ignore::stanglm.ConvergenceWarning")
@settings(max_examples=25)
@given(
    st.sampled_from(["y", "yes", "k | trials(n)", "I(f == 'p')"]),
    st.sampled_from(
        ["0 + (1 | a)", "bs(x, df = 4)", "scale(x) + text + (w || a) + (1 | c:text)", "offset(shift) + (w | text)"]
    ),
    st.lists(st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1), min_size=3, max_size=3, unique=True),
    st.sampled_from(range(len(INDEXES))),
    st.sampled_from(["ml", "bayes", "prior"]),
)
def test_a_saved_fit_comes_back_whole(tmp_path_factory, response, terms, labels, index, kind):
    data = DATA.assign(text=pd.Categorical.from_codes(DATA.a % 3, labels), x=DATA.x.mask(DATA.index == 3)).set_axis(
        INDEXES[index]
    )
    formula, path = f"{response} ~ {terms}", tmp_path_factory.mktemp("saved") / "fit é.nc"
    fit = (
        stanglm.fit_ml(formula, data, nagq=1)
        if kind == "ml"
        else quick_fit(formula, data, draws=50, chains=2, prior_only=kind == "prior")
    )
    fit.save(path)
    loaded = stanglm.load(path)
    assert_same_fit(fit, loaded, data)
    if kind != "ml":
        assert (loaded.stan_data(), loaded.stan_code("ran")) == (fit.stan_data(), fit.stan_code("ran"))
        assert loaded.prior_summary().equals(fit.prior_summary())


def test_a_moved_file_opens_in_a_new_process_and_in_arviz(sleep_fb, tmp_path):
    sleep_fb.save(tmp_path / "a.nc")
    (tmp_path / "a.nc").rename(tmp_path / "b.nc")
    command = [sys.executable, "-m", "stanglm", "predict", tmp_path / "b.nc"]
    output = subprocess.run(
        command, env=os.environ | {"CMDSTAN": "/nowhere"}, capture_output=True, text=True, check=True
    ).stdout
    np.testing.assert_array_equal(
        [float(line.split(",")[1]) for line in output.splitlines()[1:]], sleep_fb.predict().estimate
    )
    with xarray.open_datatree(tmp_path / "b.nc") as tree:
        xarray.testing.assert_equal(tree.posterior, sleep_fb.to_arviz().posterior)
    assert_same_fit(
        stanglm.load(tmp_path / "b.nc").update(progress=False), pickle.loads(pickle.dumps(sleep_fb)), sleep_fb._table
    )


@pytest.mark.filterwarnings("ignore::stanglm.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["bayes", "ml"])
def test_each_format_version_still_opens(kind):
    """These files were written by the release that brought in their version. They are never regenerated."""
    for path in (paths := list((ROOT / "tests/formats").glob(f"*-{kind}.nc"))):
        fit, expected = stanglm.load(path), pd.read_csv(path.with_suffix(".csv"))
        np.testing.assert_allclose([*fit.tidy(EVERYTHING).estimate, *fit.predict().estimate], expected["value"])
    assert len(paths) == FORMAT_VERSION


def test_files_that_are_not_whole_fits_are_refused(sleep_fb, tmp_path):
    sleep_fb.save(path := tmp_path / "fit.nc")
    whole = path.read_bytes()
    place = whole.index(sleep_fb._result.parameters.effects[0][0, 0, :1].tobytes())
    for content in (
        b"text",
        whole[: len(whole) // 2],
        whole[:place] + b"\0\0\0\0" + whole[place + 4 :],
        pickle.dumps(1),
    ):
        path.write_bytes(content)
        with pytest.raises(stanglm.StanglmError, match="not a fit saved by stanglm, or is damaged"):
            stanglm.load(path)
    xarray.Dataset(attrs={"stanglm_format": 99}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(stanglm.StanglmError, match="later stanglm"):
        stanglm.load(path)


@pytest.mark.parametrize("share_written", [0.1, 0.25, 0.7])
def test_a_failed_save_leaves_the_earlier_file(share_written, sleep_fb, sleep_ml, tmp_path):
    sleep_ml.save(tmp_path / "fit.nc")
    sleep_fb.save(tmp_path / "large.nc")
    room = int(share_written * (tmp_path / "large.nc").stat().st_size)
    code = (
        "import resource, stanglm; fit = stanglm.load('large.nc');"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room})); fit.save('fit.nc')"
    )
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    assert "Cannot write fit.nc" in process.stderr
    assert stanglm.load(tmp_path / "fit.nc").loglik == sleep_ml.loglik
    assert {file.name for file in tmp_path.iterdir()} == {"fit.nc", "large.nc"}


def test_the_cache_refits_only_when_something_that_matters_changes(tmp_path, monkeypatch, capsys):
    runs, run = [], Task.run
    monkeypatch.setattr(Task, "run", lambda *arguments: runs.append(1) or run(*arguments))

    def refits(data=DATA, formula="y ~ x + (1 | f)", **changes):
        before = len(runs)
        fit = quick_fit(formula, data, cache=tmp_path, **changes)
        assert fit.predict().index.equals(data.index)
        return len(runs) > before

    assert refits()
    (entry,) = tmp_path.iterdir()
    assert not any([refits(), refits(cores=1), refits(DATA.assign(w=0).set_axis(INDEXES[1]))])
    assert refits(DATA.assign(f=DATA.f.replace("p", "P")))
    assert refits(DATA.assign(x=DATA.x + 1e-9))
    for changes in ({"formula": "y ~ x"}, {"priors": {"b": "flat"}}, {"seed": 2}, {"adapt_delta": 0.9}, {"seed": None}):
        assert refits(**changes)
        assert not refits(**changes)
    entry.write_bytes(entry.read_bytes()[:5000])
    assert refits()
    assert "damaged" in capsys.readouterr().err
    assert not refits()
    monkeypatch.setattr("stanglm.api.provenance.versions", lambda: {"python": "3", "numpy": "99"})
    assert refits()
