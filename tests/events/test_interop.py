"""Events as awkward arrays and pandas data frames."""

import itertools
from dataclasses import replace

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import vector

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Layout, read_events

ROUND_TRIPS = {
    "awkward": lambda events: Events.from_awkward(events.to_awkward()),
    "pandas": lambda events: Events.from_pandas(events.to_pandas()),
}
PARTICLES = ak.Array(
    [
        [{"px": 3.0, "py": 4.0, "pz": 12.0, "mass": 84.0}, {"px": -3.0, "py": -4.0, "pz": 0.0, "mass": 12.0}],
        [{"px": 0.0, "py": 6.0, "pz": -8.0, "mass": 24.0}],
    ]
)


def assert_identical(expected, actual):
    assert actual.metadata == expected.metadata and actual.offsets.tolist() == expected.offsets.tolist()
    for expected_columns, actual_columns in (
        (expected.particles, actual.particles),
        (expected.columns, actual.columns),
    ):
        assert expected_columns.keys() == actual_columns.keys()
        for name, values in expected_columns.items():
            np.testing.assert_array_equal(actual_columns[name], values, err_msg=name, strict=True)


def test_an_awkward_array_has_the_behaviour_of_vector():
    array = Events.from_awkward(PARTICLES, Layout(pdg_ids=(23, 25))).to_awkward()
    assert array.pt.tolist() == [[5, 5], [6]] and array.mass.tolist() == [[84, 12], [24]]
    assert array.energy.tolist() == [[85, 13], [26]] and array.pdg_id.tolist() == [[23, 25], [23]]
    assert (array[0, 0] + array[0, 1]).mass == pytest.approx(np.sqrt(98**2 - 12**2))


@pytest.mark.parametrize("library", ROUND_TRIPS)
def test_a_round_trip_is_lossless(library, quirks, jets):
    numbers = np.arange(len(quirks))
    columns = {"event": numbers + 2**60, "w": numbers * 0.5, "mass": numbers * 2.0, "weight_a/b": numbers * 3.0}
    tagged = quirks.particles | {"tag": np.ones(quirks.offsets[-1], bool)}
    for events in (jets, replace(quirks, particles=tagged, columns=quirks.columns | columns)):
        assert_identical(events, ROUND_TRIPS[library](events))


@pytest.mark.parametrize(
    "names", list(itertools.product([("x", "y"), ("rho", "phi"), ("pt", "phi")], ["z", "theta", "eta"], ["t", "tau"]))
)
def test_every_coordinate_system_is_read(names):
    momenta = vector.Array(PARTICLES)
    fields = {name: getattr(momenta, name) for name in (*names[0], *names[1:])}
    events = Events.from_awkward(ak.zip(fields | {"pdgId": 23}))
    np.testing.assert_allclose(events.four_momenta(), [[85, 3, 4, 12], [13, -3, -4, 0], [26, 0, 6, -8]], atol=1e-12)


def test_a_boosted_array_keeps_its_ids_and_weights(quirks):
    events = Events.from_awkward(quirks.to_awkward().boostZ(beta=0.6))
    energy, _, _, pz = quirks.four_momenta().T
    np.testing.assert_allclose(events.particles["pz"], 1.25 * pz + 0.75 * energy, atol=1e-9)
    assert events.particles["pdg_id"].tolist() == quirks.particles["pdg_id"].tolist()
    assert events.weight.tolist() == quirks.weight.tolist()


def test_records_of_events_are_read():
    jets = ak.with_field(vector.Array(PARTICLES), 21, "pdg_id")
    events = Events.from_awkward(ak.Array({"jets": jets, "genWeight": [2.0, -1.0]}))
    assert events.counts.tolist() == [2, 1] and events.weight.tolist() == [2, -1]
    assert Events.from_awkward(jets[:, 0]).particles["pz"].tolist() == [12, -8]


def test_event_columns_follow_a_selection_and_stale_mothers_are_dropped(quirks):
    array, frame = quirks.to_awkward(), quirks.to_pandas()
    assert Events.from_awkward(array[::-1]).weight.tolist() == quirks.weight[::-1].tolist()
    for events in (Events.from_awkward(array[array.status == 1]), Events.from_pandas(frame[frame.status == 1])):
        assert_identical(quirks.outgoing(), events)


