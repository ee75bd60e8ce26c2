"""`surrogate run` as a Python call."""

import os
import shlex
import shutil
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from surrogate_core.cores import get_thread_environment
from surrogate_core.errors import SurrogateError
from surrogate_core.runs import Run, layout
from surrogate_core.runs.lock import free_reserve
from surrogate_core.runs.reader import get_latest_step
from surrogate_core.runs.record import Record, Step
from surrogate_core.runs.writer import LAUNCHED_RUN, LOCK_SECONDS, RunWriter, create_run_directory
from surrogate_core.studies.catalog import get_notebook_path
from surrogate_core.studies.request import Request, make_request
from surrogate_core.studies.resuming import Code, check_same_code, check_same_request, extract_statements

STARTING = Step(stage="start the notebook", done=0, total=1)
NVIDIA_DRIVER = Path("/dev/nvidiactl")


class RefusalError(SurrogateError):
    """A `SurrogateError` that the study raised in its kernel, as opposed to a crash."""


def run_study(
    study: str | Path,
    out: str | Path | None = None,
    *,
    threads: int | None = None,
    watch: Callable[[Step], None] | None = None,
    **parameters: Any,
) -> Run:
    """Execute a study's notebook, or the notebook at a path, and return the finished run.

    With the `out` of an unfinished run this resumes it, and with that of a finished one it only checks that the
    request is the same. `watch` receives the progress. The keywords are the notebook's parameters.
    """
    request = make_request(study, parameters)
    request.check_inputs()
    return launch(request, out, threads=threads, watch=watch)


def is_finished(request: Request, out: Path) -> bool:
    """Whether `out` holds this request's finished run. A run of another request is refused."""
    if not (out / layout.RECORD).exists():
        return False
    record = Run(out).record
    if record.status == "finished" or (out / layout.PROGRESS).exists():
        _check_resumable(request, out, record)
    return record.status == "finished"


def launch(
    request: Request,
    out: str | Path | None = None,
    *,
    threads: int | None = None,
    watch: Callable[[Step], None] | None = None,
    opened: Callable[[Path], None] | None = None,
    marks: Mapping[str, Any] | None = None,
    wait: float = LOCK_SECONDS,
    cwd: Path | None = None,
) -> Run:
    """`opened` is called with the run directory once its lock is held.

    `marks` are further fields of the record, `wait` is how long to wait for the lock, and `cwd` the kernel's.
    """
    given = Path(out).expanduser() if out else None
    _check_device(request, given)
    existed = given is not None and given.exists()
    path = given or create_run_directory(request.notebook.stem)
    # A sweep's failed runs are shown with the others, and a user's own notebook may have results worth keeping.
    disposable = (
        not marks and request.notebook == get_notebook_path(request.study) and not (path / layout.RECORD).exists()
    )
    if (path / layout.NOTEBOOK).exists() and not (path / layout.RECORD).exists():
        raise SurrogateError(f"{path} holds a {layout.NOTEBOOK} and is not a run. Choose a new directory for --out.")
    writer = RunWriter(
        path, request.study, request.stored(), lambda record: _check_resumable(request, path, record), wait
    )
    with closing(writer):
        if not writer.frozen:
            try:
                writer.record = writer.record.model_copy(update={"notebook": request.notebook.name, **(marks or {})})
                writer.save()
                if opened:
                    opened(path)
                _execute_notebook(request, writer, threads, watch, cwd)
            except KeyboardInterrupt:
                stop = KeyboardInterrupt(
                    f"Interrupted. To resume, repeat the command with --out {shlex.quote(str(path))}"
                )
                writer.fail(KeyboardInterrupt())
                raise stop from None
            except BaseException as error:
                writer.fail(error)
                if disposable and isinstance(error, RefusalError) and not (path / layout.PROGRESS).exists():
                    _remove_refused_run(path, keep_directory=existed)
                raise
    return Run(path)


def _check_device(request: Request, out: Path | None) -> None:
    """Asking torch takes seconds, so where NVIDIA's driver is loaded that is left to the study."""
    device = request.settings.device if request.settings else "cpu"
    if device != "cpu" and not NVIDIA_DRIVER.exists() and not (out and is_finished(request, out)):
        from surrogate_core.models.devices import find_device

        find_device(device)


def _remove_refused_run(path: Path, keep_directory: bool) -> None:
    """Remove a run that was refused before its first stage, and nothing else that the directory holds."""
    shutil.rmtree(path / layout.TABLES, ignore_errors=True)
    with suppress(OSError):
        for name in (layout.RECORD, layout.NOTEBOOK, layout.LOCK):
            (path / name).unlink(missing_ok=True)
        if not keep_directory:
            path.rmdir()


def _execute_notebook(
    request: Request,
    writer: RunWriter,
    threads: int | None,
    watch: Callable[[Step], None] | None,
    cwd: Path | None,
) -> None:
    from surrogate_core.execution import kernel  # papermill takes a second to import

    path, before = writer.path, get_latest_step(writer.path)
    environment = {LAUNCHED_RUN: str(path.resolve())} | get_thread_environment(threads)
    out = {"out": str(path)} if "out" in request.declared else {}

    def poll() -> None:
        if watch:
            step = get_latest_step(path)
            watch(step if step and step != before else STARTING)

    assert writer.lock is not None
    try:
        notebook = kernel.parameterize(request.notebook, request.parameters | out)
        kernel.execute(
            notebook, path / layout.NOTEBOOK, poll, writer.lock.descriptor, env=os.environ | environment, cwd=cwd
        )
    except kernel.CellError as error:
        failure: kernel.CellError | None = error
    else:
        failure = None
    finally:
        free_reserve(path)
        writer.remove_partial_files()
        writer.reload()
    if failure is not None:
        recorded = writer.record.error or ""
        if failure.kind == "SurrogateError":
            raise RefusalError(failure.text)
        if recorded and not recorded.startswith(failure.kind):  # the study has put it in plain words
            raise SurrogateError(recorded)
        cause = f"{failure.kind} in cell {failure.cell}: {failure.text[:300]}".rstrip(":. ")
        raise SurrogateError(f"{cause}. The traceback is in the run's {layout.NOTEBOOK}.")
    writer.record.status, writer.record.error = "finished", None
    writer.save()


def _check_resumable(request: Request, path: Path, record: Record) -> None:
    requested = record.model_copy(update={"settings": record.requested or record.settings})
    study = record.study if request.settings is None and record.notebook == request.notebook.name else request.study
    check_same_request(path, requested, study, request.stored(), request.files())
    if stored := Code.of(path).statements:
        from surrogate_core.execution.kernel import parameterize

        cells = parameterize(request.notebook, request.parameters).cells
        now = extract_statements((cell.source for cell in cells if cell.cell_type == "code"), record.settings)
        check_same_code(path, stored, now[: len(stored)])
