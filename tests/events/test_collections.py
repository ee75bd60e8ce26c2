"""Several collections, features and missing momentum: reading them, and writing them back under their names."""

from dataclasses import replace

import awkward as ak
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Layout, iter_events, read_events, write_events
from surrogate_core.events.conversion import convert_events
from surrogate_core.events.features import describe_unmodelled, select_features, sort_objects
from surrogate_core.events.metadata import RECONSTRUCTED

MUONS = {
    "pt": [[30.0, 20.0], [], [], [25.0]],
    "eta": [[0.0, 1.0], [], [], [-1.0]],
    "phi": [[0.0, 2.0], [], [], [-3.0]],
    "mass": [[0.125, 0.125], [], [], [0.125]],
    "charge": [[1, -1], [], [], [-1]],
}
JETS = {
    "pt": [[50.0], [], [90.0, 70.0, 40.0], []],
    "eta": [[0.5], [], [0.0, 2.0, -2.0], []],
    "phi": [[1.0], [], [0.0, 3.0, -1.0], []],
    "mass": [[8.0], [], [12.0, 9.0, 5.0], []],
    "btagDeepFlavB": [[0.75], [], [0.25, -1.0, 0.5], []],
    "isTight": [[True], [], [False, True, True], []],
}
SCALARS = {
    "MET_pt": np.float32([10, 20, 30, 40]),
    "MET_phi": np.float32([0, 1, -2, 3]),
    "PV_npvs": np.uint8([3, 4, 5, 6]),
    "genWeight": np.float32([2, 2, -2, 2]),
    "run": np.uint32([1, 1, 1, 1]),
    "event": np.uint64([7, 8, 9, 10]),
}
PDG_IDS = [-13, 13, 21, 21, 21, 21, 13]


def create_records(columns):
    return ak.zip({name: ak.Array(values) for name, values in columns.items()})


def write_nanoaod(path, collections=None, scalars=SCALARS, tree_name="Events", separator="_"):
    collections = {"Muon": MUONS, "Jet": JETS} if collections is None else collections
    branches = {name: create_records(columns) for name, columns in collections.items()} | scalars
    with uproot.recreate(path) as file:
        types = {name: ak.type(values).content for name, values in branches.items()}
        file.mktree(tree_name, types, field_name=lambda outer, inner: f"{outer}{separator}{inner}").extend(branches)
    return path


def read_tree(path, tree_name="Events"):
    with uproot.open(path) as file:
        return file[tree_name].arrays(how=dict)


