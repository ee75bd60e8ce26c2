import errno
import shutil

import pytest
import torch

from surrogate_core.errors import SurrogateError
from surrogate_core.events import bundled_sample, read_events, write_events
from surrogate_core.flows.coupling import CouplingFlow, FlowConfig
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples
from surrogate_core.physics.observables import collider_observables
from surrogate_core.runs import Run
from surrogate_core.studies.study import Study


class Plain(Study):
    name = "two_jet"

    def observables(self, events):
        return collider_observables(events)


@pytest.fixture(scope="module")
def events():
    return read_events(bundled_sample("w2j"))[:600]


def contents(directory):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in directory.rglob("*") if path.is_file()}


def random_number(stage):
    return torch.rand(1).item()


def test_a_stage_depends_only_on_the_seed_and_its_name(tmp_path):
    first, second, other = (Plain(tmp_path / name, seed=seed) for name, seed in (("a", 1), ("b", 1), ("c", 2)))
    before = second.stage("before", random_number)
    numbers = [study.stage("draw", random_number) for study in (first, second, other)]
    assert numbers[0] == numbers[1]
    assert len({before, numbers[0], numbers[2]}) == 3


def test_a_finished_stage_is_kept_but_a_repeated_cell_works_afresh(tmp_path):
    Plain(tmp_path).stage("answer", lambda _: 1)
    resumed = Plain(tmp_path)
    assert [resumed.stage("answer", lambda _: 2) for _ in range(2)] == [1, 2]


def test_other_settings_are_refused_with_the_difference(tmp_path):
    Plain(tmp_path, seed=1).stage("answer", lambda _: 1)
    with pytest.raises(SurrogateError, match="seed was 1, now 2"):
        Plain(tmp_path, seed=2)


def test_data_is_known_by_its_content(tmp_path, events):
    file, run = tmp_path / "a.parquet", tmp_path / "run"
    write_events(file, events)
    study = Plain(run, events=file)
    study.read(file)
    study.stage("answer", lambda _: 1)
    assert str(tmp_path) not in (run / "run.json").read_text()
    assert Plain(run, events=shutil.copy(file, tmp_path / "moved.parquet")).stage("answer", lambda _: 2) == 1
    write_events(file, events[1:], overwrite=True)
    with pytest.raises(SurrogateError, match=r"other data: events was a\.parquet \(600 events"):
        Plain(run, events=file)


def scored(out, events):
    study = Plain(out)
    comparing = study.compare(events[:200], events[200:400], classifier_events=0)
    comparing.score("model", lambda _: events[400:])
    study.observe("own", lambda events: events.particles["pz"][events.offsets[:-1]])
    study.writer.write_table("notes", {"a": [1]})
    return study, comparing.scorer.record.variants["model"]


def test_an_observable_of_ones_own_survives_resuming_and_a_finished_run_is_only_replayed(tmp_path, events):
    study, scores = scored(tmp_path, events)
    study.stage("long", lambda _: 1)
    study, resumed = scored(tmp_path, events)
    assert study.stage("long", lambda _: 2) == 1
    study.conclude("model", None, ["done"])
    study.close()
    before = contents(tmp_path)
    study, replayed = scored(tmp_path, events)
    with pytest.raises(SurrogateError, match="has finished"):
        study.stage("new", lambda _: 1)
    study.conclude("other", None, [])
    study.close()
    assert "own" in scores.chi2
    assert scores == resumed == replayed
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("error", "status", "cause"),
    [(KeyboardInterrupt(), "interrupted", "Interrupted"), (OSError(errno.ENOSPC, "No space"), "failed", "is full")],
)
def test_why_a_stage_stopped_is_recorded_until_the_next_one_runs(tmp_path, error, status, cause):
    def fail(stage):
        raise error

    study = Plain(tmp_path)
    with pytest.raises(type(error)):
        study.stage("work", fail)
    assert Run(tmp_path).status == status
    assert cause in Run(tmp_path).record.error
    study.stage("work", lambda _: 1)
    assert (Run(tmp_path).status, Run(tmp_path).record.error) == ("running", None)


def test_a_diverged_loss_is_recorded(tmp_path):
    study, examples = Plain(tmp_path), Examples(torch.full((32, 2), 1e30))
    shape = FlowConfig(features=2, blocks=2, hidden=4, kind="affine")
    with pytest.raises(SurrogateError):
        study.train("flow", CouplingFlow, shape, lambda _: (examples, examples), Schedule(steps=2))
    assert Run(tmp_path).status == "failed"
    assert "diverged" in Run(tmp_path).record.error
