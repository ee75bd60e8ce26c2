"""A queue of `surrogate` commands, each in a process that outlives its submitter.

There is no scheduler. A job's process holds a file lock for as long as it lives, and starts its command once it can
take the locks of the jobs before it. The system releases a lock however its holder ends, so the queue cannot stall.
"""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil
from filelock import FileLock
from pydantic import BaseModel, Field, field_validator

from surrogate_core.atomic import replace_atomically
from surrogate_core.errors import SurrogateError

JOBS_DIRECTORY = ".jobs"
MAX_ACTIVE_JOBS = 100
LOG_TAIL_BYTES = 4096
INTERRUPTED_EXIT_CODE = 130

JobStatus = Literal["queued", "running", "finished", "failed", "interrupted", "killed"]


class Job(BaseModel):
    """A job's record. It holds no command line, so a record from someone else's directory executes nothing."""

    kind: Literal["run", "sample", "report"]
    run: str
    """The name of the run that the job writes or reads."""
    output: str
    """The path that the job writes, relative to the queue's directory."""
    study: str = ""
    parameters: dict[str, str] = {}
    """The study's parameters as text, with absolute paths."""
    status: JobStatus = "queued"
    host: str = Field(default_factory=socket.gethostname)
    pid: int = 0
    submitted: float = Field(default_factory=time.time)

    @field_validator("run", "output")
    @classmethod
    def _check_relative_path(cls, path: str) -> str:
        """Resuming a record from someone else's directory must not write outside it."""
        if Path(path).is_absolute() or ".." in Path(path).parts or not Path(path).parts:
            raise ValueError(f"'{path}' is not a path inside the queue's directory")
        return path

    @property
    def is_active(self) -> bool:
        return self.status in ("queued", "running")


