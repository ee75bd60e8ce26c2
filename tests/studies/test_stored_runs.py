"""Runs as they were committed, which every later release must still open and sample."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import surrogate_core as sc
from surrogate_core.events import Events
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.observables import collider_observables
from surrogate_core.runs import TRUTH, Run, layout
from surrogate_core.runs.writer import write_columns
from surrogate_core.studies.catalog import STUDIES
from surrogate_core.studies.resuming import check_same_request
from surrogate_core.studies.sampling import sample

STORED_RUNS = sorted(Path(__file__).parents[1].glob("fixtures/format-*/*"))
each_stored_run = pytest.mark.parametrize("path", STORED_RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")


def test_every_study_has_a_stored_run():
    assert {path.name for path in STORED_RUNS} == set(STUDIES)


@each_stored_run
def test_a_stored_run_opens_and_samples(path):
    run, study = Run(path), path.name
    assert (f"format-{run.record.format}", run.record.study, run.status) == (path.parent.name, study, "finished")
    comparison = run.comparison()
    for observable in comparison.record.axes:
        counted = comparison.histogram(TRUTH, observable).sum(flow=True).value
        excess = 0.01 if study == "exact" else 0  # its reference events above the maximum weight keep their excess
        assert counted == pytest.approx(comparison.record.variants[TRUTH].events, rel=excess, abs=0)

    events = sample(run, 200, seed=0, energies=[3.0] if study == "hadronic" else [])
    if not isinstance(events, Events):
        assert np.isfinite([events["x"], events["y"]]).sum() == 400
    elif study == "hadronic":
        assert len(events) == 200
        assert not any(broken.any() for broken in Collisions.from_events(events).violations().values())
    else:
        assert len(events) == 200
        assert collider_observables(events).values["pt_j2"].min() >= 20


@each_stored_run
def test_every_variant_of_a_stored_run_loads_and_survives_saving(path, tmp_path):
    run, options = Run(path), {"seed": 1, "energy": 1.0 if path.name == "hadronic" else None}
    for index, (name, variant) in enumerate(run.record.variants.items()):
        if variant.recipe is None:
            continue
        model = sc.load(run.path, variant=name)
        model.save(tmp_path / str(index))
        restored = sc.load(tmp_path / str(index))
        assert (restored.record, restored.cuts) == (model.record, model.cuts)
        assert run.get_cross_section(name) == pytest.approx(model.cross_section_pb)
        if variant.recipe.get("method") != "hmc":  # the chains of so short a training do not mix
            expected, actual = (item.sample(20, **options) for item in (model, restored))
            np.testing.assert_equal(*(getattr(events, "particles", events) for events in (expected, actual)))


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("fixtures/saved-models/fit-*")), ids=lambda path: path.name
)
def test_a_saved_model_opens_and_samples(path):
    model = sc.load(path)
    assert model.cross_section_pb == pytest.approx(8795, rel=1e-3)
    assert model.cuts.contains(model.sample(200, seed=0)).all()


def test_a_stored_fit_samples_the_events_that_it_gave_in_0_3_0(stored_runs):
    expected_pz = [-53.039, 141.28, 682.44, -472.63, 435.45, -407.76]
    np.testing.assert_allclose(sample(stored_runs / "fit", 3000, seed=1).particles["pz"][:6], expected_pz, rtol=1e-3)


def test_a_stored_fit_keeps_its_verdict(stored_runs):
    run = Run(stored_runs / "fit")
    assert run.get_verdict().grade == "inconclusive"
    assert sc.load(run.path).verdict.lines == run.record.summary[2:]


def edit_stored_fit(stored_runs, path, kept_share=1.0, excluded_shares=(), **data):
    """The stored fit as 0.3.0 would have written it for another input of 100 pb."""
    shutil.copytree(stored_runs / "fit", path)
    record = json.loads((path / "run.json").read_text())
    record["variants"]["flow"]["recipe"]["kept_share"] = kept_share
    record["data"]["events"]["metadata"] |= {"cross_section_pb": 100.0, "weighting": data.pop("weighting", None)}
    record["settings"]["most_events"] = data.pop("most_events", None)
    record["data"]["events"] |= data
    (path / "run.json").write_text(json.dumps(record))
    shares = [1 - sum(excluded_shares), *excluded_shares]
    columns = {"events": [4250] + [10] * len(excluded_shares), "left_out": [None] + ["rare"] * len(excluded_shares)}
    write_columns(layout.get_table_path(path, "final states"), columns | {"share": shares})
    return path


@pytest.mark.parametrize(
    ("kept_share", "excluded_shares", "expected_pb"),
    [(0.536, (), 53.6), (0.98, (0.02,), 98), (1.15, (-0.15,), 100), (0.55, (0.05, -0.15), 47.5)],
)
def test_a_stored_fit_has_one_cross_section_in_every_format(
    stored_runs, surrogate, tmp_path, kept_share, excluded_shares, expected_pb
):
    run = edit_stored_fit(stored_runs, tmp_path / "run", kept_share, excluded_shares)
    assert Run(run).get_cross_section() == pytest.approx(expected_pb)
    for name in ("a.lhe", "a.parquet", "a.hepmc"):
        assert surrogate("sample", run, "-n", 20, "--out", tmp_path / name).code == 0
        assert sc.read_events(tmp_path / name).metadata.cross_section_pb == pytest.approx(expected_pb)


@pytest.mark.parametrize(
    ("weight", "event_count", "most_events", "expected_pb"),
    [(100, 12_500, None, 40), (250, 12_500, None, 100), (100, 12_500, 5000, 100), (0.02, 5000, None, 100)],
    ids=["zero weights", "header agrees", "subsampled", "weights sum to the header"],
)
def test_a_stored_fit_counts_the_zero_weights_of_its_input(
    stored_runs, tmp_path, weight, event_count, most_events, expected_pb
):
    """Its 4,250 fitted and 750 test events are those of nonzero weight."""
    run = edit_stored_fit(stored_runs, tmp_path / "run", weighting=4, events=event_count, most_events=most_events)
    write_columns(layout.sample_file(Run(run).comparison().directory, TRUTH), {"@weight": np.full(750, float(weight))})
    assert sc.load(run).cross_section_pb == pytest.approx(expected_pb)


def test_runs_of_two_seeds_share_no_random_stream(stored_runs, tmp_path):
    copy = shutil.copytree(stored_runs / "toys", tmp_path / "twin")
    (copy / "run.json").write_text(Run(copy).record.model_copy(update={"seed": 1}).model_dump_json())
    first, second = (sample(run, 2000, seed=0, variant="baseline")["x"] for run in (stored_runs / "toys", copy))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_settings_of_a_later_release_prevent_only_the_resuming_of_an_unfinished_run(stored_runs):
    run = Run(stored_runs / "hadronic")
    request = "hadronic", run.record.settings | {"nuclear_steps": 100}, {}
    check_same_request(run.path, run.record, *request)
    with pytest.raises(sc.SurrogateError, match="Finish it with that release"):
        check_same_request(run.path, run.record.model_copy(update={"status": "failed"}), *request)


def test_stored_runs_hold_only_data(stored_runs):
    suffixes = {path.suffix for path in stored_runs.rglob("*") if path.is_file()}
    assert suffixes == {".json", ".jsonl", ".parquet", ".safetensors"}
