"""Simulated data for every family, and a model for each thing that can be added to one."""

import numpy as np
import pytest
from scipy import special

from tests.support import simulated


def responses():
    data, random = simulated(), np.random.default_rng(5)
    eta, rows = (data.y - 50) / 20, len(data)
    chance = special.expit(eta)
    return data.assign(
        spread=random.poisson(random.gamma(3, np.exp(eta / 2 + 1) / 3)),
        amount=random.gamma(5, np.exp(eta / 2) / 5),
        heavy=data.y + 5 * random.standard_t(2, rows),
        share=random.beta(12 * chance, 12 * (1 - chance)).clip(1e-4, 1 - 1e-4),
        many=data.n * 4,
        hits=random.binomial(data.n * 4, random.beta(5 * chance, 5 * (1 - chance))),
        rating=np.digitize(eta + random.logistic(size=rows) / 2, [-1, -0.2, 0.3, 1.2]) + 1,
        kept=random.random(rows) > special.expit(data.w - 1),
        error=random.uniform(8, 16, rows),
        time=np.arange(rows) // 24 * 3 // 2,
    )


DATA = responses()
#: By name: the response, what follows the usual terms, and the options.
MODELS = {
    "negative_binomial": ("spread", "", {"family": "negative_binomial"}),
    "gamma": ("amount", "", {"family": "gamma"}),
    "lognormal": ("amount", "", {"family": "lognormal"}),
    "student_t": ("heavy", "", {"family": "student_t"}),
    "beta": ("share", "", {"family": "beta"}),
    "beta_binomial": ("hits | trials(many)", "", {"family": "beta_binomial"}),
    **{
        f"ordinal {link}": ("rating", "", {"family": "ordinal", "link": link})
        for link in ("logit", "probit", "cloglog")
    },
    "inflated poisson": ("I(spread * kept)", "", {"family": "poisson", "zero_inflation": "~ w"}),
    "inflated binomial": ("I(hits * kept) | trials(many)", "", {"zero_inflation": "~ 1"}),
    "inflated negative_binomial": ("I(spread * kept)", "", {"family": "negative_binomial", "zero_inflation": "~ w"}),
    "hurdle poisson": ("I(spread * kept)", "", {"family": "poisson", "hurdle": "~ w"}),
    "hurdle negative_binomial": ("I(spread * kept)", "", {"family": "negative_binomial", "hurdle": "~ 1"}),
    "hurdle gamma": ("I(amount * kept)", "", {"family": "gamma", "hurdle": "~ w", "dispersion": "~ f"}),
    "hurdle lognormal": ("I(amount * kept)", "", {"family": "lognormal", "hurdle": "~ w"}),
    "dispersion gaussian": ("y", "", {"dispersion": "~ f + w"}),
    "dispersion negative_binomial": ("spread", "", {"family": "negative_binomial", "dispersion": "~ w"}),
    "dispersion student_t": ("heavy | precision(n)", "", {"family": "student_t", "dispersion": "~ w"}),
    "weights gaussian": ("y | weights(n)", "", {}),
    "weights bernoulli": ("yes | weights(n)", "", {}),
    "weights ordinal": ("rating | weights(n)", "", {"family": "ordinal"}),
    "precision": ("y | precision(n)", "", {}),
    "se": ("y | se(error)", "", {}),
    "ar": ("y", " + ar(time, a)", {}),
    "ar lognormal": ("amount | precision(n)", " + ar(time, a)", {"family": "lognormal", "dispersion": "~ w"}),
}
every_model = pytest.mark.parametrize("name", MODELS)


def model_named(name, terms="x + (1 | a)"):
    response, more, options = MODELS[name]
    return f"{response} ~ {terms}{more}", options
