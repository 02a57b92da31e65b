"""Opening a saved fit."""

from pathlib import Path

from stanglm.api.bayes_fit import BayesFit
from stanglm.api.ml_fit import MLFit
from stanglm.files import StrPath
from stanglm.fitting.results import BayesResult
from stanglm.storage.netcdf import load_result


def load(path: StrPath) -> BayesFit | MLFit:
    """Opens a fit that `save` wrote, or the one in a folder of results. It needs neither the data nor Stan.

    >>> ml.save("sleep.nc")
    >>> stanglm.load("sleep.nc").loglik == ml.loglik
    True
    """
    result, about = load_result(Path(path, "fit.nc") if Path(path).expanduser().is_dir() else path)
    model = result.model
    if isinstance(result, BayesResult):
        arguments = result.settings.affecting_draws() | {"priors": result.priors.given}
        return BayesFit(result, about, model.frame, arguments)
    return MLFit(result, about, model.frame, vars(result.settings))
