"""What run.json holds."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel

from surrogate_core.events import Metadata, Normalisation
from surrogate_core.metrics.comparison import FLOOR, ComparisonRecord
from surrogate_core.metrics.verdict import Verdict

FORMAT = 6

Status = Literal["running", "finished", "failed", "interrupted", "killed"]


class Data(BaseModel):
    """An input of a run. `name` is the file's, without its directory."""

    name: str
    sha256: str
    events: int
    metadata: Metadata


class Variant(BaseModel):
    """One way of making events."""

    description: str
    recipe: dict[str, Any] | None = None
    """What the study needs in order to sample it again: names of models and so on. None if it cannot be sampled."""
    diagnostics: dict[str, float | str | bool | None] = {}
    failure: str | None = None
    """Why it must not be trusted, such as chains that have not mixed."""
    normalisation: Normalisation | None = None
    """The cross-section of its events, copied from its model for readers that do not import torch."""
    verdict: Verdict | None = None
    """The study's own. `Run.get_verdict` judges a variant without one by its scores."""


class Headline(BaseModel):
    """The one score that stands for a run."""

    name: str
    value: float
    floor: float
    error: float | None = None

    @classmethod
    def from_comparison(cls, comparison: ComparisonRecord, variant: str) -> Self | None:
        """The variant's AUC, if it and the floor have one."""
        scores, floor = comparison.variants[variant], comparison.variants[FLOOR]
        if scores.auc is None or floor.auc is None:
            return None
        return cls(name="AUC", value=scores.auc, floor=floor.auc, error=scores.auc_error)


class Record(BaseModel):
    format: int = FORMAT
    study: str
    settings: dict[str, Any]
    seed: int
    versions: dict[str, str]
    threads: int | None = None
    """How many threads torch used. With the seed and the settings, it fixes the result on one machine."""
    notebook: str | None = None
    """The file name of the notebook that `surrogate run` executed."""
    requested: dict[str, Any] | None = None
    """The settings that `surrogate run` asked for, if the notebook went on to use others."""
    sweep: str | None = None
    """The name of the sweep that made the run."""
    point: dict[str, Any] = {}
    """The settings that the sweep varied, apart from the seed."""
    data: dict[str, Data] = {}
    """By the setting that named the file."""
    status: Status = "running"
    error: str | None = None
    started: datetime
    seconds: float = 0.0
    stages: dict[str, float] = {}
    """The seconds that each finished stage took."""
    variants: dict[str, Variant] = {}
    best: str | None = None
    headline: Headline | None = None
    summary: list[str] = []
    """The final summary, one line an entry, for the terminal, the notebook and the dashboard."""


class Step(BaseModel):
    """The latest line of a run's progress."""

    stage: str
    done: float
    total: float
    left: float | None = None
    """The seconds that this stage has left."""
