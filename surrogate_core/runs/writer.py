"""Writing a run directory. Files appear by rename, so a reader never meets half of one."""

import json
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from platform import python_version
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from surrogate_core.atomic import replace_atomically, write_bytes
from surrogate_core.errors import SurrogateError
from surrogate_core.failures import format_error_line
from surrogate_core.progress import RateEstimator
from surrogate_core.runs import layout
from surrogate_core.runs.lock import RunLock, free_reserve
from surrogate_core.runs.reader import read_record
from surrogate_core.runs.record import FORMAT, Record
from surrogate_core.version import __version__

PROGRESS_SECONDS = 0.5
LOCK_SECONDS = 2.0
LAUNCHED_RUN = "SURROGATE_LAUNCHED_RUN"
"""The environment variable by which `surrogate run` tells its kernel which run it has opened and locked for it."""


class RunWriter:
    """Opens and locks the run at `path`, creating it if need be. Change `record`, then call `save`.

    `check(record)` may refuse a run that is there already. A finished run is opened `frozen`: nothing is written.
    """

    def __init__(
        self,
        path: Path,
        study: str,
        settings: dict[str, Any],
        check: Callable[[Record], None] = lambda record: None,
        wait: float = LOCK_SECONDS,
    ) -> None:
        self.path, self.lock, self.frozen, self._closed = path, None, False, False
        self._saved, self._reported, self._pace = time.monotonic(), 0.0, RateEstimator()
        self.launched = get_launched_run() == path.resolve()
        stored = self._read_record()
        if stored is None or stored.status != "finished":
            path.mkdir(parents=True, exist_ok=True)
            self.lock = None if self.launched else RunLock(path, wait)
        try:
            self._open(study, settings, check)
        except BaseException:
            self._release()
            raise

    def _read_record(self) -> Record | None:
        if (self.path / layout.RECORD).exists():
            return read_record(self.path)
        if self.path.is_file():
            raise SurrogateError(f"{self.path} is a file, and a run is a directory. Choose another --out.")
        # Plain papermill may have put its output notebook there already.
        if any(not item.name.startswith(".") and item.suffix != ".ipynb" for item in self.path.glob("*")):
            raise SurrogateError(f"{self.path} holds other files and is not a run. Choose a new directory for --out.")
        return None

    def _open(self, study: str, settings: dict[str, Any], check: Callable[[Record], None]) -> None:
        stored, seed = self._read_record(), settings.get("seed", 0)
        has_started = (self.path / layout.PROGRESS).exists()
        if stored is not None and self.launched and not has_started:  # the notebook's settings take precedence
            requested = stored.requested or stored.settings
            changes = {"study": study, "settings": settings, "seed": seed, "data": {}}
            self.record = stored.model_copy(
                update=changes | {"requested": None if requested == settings else requested}
            )
        elif stored is None or (stored.status == "failed" and not has_started):  # such as a file of the wrong kind
            versions = {"surrogate-core": __version__} | {name: version(name) for name in ("torch", "numpy")}
            versions["python"] = python_version()
            seed = seed if isinstance(seed, int) else 0
            self.record = Record(
                study=study, settings=settings, seed=seed, versions=versions, started=datetime.now(UTC)
            )
        else:
            check(stored)
            self.record, self.frozen = stored, stored.status == "finished"
        if not self.frozen:
            self.remove_partial_files()
            if has_started:
                self._append("")  # terminates a line that a killed process left incomplete
            self.record.format, self.record.status, self.record.error = FORMAT, "running", None
            self.save()

    def save(self) -> None:
        now = time.monotonic()
        self.record.seconds, self._saved = self.record.seconds + now - self._saved, now
        self.write(self.path / layout.RECORD, self.record.model_dump_json(indent=1).encode())

    def reload(self) -> None:
        """Take over what the kernel has recorded, but keep this process's clock, which includes the start-up."""
        self.record = read_record(self.path).model_copy(update={"seconds": self.record.seconds})

    def report(self, stage: str, done: float, total: float, **values: float) -> dict[str, Any] | None:
        """Append to the progress file and return the entry. Plain steps are thinned out, so call it on every one."""
        now, left = time.time(), self._pace.left(stage, done, total)
        if not (values or done in (0, total) or now - self._reported > PROGRESS_SECONDS):
            return None
        self._reported = now
        entry = {"time": now, "stage": stage, "done": done, "total": total} | values
        entry |= {} if left is None else {"left": round(left, 1)}
        self._append(json.dumps(entry, default=float))
        return entry

    def write(self, file: Path, content: bytes) -> None:
        if self._is_writable():
            write_bytes(file, content)

    def write_table(self, name: str, columns: Mapping[str, Any]) -> None:
        if self._is_writable():
            write_columns(layout.get_table_path(self.path, name), columns)

    def fail(self, error: BaseException) -> None:
        """Record why the run stopped, unless it had finished. A later stage may still resume it."""
        if self.record.status != "finished" and not self._closed:
            self.record.status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            self.record.error = format_error_line(error)
            free_reserve(self.path)
            with suppress(OSError):  # the run then shows as killed, and `error` still reaches the user
                self.save()

    def remove_partial_files(self) -> None:
        for partial in self.path.rglob(".partial-*"):
            partial.unlink(missing_ok=True)

    def close(self) -> None:
        """Let others write the run."""
        if self.record.status == "running" and not self.launched and (self.path / layout.RECORD).exists():
            self.fail(KeyboardInterrupt("It ended before its last stage. Rerun with the same --out to resume."))
        self._release()

    def _release(self) -> None:
        if self.lock is not None and not self._closed:
            free_reserve(self.path)
            self.lock.release()
        self._closed = True

    def _is_writable(self) -> bool:
        if self._closed:
            raise SurrogateError(f"This study no longer writes {self.path}. Use the one that opened it last.")
        return not self.frozen

    def _append(self, line: str) -> None:
        if self._is_writable():
            with (self.path / layout.PROGRESS).open("a", encoding="utf-8") as file:
                file.write(line + "\n")


def get_launched_run() -> Path | None:
    return Path(os.environ[LAUNCHED_RUN]) if LAUNCHED_RUN in os.environ else None


def create_run_directory(name: str, runs: Path = Path("runs")) -> Path:
    """Create `runs/<name>-<time>`, with a number added if another run started in the same second."""
    stem, numbers = f"{name}-{datetime.now():%Y%m%d-%H%M%S}", count(2)
    path = runs / stem
    runs.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            path.mkdir()
            return path
        except FileExistsError:
            path = runs / f"{stem}-{next(numbers)}"


def write_columns(path: Path, columns: Mapping[str, Any]) -> None:
    with replace_atomically(path) as partial:
        pq.write_table(pa.table(dict(columns)), partial, use_dictionary=False)
