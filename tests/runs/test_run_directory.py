import errno
import json
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.physics.observables import Axis, Sample
from surrogate_core.runs import Run, find_runs, layout
from surrogate_core.runs.scoring import Scorer
from surrogate_core.runs.writer import RunWriter, create_run_directory


@pytest.fixture
def writer(tmp_path):
    with closing(RunWriter(tmp_path / "run", "toys", {"seed": 3})) as writer:
        yield writer


def test_a_second_writer_is_refused_until_the_first_closes(writer):
    assert Run(writer.path).status == "running"
    with pytest.raises(SurrogateError, match="Another process is writing"):
        RunWriter(writer.path, "toys", {"seed": 3}, wait=0)
    writer.close()
    assert Run(writer.path).status == "interrupted"
    RunWriter(writer.path, "toys", {"seed": 3}, wait=0).close()


def test_a_run_that_nobody_holds_is_not_running(writer, tmp_path):
    copy = shutil.copytree(writer.path, tmp_path / "copy")
    before = (copy / layout.RECORD).read_bytes()
    assert Run(copy).status == "killed"
    assert (copy / layout.RECORD).read_bytes() == before


def test_runs_started_in_one_second_get_their_own_directories(tmp_path):
    assert len({create_run_directory("toys", tmp_path) for _ in range(5)}) == 5


def test_a_directory_of_other_files_is_not_taken_over(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(SurrogateError, match="not a run"):
        RunWriter(tmp_path, "toys", {})
    assert [item.name for item in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_line_torn_by_a_kill_costs_only_itself(writer):
    writer.report("train", 0, 9)
    with (writer.path / layout.PROGRESS).open("a") as file:
        file.write('{"time": 1, "sta')
    writer.close()
    with closing(RunWriter(writer.path, "toys", {"seed": 3})) as again:
        again.report("train", 9, 9)
    assert [entry["done"] for entry in Run(writer.path).progress()] == [0, 9]


def test_time_left_counts_from_the_first_step_after_a_resume(writer, monkeypatch):
    for clock, done in ((0, 0), (30, 500), (40, 600)):
        monkeypatch.setattr("time.monotonic", lambda clock=clock: clock)
        writer.report("train", done, 1000, training_loss=1.0)
    assert Run(writer.path).step().left == pytest.approx(40)


def test_a_full_disk_frees_the_reserve_to_record_itself(writer):
    assert (writer.path / layout.LOCK).stat().st_size > 10 * (writer.path / layout.RECORD).stat().st_size
    writer.fail(OSError(errno.ENOSPC, "No space left on device"))
    assert (writer.path / layout.LOCK).stat().st_size < 512  # the heartbeat alone
    assert Run(writer.path).status == "failed"
    assert "disk or your quota is full" in Run(writer.path).record.error


@pytest.mark.parametrize(
    ("text", "message"),
    [(json.dumps({"format": 99}), "has run format 99"), ('{"format": 1, "stu', "damaged"), ("[]", "damaged")],
)
def test_a_newer_or_damaged_record_is_refused(tmp_path, text, message):
    (tmp_path / layout.RECORD).write_text(text)
    with pytest.raises(SurrogateError, match=message):
        Run(tmp_path)


def test_any_variant_name_stays_inside_the_run_and_keeps_its_sums(writer):
    values, weight = np.random.default_rng(0).normal(size=(2, 500)).astype(np.float32)
    axes = {"x": Axis("x", low=-1, high=1)}
    scorer = Scorer(writer.path, Sample({"x": values}, axes, np.ones(500)))
    names = ["../../up", "A", "a", "a b", "a-b"]
    for scale, name in enumerate(names, 1):
        scorer.add(name, Sample({"x": values}, axes, scale * (weight + 2.0).astype(float)))
    assert find_runs(writer.path.parent) == list(writer.path.parent.iterdir())
    for scale, name in enumerate(names, 1):
        total = Run(writer.path).comparison().histogram(name, "x").sum(flow=True)
        assert (total.value, total.variance) == pytest.approx(
            (scale * (weight + 2).sum(), scale**2 * ((weight + 2) ** 2).sum()), rel=1e-5
        )


def test_an_error_that_ends_a_script_is_recorded(tmp_path):
    script = "from surrogate_core.studies.study import Study\nclass Mine(Study): name = 'toys'\ns = Mine('run')\n1 / 0"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    record = Run(tmp_path / "run").record
    assert (record.status, record.error) == ("failed", "ZeroDivisionError: division by zero")