def assert_same_columns(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        assert ak.type(actual[name]).content == ak.type(values).content, name
        assert ak.almost_equal(actual[name], values, rtol=1e-5, atol=1e-6), name


@pytest.fixture
def nanoaod(tmp_path):
    return write_nanoaod(tmp_path / "nano.root")


@pytest.fixture(scope="module")
def wide_nanoaod(tmp_path_factory):
    """Overlapping collections, several missing momenta and hundreds of trigger bits, as in a real file."""
    collections = {"Jet": JETS | {"btagCSVV2": JETS["eta"], "jetId": JETS["isTight"]}, "Muon": MUONS}
    collections |= {"FatJet": JETS, "GenJet": JETS, "Electron": MUONS}
    scalars = SCALARS | {"PuppiMET_pt": np.float32([1, 2, 3, 4]), "PuppiMET_phi": np.zeros(4, np.float32)}
    scalars |= {f"HLT_Path{number}": np.ones(4, bool) for number in range(280)}
    return write_nanoaod(tmp_path_factory.mktemp("wide") / "nano.root", collections, scalars)


def test_muons_jets_and_missing_momentum_are_read_together(nanoaod):
    events = read_events(nanoaod)
    assert events.counts.tolist() == [3, 0, 3, 1] and events.weight.tolist() == [2, 2, -2, 2]
    assert events.particles["pdg_id"].tolist() == PDG_IDS
    assert events.particles["collection"].tolist() == [0, 0, 1, 1, 1, 1, 0]
    assert events.particles["Jet_btagDeepFlavB"].tolist() == [0, 0, 0.75, 0.25, -1, 0.5, 0]
    np.testing.assert_allclose(events.particles["pz"][:3], [0, 20 * np.sinh(1), 50 * np.sinh(0.5)])
    np.testing.assert_allclose(events.columns["met_py"], [0, 20 * np.sin(1), -30 * np.sin(2), 40 * np.sin(3)], 1e-6)


@pytest.mark.parametrize("suffix", ["root", "parquet", "h5", "npz"])
def test_every_column_survives_conversion_in_chunks(suffix, nanoaod, tmp_path):
    write_events(tmp_path / f"a.{suffix}", iter_events(nanoaod, size=2))
    convert_events(tmp_path / f"a.{suffix}", tmp_path / "b.root")
    assert_same_columns(read_tree(tmp_path / "b.root"), read_tree(nanoaod))


def test_other_tables_have_the_input_names(nanoaod, tmp_path):
    for suffix in ("parquet", "h5", "npz"):
        convert_events(nanoaod, tmp_path / f"a.{suffix}")
    assert pq.read_table(tmp_path / "a.parquet")["Jet_isTight"].to_pylist() == JETS["isTight"]
    with h5py.File(tmp_path / "a.h5") as file, np.load(tmp_path / "a.npz") as archive:
        for table in (file, archive):
            assert table["Muon_charge"][:].tolist() == [[1, -1], [0, 0], [0, 0], [-1, 0]]
            assert table["nJet"][:].tolist() == [1, 0, 3, 0]


@pytest.mark.parametrize("route", ["csv", "npy", "awkward", "pandas", "concatenate"])
def test_further_columns_survive_tables_with_one_row_an_object(route, nanoaod, tmp_path):
    events = read_events(nanoaod)
    if route in ("csv", "npy"):
        write_events(tmp_path / f"a.{route}", events)
        restored = read_events(tmp_path / f"a.{route}")
    elif route == "concatenate":
        restored = Events.concatenate([events[:1], events[1:]])
    else:
        restored = getattr(Events, f"from_{route}")(getattr(events, f"to_{route}")())
        write_events(tmp_path / "b.root", restored)
        assert read_tree(tmp_path / "b.root").keys() == read_tree(nanoaod).keys()
    assert restored.counts.tolist() == [3, 0, 3, 1]
    for name, values in events.particles.items():
        np.testing.assert_allclose(restored.particles[name], values, atol=1e-9)
    for name in ("met_px", "met_py", "PV_npvs"):
        np.testing.assert_allclose(restored.columns[name], events.columns[name], 1e-5)


def test_overlapping_collections_must_be_named(wide_nanoaod):
    with pytest.raises(SurrogateError, match=r"Jet, Muon, FatJet, GenJet, Electron.*-p collections Jet,Muon"):
        read_events(wide_nanoaod)
    with pytest.raises(SurrogateError, match=r"Unknown collection 'Muons'\. Did you mean 'Muon'"):
        read_events(wide_nanoaod, Layout(collection="Muons,Jet"))


def test_a_wide_tree_gives_the_named_features_and_lists_the_rest(wide_nanoaod):
    features = "btagdeepflavb, PuppiMET, PV_npvs"
    events, unmodelled = select_features(
        read_events(wide_nanoaod, Layout(collection="muon, jet", features=features)), features
    )
    assert events.particles["pdg_id"].tolist() == PDG_IDS and events.columns["met_px"].tolist() == [1, 2, 3, 4]
    assert (events.metadata.object_features, events.metadata.event_features) == (("Jet_btagDeepFlavB",), ("PV_npvs",))
    assert {"Jet_btagCSVV2", "FatJet_pt", "MET_pt", "HLT_Path7", "event"} <= set(unmodelled)
    assert {"Jet_pt", "Muon_charge", "nJet", "genWeight", "PuppiMET_pt", "PV_npvs"}.isdisjoint(unmodelled)
    assert "HLT_* (280)" in describe_unmodelled(unmodelled)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("btag", "matches 2 columns: Jet_btagDeepFlavB, Jet_btagCSVV2"),
        ("Jet_btagDeepFlavC", "Did you mean 'Jet_btagDeepFlavB'"),
        ("FatJet_btagDeepFlavB", "Read its collection too"),
        ("MET,PuppiMET", "several missing-momentum vectors"),
    ],
)
def test_invalid_features_are_refused(features, message, wide_nanoaod):
    with pytest.raises(SurrogateError, match=message):
        read_events(wide_nanoaod, Layout(collection="Muon,Jet", features=features))


def test_generated_events_get_weights_and_event_numbers(nanoaod, tmp_path):
    events, unmodelled = select_features(read_events(nanoaod), ["btag", "met"])
    assert unmodelled == ["Jet_isTight", "PV_npvs", "run", "event"]
    columns = {name: values for name, values in events.columns.items() if name != "weight"}
    generated = replace(events, columns=columns, metadata=events.metadata.for_generated("a model"))
    write_events(tmp_path / "a.root", [generated, generated])
    tree = read_tree(tmp_path / "a.root")
    assert read_tree(nanoaod).keys() - tree.keys() == {"Jet_isTight", "PV_npvs"}
    assert tree["event"].tolist() == list(range(1, 9)) and tree["genWeight"].tolist() == [1] * 8
    with pytest.raises(SurrogateError, match="after the shower"):
        write_events(tmp_path / "a.lhe", generated)


