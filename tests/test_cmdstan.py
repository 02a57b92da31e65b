"""Each strategy through real CmdStan. Tests that share a build share a group, and so a worker."""

import json
import os
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stanglm
from stanglm import parallel
from stanglm.cli import main
from stanglm.engine import builds, toolchain
from stanglm.engine.engines import stanli_model
from stanglm.engine.handover import stan_model
from stanglm.engine.processes import Children
from stanglm.engine.setup import COMMON_SHAPES
from stanglm.model.families import find_family
from stanglm.programs.program import to_json
from stanglm.programs.rows import RowShape
from stanglm.programs.tuned import tuned_code
from tests.support import SLEEP, SLEEP_CSV, assert_same_posterior, dataset, program_for, quick_fit, simulated
from tests.waiting import DEADLINE, started, wait_until

DATA = simulated()
ONE_GAUSSIAN_LEVEL = pytest.mark.xdist_group("one Gaussian level")
PLAIN, PLAIN_FORMULA = pytest.mark.xdist_group("plain"), "y ~ x + (w | a)"


@pytest.mark.parametrize(
    ("formula", "strategy"),
    [
        ("y ~ x + (x + w | a) + (1 | b) + (w | c)", "marginal"),
        ("yes ~ x + offset(shift) + (x + w | a) + (1 | b) + (w | c)", "transport"),
        ("yes ~ x + (1 | pair) + (w | b)", "quadrature"),
        pytest.param(PLAIN_FORMULA, "plain", marks=PLAIN),
    ],
)
def test_cmdstan_agrees_with_stanli(formula, strategy, tmp_path):
    fit = stanglm.fit(formula, DATA, strategy=strategy, seed=3)
    assert fit.converged
    assert_same_posterior(fit, quick_fit(formula, DATA))
    # stanc's optimiser rewrites the program, so the built density and gradient are checked too.
    program = program_for(formula, DATA, strategy)
    interpreted, executable = (
        stanli_model(program.code, program.data),
        builds.executable(toolchain.find_toolchain(), program.code),
    )
    points = np.random.default_rng(0).normal(0, 0.5, size=(3, interpreted.n_unconstrained))
    (tmp_path / "data.json").write_bytes(to_json(program.data))
    (tmp_path / "points.json").write_text(json.dumps({"params_r": points.tolist()}))
    arguments = "log_prob unconstrained_params=points.json data file=data.json output file=out.csv sig_figs=16"
    subprocess.run([executable, *arguments.split()], cwd=tmp_path, check=True, capture_output=True, timeout=DEADLINE)
    built = pd.read_csv(tmp_path / "out.csv", comment="#").to_numpy()
    values, gradients = zip(*map(interpreted.log_prob_grad, points))
    assert np.ptp(built[:, 0] - values) < 1e-7
    np.testing.assert_allclose(built[:, 1:], gradients, rtol=1e-7, atol=1e-7)


