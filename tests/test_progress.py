import io
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import stanli

from stanglm.cli import main
from stanglm.notices import long_wait, progress_bar, showing_bars
from stanglm.parallel import thread_map
from tests.support import SLEEP, SLEEP_CSV, dataset, quick_fit

DEADLINE = 120


class Log(io.StringIO):
    def __init__(self):
        super().__init__()
        self.is_written = threading.Event()

    def write(self, text):
        if text:
            self.is_written.set()
        return super().write(text)


class Terminal(Log):
    def isatty(self):
        return True


class Notebook(Log):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def no_delay(monkeypatch):
    monkeypatch.setattr("stanglm.notices._QUIET_SECONDS", 0.001)


@pytest.mark.parametrize(("kind", "choice"), [(Terminal, None), (Notebook, None), (Log, True)])
def test_work_that_reports_no_steps_shows_a_clock(kind, choice, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := kind())
    with showing_bars(choice), progress_bar("Compiling"):
        assert stream.is_written.wait(DEADLINE)
    assert re.search(r"Compiling: \d\d:\d\d", stream.getvalue())


def test_a_long_wait_on_a_terminal_adds_no_lines_to_its_bar(monkeypatch):
    monkeypatch.setattr("stanglm.notices._SECONDS_BETWEEN_LINES", 0.001)
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    with long_wait("Compiling"):
        assert stream.is_written.wait(DEADLINE)
    assert "Compiling: " in stream.getvalue()
    assert "Still" not in stream.getvalue()


def test_quick_work_shows_nothing(monkeypatch):
    monkeypatch.setattr("stanglm.notices._QUIET_SECONDS", DEADLINE)
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    with progress_bar("Fitting", 3) as advance:
        advance(3)
    assert not stream.getvalue()


@pytest.mark.parametrize(("kind", "progress"), [(Log, True), (Terminal, False)])
def test_a_fit_draws_no_bar_in_a_log_or_when_asked_not_to(kind, progress, no_delay, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := kind())
    quick_fit(SLEEP, dataset("sleepstudy"), progress=progress)
    assert not stream.getvalue()


def test_the_command_line_can_ask_for_a_bar_in_a_log(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := Log())
    sample = stanli.Model.sample

    def sample_once_shown(model, **options):
        assert stream.is_written.wait(DEADLINE)
        return sample(model, **options)

    monkeypatch.setattr(stanli.Model, "sample", sample_once_shown)
    assert main(["fit", str(SLEEP_CSV), SLEEP, "--engine", "stanli", "--seed", "1", "--progress"]) == 0
    assert "Sampling" in stream.getvalue()


def test_stanli_fits_in_threads_leave_standard_output_alone(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(sys, "stdout", output := Log())
    sample, both_sampling, seen = stanli.Model.sample, threading.Barrier(2, timeout=DEADLINE), []

    def sample_together(model, **options):
        both_sampling.wait()
        seen.append(sys.stdout)
        return sample(model, **options)

    monkeypatch.setattr(stanli.Model, "sample", sample_together)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: quick_fit(SLEEP, dataset("sleepstudy"), progress=True), range(2))
    assert [*seen, sys.stdout] == [output] * 3
    assert not output.getvalue()
    assert first.draws().equals(second.draws())


def test_work_in_blocks_shows_its_bar(no_delay, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    assert thread_map(lambda k: stream.is_written.wait(DEADLINE) * k, range(3), progress="Summarising") == [0, 1, 2]
    assert "Summarising" in stream.getvalue()
