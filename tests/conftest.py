import os

import pytest
from hypothesis import settings

import stanglm
from tests.support import SLEEP, dataset

os.environ.pop("STANGLM_ENGINE", None)  # or the tests of CmdStan could pass without it
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def sleep_fb():
    return stanglm.fit(SLEEP, dataset("sleepstudy"), seed=1, engine="stanli", progress=False)


@pytest.fixture(scope="session")
def sleep_ml():
    return stanglm.fit_ml(SLEEP, dataset("sleepstudy"))
