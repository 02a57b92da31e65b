import doctest
import inspect
import json
import pathlib
import re
import subprocess
import sys
from collections import Counter

import pytest
from matplotlib import pyplot

import stanglm
from stanglm.api import base_fit, bayes_fit, comparing, data, ml_fit, planning, plotting, predicting, saving
from stanglm.programs.settings import SamplerSettings
from tests.manual import BLOCK, PAGES, REFERENCE, with_fresh_output
from tests.reference_page import reference_page
from tests.support import ROOT, dataset
from tests.waiting import DEADLINE


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    check = SamplerSettings.__post_init__
    monkeypatch.setattr(
        SamplerSettings, "__post_init__", lambda self: check(self) or object.__setattr__(self, "engine", "stanli")
    )
    yield
    pyplot.close("all")


def rests_on_draws(code, sampled):
    samples = re.search(r"stanglm\.(fit|load)\(|stanglm (fit|run|setup|compare|predict|table) |\.eb\(", code)
    return bool(samples or sampled & set(re.findall(r"\w+", code)))


def names_that_rest_on_draws(code, sampled):
    for names, value in re.findall(r"^([\w, ]+) = (.*)", code, re.MULTILINE):
        assigned = set(re.findall(r"\w+", names))
        sampled = sampled | assigned if rests_on_draws(value, sampled) else sampled - assigned
    return sampled


def assert_same_numbers(shown, fresh):
    """To within one in the last digit shown."""
    for old, new in zip(*(re.findall(r"-?\d+\.?\d*", text) for text in (shown, fresh)), strict=True):
        assert float(new) == pytest.approx(float(old), abs=1.01 * 10.0 ** -len(old.partition(".")[2]) * ("." in old))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_manual_runs_and_shows_its_output(page, tmp_path):
    """Draws differ between engines and processors, so output that rests on them is compared by its words alone."""
    shown, fresh = (
        BLOCK.findall(text) for text in (page.read_text(encoding="utf-8"), with_fresh_output(page, tmp_path))
    )
    sampled, code = set(), ""
    for (language, old), (_, new) in zip(shown, fresh, strict=True):
        if language != "text":
            code, sampled = old, names_that_rest_on_draws(old, sampled)
        elif not rests_on_draws(code, sampled):
            assert_same_numbers(old, new)
        old_words, new_words = (Counter(re.findall(r"[A-Za-z_]{2,}", text)) for text in (old, new))
        assert old.strip()
        assert set(old_words - new_words) <= {"CmdStan", "native", "divergence", "divergences"}
    for figure in re.findall(r"figures/[\w-]+\.png", page.read_text(encoding="utf-8")):
        assert (ROOT / "examples" / figure).exists()


def test_the_reference_is_that_of_the_docstrings():
    assert REFERENCE.read_text(encoding="utf-8") == reference_page(), "Run: python -m tests.manual docs/reference.md"


def test_the_site_builds_with_every_page_searchable(tmp_path):
    """A strict build fails on a broken link or anchor, and on a page that the menu lacks."""
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == 0, done.stderr
    index = json.loads((tmp_path / "search/search_index.json").read_bytes())
    pages = {page.relative_to(ROOT).with_suffix(".html").as_posix().replace("README", "index") for page in PAGES}
    assert pages <= {entry["location"] for entry in index["docs"]}
    assert (tmp_path / "examples/figures/regions.png").exists()
    assert "<td><code>(1 | a/b)</code>" in (tmp_path / "docs/formulas.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "module", [base_fit, bayes_fit, comparing, data, ml_fit, planning, plotting, predicting, saving]
)
def test_docstring_examples(module, sleep_fb, sleep_ml, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {
        "stanglm": stanglm,
        "pathlib": pathlib,
        "fb": sleep_fb,
        "ml": sleep_ml,
        "sleepstudy": dataset("sleepstudy"),
    }
    failed, attempted = doctest.testmod(module, globs=names)
    assert attempted
    assert not failed


def test_every_public_function_has_an_example():
    public = [getattr(stanglm, name) for name in stanglm.__all__]
    methods = [
        method
        for kind in (stanglm.BayesFit, stanglm.MLFit, plotting.Plots)
        for name, method in inspect.getmembers(kind)
        if not name.startswith("_")
    ]
    assert [f.__name__ for f in filter(inspect.isfunction, public + methods) if ">>>" not in (f.__doc__ or "")] == []
