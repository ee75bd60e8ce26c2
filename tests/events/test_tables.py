"""Tables and arrays as others write them. Each holds the same two events."""

import importlib
import tracemalloc

import awkward as ak
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Layout, read_events, write_events
from surrogate_core.events.conversion import convert_events

MOMENTA = np.array([[[13, 3, 4, 0], [5, -3, -4, 0]], [[12.5, 0, 3.5, 0], [12.5, 0, -3.5, 12]]])
IDS = np.array([[23, 21], [23, 21]])
E, PX, PY, PZ = np.moveaxis(MOMENTA, -1, 0)
NAMED = {"pdg_id": IDS, "E": E, "px": PX, "py": PY, "pz": PZ}
ORDER = ("E", "px", "py", "pz")


def check(path, layout=None, weights=(1, 1)):
    events = read_events(path, layout)
    np.testing.assert_allclose(events.dense(events.four_momenta()), MOMENTA, atol=1e-9)
    np.testing.assert_allclose(events.particles["mass"], [12, 0, 12, 0], atol=1e-9)
    assert events.particles["pdg_id"].tolist() == IDS.ravel().tolist() and events.weight.tolist() == list(weights)
    return events


def test_units_and_collider_coordinates(tmp_path):
    pt = np.hypot(PX, PY)
    columns = {"jet_pt_MeV": 1e3 * pt, "jet_eta": np.asinh(PZ / pt), "jet_phi": np.atan2(PY, PX), "jet_pdgId": IDS}
    np.savez(tmp_path / "a.npz", jet_mass=np.array([[12e3, 0], [12e3, 0]]), **columns)
    check(tmp_path / "a.npz", Layout(unit="MeV"))


@pytest.mark.parametrize("shape", [(2, 2, 4), (2, 8)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_an_unnamed_array_needs_its_layout(shape, order, tmp_path):
    np.save(tmp_path / "a.npy", np.asarray(np.roll(MOMENTA, -1, -1).reshape(shape), order=order))
    with pytest.raises(SurrogateError, match="--layout"):
        read_events(tmp_path / "a.npy")
    with pytest.raises(SurrogateError, match="negative energies"):
        read_events(tmp_path / "a.npy", Layout(ORDER, (23, 21)))
    check(tmp_path / "a.npy", Layout(("px", "py", "pz", "E"), (23, 21)))


def test_momenta_beside_ids_and_weights(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", momenta=MOMENTA, pdg_id=IDS[0], weights=[3.0, 4.0], sqrt_s_gev=13000)
    assert check(tmp_path / "a.npz", Layout(ORDER), weights=(3, 4)).metadata.sqrt_s_gev == 13000


def test_a_pickle_is_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"px": 1}]))
    with pytest.raises(SurrogateError, match="pickle"):
        read_events(tmp_path / "a.npy")


@pytest.mark.parametrize("form", ["padded", "ragged", "counted", "labelled"])
def test_hdf5_forms(form, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, values in NAMED.items():
            if form == "padded":
                file[f"data/{name}"] = np.pad(values, [(0, 0), (0, 3)]).astype(">f8")
            elif form == "ragged":
                dataset = file.create_dataset(name, (2,), h5py.vlen_dtype(float))
                dataset[0], dataset[1] = values
            elif form == "counted":
                file[name] = values.ravel()
        if form == "counted":
            file["n_particles"] = [2, 2]
        if form == "labelled":
            file["X"] = np.stack(list(NAMED.values()), -1)
            file["X"].attrs["columns"] = list(NAMED)
        file.attrs["beam_ids"] = [11, -11]
    assert check(tmp_path / "a.h5").metadata.beam_ids == (11, -11)


@pytest.mark.parametrize("maker", ["mktree", "mkrntuple"])
def test_root_with_two_collections(maker, tmp_path):
    collection = ak.zip({name: ak.Array(values.tolist()) for name, values in NAMED.items()})
    with uproot.recreate(tmp_path / "a.root") as file:
        getattr(file, maker)("Events", {"Gen": collection, "Jet": collection[:, 1:], "genWeight": np.array([3.0, 4.0])})
        file.mktree("Runs", {"run": np.array([1])})
    with pytest.raises(SurrogateError, match="--collection"):
        read_events(tmp_path / "a.root")
    check(tmp_path / "a.root", Layout(collection="Gen"), weights=(3, 4))


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, lambda values: pa.list_(values, 2)])
def test_parquet_list_types(kind, tmp_path):
    columns = {name: pa.array(values.tolist(), kind(pa.float64())) for name, values in NAMED.items()}
    pq.write_table(pa.table(columns | {"note": ["a", "b"]}), tmp_path / "a.parquet", row_group_size=1)
    check(tmp_path / "a.parquet")


