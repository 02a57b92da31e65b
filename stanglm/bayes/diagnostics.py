"""Whether a run can be trusted, in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stanglm.arrays import Array
from stanglm.bayes.mixing import mixing
from stanglm.errors import counted
from stanglm.model.labels import Labelled

LARGEST_RHAT = 1.01
SMALLEST_ESS = 400
SMALLEST_EBFMI = 0.3
DIVERGENCES_PER_DRAW = 0.001


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """`table` has `mcse`, `rhat`, `ess_bulk` and `ess_tail` for each parameter checked. `ebfmi` is by chain."""

    table: pd.DataFrame
    draws: int
    divergences: int
    treedepth_hits: int
    ebfmi: tuple[float, ...]

    @property
    def diverged(self) -> bool:
        return self.divergences > DIVERGENCES_PER_DRAW * self.draws

    @property
    def mixing_problems(self) -> list[str]:
        problems = []
        rhat = self.table["rhat"].fillna(np.inf)
        if rhat.max() >= LARGEST_RHAT:
            problems.append(
                f"The chains disagree: R-hat is {rhat.max():.3f} for {rhat.idxmax()}, and should be under "
                f"{LARGEST_RHAT}. Run more warm-up and draws, or give firmer priors."
            )
        ess = self.table[["ess_bulk", "ess_tail"]].min(axis=1).fillna(0)
        if ess.min() < SMALLEST_ESS:
            problems.append(
                f"There are only {ess.min():.0f} effective draws of {ess.idxmin()}, and {SMALLEST_ESS} are needed. "
                "Run more draws."
            )
        if min(self.ebfmi, default=1) < SMALLEST_EBFMI:
            problems.append(
                f"E-BFMI is {min(self.ebfmi):.2f} in one chain, under {SMALLEST_EBFMI}, so the tails are poorly "
                "explored. Give firmer priors, or simplify the group terms."
            )
        return problems

    @property
    def problems(self) -> list[str]:
        diverged = (
            f"{self.divergences:,} of {self.draws:,} draws diverged, so part of the posterior may be missed. "
            "Raise adapt_delta towards 1, or give firmer priors."
        )
        return [diverged, *self.mixing_problems] if self.diverged else self.mixing_problems

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def verdict(self) -> str:
        if self.ok:
            ess = self.table[["ess_bulk", "ess_tail"]].min().min()
            words = [
                f"Checks passed: R-hat at most {self.table['rhat'].max():.3f}, at least {ess:,.0f} effective draws, "
                f"{counted(self.divergences, 'divergence')}."
            ]
        else:
            words = ["Do not rely on these results.", *self.problems]
        if self.treedepth_hits:
            words.append(f"{counted(self.treedepth_hits, 'draw')} reached max_treedepth, which costs only speed.")
        return " ".join(words)

    def __repr__(self) -> str:
        ebfmi = ", ".join(f"{value:.2f}" for value in self.ebfmi) or "none, as no sampler ran"
        formats = {"mcse": "{:.2g}", "rhat": "{:.3f}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}"}
        table = self.table.to_string(formatters={name: text.format for name, text in formats.items()}, max_rows=60)
        counts = f"Divergences: {self.divergences}. At the tree-depth limit: {self.treedepth_hits}. E-BFMI: {ebfmi}."
        return f"{self.verdict}\n\n{table}\n\n{counts}"


def diagnose(parts: list[Labelled], statistics: Mapping[str, Array], chains: int, max_treedepth: int) -> Diagnostics:
    table = pd.concat([pd.DataFrame(mixing(part.values, chains), index=part.names) for part in parts])
    draws = parts[0].values.shape[1]
    if not statistics:
        return Diagnostics(table, draws, 0, 0, ())
    energy = statistics["energy"]
    with np.errstate(invalid="ignore"):
        ebfmi = np.nan_to_num((np.diff(energy) ** 2).mean(axis=1) / energy.var(axis=1, ddof=1))
    hits = int((statistics["treedepth"] >= max_treedepth).sum())
    return Diagnostics(table, draws, int(statistics["divergent"].sum()), hits, tuple(ebfmi.tolist()))