def test_delphes_names_and_single_entry_lists_are_restored(tmp_path):
    collections = {
        "Jet": {"PT": JETS["pt"], "Eta": JETS["eta"], "Phi": JETS["phi"], "Mass": JETS["mass"]}
        | {"BTag": [[1], [], [0, 1, 0], []], "Charge": [[2], [], [0, -3, 1], []]},
        "Muon": {"PT": MUONS["pt"], "Eta": MUONS["eta"], "Phi": MUONS["phi"], "Charge": MUONS["charge"]},
        "MissingET": {"MET": [[5.0], [6.0], [7.0], [8.0]], "Phi": [[0.0]] * 4},
        "ScalarHT": {"HT": [[100.0], [0.0], [200.0], [25.0]]},
        "Event": {"Weight": [[3.0]] * 4},
    }
    path = write_nanoaod(tmp_path / "a.root", collections, {}, "Delphes", ".")
    events = read_events(path, Layout(features="ScalarHT.HT"))
    assert events.particles["pdg_id"].tolist() == [21, -13, 13, 21, 21, 21, 13] and events.weight.tolist() == [3] * 4
    assert events.columns["met_px"].tolist() == [5, 6, 7, 8]
    np.testing.assert_allclose(events.particles["mass"][1], 0.105658, 1e-5)
    write_events(tmp_path / "b.h5", events)
    convert_events(tmp_path / "b.h5", tmp_path / "b.root")
    actual, expected = (
        {k: v for k, v in read_tree(p, "Delphes").items() if "." in k} for p in (tmp_path / "b.root", path)
    )
    assert_same_columns(actual, expected)


@pytest.mark.parametrize("suffix", ["parquet", "root"])
def test_nested_records_stay_nested(suffix, tmp_path):
    met = ak.zip({"pt": SCALARS["MET_pt"], "phi": SCALARS["MET_phi"]})
    array = ak.zip({"Muon": create_records(MUONS), "Jet": create_records(JETS), "MET": met}, depth_limit=1)
    source, target = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    if suffix == "parquet":
        ak.to_parquet(array, source)
    else:
        with uproot.recreate(source) as file:
            file.mkrntuple("Events", array)
    assert Events.from_awkward(array).particles["pdg_id"].tolist() == PDG_IDS
    write_events(target, iter_events(source, size=3))
    if suffix == "parquet":
        restored = ak.from_parquet(target)
    else:
        with uproot.open(target) as file:
            restored = file["Events"].arrays()
    assert ak.almost_equal(restored, array, rtol=1e-5, atol=1e-6)


