"""Whether the data look like data from the fitted model.

Given one draw of the parameters and effects, a right model's rows are a sample from its family, and the effects a
sample from their normal distribution. Estimates of the effects are shrunk, and would give neither.
"""

import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from stanglm.arrays import Array
from stanglm.fitting.results import Result
from stanglm.model.rows import fitted_rows
from stanglm.prediction.predictor import Predictor, Treatment
from stanglm.seeds import Stream, generator, require_seed

#: Shared among the checks. The real rate is higher, since their statistics are only roughly normal.
_FALSE_ALARMS = 0.015
_FEWEST_GROUPS = 8
#: What a high and a low statistic mean.
_FINDINGS = {
    "dispersion": (
        "The residuals vary more than the family allows.",
        "The residuals vary less than the family expects.",
    ),
    "skew": ("The residuals are skewed upwards.", "The residuals are skewed downwards."),
    "tails": ("The residuals have heavy tails or outliers.", "The residuals have light tails."),
    "curvature": ("The residuals curve up with the prediction.", "The residuals curve down with the prediction."),
    "spread": (
        "The residuals spread more where the prediction is high.",
        "The residuals spread more where the prediction is low.",
    ),
    "zeros": ("There are more zeros than expected.", "There are fewer zeros than expected."),
}


@dataclass(frozen=True, eq=False)
class Checks:
    result: Result
    seed: int

    def _random(self, part: int) -> np.random.Generator:
        """It depends on the responses too. Otherwise all data of one size would share any unlucky tie-breaks."""
        return generator(self.seed, Stream.CHECKS, part, zlib.crc32(self.result.model.y.tobytes()))

    @cached_property
    def _predictor(self) -> Predictor:
        require_seed(self.seed)
        model, draws = self.result.model.repeated(), self.result.draws
        drawn = self._random(0).integers(draws.count)
        copies = draws.select(np.full(int(np.clip(10**7 // model.nobs, 50, 250)), drawn))
        return Predictor(model, copies, fitted_rows(model), Treatment.of(model), int(self._random(3).integers(2**32)))

    @cached_property
    def _responses(self) -> Array:
        """The data, and then data simulated from that draw."""
        model = self._predictor.model
        return np.column_stack([model.y, self._predictor.simulated(slice(0, model.nobs))])

    @cached_property
    def _scores(self) -> Array:
        """Each response's rank in its row, with ties broken at random, as a normal score."""
        noise = self._random(1).random(self._responses.shape)
        ranks = np.argsort(np.lexsort((noise, self._responses)), axis=1)
        return special.ndtri((ranks + self._random(2).random(ranks.shape)) / ranks.shape[1])

    @property
    def residuals(self) -> Array:
        """Standard normal, if the model is right. A row that counts several times has one for each."""
        return self._scores[:, 0]

    @cached_property
    def predictions(self) -> Array:
        """That draw's linear predictor."""
        return self._predictor.at(self._predictor.parameters.select(slice(1))).linear(slice(None))[:, 0]

    def _statistics(self) -> dict[str, Array]:
        scores, model = self._scores, self._predictor.model
        centred = scores - scores.mean(axis=0)
        squares = centred**2 / centred.var(axis=0)
        found = {"dispersion": np.log((scores**2).mean(axis=0))}
        found |= {"skew": (squares * centred).mean(axis=0), "tails": np.log((squares**2).mean(axis=0))}
        levels, places = np.unique(self.predictions, return_inverse=True)
        if len(levels) > 2:
            powers = np.linalg.qr(np.vander(places / len(levels), 3, increasing=True))[0]
            powers *= np.sign([1, powers[:, 1] @ places, powers[:, 2] @ places**2])
            found |= {"curvature": powers[:, 2] @ scores, "spread": powers[:, 1] @ squares}
        if not model.categories and model.family.support.is_discrete and self._responses.max() > 1:
            found["zeros"] = np.sqrt((self._responses == 0).sum(axis=0) + 1)
        return found

    def table(self) -> pd.DataFrame:
        from scipy import stats  # slow to import

        rows = []
        for name, values in self._statistics().items():
            z = (values[0] - values[1:].mean()) / max(values[1:].std(), 0.2 if name == "zeros" else 1e-9)
            rows.append((name, z, 2 * special.ndtr(-abs(z)), _FINDINGS[name][int(z < 0)]))
        for grouping, effects in zip(self.result.model.groups, self._predictor.parameters.effects):
            for column, values in zip(grouping.columns, effects[:, :, 0]):
                if grouping.size >= _FEWEST_GROUPS and np.ptp(values) > 0:
                    test, name = stats.shapiro(values[:5000] / values.std()), f"{column}[{grouping.name}]"
                    rows.append((f"normal {name}", test.statistic, test.pvalue, f"The effects {name} are not normal."))
        table = pd.DataFrame(rows, columns=["check", "statistic", "p_value", "verdict"])
        table.insert(3, "ok", table["p_value"] > _FALSE_ALARMS / len(table))
        passed = np.where(table["p_value"] < 0.05, f"Within chance, among {len(table)} checks.", "Nothing found.")
        return table.assign(verdict=table["verdict"].mask(table["ok"], passed))
