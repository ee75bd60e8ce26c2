"""A real study, killed with SIGKILL at chosen places and resumed, against the same study left alone."""

import subprocess
import sys
import time
from collections import Counter

import nbformat
import numpy as np

from surrogate_core.runs import Run
from surrogate_core.studies.catalog import get_notebook_path
from surrogate_core.studies.sampling import sample

KILLER = """
import os, pathlib, signal, sys, unittest.mock
from surrogate_core.runs.writer import RunWriter

place, report, rename = pathlib.Path("place").read_text(), RunWriter.report, pathlib.Path.replace

def die():
    os.kill(os.getppid(), signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)

def reporting(writer, stage, done, total, **losses):
    entry = report(writer, stage, done, total, **losses)
    if stage == place and 1 < total <= 2 * done and not losses:
        die()
    return entry

def renaming(partial, target):
    if target.as_posix().endswith(place):
        os.truncate(partial, partial.stat().st_size // 2)
        die()
    return rename(partial, target)

RunWriter.report, pathlib.Path.replace = reporting, renaming
if place == "nowhere":
    import surrogate_core.figures.style  # the summary takes its titles from there
sys.modules["surrogate_core.figures"] = unittest.mock.Mock()  # drawing would double the test's time
"""
KILL_POINTS = ["train augmented", "train laser_refiner", "/laser_refiner.parquet"]  # training, refinement, a write


def test_killed_in_training_in_refinement_and_in_a_write_it_gives_the_same_events(smoke_run, surrogate, tmp_path):
    notebook, file, out = nbformat.read(get_notebook_path("toys"), 4), tmp_path / "toys.ipynb", tmp_path / "run"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(KILLER))
    nbformat.write(notebook, file)
    arguments = ["run", file, "--preset", "smoke", "--out", out]

    def attempt(place):
        (tmp_path / "place").write_text(place)
        command = [sys.executable, "-m", "surrogate_core", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    for place in KILL_POINTS:
        ended = attempt(place)
        assert ended.returncode == -9, ended.stderr
    assert list(out.rglob(".partial-*"))
    assert "seed was 0, now 1" in surrogate(*arguments, "-p", "seed", 1).refusal()
    edited = tmp_path / "edited.ipynb"
    edited.write_text(file.read_text().replace("=settings.extra_dimensions", "=5"))
    assert "extra_dimensions=5" in surrogate("run", edited, *arguments[2:]).refusal()
    deadline = time.monotonic() + 10
    while Run(out).status == "running" and time.monotonic() < deadline:  # the kernel dies just after its launcher
        time.sleep(0.05)
    assert Run(out).status == "killed"
    assert "has not finished" in surrogate("sample", out, "-n", 1, "--out", tmp_path / "a.parquet").refusal()

    ended = attempt("nowhere")
    assert ended.returncode == 0, ended.stderr
    resumed, unbroken = Run(out), Run(smoke_run("toys"))
    assert all(line in ended.stdout for line in unbroken.record.summary)
    assert not list(out.rglob(".partial-*"))
    assert resumed.comparison().record == unbroken.comparison().record
    for variant in unbroken.record.variants:
        np.testing.assert_equal(*(sample(run, 200, seed=0, variant=variant) for run in (resumed, unbroken)))

    # Only the three broken stages started twice, and no round of any training was done twice.
    starts = Counter(entry["stage"] for entry in resumed.progress() if (entry["done"], entry["total"]) == (0, 1))
    assert {stage for stage, count in starts.items() if count > 1} == {*KILL_POINTS[:2], "score laser_refiner"}
    rounds = [[(e["stage"], e["done"]) for e in run.progress() if "training_loss" in e] for run in (resumed, unbroken)]
    assert rounds[0] == rounds[1]
