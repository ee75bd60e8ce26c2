"""The frame of every study: a series of named stages that write one run."""

import logging
import sys
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Layout, Paths, read_events, resolve_event_paths
from surrogate_core.models.devices import find_device
from surrogate_core.models.scoring import StagedComparison
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.physics.observables import Axis, Sample
from surrogate_core.runs import Headline, Run, Variant, layout
from surrogate_core.runs.cache import RunCache
from surrogate_core.runs.writer import RunWriter, create_run_directory, get_launched_run
from surrogate_core.studies.catalog import get_settings_type
from surrogate_core.studies.resuming import check_same_data, check_same_request, describe_data
from surrogate_core.studies.session import Session, check_injected_parameters
from surrogate_core.studies.settings import Settings

log = logging.getLogger(__name__)

_writers: weakref.WeakValueDictionary[Path, RunWriter] = weakref.WeakValueDictionary()


class Study[StudySettings: Settings]:
    """A subclass sets `name`, defines `observables`, and offers its stages as methods for a notebook to call."""

    name: ClassVar[str]

    def __init__(self, out: str | Path | None = None, **parameters: Any) -> None:
        """Start a run in `out`, or resume the one there. A finished run is only replayed from its stored results."""
        check_injected_parameters()
        self.settings: StudySettings = get_settings_type(self.name).resolve(**parameters)
        self.device = find_device(self.settings.device)
        files, stored = self.settings.files(), self.settings.stored()
        for paths in files.values():
            resolve_event_paths(paths)
        launched = None if get_launched_run() in set(_writers) else get_launched_run()
        self.path = Path(out or launched or create_run_directory(self.name)).expanduser().resolve()
        if self.path in _writers:  # the cell that creates the study was run again
            _writers[self.path].close()
        self.writer = _writers[self.path] = RunWriter(
            self.path, self.name, stored, lambda record: check_same_request(self.path, record, self.name, stored, files)
        )
        weakref.finalize(self, _close, self.writer)
        if self.writer.frozen:
            log.warning("%s has already finished. Its stored results are shown, and nothing is written.", self.path)
        self._session = Session(self.writer)
        self.writer.record.threads = threads = self.writer.record.threads or torch.get_num_threads()
        if threads != torch.get_num_threads() and not self.writer.frozen:
            log.warning(
                "This run began with --threads %d. Other threads round differently, so results will too.", threads
            )
        self.cache = RunCache(self.writer, self._session.enter, self._session.show)
        self.stages = Stages(self.settings.seed, self.settings.device, self.cache)
        self._own_observables: dict[str, tuple[Axis, Callable[[Any], ArrayLike]]] = {}
        self._comparisons: dict[str, StagedComparison] = {}

    @property
    def run(self) -> Run:
        """The run as it stands, for figures."""
        return Run(self.path)

    def close(self) -> None:
        """Let another process write the run. This also happens when the study is collected or Python exits."""
        self.writer.close()

    def seed_for(self, *names: str | int | float) -> int:
        return self.stages.seed_for(*names)

    def read(self, paths: Paths, setting: str = "events", table_layout: Layout | None = None) -> Events:
        """Read an input, and record what it was."""
        events = read_events(paths, table_layout or self.settings.get_layout())
        data, record = describe_data(paths, events), self.writer.record
        if setting in record.data and (self.path / layout.PROGRESS).exists():
            check_same_data(self.path, setting, record.data[setting], data.sha256)
        record.data[setting] = data
        self.writer.save()
        return events

    def stage[Result](self, name: str, work: Callable[[Stage], Result]) -> Result:
        """As `Stages.run`, with this run as the cache."""
        return self.stages.run(name, work)

    def train(self, name: str, *arguments: Any, **options: Any) -> Any:
        """As `Stages.train`, with this run as the cache."""
        return self.stages.train(name, *arguments, **options)

    def observables(self, events: Any) -> Sample:
        raise NotImplementedError

    def measure(self, events: Any) -> Sample:
        """The study's observables and the user's own."""
        sample = events if isinstance(events, Sample) else self.observables(events)
        values, axes = dict(sample.values), dict(sample.axes)
        for name, (axis, function) in ({} if sample is events else self._own_observables).items():
            axes[name], values[name] = axis, np.asarray(function(events), np.float32)
            if values[name].shape != (len(sample),):
                raise SurrogateError(
                    f"The observable '{name}' has shape {values[name].shape}. Return one number an event."
                )
        return replace(sample, values=values, axes=axes)

    def observe(self, name: str, function: Callable[[Any], ArrayLike], label: str | None = None, **axis: Any) -> None:
        """Add an observable of your own: `function(events)` gives one number an event. `axis` is as for `Axis`."""
        self._own_observables[name] = Axis(label or name, **axis), function
        for comparing in self._comparisons.values():
            comparing.rescore()

    def compare(self, truth: Any, floor: Any, *arguments: Any, **options: Any) -> StagedComparison:
        """A `StagedComparison` with held-out `truth`, in this study's observables."""
        comparing = StagedComparison(self.stages, self.measure, truth, floor, *arguments, **options)
        self._comparisons[comparing.name] = comparing
        return comparing

    def describe(self, name: str, variant: Variant) -> None:
        """Record how a variant is made, and with a recipe make it available to `surrogate sample`."""
        self.writer.record.variants[name] = variant
        self.writer.save()

    def conclude(self, best: str, headline: Headline | None, summary: list[str]) -> Run:
        """Mark the run as finished. `best` is the variant that `surrogate sample` draws unless told otherwise."""
        self._session.enter("conclude", repeated=True)
        record, self.cache.concluded = self.writer.record, True
        record.best, record.headline, record.summary = best, headline, summary
        record.status, record.error = "finished", None
        self.writer.save()
        return self.run


def _close(writer: RunWriter) -> None:
    if writer.record.status == "running" and not hasattr(sys, "ps1") and (error := getattr(sys, "last_value", None)):
        writer.fail(error)  # the error that is ending a script
    writer.close()
