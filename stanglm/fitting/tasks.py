"""A fit that is checked and ready to run, here or on another machine."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stanglm.arrays import Array, column_units
from stanglm.bayes.sampling import check_feasible, sample
from stanglm.engine.engines import engine_version
from stanglm.errors import StanglmError
from stanglm.fitting.results import BayesResult, MLResult, Result
from stanglm.mle.search import MLSettings, check_settings
from stanglm.model.aliasing import KeepsAliased
from stanglm.model.distributions import parse_distribution
from stanglm.model.intake import checked_model
from stanglm.model.matrices import INTERCEPT
from stanglm.model.model import Model
from stanglm.model.priors import Priors, resolve_priors
from stanglm.model.spec import Spec
from stanglm.programs.settings import SamplerSettings


def _identified_by(priors: Mapping[str, str] | None) -> KeepsAliased:
    """Which aliased columns these priors can tell apart. The default ones are proper."""
    given = priors if isinstance(priors, Mapping) else {}
    slopes = [text for key, text in given.items() if str(key).partition(":")[0] == "b" and key != f"b:{INTERCEPT}"]
    if any(parse_distribution(text).name == "flat" for text in slopes):
        return False
    return "numeric" if "b" in given else True


@dataclass(frozen=True, eq=False)
class Task:
    model: Model
    settings: SamplerSettings | MLSettings
    priors: Priors | None = None

    @classmethod
    def checked(
        cls,
        spec: Spec,
        table: pd.DataFrame,
        settings: SamplerSettings | MLSettings,
        priors: Mapping[str, str] | None = None,
    ) -> Task:
        """Raises for wrong input, before any fitting or compiling."""
        if isinstance(settings, MLSettings):
            check_settings(model := checked_model(spec, table), settings)
            return cls(model, settings)
        model = checked_model(spec, table, _identified_by(priors))
        resolved = resolve_priors(model, priors)
        check_feasible(model, resolved, settings)
        return cls(model, settings, resolved)

    @classmethod
    def of(cls, result: Result) -> Task:
        if isinstance(result, BayesResult):
            return cls(result.model, replace(result.settings, progress=False), result.priors)
        return cls(result.model, result.settings)

    def run(self, cores: int | None = None) -> Result:
        if isinstance(self.settings, MLSettings):
            return MLResult.fitted(self.model, self.settings)
        assert self.priors is not None
        settings = replace(self.settings, cores=cores or self.settings.cores)
        return BayesResult(self.model, self.priors, self.settings, sample(self.model, self.priors, settings))

    def engine_version(self) -> str | None:
        """Of the engine that would run it on this machine."""
        if isinstance(self.settings, MLSettings) or self.settings.draws_directly:
            return None
        return engine_version(self.settings.engine)

    def on_rows(self, rows: Array) -> Task:
        """The same columns and priors, for fewer rows."""
        model = self.model.subset(rows)
        scaled = (model.X - model.centre) / column_units(model.X, model.counts)
        if isinstance(self.settings, MLSettings) and np.linalg.matrix_rank(scaled) < model.X.shape[1]:
            raise StanglmError(
                "Without one of the folds, some coefficient has no data. Use more folds, or a Bayesian fit."
            )
        return replace(self, model=model)
