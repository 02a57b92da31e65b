"""What both kinds of fit offer."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from stanglm.api.answers import Answers
from stanglm.api.arguments import refuse_unknown_arguments
from stanglm.api.data import load_table
from stanglm.api.outputs import report_page
from stanglm.api.planning import response_column
from stanglm.api.predicting import Predictions
from stanglm.errors import StanglmError
from stanglm.executors import Workers
from stanglm.files import StrPath, write_whole
from stanglm.fitting.intervals import ESTIMATE_COLUMNS, Interval
from stanglm.fitting.results import BayesResult, MLResult
from stanglm.model.intake import checked_model
from stanglm.model.labels import MAIN_EFFECTS
from stanglm.model.priors import that_apply
from stanglm.model.spec import Spec
from stanglm.model.updating import updated_formula
from stanglm.report.text import Summary, describe, describe_html
from stanglm.storage.netcdf import save_result
from stanglm.summaries import variance
from stanglm.summaries.likelihood_intervals import KINDS, with_intervals
from stanglm.summaries.median_odds_ratio import median_odds_ratios
from stanglm.summaries.posterior import named_draws
from stanglm.summaries.tidy import effects_matrix, exponentiated, group_coefficients, tidy
from stanglm.validation.checks import Checks
from stanglm.validation.influence import influence

if TYPE_CHECKING:
    from stanglm.api.plotting import Plots

_INSTEAD = {
    "fitted": "Use predict().",
    "confint": "tidy() has the intervals.",
    "emmeans": "Use marginal_means() and contrast().",
    "VarCorr": "Use varcorr().",
    "logLik": "ML fits have loglik.",
    "loo": "It is for Bayesian fits. ML fits have aic and kfold().",
    "draws": "It is for Bayesian fits. ML fits have parameters() and tidy().",
    "anova": "It is for ML fits. Bayesian fits have contrast(), and stanglm.compare() compares them.",
}
_BY_LEVEL = ["group", "level", "term", *ESTIMATE_COLUMNS]


class Fit[Kind: (BayesResult, MLResult)](Predictions):
    """Intervals hold `level` of the probability, and are "central" or, for Bayesian fits, "hpd"."""

    def __init__(self, result: Kind, record: dict[str, Any], table: pd.DataFrame, arguments: Mapping[str, Any]) -> None:
        self._result: Kind = result
        self._record, self._table, self._arguments = record, table, arguments

    def _fitter(self) -> Callable[..., Self]:
        raise NotImplementedError

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> Any:
            if name in _INSTEAD:
                raise AttributeError(f"This fit has no {name}. {_INSTEAD[name]}")
            return super().__getattribute__(name)

    def __repr__(self) -> str:
        return describe(self._result, Interval(), is_full=False).text

    def _repr_html_(self) -> str:
        return describe_html(self._result)

    @property
    def formula(self) -> str:
        """As it was given."""
        return self._result.model.formula.text

    @property
    def family(self) -> str:
        """Its name, whether it was given or followed from the response."""
        return self._result.model.family.name

    @property
    def link(self) -> str:
        """Its name."""
        return self._result.model.family.link.name

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._result.model.nobs

    @property
    def converged(self) -> bool:
        """Whether the fit passed its checks. If not, printing it says why."""
        return self._result.is_sound

    def summary(
        self, effects: Sequence[str] | str = MAIN_EFFECTS, level: float = 0.95, interval: str = "central"
    ) -> Summary:
        """The printed fit, with every column of `tidy`.

        >>> ml.summary().table.shape
        (6, 11)
        """
        return describe(self._result, Interval(level, interval), is_full=True, effects=effects)

    def tidy(
        self,
        effects: Sequence[str] | str = MAIN_EFFECTS,
        level: float = 0.95,
        interval: str = "central",
        exponentiate: bool = False,
        *,
        runs: int = 500,
        seed: int = 0,
        workers: int | None = None,
        scheduler: str | None = None,
        executor: Executor | None = None,
    ) -> pd.DataFrame:
        """One row for each parameter among `effects`: "fixed", "ran_pars" (SDs and correlations), "ran_vals" (group
        effects), "family" (its own parameters), "threshold", "dispersion", "zero_inflation" and "hurdle".

        `exponentiate` turns fixed and group effects into odds, hazard or rate ratios. For ML fits, `interval` may be
        "profile", or "bootstrap", which refits `runs` simulated data sets on the workers that `kfold` takes.

        >>> ml.tidy("ran_pars")["term"].tolist()
        ['sd__(Intercept)', 'sd__Days', 'cor__(Intercept).Days', 'sd__Observation']
        """
        if interval in KINDS:
            table = with_intervals(
                self._result, effects, level, interval, runs, seed, Workers(workers, scheduler, executor)
            )
        else:
            table = tidy(self._result, effects, Interval(level, interval))
        return exponentiated(table, self._result.model) if exponentiate else table

    def _estimates(self, effect: str, level: float, interval: str) -> pd.DataFrame:
        if interval in KINDS:
            return self.tidy(effect, level, interval)
        return tidy(self._result, effect, Interval(level, interval), with_details=False)

    def fixef(self, level: float = 0.95, interval: str = "central") -> pd.DataFrame:
        """The fixed coefficients, indexed by term.

        >>> print(ml.fixef().loc["Days", "estimate"].round(2))
        10.47
        """
        return self._estimates("fixed", level, interval).set_index("term")[ESTIMATE_COLUMNS]

    def parameters(self) -> dict[str, float]:
        """The estimates by name, as `stanglm.simulate` and `stanglm.power` take them.

        >>> round(ml.parameters()["sd__Days[Subject]"], 2)
        5.92
        """
        point = named_draws(self._result.model, self._result.parameters.mean(), MAIN_EFFECTS)
        return {name: float(values[0]) for name, values in point.items()}

    def odds_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """`fixef` as odds ratios, for the logit link. They compare rows of the same group.

        >>> admissions = stanglm.fit_ml("cbind(admit, reject) ~ male", stanglm.load_dataset("UCBadmit"))
        >>> print(admissions.odds_ratios().loc["male", "estimate"].round(2))
        1.84
        """
        if self._result.model.family.ratio != "odds ratio":
            raise StanglmError(f"The {self.link} link gives no odds ratios. See tidy(exponentiate=True).")
        return self.tidy("fixed", level, exponentiate=True).set_index("term")[ESTIMATE_COLUMNS]

    def ranef(self, level: float = 0.95, interval: str = "central") -> pd.DataFrame:
        """The group effects: posterior means, or for ML fits the conditional modes.

        >>> ml.ranef().query("level == '308'")["estimate"].round(1).tolist()
        [2.3, 9.2]
        """
        return self._estimates("ran_vals", level, interval)[_BY_LEVEL]

    def coef(self, level: float = 0.95, interval: str = "central") -> pd.DataFrame:
        """Each group's effect plus the fixed coefficient, with their joint uncertainty.

        >>> ml.coef().query("level == '308'")["estimate"].round(1).tolist()
        [253.7, 19.7]
        """
        return group_coefficients(self._result, Interval(level, interval))[_BY_LEVEL]

    def varcorr(self, level: float = 0.95, interval: str = "central") -> pd.DataFrame:
        """The SDs and correlations of the group effects, and any residual SD.

        >>> ml.varcorr()["estimate"].round(2).tolist()
        [24.74, 5.92, 0.07, 25.59]
        """
        return self._estimates("ran_pars", level, interval)[["group", "term", *ESTIMATE_COLUMNS]]

    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the fixed coefficients.

        >>> print(ml.vcov().loc["Days", "Days"].round(2))
        2.39
        """
        names = list(self._result.model.fixed.names)
        return pd.DataFrame(self._result.vcov, index=names, columns=names)

    def icc(self) -> float:
        """The share of the unexplained variance that lies between groups. For Bayesian fits, its posterior mean.

        >>> round(ml.icc(), 3)
        0.722
        """
        return float(variance.shares(self._result.model, self._result.parameters)["icc"].mean())

    def median_odds_ratio(self, level: float = 0.95) -> pd.DataFrame:
        """By grouping factor: the median odds ratio between like rows of two groups, the higher over the lower.

        It comes from the SD of the intercepts. If slopes vary too, it holds where their predictors are zero.

        >>> herds = stanglm.fit_ml("incidence | trials(size) ~ (1 | herd)", stanglm.load_dataset("cbpp"))
        >>> print(herds.median_odds_ratio().loc["herd", "estimate"].round(1))
        2.2
        """
        return median_odds_ratios(self._result, Interval(level))

    def r2(self) -> pd.Series:
        """Nakagawa's marginal R2, of the fixed part, and conditional R2, of the fixed part and group effects.

        >>> ml.r2().round(3).to_dict()
        {'marginal': 0.279, 'conditional': 0.799}
        """
        shares = variance.shares(self._result.model, self._result.parameters)
        return pd.Series({name: shares[name].mean() for name in ("marginal", "conditional")}, name="r2")

    def model_matrix(self) -> pd.DataFrame:
        """X, the design matrix of the fixed part.

        >>> list(ml.model_matrix())
        ['(Intercept)', 'Days']
        """
        model = self._result.model
        return pd.DataFrame(model.X, index=model.frame.index, columns=list(model.fixed.names))

    def effects_matrix(self) -> pd.DataFrame:
        """Z, the sparse design matrix of the group effects, with a column for each row of `ranef`.

        >>> ml.effects_matrix().shape
        (180, 36)
        """
        return effects_matrix(self._result)

    def implied_correlation(self, level: object = None, group: str | None = None) -> pd.DataFrame:
        """The correlations that the group effects induce between one group's rows, on the link scale.

        >>> print(ml.implied_correlation(308).iloc[0, 1].round(2))
        0.48
        """
        return variance.implied_correlation(self._result, level, group)

    def check(self, seed: int = 0) -> pd.DataFrame:
        """Tests of the quantile residuals, the zeros and the normality of the group effects, each with a verdict.

        >>> ml.check().columns.tolist()
        ['check', 'statistic', 'p_value', 'ok', 'verdict']
        """
        return Answers(Checks(self._result, seed).table())

    def influence(
        self,
        group: str | None = None,
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        executor: Executor | None = None,
    ) -> pd.DataFrame:
        """From a refit without each group: Cook's distance, and how many SEs the group adds to each coefficient.

        >>> ml.influence(workers=1).columns.tolist()
        ['cooks_distance', '(Intercept)', 'Days']
        """
        return influence(self._result, group, Workers(workers, scheduler, executor))

    def simulate(self, seed: int | None = None) -> pd.DataFrame:
        """The data with a new response, drawn at the estimates with new group effects.

        A response that is an expression, such as log(y), gets a column of that name. Successes are counted.

        >>> ml.simulate(seed=1).shape
        (180, 3)
        """
        model = self._result.model
        response = response_column(model, self._result.parameters.mean(), seed)
        return self._table.assign(**{model.formula.response.label: response.array})

    @property
    def plot(self) -> Plots:
        """Plots, as in `fit.plot.caterpillar()`."""
        from stanglm.api.plotting import Plots

        return Plots(self._result, self._table)

    def report(self, path: StrPath) -> None:
        """Writes one HTML file that works offline: the verdict, model, priors, estimates, checks and versions.

        >>> fb.report("sleep.html")
        """
        write_whole(path, report_page(self._result, self._record))

    def save(self, path: StrPath) -> None:
        """Writes the fit, with the rows and columns that it used, to one NetCDF file. `stanglm.load` opens it.

        >>> fb.save("sleep.nc")
        """
        save_result(self._result, path, self._record)

    def update(self, formula: str | None = None, data: Any = None, **changes: Any) -> Self:
        """Fits again with some arguments changed. A dot in `formula` stands for that side of the old one.

        >>> ml.update(". ~ . + I(Days^2)", reml=False).formula
        'Reaction ~ Days + (Days | Subject) + I(Days^2)'
        """
        fitter = self._fitter()
        refuse_unknown_arguments(fitter, changes)
        text = self.formula if formula is None else updated_formula(self._result.model.formula, formula)
        arguments = {**self._result.model.spec.arguments, **self._arguments, **changes}
        data = self._table if data is None else data
        if isinstance(changes.get("priors"), Mapping):
            earlier = self._arguments["priors"]
            if earlier and (formula is not None or len(changes) > 1):
                spec = Spec.among(arguments | {"formula": text})
                earlier = that_apply(checked_model(spec, data := load_table(data, spec)), earlier)
            arguments["priors"] = {
                key: prior for key, prior in {**earlier, **changes["priors"]}.items() if prior is not None
            }
        return fitter(text, data, **arguments)
