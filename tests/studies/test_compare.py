from dataclasses import replace

import numpy as np
import pytest

from surrogate_core.events import bundled_sample, read_events, write_events
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.runs import FLOOR, Run
from surrogate_core.studies.compare import compare_files
from surrogate_core.studies.resuming import hash_contents


def test_a_distorted_sample_stands_out_and_a_faithful_one_does_not(surrogate, tmp_path):
    events = read_events(bundled_sample("w2j"))
    files = [tmp_path / "truth.parquet", tmp_path / "good" / "events.parquet", tmp_path / "bad" / "events.parquet"]
    wrong = events[3000:4000]
    wrong = replace(wrong, particles=wrong.particles | {name: 1.4 * wrong.particles[name] for name in ("px", "py")})
    for file, part in zip(files, (events[:2000], events[2000:3000], wrong), strict=True):
        write_events(file, part)

    result = surrogate("compare", *files, "--out", tmp_path / "run")
    run = Run(tmp_path / "run")
    scores = run.comparison().record.variants
    assert (result.code, run.status, run.record.best) == (0, "finished", "good/events.parquet")
    assert "floor" in result.out
    assert run.record.data["events"].sha256 == hash_contents(files[0])
    for name in (FLOOR, "good/events.parquet"):
        assert scores[name].auc == pytest.approx(0.5, abs=3.5 * scores[name].auc_error)
        assert scores[name].mean_chi2 == pytest.approx(1, abs=0.25)
    assert scores["bad/events.parquet"].auc > 0.62
    assert scores["bad/events.parquet"].chi2["pt_j2"] > 4
    assert "other data" in surrogate("compare", files[0], files[2], files[1], "--out", run.path).refusal()
    assert "no generator" in surrogate("sample", run.path, "-n", 1, "--out", tmp_path / "a.parquet").refusal()


def test_hadronic_files_are_compared_at_shared_energies_whatever_their_mixture(tmp_path, caplog):
    events = read_events(bundled_sample("pion_proton"))
    energy = Collisions.from_events(events).nominal_energy
    low, middle, high, top = np.unique(energy)[[5, 15, -3, -1]]
    at = {value: np.flatnonzero(energy == value) for value in (low, middle, high, top)}
    write_events(tmp_path / "a.parquet", events[np.r_[at[low][:400], at[middle][:400], at[high][:400]]])
    write_events(tmp_path / "b.parquet", events[np.r_[at[low][400:500], at[high][400:900], at[top][:70]]])

    run = compare_files(tmp_path / "a.parquet", [tmp_path / "b.parquet"], tmp_path / "run")
    assert [item.record.energy for item in run.comparisons.values()] == [None, low, high]
    assert "b.parquet: 70 events are left out" in caplog.text
    assert run.comparison().record.variants["b.parquet"].chi2["multiplicity"] < 2.5


def test_events_shared_with_the_scored_truth_are_left_out(tmp_path):
    write_events(file := tmp_path / "a.parquet", read_events(bundled_sample("w2j"))[:1000])
    run = compare_files(file, [file], tmp_path / "run")
    assert "500 events (without 500 that it shares with the truth)" in run.record.summary[0]
    scores = run.comparison().scores
    assert scores["a.parquet"].chi2 == pytest.approx(scores[FLOOR].chi2)


def test_events_of_two_kinds_are_refused(surrogate, tmp_path):
    result = surrogate("compare", bundled_sample("w2j"), bundled_sample("pion_proton"), "--out", tmp_path / "run")
    assert "one kind" in result.refusal()
    assert not (tmp_path / "run").exists()