class JobQueue:
    """The jobs of one directory of runs. Runs execute one at a time, and so do samples and reports beside them."""

    def __init__(self, directory: Path, read_only: bool = False) -> None:
        self.directory, self.read_only = directory, read_only
        self._jobs_directory = directory / JOBS_DIRECTORY
        self._ended_jobs: dict[str, Job] = {}

    def list_jobs(self) -> dict[str, Job]:
        """By identifier, the oldest first."""
        jobs = {}
        for file in sorted(self._jobs_directory.glob("*.json")):
            with suppress(OSError, ValueError):  # a record may be removed meanwhile, and a damaged one is no job
                jobs[file.stem] = self._ended_jobs.get(file.stem) or _read_job(file)
        self._ended_jobs = {key: job for key, job in jobs.items() if not job.is_active}
        return jobs

    def submit_job(self, job: Job, arguments: Sequence[str]) -> str:
        """Queue `surrogate *arguments` and return the identifier. An active job with the same output is not doubled."""
        self._check_writable()
        self._jobs_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self._jobs_directory / ".queue.lock"):
            jobs = self.list_jobs()
            active = {key: other for key, other in jobs.items() if other.is_active}
            for key, other in active.items():
                if other.output == job.output:
                    if (other.study, other.parameters) != (job.study, job.parameters):
                        raise SurrogateError(f"Another job is writing {job.output}. Choose another name.")
                    return key
            if len(active) >= MAX_ACTIVE_JOBS:
                raise SurrogateError(f"{MAX_ACTIVE_JOBS} jobs are queued. Wait for some to finish, or stop them.")
            earlier = [
                key
                for key, other in active.items()
                if other.host == job.host and (other.kind == "run") == (job.kind == "run")
            ]
            identifier = f"{time.time_ns():020d}"
            self._start_process(self._jobs_directory / f"{identifier}.json", job, earlier, arguments)
            for key, other in jobs.items():
                if other.output == job.output:
                    self.remove_job(key)
        return identifier

    def stop_job(self, identifier: str) -> None:
        """Interrupt the job as Ctrl-C would. A job that has ended is left alone."""
        self._check_writable()
        job = self.list_jobs().get(identifier)
        if job is None or not job.is_active:
            return
        with suppress(psutil.Error):
            process = psutil.Process(job.pid)
            if any(argument.endswith(f"{identifier}.json") for argument in process.cmdline()):  # pids are reused
                os.killpg(job.pid, signal.SIGTERM)
                return
        raise SurrogateError(f"The job for {job.output} belongs to another user or host ({job.host}). Stop it there.")

    def remove_job(self, identifier: str) -> None:
        """Delete the record and the log of a job that has ended. Its output stays."""
        self._check_writable()
        if (job := self.list_jobs().get(identifier)) and not job.is_active:
            for suffix in (".json", ".log", ".lock"):
                (self._jobs_directory / identifier).with_suffix(suffix).unlink(missing_ok=True)

    def read_last_message(self, identifier: str) -> str:
        """The last line that the job's command printed: its progress, its result or its error."""
        with suppress(OSError), (self._jobs_directory / f"{identifier}.log").open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES, 0))
            return log.read().decode(errors="replace").strip().rpartition("\n")[2].strip().removeprefix("Error: ")
        return ""

    def _check_writable(self) -> None:
        if self.read_only:
            raise SurrogateError("This dashboard is read-only. Restart it without --read-only to start or stop jobs.")

    @staticmethod
    def _start_process(file: Path, job: Job, earlier: Sequence[str], arguments: Sequence[str]) -> None:
        with file.with_suffix(".lock").open("wb") as lock, file.with_suffix(".log").open("wb") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)  # inherited, so the job is alive from the moment that its record exists
            command = [sys.executable, "-P", "-m", __name__, str(file), str(lock.fileno()), ",".join(earlier)]
            process = subprocess.Popen(
                [*command, *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        try:
            _write_job(file, job.model_copy(update={"pid": process.pid}))
        finally:
            threading.Thread(target=process.communicate, daemon=True).start()  # closes stdin, and reaps the process


def _read_job(file: Path) -> Job:
    job = Job.model_validate_json(file.read_bytes())
    if job.is_active and _acquire_shared_lock(file.with_suffix(".lock"), fcntl.LOCK_NB):
        job = Job.model_validate_json(file.read_bytes())  # it may have ended since the first read
        if job.is_active:
            job.status = "killed"
    return job


def _write_job(file: Path, job: Job) -> None:
    with replace_atomically(file) as partial:
        partial.write_text(job.model_dump_json(indent=1), encoding="utf-8")


def _acquire_shared_lock(file: Path, flags: int = 0) -> bool:
    """Take the lock and release it. False if `flags` is `LOCK_NB` and a job holds it."""
    try:
        with suppress(FileNotFoundError), file.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | flags)
    except BlockingIOError:
        return False
    return True


def _execute_job(file: Path, lock_fd: int, earlier: Sequence[str], arguments: Sequence[str]) -> None:
    """The job's own process. SIGTERM goes to its whole group, so the command records the interruption itself."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdin.read()  # ends once the submitter has written the record
    job, process = Job.model_validate_json(file.read_bytes()), None
    try:
        for identifier in earlier:
            _acquire_shared_lock(file.with_name(f"{identifier}.lock"))
        _write_job(file, job.model_copy(update={"status": "running"}))
        process = subprocess.Popen([sys.executable, "-P", "-m", "surrogate_core", *arguments], pass_fds=[lock_fd])
        job.status = {0: "finished", INTERRUPTED_EXIT_CODE: "interrupted"}.get(process.wait(), "failed")  # type: ignore[assignment]
    except KeyboardInterrupt:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        job.status = "finished" if process and process.wait() == 0 else "interrupted"
    _write_job(file, job)


if __name__ == "__main__":
    _execute_job(Path(sys.argv[1]), int(sys.argv[2]), list(filter(None, sys.argv[3].split(","))), sys.argv[4:])
