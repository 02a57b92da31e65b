"""Maximum-likelihood fits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from stanglm.api.arguments import refuse_unknown_arguments
from stanglm.api.base_fit import Fit
from stanglm.api.caching import run_cached
from stanglm.api.data import load_table
from stanglm.files import StrPath
from stanglm.fitting.results import MLResult
from stanglm.fitting.tasks import Task
from stanglm.mle.search import MLSettings
from stanglm.model.spec import Spec
from stanglm.programs.settings import SamplerSettings, default_engine
from stanglm.report.facts import warn_if_unsound
from stanglm.summaries.anova import anova
from stanglm.summaries.empirical_bayes import conditional_density, eb_table


class MLFit(Fit[MLResult]):
    """What `fit_ml` returns."""

    def _fitter(self) -> Callable[..., Any]:
        return fit_ml

    @property
    def loglik(self) -> float:
        """With all its constants. Restricted under REML, and NaN under PQL."""
        return self._result.estimate.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion. Lower is better."""
        return self._result.aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with the rows for its sample size."""
        return self._result.bic

    @property
    def method(self) -> str:
        """ML, REML, Laplace, quadrature or PQL."""
        return self._result.estimate.method

    @property
    def nodes(self) -> dict[str, int]:
        """Quadrature nodes per column, by grouping factor."""
        return {g.name: count for g, count in zip(self._result.model.groups, self._result.estimate.nodes)}

    @property
    def singular(self) -> bool:
        """Whether an SD is zero, or some effects are perfectly correlated."""
        return bool(self._result.estimate.singular)

    @property
    def separated(self) -> tuple[str, ...]:
        """The coefficients that have no finite estimate."""
        return self._result.estimate.separated

    def anova(self, type: int = 3, df: str = "satterthwaite") -> pd.DataFrame:
        """An F test of each fixed term, whatever its coding. `df` may also be "kenward-roger".

        Type 3 averages over the levels of the factors that a term interacts with, and holds such numbers at zero.
        Type 2 leaves those interactions out.

        >>> ml.anova()[["statistic", "df_residual"]].round(2).to_numpy().tolist()
        [[45.85, 17.0]]
        """
        return anova(self._result, type, df)

    def eb(self, seed: int = 0, engine: str | None = None) -> pd.DataFrame:
        """Empirical Bayes modes with their curvature SEs, and means with their SDs.

        The means come from quadrature. Where that is not possible, as for crossed factors, Stan samples them.

        >>> list(ml.eb())
        ['group', 'level', 'term', 'n', 'eb_mode', 'eb_mode_se', 'eb_mean', 'eb_sd']
        """
        return eb_table(self._result, SamplerSettings(seed, engine=default_engine() if engine is None else engine))

    def conditional_density(self, level: object, group: str | None = None, term: str | None = None) -> pd.DataFrame:
        """One group effect's density given the data, with the other parameters at their estimates.

        >>> density = ml.conditional_density(308, term="Days")
        >>> print(density.loc[density["density"].idxmax(), "value"].round(1))
        9.2
        """
        return conditional_density(self._result, level, group, term)


def fit_ml(
    formula: str,
    data: Any,
    family: str | None = None,
    link: str | None = None,
    nagq: int | str = "auto",
    reml: bool = True,
    *,
    method: str = "ml",
    success: object = None,
    factors: Sequence[str] = (),
    reference: Mapping[str, object] | None = None,
    coding: str | Mapping[str, Any] | None = None,
    subset: str | None = None,
    dispersion: str | None = None,
    zero_inflation: str | None = None,
    hurdle: str | None = None,
    cache: StrPath | bool | None = None,
    **unknown: object,
) -> MLFit:
    """Fits a multilevel model by maximum likelihood. It needs no Stan.

    Gaussian models use REML unless `reml` is False. Others use adaptive quadrature, with nodes added until the result
    stops moving. Of crossed factors, all but at most one get Laplace's approximation.
    `nagq` fixes the nodes, and 1 is Laplace.
    `method="pql"` is penalised quasi-likelihood. The other arguments are those of `fit`.

    >>> ml = stanglm.fit_ml("Reaction ~ Days + (Days | Subject)", sleepstudy)
    >>> round(ml.loglik, 2)
    -871.81
    """
    refuse_unknown_arguments(fit_ml, unknown)
    spec = Spec.among(locals())
    settings, table = MLSettings(nagq, reml, method), load_table(data, spec)
    result, about = run_cached(Task.checked(spec, table, settings), cache)
    assert isinstance(result, MLResult)
    warn_if_unsound(result)
    return MLFit(result, about, table, vars(settings) | {"cache": cache})