def test_data_frames_from_elsewhere_are_read():
    indexed = ak.to_dataframe(ak.with_field(PARTICLES, 21, "pid"))
    assert Events.from_pandas(indexed).counts.tolist() == [2, 1]
    unnamed = pd.DataFrame([[5.0, 3, 4, 0, 5, -3, -4, 0]])
    assert Events.from_pandas(unnamed, Layout(("E", "px", "py", "pz"), (11, -11))).particles["px"].tolist() == [3, -3]
    lists = pd.DataFrame({name: PARTICLES[name].tolist() for name in PARTICLES.fields} | {"weight": [2.0, 3.0]})
    assert Events.from_pandas(lists, Layout(pdg_ids=(23, 25))).weight.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((3, 4)), "got ndarray"),
        (ak.Array([[{"a": 1}]]), "lacks momenta"),
        (PARTICLES, "pdg_id"),
        (ak.with_field(PARTICLES, PARTICLES.px, "weight"), "varies within an event"),
    ],
)
def test_an_invalid_array_is_refused(array, message):
    with pytest.raises(SurrogateError, match=message):
        Events.from_awkward(array)


def test_a_cut_scales_the_cross_section_and_a_slice_keeps_it(jets):
    events = jets.with_cross_section(100)
    array, frame = events.to_awkward(), events.to_pandas()
    is_hard = ak.to_numpy(ak.max(array.pt, axis=1) > 50)
    for cut in (Events.from_awkward(array[is_hard]), Events.from_pandas(frame[is_hard[frame.event]])):
        assert 0 < is_hard.mean() < 1 and cut.metadata.cross_section_pb == pytest.approx(100 * is_hard.mean())
    assert Events.from_awkward(array[:100]).metadata.cross_section_pb == 100


def test_a_subset_that_may_be_random_gets_no_cross_section(jets, caplog):
    events = jets.with_cross_section(100)
    array, order = events.to_awkward(), np.random.default_rng(0).permutation(len(events))
    assert Events.from_awkward(array[order]).metadata.cross_section_pb == 100 and not caplog.text
    for part in (array[order[:100]], array[ak.max(array.pt, axis=1) > 50][:40]):
        assert Events.from_awkward(part).metadata.cross_section_pb is None
        assert Events.from_awkward(part, metadata=events.metadata).metadata.cross_section_pb == 100
    Events.from_awkward(array[order < 150])
    assert "150 of 300 events remain, taken as a cut, with 50 pb" in caplog.text


def test_replaced_weights_do_not_enter_the_acceptance_of_a_cut(jets):
    array = jets.with_cross_section(100).to_awkward()
    is_hard = ak.to_numpy(ak.max(array.pt, axis=1) > 50)
    array["weight"] = 7.0 * ak.ones_like(array.px)
    events = Events.from_awkward(array[is_hard])
    assert events.metadata.cross_section_pb == pytest.approx(100 * is_hard.mean())
    assert events.measure_weight_change() == pytest.approx(7 / jets.weight.mean())


def test_events_that_a_selection_empties_keep_their_weights(quirks):
    array = quirks.to_awkward()
    selected = array[array.weight < 0]
    events = Events.from_awkward(selected)
    assert events.counts[0] == 0 and events.weight.tolist() == quirks.weight.tolist()
    for convert in ROUND_TRIPS.values():
        assert_identical(events, convert(events))
    with pytest.raises(SurrogateError, match="without particles"):
        Events.from_awkward(selected[[0, 1, 1]])


def test_concatenated_data_frames_do_not_merge_their_events(quirks):
    with pytest.raises(SurrogateError, match="event 0 lie apart"):
        Events.from_pandas(pd.concat([quirks.to_pandas()] * 2))


def test_a_saved_awkward_array_keeps_its_weights(quirks, tmp_path):
    ak.to_parquet(quirks.to_awkward(), tmp_path / "a.parquet")
    events = read_events(tmp_path / "a.parquet")
    assert events.weight.tolist() == quirks.weight.tolist() and "weight_1" not in events.columns
