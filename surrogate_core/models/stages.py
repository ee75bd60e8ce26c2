"""Named stages of work, each seeded from its name. A cache that is passed in makes them resumable."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from pydantic import BaseModel
from torch import nn

from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, fork_random_state, train
from surrogate_core.metrics.comparator import Comparator
from surrogate_core.models.modules import ModuleStore
from surrogate_core.seeds import derive_seed

type Progress = Callable[..., None]
type Work = Callable[[Progress, Path | None], bytes]
"""A seeded stage: from its progress callback and checkpoint file to its result as JSON."""


@dataclass(frozen=True)
class Stage:
    """The argument of a stage's work. torch is already seeded with `seed`."""

    seed: int
    progress: Progress
    """`progress(done, total)`, as often as is convenient."""
    checkpoint: Path | None


class StageCache(Protocol):
    """Persistent storage for the results, modules, tables and comparisons of stages."""

    def run_stage(self, name: str, work: Work) -> bytes:
        """The stored result of the stage, after calling `work` if there is none."""

    def rerun_stage(self, name: str, work: Work) -> None: ...

    def create_comparator(self, *arguments: Any) -> Comparator: ...

    def locate_module(self, name: str) -> tuple[Path, str]: ...

    def write_table(self, name: str, columns: Mapping[str, Any]) -> None: ...

    def read_table(self, name: str) -> dict[str, np.ndarray]: ...


class Stages:
    """Without a `cache` everything stays in memory, and `progress(done, total, stage)` follows the work."""

    def __init__(
        self, seed: int, device: str = "cpu", cache: StageCache | None = None, progress: Progress | None = None
    ) -> None:
        self.seed, self.device, self._cache, self._progress = seed, device, cache, progress
        self.modules = ModuleStore(device, None if cache is None else cache.locate_module)
        self._results: dict[str, Any] = {}
        self._tables: dict[str, dict[str, np.ndarray]] = {}

    def seed_for(self, *names: str | int | float) -> int:
        return derive_seed(self.seed, *names)

    def run[Result](self, name: str, work: Callable[[Stage], Result]) -> Result:
        """The result of `work`, which must be JSON. The cache skips work that an earlier process finished."""
        run_stage = self._run_in_memory if self._cache is None else self._cache.run_stage
        self._results[name] = json.loads(run_stage(name, self._bind_seed(name, work)))
        return self._results[name]

    def rerun(self, name: str, work: Callable[[Stage], None]) -> None:
        """Do `work` even if the cache has its result."""
        (self._run_in_memory if self._cache is None else self._cache.rerun_stage)(name, self._bind_seed(name, work))

    def train[Config: BaseModel, Module: nn.Module](
        self,
        name: str,
        build: Callable[[Config], Module],
        config: Config,
        examples: Callable[[Module], tuple[Examples | Callable[[], Examples], Examples | Callable[[], float]]],
        schedule: Schedule,
        get_training_loss: Callable[[], float] | None = None,
    ) -> Module:
        """The stage `train <name>`: build a module, train it, store it under `name`, and return it frozen.

        `examples(module)` gives the training and validation examples, and may set the new module's buffers from them.
        `get_training_loss` replaces the reported mean of a round's batches, where that is unlike the validation loss.
        """

        def work(stage: Stage) -> float:
            module = build(config).to(self.device)

            def progress(done: float, total: float, **losses: float) -> None:
                if losses and get_training_loss is not None:
                    losses["training_loss"] = get_training_loss()
                stage.progress(done, total, **losses)

            options: dict[str, Any] = {"seed": stage.seed, "checkpoint": stage.checkpoint, "progress": progress}
            history = train(module, *examples(module), schedule, **options)
            self.modules.put(name, module, config)
            return min(history.validation)

        self.run(f"train {name}", work)
        return self.modules.get(name, build, type(config))

    def get_validation_loss(self, name: str) -> float:
        """The best validation loss of a module that `train` returned."""
        return self._results[f"train {name}"]

    def write_table(self, name: str, columns: Mapping[str, Any]) -> None:
        self._tables[name] = {key: np.asarray(values) for key, values in columns.items()}
        if self._cache is not None:
            self._cache.write_table(name, columns)

    def write_rows(self, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
        listed = list(rows)
        self.write_table(name, {column: [row[column] for row in listed] for column in listed[0]})

    def read_table(self, name: str) -> dict[str, np.ndarray]:
        return self._tables[name] if name in self._tables or self._cache is None else self._cache.read_table(name)

    def create_comparator(self, *arguments: Any) -> Comparator:
        return Comparator(*arguments) if self._cache is None else self._cache.create_comparator(*arguments)

    def _bind_seed(self, name: str, work: Callable[[Stage], Any]) -> Work:
        def seeded_work(progress: Progress, checkpoint: Path | None) -> bytes:
            with fork_random_state(seed := self.seed_for(name)):
                return json.dumps(work(Stage(seed, progress, checkpoint))).encode()

        return seeded_work

    def _run_in_memory(self, name: str, work: Work) -> bytes:
        def progress(done: float, total: float, **losses: float) -> None:
            if self._progress is not None:
                self._progress(done, total, name)

        progress(0, 1)
        return work(progress, None)
