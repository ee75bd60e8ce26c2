"""Further weights, as learned ratios to the nominal one."""

from dataclasses import replace

import numpy as np
import pytest

import surrogate_core as sc
from surrogate_core.events import bundled_sample
from surrogate_core.physics.observables import collider_observables

LABELS = {"weight_up": "MUR=2", "weight_gluon": "PDF=1"}


def get_log_pt(events):
    return np.log(collider_observables(events, ["pt_j1"]).values["pt_j1"] / 50)


def count_incoming_gluons(events):
    incoming = events.incoming()
    return np.bincount(incoming.event_index, incoming.particles["pdg_id"] == 21)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    events = sc.read_events(bundled_sample("w2j"))[:2500]
    weight = np.where(np.arange(len(events)) % 10, 3.0, -3.0)
    columns = {
        "weight": weight,
        "weight_up": weight * (1 + 0.2 * get_log_pt(events)),
        "weight_gluon": weight * (1 + 0.3 * count_incoming_gluons(events)),
        "weight_partial": np.where(weight > 0, weight, np.nan),
    }
    events = replace(events, columns=events.columns | columns, metadata=replace(events.metadata, weight_labels=LABELS))
    model = sc.fit(events, preset="smoke", steps=2, classifier_steps=200, progress=False)
    model.save(path := tmp_path_factory.mktemp("variations") / "model")
    return events, sc.load(path)


@pytest.mark.parametrize("dress", [False, True])
def test_ratios_follow_kinematics_and_flavours_and_keep_their_totals(fitted, dress):
    events, model = fitted
    generated = model.sample(4000, seed=0, dress=dress)
    assert np.corrcoef(generated.columns["weight_up"], get_log_pt(generated))[0, 1] > 0.97
    if dress:
        assert np.corrcoef(generated.columns["weight_gluon"], count_incoming_gluons(generated))[0, 1] > 0.97
    for name in LABELS:
        expected = events.columns[name].sum() / events.weight.sum()
        assert generated.columns[name].mean() == pytest.approx(expected, rel=0.01)
    assert "weight_partial" not in generated.columns
    assert any("weight_partial" in note for note in model.record.notes)


@pytest.mark.parametrize("suffix", ["lhe", "hepmc", "parquet"])
def test_files_hold_the_weights_under_their_names(fitted, tmp_path, suffix):
    generated = fitted[1].sample(20, seed=1)
    sc.write_events(path := tmp_path / f"events.{suffix}", generated)
    stored = sc.read_events(path)
    assert stored.metadata.weight_labels == LABELS
    for name in LABELS:
        np.testing.assert_allclose(stored.columns[name] / stored.weight, generated.columns[name], rtol=1e-5)
