"""Executing a notebook with papermill, on a kernel of this very environment that no other process can reach."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.utils import run_sync
from nbclient.exceptions import DeadKernelError
from papermill.engines import papermill_engines
from papermill.exceptions import PapermillExecutionError
from papermill.execute import raise_for_execution_errors, remove_error_markers
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

from surrogate_core.atomic import write_bytes
from surrogate_core.errors import SurrogateError

log = logging.getLogger(__name__)
POLL_SECONDS, SAVE_SECONDS, START_SECONDS = 0.2, 10.0, 300
MAX_TMPDIR_BYTES = 70
"""A Unix socket's whole path is limited to about 100 bytes."""


def parameterize(path: Path, parameters: dict[str, Any]) -> nbformat.NotebookNode:
    """The notebook without the outputs or the injected parameters of any earlier execution, and with `parameters`."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # each of its errors is also raised
    try:
        notebook = remove_error_markers(load_notebook_node(nbformat.reads(path.read_text("utf-8-sig"), 4)))
    except (ValueError, nbformat.ValidationError) as error:
        raise SurrogateError(f"{path} is not a valid notebook. Save it again from JupyterLab.") from error
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.tags]
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return parameterize_notebook(notebook, parameters) if parameters else notebook


def execute(notebook: nbformat.NotebookNode, output: Path, poll: Callable[[], None], lock: int, **process: Any) -> None:
    """Execute `notebook` into `output`, calling `poll` meanwhile. However this ends, the kernel is gone after it.

    The kernel inherits the descriptor `lock`, and `process` holds its `env` and `cwd`. papermill works on a thread,
    which leaves this one free for Ctrl-C.
    """
    parent = None if len(os.fsencode(gettempdir())) <= MAX_TMPDIR_BYTES else "/tmp"
    with TemporaryDirectory(prefix="surrogate-", dir=parent, ignore_cleanup_errors=True) as directory:
        kernel = _Kernel(directory)
        with ThreadPoolExecutor(1) as pool:
            try:
                work = pool.submit(_execute, kernel, notebook, output, lock, process)
                while not wait([work], POLL_SECONDS).done:
                    poll()
            finally:
                kernel.kill()
        work.result()


class _Kernel(AsyncKernelManager):
    """Speaks through sockets in a private directory, so that parallel runs cannot collide on ports."""

    def __init__(self, directory: str) -> None:
        super().__init__(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            transport="ipc",
            ip=f"{directory}/socket",
            connection_file=f"{directory}/connection.json",
            log=logging.getLogger("papermill"),
        )
        self.directory = directory
        self.child: Any = None
        self.read_fd, self._write_fd = os.pipe()

    def format_kernel_cmd(self, extra_arguments: list[str] | None = None) -> list[str]:
        python = [sys.executable, "-P", "-m", "surrogate_core.execution.kernel_main", str(self.read_fd), self.directory]
        return [*python, "-f", self.connection_file, "--HistoryManager.hist_file=:memory:"]

    def kill(self) -> None:
        """Every file of a run appears by rename, so the kernel needs no notice."""
        os.close(self._write_fd)
        if self.child is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.child.pid, signal.SIGKILL)


class _StderrLogger:
    """What the notebook writes to stderr is meant to be seen."""

    def write(self, text: str) -> None:
        if text.strip():
            log.warning("%s", text.rstrip())

    def flush(self) -> None:
        pass


def _execute(
    kernel: _Kernel, notebook: nbformat.NotebookNode, output: Path, lock: int, process: Mapping[str, Any]
) -> None:
    saved, clients = -SAVE_SECONDS, []

    def save(interval: float = SAVE_SECONDS, **_: Any) -> None:
        nonlocal saved
        if time.monotonic() - saved >= interval:
            write_bytes(output, nbformat.writes(notebook).encode())
            saved = time.monotonic()

    def make_client(**options: Any) -> Any:
        clients.append(AsyncKernelManager.client(kernel, **options))
        return clients[-1]

    kernel.client = make_client  # type: ignore[method-assign]  # nbclient leaves a lent kernel's channels open
    log_file = Path(kernel.directory, "kernel.log")
    try:
        with log_file.open("wb") as stream:
            run_sync(kernel.start_kernel)(pass_fds=(lock, kernel.read_fd), stdout=stream, stderr=stream, **process)
        kernel.child = kernel.provisioner.process  # type: ignore[union-attr]
        papermill_engines.execute_notebook_with_engine(
            None,
            notebook,
            "python3",
            km=kernel,
            progress_bar=False,
            start_timeout=START_SECONDS,
            stderr_file=_StderrLogger(),
            on_cell_executed=save,
        )
        raise_for_execution_errors(notebook, None)
    except PapermillExecutionError as error:
        raise CellError(error.ename, error.evalue, error.exec_count) from None
    except (DeadKernelError, RuntimeError) as error:
        raise SurrogateError(_describe_exit(kernel.child and kernel.child.poll(), log_file, error)) from None
    finally:
        os.close(kernel.read_fd)
        for client in clients:
            client.stop_channels()
        if kernel.has_kernel:
            run_sync(kernel.shutdown_kernel)(now=kernel.child is None or kernel.child.poll() is not None)
        save(0)


class CellError(Exception):
    def __init__(self, kind: str, text: str, cell: int) -> None:
        self.kind, self.text, self.cell = kind, " ".join(text.split()), cell


def _describe_exit(code: int | None, log_file: Path, error: Exception) -> str:
    if code is not None and code < 0:
        hint = ", as happens when memory runs out" if -code == signal.SIGKILL else ""
        return f"The kernel died of {signal.Signals(-code).name}{hint}. Rerun with the same --out to resume."
    last = log_file.read_text(errors="replace").strip().rpartition("\n")[2] if log_file.exists() else ""
    return f"The kernel died with exit code {code} ({last or error}). Rerun with the same --out to resume."
