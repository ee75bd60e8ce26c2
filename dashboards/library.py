"""The runs and jobs of a directory, shared by all browser tabs and read again only where they have changed."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from surrogate_core.errors import SurrogateError
from surrogate_core.execution.jobs import Job, JobQueue
from surrogate_core.runs import Run, find_runs, layout

from .yield_calculator import YieldCalculator

EXPORTS_DIRECTORY = "exports"
_VOLATILE_NAMES = (layout.PROGRESS, layout.NOTEBOOK, "checkpoints")

Signature = frozenset[tuple[str, int, int]]


class Library:
    """A run stays the same object until its files change, so that a figure of it need not be drawn again."""

    def __init__(self, path: Path, read_only: bool = False) -> None:
        self.path = path
        self._is_single_run = (path / layout.RECORD).exists()
        self.directory = path.parent if self._is_single_run else path
        """Where new runs go. Names are paths relative to it."""
        self.queue = JobQueue(self.directory, read_only)
        self.yield_calculator = YieldCalculator(self._increment_revision)
        self.runs: dict[str, Run] = {}
        """By name, the newest first."""
        self.damaged: dict[str, str] = {}
        """The error of each run that cannot be read."""
        self.jobs: dict[str, Job] = {}
        self.revision = 0
        """Increases whenever there is something new to show."""
        self._signatures: dict[str, tuple[Signature, Signature]] = {}
        """Of each run's record, and of all its files."""
        self._predicates: dict[tuple[Callable[[Run], Any], Run], bool] = {}
        self._created, self._refreshed = time.time(), -float("inf")
        self._lock = threading.Lock()  # Bokeh runs sessions' callbacks on several threads

    def refresh(self, displayed: Iterable[str] = (), max_age_seconds: float = 0) -> None:
        """Check every run's record, and every file of the damaged and the `displayed` runs."""
        with self._lock:
            modified = {name for name in {*displayed, *self.damaged} if self._has_modified_files(name)}
            if not modified and time.monotonic() - self._refreshed < max_age_seconds:
                return
            jobs, runs, damaged = self._list_jobs(), {}, {}
            for path in self._find_runs(jobs.values()):
                name = path.relative_to(self.directory).as_posix()
                try:
                    runs[name] = self._open_run(name, name in modified)
                except (SurrogateError, OSError) as error:
                    damaged[name] = str(error)
            is_live = any(item.status == "running" for item in (*runs.values(), *jobs.values()))  # type: ignore[attr-defined]
            if is_live or (runs, damaged, jobs) != (self.runs, self.damaged, self.jobs):
                self.runs = dict(sorted(runs.items(), key=lambda item: -item[1].record.started.timestamp()))
                self.damaged, self.jobs, self._predicates = damaged, jobs, {}
                self.revision += 1
            self._refreshed = time.monotonic()

    def filter_runs(self, predicate: Callable[[Run], Any]) -> dict[str, Run]:
        """Cached until anything changes, since `predicate` may read a run's files."""
        runs, cache = self.runs, self._predicates
        for run in runs.values():
            if (predicate, run) not in cache:
                cache[predicate, run] = bool(predicate(run))
        return {name: run for name, run in runs.items() if cache[predicate, run]}

    def get_run_jobs(self) -> dict[str, tuple[str, Job]]:
        """The identifier and the job of each run that was started here and has not finished, by the run's name."""
        return {job.run: (key, job) for key, job in self.jobs.items() if job.kind == "run" and job.status != "finished"}

    def describe_absence(self, name: str) -> str:
        """Why `name` is not in `runs`."""
        if name in self.damaged:
            return f"The run '{name}' cannot be read: {self.damaged[name]}"
        if name in (jobs := self.get_run_jobs()):
            return f"The run '{name}' has no results yet: its job is {jobs[name][1].status}."
        return f"There is no run '{name}' in {self.directory}. It may have been deleted or renamed."

    def _increment_revision(self) -> None:
        with self._lock:
            self.revision += 1

    def _list_jobs(self) -> dict[str, Job]:
        jobs = self.queue.list_jobs()
        if not self._is_single_run:
            return jobs
        return {key: job for key, job in jobs.items() if job.run == self.path.name or job.submitted > self._created}

    def _find_runs(self, jobs: Iterable[Job]) -> list[Path]:
        if not self._is_single_run:
            return find_runs(self.directory)
        paths = {self.path, *(self.directory / job.run for job in jobs)}
        return [path for path in paths if (path / layout.RECORD).exists()]

    def _has_modified_files(self, name: str) -> bool:
        return name in self._signatures and self._signatures[name][1] != _read_tree_signature(self.directory / name)

    def _open_run(self, name: str, is_modified: bool) -> Run:
        path, cached = self.directory / name, self.runs.get(name)
        record_signature = _read_signature([path / layout.RECORD])
        is_current = cached and not is_modified and self._signatures[name][0] == record_signature
        # A killed run leaves its record as it was.
        if cached and is_current and (cached.status != "running" or Run(path).status == "running"):
            return cached
        self._signatures[name] = record_signature, _read_tree_signature(path)
        run = Run(path)
        run.comparisons  # noqa: B018 (reads them now, so that damage shows in the list)
        return run


def _read_signature(files: Iterable[str | Path]) -> Signature:
    """`st_ctime` also changes where a repair keeps the modification time, or only changes permissions."""
    entries = []
    for file in files:
        with suppress(OSError):
            stat = os.stat(file)  # noqa: PTH116
            entries.append((str(file), stat.st_ctime_ns, stat.st_size))
    return frozenset(entries)


def _read_tree_signature(run_directory: Path) -> Signature:
    files: list[str] = []
    for directory, subdirectories, names in os.walk(run_directory):
        subdirectories[:] = [name for name in subdirectories if name not in _VOLATILE_NAMES]
        files += [f"{directory}/{name}" for name in names if name not in _VOLATILE_NAMES and name[0] != "."]
    return _read_signature(files)
