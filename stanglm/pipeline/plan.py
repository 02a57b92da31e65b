"""What an analysis file asks for, checked and ready to run."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stanglm.fitting.intervals import Interval
from stanglm.fitting.tasks import Task
from stanglm.prediction.prediction import Request


@dataclass(frozen=True, eq=False)
class PlannedFit:
    model: str
    #: Its value of the `by` column, if the model has one.
    level: str | None
    task: Task
    by: str | None = None

    @property
    def name(self) -> str:
        return self.model if self.level is None else f"{self.model} [{self.level}]"

    @property
    def folder(self) -> str:
        if self.level is None:
            return self.model
        # The hash keeps levels apart that differ only in case, or in characters that a path cannot hold.
        readable = re.sub(r"[^A-Za-z0-9_-]+", "_", self.level)[:40]
        return f"{self.model}.{readable}.{hashlib.sha256(self.level.encode()).hexdigest()[:6]}"


@dataclass(frozen=True, eq=False)
class Comparison:
    fits: list[PlannedFit]
    group: str | None


@dataclass(frozen=True, eq=False)
class Prediction:
    #: Each fit, with the rows that are its to predict. None stands for the rows it was fitted to.
    parts: list[tuple[PlannedFit, pd.DataFrame | None]]
    request: Request
    interval: Interval


@dataclass(frozen=True, eq=False)
class Question:
    """A method of each of a model's fits, and its arguments."""

    fits: list[PlannedFit]
    method: str
    arguments: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Plan:
    title: str
    out: Path
    fits: list[PlannedFit]
    comparisons: dict[str, Comparison]
    predictions: dict[str, Prediction]
    #: By the stem of the file that answers it.
    questions: dict[str, Question]
