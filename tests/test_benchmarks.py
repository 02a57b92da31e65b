"""Each benchmark's script runs on its smallest case, without the peers. Nothing here judges a time."""

import re
import sys

import pytest

from benchmarks import families, features, likelihood, questions, sampling, scale, suite


@pytest.mark.xdist_group("one Gaussian level")
@pytest.mark.parametrize(
    ("script", "arguments", "label"),
    [
        (sampling, "--models sleepstudy --against --seeds 1", "sleepstudy | marginal"),
        (scale, "--cases gaussian-100k", "gaussian-100k | marginal"),
        (likelihood, "--cases cbpp_agq", "cbpp_agq | 9"),
        (features, "--cases sleepstudy", "stanglm predict"),
        (questions, "--parts r --cases cbpp --steps bootstrap --runs 20", "cbpp | bootstrap"),
        (families, "--cases wine_laplace", "wine_laplace"),
    ],
)
def test_a_benchmark_prints_its_table(script, arguments, label, monkeypatch, capsys):
    monkeypatch.setitem(suite.INTERPRETERS, "r", ["true"])
    monkeypatch.setattr(sys, "argv", ["benchmark", *arguments.split()])
    script.main()
    assert re.search(rf"^\| {re.escape(label)} \| \d", capsys.readouterr().out, re.MULTILINE)
