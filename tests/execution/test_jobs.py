import os
import signal
import subprocess
import sys
import time

import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.execution.jobs import Job, JobQueue

# Stands for `surrogate`: `python -m surrogate_core FILE` exits with the code in FILE, once that exists.
FAKE_COMMAND = """
import pathlib, sys, time
file = pathlib.Path(sys.argv[1])
while not file.exists():
    time.sleep(0.02)
print("Error: code", file.read_text())
sys.exit(int(file.read_text()))
"""


@pytest.fixture
def queue(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys, os\nif sys.orig_argv[2:4] == ['-m', 'surrogate_core']:\n"
        f"    os.execv(sys.executable, [sys.executable, '-c', {FAKE_COMMAND!r}, sys.orig_argv[4]])\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    queue = JobQueue(tmp_path / "runs")
    yield queue
    for identifier in queue.list_jobs():
        queue.stop_job(identifier)


def submit(queue, name, kind="run", **fields):
    return queue.submit_job(Job(kind=kind, run=name, output=name, **fields), [str(queue.directory / name)])


def end_command(queue, name, exit_code):
    (queue.directory / "partial").write_text(str(exit_code))
    (queue.directory / "partial").rename(queue.directory / name)


def wait_for_statuses(queue, *expected):
    deadline = time.monotonic() + 120
    while (statuses := tuple(job.status for job in queue.list_jobs().values())) != expected:
        assert time.monotonic() < deadline, statuses
        time.sleep(0.02)


def test_runs_execute_in_order_and_exports_beside_them(queue):
    first, second, third = (submit(queue, name) for name in "abc")
    assert submit(queue, "a") == first
    with pytest.raises(SurrogateError, match="Another job is writing a"):
        submit(queue, "a", parameters={"seed": "1"})
    sample = submit(queue, "d", kind="sample")
    wait_for_statuses(queue, "running", "queued", "queued", "running")
    end_command(queue, "d", 1)
    os.killpg(queue.list_jobs()[second].pid, signal.SIGKILL)
    wait_for_statuses(queue, "running", "killed", "queued", "failed")
    assert queue.read_last_message(sample) == "code 1"
    end_command(queue, "a", 0)
    wait_for_statuses(queue, "finished", "killed", "running", "failed")
    queue.stop_job(third)
    wait_for_statuses(queue, "finished", "killed", "interrupted", "failed")


def test_a_job_outlives_its_submitter(queue):
    code = (
        "import pathlib, sys; from surrogate_core.execution.jobs import *; directory = pathlib.Path(sys.argv[1]); "
        "JobQueue(directory).submit_job(Job(kind='run', run='a', output='a'), [str(directory / 'a')])"
    )
    subprocess.run([sys.executable, "-c", code, queue.directory], check=True)
    end_command(queue, "a", 0)
    wait_for_statuses(queue, "finished")


def test_a_read_only_queue_refuses_every_change(tmp_path):
    queue = JobQueue(tmp_path / "runs", read_only=True)
    for change in (lambda: submit(queue, "a"), lambda: queue.stop_job("1"), lambda: queue.remove_job("1")):
        with pytest.raises(SurrogateError, match="read-only"):
            change()
    assert not queue.directory.exists()


@pytest.mark.parametrize("path", ["../outside", "/tmp/outside", "sweep/../..", ""])
def test_a_record_that_names_a_path_outside_the_directory_is_ignored(queue, path):
    record = Job(kind="run", run="a", output="a", status="failed")
    (queue.directory / ".jobs").mkdir(parents=True)
    for name, fields in {"1": {}, "2": {"run": path}, "3": {"output": path}}.items():
        (queue.directory / ".jobs" / f"{name}.json").write_text(record.model_copy(update=fields).model_dump_json())
    assert list(queue.list_jobs()) == ["1"]