@PLAIN
def test_cmdstanpy_runs_the_built_program(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    fit = quick_fit(PLAIN_FORMULA, DATA)
    model = stan_model(fit.stan_code())
    assert model.code() == fit.stan_code()
    assert Path(model.exe_file).read_bytes() == builds.executable(toolchain.find_toolchain(), model.code()).read_bytes()
    run = model.sample(data=fit.stan_data(), chains=2, seed=1, output_dir=tmp_path, timeout=DEADLINE)
    theirs, ours = run.summary().loc["sigma"], fit.tidy().set_index("term").loc["sd__Observation"]
    assert abs(theirs["Mean"] - ours.estimate) < 4.5 * np.hypot(theirs["MCSE"], ours.mcse)


@ONE_GAUSSIAN_LEVEL
def test_the_same_shape_compiles_nothing(monkeypatch):
    first = stanglm.fit(SLEEP, dataset("sleepstudy"), seed=1)
    monkeypatch.setattr(builds, "_make", lambda *_: pytest.fail("compiled again"))
    priors = {"b": "student_t(3, 0, 5)", "sd": "cauchy(0, 5)", "cor": "lkj(2)", "sigma": "flat"}
    second = stanglm.fit("y ~ f * x + offset(shift) + (x + w | a)", DATA, priors=priors, seed=1)
    assert second.converged
    assert second.stan_code("ran") == first.stan_code("ran")
    assert_same_posterior(stanglm.fit("y ~ 0 + (1 | a)", DATA, seed=1), quick_fit("y ~ 0 + (1 | a)", DATA, seed=2))


@ONE_GAUSSIAN_LEVEL
@pytest.mark.parametrize("engine", ["cmdstan", "stanli"])
def test_the_recorded_seed_gives_the_same_draws_on_any_cores(engine):
    fit = stanglm.fit(SLEEP, dataset("sleepstudy"), cores=1, engine=engine)
    assert f"seed {fit.seed}," in repr(fit)
    again = stanglm.fit(SLEEP, dataset("sleepstudy"), cores=3, seed=fit.seed, engine=engine)
    assert fit.draws(pattern="").equals(again.draws(pattern=""))
    assert not fit.draws().equals(fit.update(seed=fit.seed + 1).draws())


@ONE_GAUSSIAN_LEVEL
def test_draws_do_not_depend_on_the_scratch_folder_or_the_allocators_settings(tmp_path, monkeypatch):
    monkeypatch.setattr("stanglm.programs.tuned.TunedProgram.digits", 17)
    draws = []
    for length in (1, 20, 50, 70):
        (folder := tmp_path / ("x" * length)).mkdir()
        monkeypatch.setattr("tempfile.tempdir", str(folder))
        monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", str(length**3))
        draws.append(stanglm.fit("normexam ~ standLRT + (standLRT | school)", dataset("Exam"), seed=1).draws())
    assert all(other.equals(draws[0]) for other in draws)


def chains_under(folder):
    """The running processes that work in this folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append(int(process.name))
        except OSError:
            continue
    return found


@ONE_GAUSSIAN_LEVEL
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("victim", "sent", "status", "message"),
    [
        ("python", signal.SIGINT, 130, "Interrupted"),
        ("python", signal.SIGTERM, 130, "Interrupted"),
        ("chain", signal.SIGKILL, 1, "was killed"),
    ],
)
def test_a_stopped_run_leaves_no_process_and_keeps_earlier_results(victim, sent, status, message, tmp_path):
    scratch = tmp_path / "scratch é"
    scratch.mkdir()
    arguments = ["fit", str(SLEEP_CSV), SLEEP, "--out", str(tmp_path / "out")]
    assert main([*arguments, "--method", "ml"]) == 0
    before = {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    environment = os.environ | {"TMPDIR": str(scratch)}
    options = {"env": environment, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores SIGINT, and so would the child.
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    # Chains this long cannot end before the signal comes.
    with started([*arguments, "--warmup", "10000000"], preexec_fn=heed_interrupts, **options) as process:
        chains = wait_until(partial(chains_under, scratch), process)
        os.kill(process.pid if victim == "python" else chains[0], sent)
        errors = process.communicate(timeout=DEADLINE)[1]
    assert process.returncode == status
    assert message in errors
    assert "Traceback" not in errors
    assert not chains_under(scratch)
    assert not list(scratch.iterdir())
    assert {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()} == before


@ONE_GAUSSIAN_LEVEL
@pytest.mark.skipif(sys.platform == "win32", reason="signals one thread")
def test_a_signal_that_lands_on_a_chains_thread_stops_the_run(monkeypatch):
    command = ["fit", str(SLEEP_CSV), SLEEP, "--seed", "1"]
    assert main(command) == 0  # builds the program, so the signal comes from a chain
    run, wait, completed = Children.run, parallel.wait, []
    is_waiting = threading.Event()

    def announced_wait(*arguments, **options):
        is_waiting.set()
        return wait(*arguments, **options)

    def run_after_a_signal(*arguments):
        assert is_waiting.wait(DEADLINE)
        signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        completed.append(run(*arguments))

    monkeypatch.setattr(parallel, "wait", announced_wait)
    monkeypatch.setattr(Children, "run", run_after_a_signal)
    assert main([*command, "--chains", "1", "--thin", "5000"]) == 130
    assert not completed


@pytest.mark.parametrize(
    ("strategy", "family", "depths"),
    [
        *COMMON_SHAPES,
        ("transport", "gaussian", (3, 2)),
        *(("transport", name, (1, 1)) for name in ("negative_binomial", "ordinal", "beta")),
    ],
)
def test_tuned_programs_keep_their_fast_memory_layout(strategy, family, depths, tmp_path):
    (tmp_path / "model.stan").write_text(
        tuned_code(
            strategy,
            RowShape(
                chosen := find_family(family),
                chosen.is_least_squares,
                not chosen.is_least_squares and bool(chosen.own or chosen.support.has_categories),
            ),
            depths,
        )
    )
    command = [
        toolchain.find_toolchain().cmdstan / "bin/stanc",
        "--O1",
        "--debug-mem-patterns",
        tmp_path / "model.stan",
    ]
    report = subprocess.run(command, capture_output=True, text=True, check=True, timeout=DEADLINE).stdout
    assert ": SoA" in report
    assert ": AoS" not in report
