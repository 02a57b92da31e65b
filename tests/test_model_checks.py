import io

import numpy as np
import pandas as pd
import pytest

import stanglm
from stanglm.cli import main
from tests.support import dataset, reference, simulated

DATA = simulated().assign(high=lambda d: (d.y > d.y.median()).astype(int))


def failed(fit):
    return set(fit.check().query("not ok").check)


def test_owls_fail_under_poisson():
    case = reference("families")["cases"]["owls_negative_binomial"]
    assert {"dispersion", "zeros"} <= failed(stanglm.fit_ml(case["formula"], dataset("Owls"), "poisson"))


def test_each_kind_of_misfit_is_named():
    data = simulated(1200)
    assert "curvature" in failed(stanglm.fit_ml("I(y + 2 * x^2) ~ x + (1 | a)", data))
    assert {"skew", "spread"} <= failed(stanglm.fit_ml("exp(y / 15) ~ x + (1 | a)", data))
    assert "normal (Intercept)[a]" in failed(stanglm.fit_ml("I(y + 200 * (a == 3)) ~ x + (1 | a)", data))


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("high", "bernoulli"), ("n", "poisson")])
def test_data_from_the_model_seldom_raise_an_alarm(response, family):
    fit = stanglm.fit_ml(f"{response} ~ x + (1 | a)", DATA, family, nagq=1)
    assert sum(bool(failed(fit.update(data=fit.simulate(seed)))) for seed in range(60)) <= 3


def test_influence_is_a_refit_without_the_group(sleep_ml):
    table = sleep_ml.influence(workers=1)
    without = sleep_ml.update(subset=f"Subject != {table.index[0]}").fixef().estimate
    np.testing.assert_allclose(
        table.iloc[0, 1:], (sleep_ml.fixef().estimate - without) / sleep_ml.fixef().std_error, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("command", "question"),
    [
        ("anova --type 2", lambda fit: fit.anova(2)),
        ("means f --at x=1,2 --by x", lambda fit: fit.marginal_means("f", "x", {"x": [1, 2]})),
        (
            "means f --contrast reference --adjust holm",
            lambda fit: fit.contrast("f", method="reference", adjust="holm"),
        ),
        ("check --seed 2", lambda fit: fit.check(2)),
    ],
)
def test_the_command_line_gives_the_same_answers(command, question, tmp_path, capsys):
    (fit := stanglm.fit_ml("y ~ x * f + (1 | a)", DATA)).save(path := tmp_path / "fit.nc")
    name, *options = command.split()
    assert main([name, str(path), *options]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out)).select_dtypes("number")
    np.testing.assert_allclose(found, question(fit).select_dtypes("number"), rtol=1e-6)
