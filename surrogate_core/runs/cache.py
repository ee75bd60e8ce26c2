"""The run directory as a cache of stages, which makes work resumable."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.runs import layout
from surrogate_core.runs.reader import Run
from surrogate_core.runs.scoring import Scorer
from surrogate_core.runs.writer import RunWriter

type Work = Callable[[Callable[..., None], Path | None], bytes]


class RunCache:
    """`on_enter(stage, repeated)` precedes each stage. `on_progress` gets each progress entry, and None at its end."""

    def __init__(
        self,
        writer: RunWriter,
        on_enter: Callable[[str, bool], None],
        on_progress: Callable[[dict[str, Any] | None], None],
    ) -> None:
        self.writer, self._on_enter, self._on_progress = writer, on_enter, on_progress
        self.entered: set[str] = set()
        """The stages that this process has asked for."""
        self.concluded = False
        self._resumable = set(writer.record.stages)

    def run_stage(self, name: str, work: Work) -> bytes:
        """Do `work` unless an earlier process finished it.

        A second call in one process does the work again, so that an edited notebook cell takes effect.
        """
        path, repeated = self.writer.path, name in self.entered
        self._on_enter(name, repeated)
        self.entered.add(name)
        if self.writer.frozen and name not in self._resumable:
            raise SurrogateError(f"{path} has finished without the stage '{name}'. Choose another `out`.")
        if repeated and not self.writer.frozen:
            layout.get_checkpoint_path(path, name).unlink(missing_ok=True)
            self._resumable.clear()
            self.concluded = False
        if name not in self._resumable:
            self.rerun_stage(name, work)
        return layout.get_stage_path(path, name).read_bytes()

    def rerun_stage(self, name: str, work: Work) -> None:
        """Do `work` whether or not it was done before. Other stages keep their results."""
        writer, record, started = self.writer, self.writer.record, time.monotonic()
        if writer.frozen:
            return
        checkpoint = layout.get_checkpoint_path(writer.path, name)

        def progress(done: float, total: float, **values: float) -> None:
            if entry := writer.report(name, done, total, **values):
                self._on_progress(entry)

        try:
            if record.stages.pop(name, None) is not None or record.status != "running":
                record.status, record.error = "running", None
                writer.save()
            progress(0, 1)
            writer.write(layout.get_stage_path(writer.path, name), work(progress, checkpoint))
            progress(1, 1)
            record.stages[name] = time.monotonic() - started
            record.status = "finished" if self.concluded else "running"
            writer.save()
        except BaseException as error:
            writer.fail(error)
            raise
        finally:
            self._on_progress(None)
        checkpoint.unlink(missing_ok=True)

    def create_comparator(self, *arguments: Any) -> Scorer:
        return Scorer(self.writer.path, *arguments, frozen=self.writer.frozen)  # type: ignore[misc]

    def locate_module(self, name: str) -> tuple[Path, str]:
        return layout.get_model_path(self.writer.path, name), ""

    def write_table(self, name: str, columns: Mapping[str, Any]) -> None:
        self.writer.write_table(name, columns)

    def read_table(self, name: str) -> dict[str, np.ndarray]:
        return Run(self.writer.path).table(name)
