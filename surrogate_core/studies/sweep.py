"""`surrogate sweep` as a Python call: a grid of settings and seeds as papermill runs on Dask."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from surrogate_core.cores import count_cores
from surrogate_core.errors import SurrogateError
from surrogate_core.execution.clusters import connect, iter_results
from surrogate_core.failures import format_error_line
from surrogate_core.runs import Run
from surrogate_core.runs.lock import HEARTBEAT_TIMEOUT
from surrogate_core.runs.writer import RunWriter
from surrogate_core.studies.catalog import STUDIES
from surrogate_core.studies.launcher import is_finished, launch
from surrogate_core.studies.request import make_request
from surrogate_core.studies.sweep_file import Point, Sweep

log = logging.getLogger(__name__)
MAX_JOBS = 20
"""How many batch jobs a sweep queues at most, unless it sets `workers`."""
LOCK_SECONDS = 2 * HEARTBEAT_TIMEOUT
"""Long enough for a run's earlier worker, which the scheduler has given up, to be gone."""
_slots: dict[int, threading.Semaphore] = {}


@dataclass(frozen=True)
class Outcome:
    directory: Path
    error: str | None = None
    earlier: bool = False
    """Whether the run had finished before this call."""


def run_sweep(
    file: str | Path,
    scheduler: str | None = None,
    report: Callable[[Outcome, int], None] | None = None,
    watch: Callable[[int, int], None] | None = None,
) -> list[Outcome]:
    """Check every run of the sweep, then carry out those that are unfinished. One that fails stops no other.

    `report(outcome, runs in all)` is called as each run ends, and `watch(workers, runs in all)` when the number of
    workers changes.
    """
    sweep = Sweep.read(Path(file).expanduser())
    points, batch = sweep.points(), None if scheduler else sweep.batch()
    if batch:
        batch.make_job_script()
    finished = [is_finished(point.request, point.directory) for point in points]
    pending = [point for point, done in zip(points, finished, strict=True) if not done]
    outcomes: dict[Path, Outcome] = {}

    def note(outcome: Outcome) -> None:
        outcomes[outcome.directory] = outcome
        if report:
            report(outcome, len(points))

    def count(workers: int) -> None:
        if watch:
            watch(workers, len(points))

    for point in (point for point, done in zip(points, finished, strict=True) if done):
        note(Outcome(point.directory, earlier=True))
    if pending:
        workers = min(len(pending), (sweep.workers or MAX_JOBS) if batch or scheduler else _count_local_workers(sweep))
        sweep.out.expanduser().mkdir(parents=True, exist_ok=True)
        cluster = batch.start_cluster(sweep.out.expanduser()) if batch else None
        with _record_interruption(pending), connect(scheduler, workers, cluster) as client:
            tasks = [_create_task(sweep, point) for point in pending]
            for index, result in iter_results(client, run_task, tasks, workers if batch else None, count):
                note(
                    Outcome(
                        pending[index].directory,
                        format_error_line(result) if isinstance(result, BaseException) else result,
                    )
                )
    return [outcomes[point.directory] for point in points]


@contextmanager
def _record_interruption(points: list[Point]) -> Iterator[None]:
    """Ctrl-C ends the workers that we started before they can record it."""
    try:
        yield
    except KeyboardInterrupt:
        time.sleep(0.5)  # for their kernels to let go of the locks
        for point in points:
            with suppress(SurrogateError):
                if (run := Run(point.directory)).status == "killed":
                    with closing(RunWriter(run.path, run.record.study, run.record.settings)) as writer:
                        writer.fail(KeyboardInterrupt())
        raise KeyboardInterrupt("Interrupted. Repeat the command to resume.") from None


def _count_local_workers(sweep: Sweep) -> int:
    cores = count_cores()
    if sweep.threads > cores:
        raise SurrogateError(f"The sweep asks for {sweep.threads} threads a run, on {cores} cores. Lower `threads`.")
    if (sweep.workers or 0) * sweep.threads > cores:
        log.warning("Starting %d workers, since this machine has %d cores.", cores // sweep.threads, cores)
    return min(sweep.workers or cores, cores // sweep.threads)


def _create_task(sweep: Sweep, point: Point) -> "Task":
    """A worker has another working directory, so every path is made absolute."""
    request = point.request
    files = {
        name: _make_absolute(paths) if isinstance(paths, str) else list(map(_make_absolute, paths))
        for name, paths in request.files().items()
    }
    study = sweep.study if sweep.study in STUDIES else _make_absolute(request.notebook)
    marks = {"sweep": point.directory.resolve().parent.name, "point": point.varied}
    return Task(study, request.parameters | files, point.directory.resolve(), sweep.threads, marks, Path.cwd())


def _make_absolute(path: str | Path) -> str:
    return str(Path(path).expanduser().absolute())


@dataclass(frozen=True)
class Task:
    study: str
    parameters: dict[str, Any]
    directory: Path
    threads: int
    marks: dict[str, Any]
    cwd: Path


def run_task(task: Task) -> str | None:
    """On a worker: do one run, and return why it failed, if it did."""
    from distributed import get_worker

    worker = get_worker()
    key = worker.get_current_task()

    def stop_if_cancelled(_: Any = None) -> None:
        if worker.state.tasks[key].state == "cancelled":  # Dask itself never stops a running task
            raise KeyboardInterrupt

    if not task.directory.parent.is_dir():
        return f"A worker does not see {task.directory.parent}. Put the sweep's `out` on a file system that all share."
    # Dask gives a worker as many tasks as it has threads, but a run may use several of them.
    slots = _slots.setdefault(task.threads, threading.Semaphore(max(worker.state.nthreads // task.threads, 1)))
    try:
        with slots, suppress(KeyboardInterrupt):
            stop_if_cancelled()
            launch(
                make_request(task.study, task.parameters),
                task.directory,
                threads=task.threads,
                watch=stop_if_cancelled,
                marks=task.marks,
                wait=LOCK_SECONDS,
                cwd=task.cwd if task.cwd.is_dir() else None,
            )
            return None
    except Exception as error:
        return format_error_line(error)
    return "Interrupted. Repeat the sweep to resume."
