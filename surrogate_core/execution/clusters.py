"""Dask clusters: this machine's cores, or a scheduler that is already running. Ours need temporary credentials."""

import logging
import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib import import_module
from multiprocessing import resource_tracker
from types import ModuleType
from typing import Any

from surrogate_core.errors import SurrogateError
from surrogate_core.failures import format_error_line

log = logging.getLogger(__name__)
LOOPBACK = "127.0.0.1"
CONNECT_SECONDS, POLL_SECONDS, SUBMIT_SECONDS = 5, 1, 30
SCHEDULER_OPTIONS = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
"""A scheduler always serves HTTP, and on every interface unless it is told where."""
_CONNECTION_LOST = "The connection to the scheduler was lost ({}). Restart it, and rerun to resume."
_CONFIG = {
    "distributed.scheduler.allowed-failures": 20,  # a run resumes, so a worker's end costs it little
    "distributed.scheduler.http.routes": [],  # HTTP needs no credentials
    "distributed.worker.http.routes": [],
}


@contextmanager
def connect(
    scheduler: str | None, workers: int = 1, batch_cluster: AbstractContextManager | None = None
) -> Iterator[Any]:
    """A client of the scheduler at that address, or else of a new cluster that ends with the block."""
    distributed = import_dask("distributed")
    for name in ("distributed", "distributed.client"):  # Dask gives the second a level of its own
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        stack.enter_context(import_dask("dask").config.set(_CONFIG))
        try:
            target = scheduler or stack.enter_context(batch_cluster or _start_local_cluster(workers))
            client = stack.enter_context(distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError, RuntimeError) as error:
            if scheduler is None:
                raise SurrogateError(
                    f"The cluster did not start ({format_error_line(error)}). Check its options."
                ) from None
            raise SurrogateError(
                f"No Dask scheduler answers at {scheduler}. Check the address, which reads like tcp://{LOOPBACK}:8786."
            ) from None
        yield client


def iter_results(
    client: Any,
    work: Callable[[Any], Any],
    tasks: Sequence[Any],
    jobs: int | None = None,
    watch: Callable[[int], None] | None = None,
) -> Iterator[tuple[int, Any]]:
    """Do `work(task)` on the workers, and yield each task's index with its result or its error, as they end.

    `jobs` batch jobs are kept in the queue meanwhile, so those that reach their time limit are replaced.
    `watch(workers)` is called when their number changes. Jobs may queue for hours, so zero workers is not an error.
    """
    distributed = import_dask("distributed")
    pending = {future: index for index, future in enumerate(client.map(work, tasks, pure=False))}
    polled, submitted, workers = -math.inf, -math.inf, None
    while pending:
        if jobs and time.monotonic() - submitted > SUBMIT_SECONDS:
            _submit_jobs(client.cluster, jobs)
            submitted = time.monotonic()
        ended = [future for future in pending if future.done()]
        # A worker may join and finish between two polls, and its result must not come before the news of it.
        due = (ended and not workers) or time.monotonic() - polled > POLL_SECONDS
        if due and client.status == "running":
            polled, before = time.monotonic(), workers
            with suppress(OSError):  # if the scheduler has gone, the futures will say so
                workers = len(client.nthreads())
            if workers is not None and workers != before:
                _report_workers(workers, before, watch)
        for future in ended:
            if client.status != "running":
                raise SurrogateError(_CONNECTION_LOST.format(f"the client is {client.status}"))
            try:
                result = future.exception(CONNECT_SECONDS) or future.result(CONNECT_SECONDS)
            except distributed.client.FutureCancelledError as error:
                raise SurrogateError(_CONNECTION_LOST.format(error.reason)) from None
            except TimeoutError:  # its worker has just vanished with the result, and another will do it again
                continue
            if isinstance(result, distributed.KilledWorker):
                result = SurrogateError("Every worker that took it died. Give the workers more memory or time.")
            yield pending.pop(future), result
        time.sleep(0.2)


def _report_workers(workers: int, before: int | None, watch: Callable[[int], None] | None) -> None:
    if not workers:
        log.warning("Waiting for workers: the scheduler has none. The work continues when one joins; Ctrl-C stops it.")
    elif before == 0:
        log.warning("A worker has joined.")
    if watch:
        watch(workers)


def _submit_jobs(cluster: Any, jobs: int) -> None:
    async def scale() -> None:
        cluster.scale(jobs=jobs)
        await cluster

    cluster.sync(scale)
    for cause in cluster.submission_errors:
        raise SurrogateError(f"A batch job could not be submitted ({cause}). Check the options, on a login node.")


def _start_local_cluster(workers: int) -> Any:
    """Its workers inherit a blocked SIGINT. A terminal sends Ctrl-C to them too, and each would print a traceback."""
    resource_tracker.ensure_running()  # starting it later would lift the block
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        return import_dask("distributed").LocalCluster(
            host=LOOPBACK,
            security=True,  # other users of the machine can reach the loopback interface
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            memory_limit=None,
            silence_logs=logging.CRITICAL,
            scheduler_kwargs=dict(SCHEDULER_OPTIONS),
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def import_dask(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise SurrogateError("This needs Dask. Install it: pip install 'surrogate-core[dask]'") from None