def test_an_ntuple_in_mev_with_typed_leptons_and_a_scalar_photon(tmp_path):
    columns = {"lep_pt": [[4e4], [3e4, 2e4]], "lep_type": [[11], [13, 11]], "lep_charge": [[1], [-1, -1]]}
    columns |= {"lep_eta": [[0.0], [0.0, 0.0]], "lep_phi": [[0.0], [0.0, 0.0]], "lep_n": [1, 2]}
    columns |= {"photon_pt": [-999.0, 5e4], "photon_eta": [-999.0, 0.0], "photon_phi": [-999.0, 0.0]}
    columns |= {"met_et": [1e4, 2e4], "met_phi": [0.0, 0.0], "mcWeight": [0.5, 1.5]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    convert_events(tmp_path / "a.parquet", tmp_path / "b.parquet", layout=Layout(unit="MeV"))
    events = read_events(tmp_path / "b.parquet")
    assert events.particles["pdg_id"].tolist() == [-11, 13, 11, 22] and events.columns["met_px"].tolist() == [10, 20]
    assert events.particles["px"].tolist() == [40, 30, 20, 50]
    assert pq.read_table(tmp_path / "b.parquet").to_pydict() == columns
    write_events(tmp_path / "c.csv", events)  # in GeV
    assert read_events(tmp_path / "c.csv").columns["met_px"].tolist() == [10, 20]


def test_padded_arrays_keep_their_width(tmp_path):
    arrays = {f"jet_{k}": ak.to_numpy(ak.fill_none(ak.pad_none(JETS[k], 5), 0)) for k in ("pt", "eta", "phi", "mass")}
    arrays |= {f"mu_{k}": ak.to_numpy(ak.fill_none(ak.pad_none(MUONS[k], 4), 0)) for k in ("pt", "eta", "phi")}
    arrays |= {"mu_q": np.int8([[1, -1, 0, 0], [0] * 4, [0] * 4, [-1, 0, 0, 0]])}
    arrays |= {"met": SCALARS["MET_pt"], "met_phi": SCALARS["MET_phi"]}
    np.savez(tmp_path / "a.npz", **arrays)
    assert read_events(tmp_path / "a.npz").counts.tolist() == [3, 0, 3, 1]
    convert_events(tmp_path / "a.npz", tmp_path / "b.npz")
    with np.load(tmp_path / "b.npz") as archive:
        for name, values in arrays.items():
            np.testing.assert_allclose(archive[name], values, atol=1e-5)


@pytest.mark.parametrize("layout", ["groups", "compound", "unnamed"])
def test_hdf5_collections_in_groups_or_datasets(layout, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, columns in {"muons": MUONS, "jets": JETS}.items():
            padded = {k: ak.to_numpy(ak.fill_none(ak.pad_none(v, 3), 0)) for k, v in columns.items() if k != "isTight"}
            if layout == "groups":
                file.update({f"{name}/{key}": values for key, values in padded.items()})
            elif layout == "unnamed":
                file[name] = np.stack([padded[key] for key in ("pt", "eta", "phi", "mass")], axis=-1)
            else:
                file[name] = np.rec.fromarrays(list(padded.values()), names=list(padded))
    events = read_events(tmp_path / "a.h5", Layout(("pt", "eta", "phi", "m"), collection="muons,jets"))
    assert np.abs(events.particles["pdg_id"]).tolist() == np.abs(PDG_IDS).tolist()
    if layout != "unnamed":
        assert events.particles["pdg_id"][0] == -13 and select_features(events, "btag")[0].metadata.object_features


@pytest.mark.parametrize("shape", [(-1, 16), (-1, 4, 4)])
def test_an_unnamed_padded_array_is_written_back_in_its_layout(shape, tmp_path):
    muons, jets = [[5.0, 3, 4, 0], [13, 0, 5, 12]], [[31.0, 30, 0, 0], [22, 0, 20, 0]]
    array = np.array([[*muons, jets[0], [0] * 4], [*muons, *jets]]).reshape(shape)
    np.save(tmp_path / "a.npy", array)
    layout = Layout(("E", "px", "py", "pz"), (13, -13, 21, ...))
    convert_events(tmp_path / "a.npy", tmp_path / "a.parquet", layout=layout)
    events = read_events(tmp_path / "a.parquet")
    assert events.particles["pdg_id"].tolist() == [13, -13, 21, 13, -13, 21, 21]
    generated = replace(sort_objects(events), metadata=replace(events.metadata, event_level=RECONSTRUCTED))
    write_events(tmp_path / "b.npy", generated)
    np.testing.assert_allclose(np.load(tmp_path / "b.npy"), array)


def test_column_groups_give_object_features_and_missing_momentum(tmp_path):
    rows = ["lep_pt,lep_eta,lep_phi,lep_m,j1_pt,j1_eta,j1_phi,j1_m,j1_btag,met,met_phi", "30,0,0,0,50,1,2,9,1,12,0"]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    events = read_events(tmp_path / "a.csv", Layout(pdg_ids=(13, 21), features="btag,met"))
    assert events.particles["btag"].tolist() == [0, 1] and events.columns["met_px"].tolist() == [12]
    write_events(tmp_path / "b.parquet", events)
    assert pq.read_table(tmp_path / "b.parquet")["met"].to_pylist() == [12]


def test_files_with_other_collections_are_not_merged(nanoaod, tmp_path):
    other = write_nanoaod(tmp_path / "other.root", {"Electron": MUONS, "Jet": JETS})
    with pytest.raises(SurrogateError, match="differ in their collections"):
        read_events([nanoaod, other])
    with pytest.raises(SurrogateError, match="different collections"):
        Events.concatenate([read_events(nanoaod), read_events(other)])


def test_a_generator_record_does_not_take_the_detector_s_missing_momentum(tmp_path):
    record = {name: [[1.0, 2.0]] * 4 for name in ("pt", "eta", "phi", "mass")}
    record |= {"pdgId": [[13, -13]] * 4, "status": [[1, 1]] * 4}
    path = write_nanoaod(tmp_path / "a.root", {"LHEPart": record, "Jet": JETS})
    assert "met_px" not in read_events(path, Layout(collection="LHEPart")).columns
    with pytest.raises(SurrogateError, match="on its own"):
        read_events(path, Layout(collection="LHEPart,Jet"))
