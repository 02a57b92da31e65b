"""The family that docs/architecture.md adds, from outside the package."""

import numpy as np
import pytest
from scipy import special, stats

import stanglm
from stanglm.model.families import FAMILIES
from tests.family_cases import DATA
from tests.manual import BLOCK
from tests.support import ROOT, assert_same_posterior, quick_fit


@pytest.fixture(autouse=True)
def inverse_gaussian():
    before = list(FAMILIES)
    exec(dict(BLOCK.findall((ROOT / "docs/architecture.md").read_text()))["python"], {})
    yield
    FAMILIES[:] = before


def test_its_fit_is_the_maximum_of_the_direct_integral():
    def loglik(intercept, slope, sd, shape):
        u = np.linspace(-7, 7, 561)
        mean = np.exp(intercept + slope * DATA.x.to_numpy()[:, None] + sd * u)
        rows = stats.invgauss.logpdf(DATA.amount.to_numpy()[:, None], mean / shape, scale=shape)
        joint = rows.reshape(10, 24, -1).sum(axis=0) + stats.norm.logpdf(u)
        return (special.logsumexp(joint, axis=1) + np.log(u[1] - u[0])).sum()

    fit = stanglm.fit_ml("amount ~ x + (1 | a)", DATA, "inverse_gaussian")
    estimates, errors = fit.tidy()[["estimate", "std_error"]].to_numpy().T
    assert fit.loglik == pytest.approx(loglik(*estimates), abs=0.005)
    for step in np.diag(errors) / 20:
        assert loglik(*estimates + step) < loglik(*estimates) > loglik(*estimates - step)


def test_it_is_sampled_with_a_hurdle():
    fit = quick_fit("I(amount * kept) ~ x + (1 | c)", DATA[:80], family="inverse_gaussian", hurdle="~ 1")
    assert fit.strategy == "transport"
    assert_same_posterior(fit, fit.update(strategy="plain", seed=2, warmup=500))
    assert np.isfinite(fit.loo(refit=False).elpd)