def test_parquet_from_awkward(tmp_path):
    ak.to_parquet(ak.Array({"particles": ak.zip({k: v.tolist() for k, v in NAMED.items()})}), tmp_path / "a.parquet")
    check(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pz": [[0, 0], [None, 12]]}, "event 2 has a missing or non-finite pz"),
        ({"pz": [[0, np.inf], [0, 12]]}, "event 1 has a missing or non-finite pz"),
        ({"pz": [[0, 0], None]}, "differ in length"),
        ({"weight": [1.0, None]}, "event 2 has a missing or non-finite weight"),
        ({"weight": ["1", "2"]}, "weights as numbers"),
        ({"status": [[2, 2], [2, 2]]}, "none of its particles is outgoing"),
        ({"E": None, "pdg_id": [[9900012, 21]] * 2}, "9900012 has no known mass"),
        ({"px": None}, "lacks momenta"),
    ],
)
def test_parquet_faults(change, message, tmp_path):
    columns = {name: values.tolist() for name, values in NAMED.items()} | change
    pq.write_table(pa.table({name: values for name, values in columns.items() if values}), tmp_path / "a.parquet")
    with pytest.raises(SurrogateError, match=message):
        read_events(tmp_path / "a.parquet")


def test_too_many_events_are_refused_unread(tmp_path, monkeypatch):
    pq.write_table(pa.table({"x": np.zeros(11)}), tmp_path / "a.parquet")
    monkeypatch.setattr("surrogate_core.events.checks.MAX_EVENTS_IN_MEMORY", 10)
    with pytest.raises(SurrogateError, match="--limit"):
        read_events(tmp_path / "a.parquet")


def test_an_hdf5_group_with_padding_and_a_matrix_of_weights(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for group in ("train", "test"):
            file[f"{group}/momenta"] = np.pad(MOMENTA, [(0, 0), (0, 1), (0, 0)], constant_values=-999)
            file[f"{group}/weight"] = [[3.0, 5.0], [4.0, 6.0]]
    events = check(tmp_path / "a.h5", Layout(ORDER, (23, 21, 21), collection="test"), weights=(3, 4))
    assert events.columns["weight_1"].tolist() == [5, 6]


TABLE_SUFFIXES = ["parquet", "root", "h5", "npz", "npy", "csv"]


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_constituents_beside_their_jet_s_momentum_are_read_back(suffix, tmp_path):
    columns = {f"part_{name}": values.tolist() for name, values in NAMED.items()}
    pq.write_table(pa.table(columns | {f"jet_{k}": [1.0, 2.0] for k in ("pt", "eta", "phi")}), tmp_path / "a.parquet")
    convert_events(tmp_path / "a.parquet", tmp_path / f"b.{suffix}", layout=Layout(collection="part"))
    assert check(tmp_path / f"b.{suffix}").columns["jet_pt"].tolist() == [1, 2]


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_column_names_do_not_collide(suffix, tmp_path):
    names = [
        "weight_a/b",
        "weight_a_b",
        "weight_a%2Fb",
        "weight_a[0]",
        "weight_a:b, c",
        "weight_μ",
        "process",
        "offsets",
    ]
    columns = {name: np.array([index, -0.5]) for index, name in enumerate(names)}
    write_events(tmp_path / f"a.{suffix}", Events.from_momenta(IDS, MOMENTA, columns=columns))
    actual = check(tmp_path / f"a.{suffix}").columns
    assert actual.pop("weight").tolist() == [1, 1]
    assert {name: values.tolist() for name, values in actual.items()} == {k: v.tolist() for k, v in columns.items()}


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_an_event_s_column_does_not_replace_the_particles(suffix, tmp_path):
    columns = {"mass": np.r_[1.0, 2.0], "energy": np.r_[3.0, 4.0]}
    write_events(tmp_path / f"a.{suffix}", Events.from_momenta(IDS, MOMENTA, columns=columns))
    assert check(tmp_path / f"a.{suffix}").columns["event_mass"].tolist() == [1, 2]


@pytest.mark.parametrize("suffix", ["h5", "npz"])
def test_as_many_particles_as_events_keep_their_columns(suffix, tmp_path):
    events = Events.from_momenta(IDS[:1], MOMENTA[:1])
    events = Events(np.array([0, 2, 2]), events.particles | {"tag": np.r_[7, 8]}, {"jet_pt": np.r_[1.0, 2.0]})
    write_events(tmp_path / f"a.{suffix}", events)
    back = read_events(tmp_path / f"a.{suffix}")
    assert back.particles["tag"].tolist() == [7, 8] and back.columns["jet_pt"].tolist() == [1, 2]


@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_rows_keep_the_cross_section_and_large_event_numbers(suffix, tmp_path):
    events = Events.from_momenta(IDS, MOMENTA, columns={"event": 2**60 + np.arange(2)}).with_cross_section(12.5)
    write_events(tmp_path / f"a.{suffix}", events)
    back = check(tmp_path / f"a.{suffix}")
    assert back.metadata.cross_section_pb == 12.5 and back.columns["event_id"].tolist() == [2**60, 2**60 + 1]


@pytest.mark.parametrize("suffix", ["h5", "npz"])
def test_a_huge_event_is_refused_from_its_offsets(suffix, tmp_path):
    values = np.zeros(500_002)
    arrays = dict.fromkeys(["px", "py", "pz", "mass"], values) | {"offsets": np.array([0, 1, 500_001, 500_002])}
    np.savez(tmp_path / "a.npz", **arrays)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(arrays)
    importlib.import_module("surrogate_core.events.hdf5")
    tracemalloc.start()
    with pytest.raises(SurrogateError, match="100,000 particles"):
        read_events(tmp_path / f"a.{suffix}", Layout(pdg_ids=(21,)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes
