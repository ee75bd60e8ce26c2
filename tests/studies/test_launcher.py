"""`surrogate run` on a user's notebooks, which need no torch and so start quickly."""

import os
import resource
import signal
import subprocess
import sys
import time

import nbformat
import psutil
import pytest

from surrogate_core.events import resolve_event_paths
from surrogate_core.runs import Run
from surrogate_core.studies.launcher import run_study

COMMAND = [sys.executable, "-m", "surrogate_core", "run"]
BUSY = """
import os, pathlib, subprocess, time
child = subprocess.Popen(["sleep", "600"])
pathlib.Path("new").write_text(f"{os.getpid()} {child.pid}")
pathlib.Path("new").rename("pids")
time.sleep(600)
"""


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_own_parameters_reach_this_environments_kernel(surrogate, write_notebook, tmp_path, monkeypatch):
    other_kernel = tmp_path / "jupyter" / "kernels" / "python3"
    other_kernel.mkdir(parents=True)
    (other_kernel / "kernel.json").write_text('{"argv": ["false"], "display_name": "Other", "language": "python"}')
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    notebook = write_notebook(
        "rate = 0.1\nflag = True\nlabel = ''", "import sys\nprint((rate, flag, label, sys.prefix))"
    )
    out, label = tmp_path / "a {run}", '1e3 "; raise \\'
    arguments = ["run", notebook, "--out", out, "-p", "flag", "false", "-p", "label", label, "-p", "rate"]

    assert surrogate(*arguments, "-1e-3").code == 0
    executed = nbformat.read(out / "notebook.ipynb", 4)
    assert executed.cells[-1].outputs[0].text == f"{(-0.001, False, label, sys.prefix)}\n"
    before = {path: path.stat().st_mtime_ns for path in out.iterdir()}
    again = surrogate(*arguments, "-1e-3")
    assert (again.code, "already finished" in again.out) == (0, True)
    assert "rate was -0.001, now 2" in surrogate(*arguments, "2").refusal()
    assert {path: path.stat().st_mtime_ns for path in out.iterdir()} == before


def test_a_run_skips_slow_imports_and_still_writes_a_file_that_is_left_open(write_notebook, tmp_path):
    cell = "import sys\nfile = open('notes', 'w')\ndef note():\n    file.write(str('pydevd' in sys.modules))\nnote()"
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], write_notebook("a = 0", cell)]
    done = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, check=True)
    assert "nbformat" in done.stderr and "rfc3987_syntax.syntax_helpers" not in done.stderr
    assert (tmp_path / "notes").read_text() == "False"


def test_an_error_in_a_cell_is_one_line_and_the_notebook_keeps_the_traceback(surrogate, write_notebook, tmp_path):
    result = surrogate("run", write_notebook("a = 0", "1 / a"), "--out", tmp_path / "run")
    assert "ZeroDivisionError in cell 2" in result.refusal()
    assert Run(tmp_path / "run").status == "failed"
    assert "traceback" in (tmp_path / "run" / "notebook.ipynb").read_text()


@pytest.mark.parametrize(
    ("victim", "sent", "status", "message"),
    [
        ("launcher", signal.SIGINT, "interrupted", "To resume, repeat the command with --out run"),
        ("launcher", signal.SIGTERM, "interrupted", "To resume"),
        ("launcher", signal.SIGKILL, "killed", None),
        ("kernel", signal.SIGKILL, "failed", "The kernel died of SIGKILL"),
    ],
)
def test_a_signal_leaves_a_clear_status_and_no_process(write_notebook, tmp_path, victim, sent, status, message):
    command = [*COMMAND, write_notebook("a = 0", BUSY), "--out", "run"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        text=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    ) as launcher:
        try:
            wait_until((tmp_path / "pids").exists)
            pids = list(map(int, (tmp_path / "pids").read_text().split()))
            assert Run(tmp_path / "run").status == "running"
            os.kill(launcher.pid if victim == "launcher" else pids[0], sent)
            lines = launcher.communicate(timeout=60)[1].splitlines()
        finally:
            launcher.kill()
    wait_until(lambda: all(map(is_gone, pids)), 20)
    wait_until(lambda: Run(tmp_path / "run").status != "running", 20)
    assert launcher.returncode != 0
    assert Run(tmp_path / "run").status == status
    assert [message in line for line in lines] == ([True] if message else [])


def test_a_notebook_that_no_longer_fits_the_disk_fails_in_one_line(write_notebook, tmp_path):
    done = subprocess.run(
        [*COMMAND, write_notebook("a = 0", "print('x' * 2_000_000)"), "--out", "run"],
        cwd=tmp_path,
        text=True,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000)),
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    assert "disk or your quota is full" in Run(tmp_path / "run").record.error
    assert not list((tmp_path / "run").glob(".partial-*"))


def test_a_long_tmpdir_does_not_stop_the_kernel(write_notebook, tmp_path, monkeypatch):
    (directory := tmp_path / ("long" * 40)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    assert run_study(write_notebook("seed = 0"), tmp_path / "run").status == "finished"


def test_a_pattern_finds_files_below_a_directory_with_brackets(tmp_path):
    (file := tmp_path / "scan [1]" / "job1" / "events.lhe").parent.mkdir(parents=True)
    file.touch()
    assert resolve_event_paths(tmp_path / "scan [1]" / "job[0-9]" / "*.lhe") == [file]
