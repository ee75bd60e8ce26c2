"""ROOT files in the conventions of NanoAOD, ExRootAnalysis, Delphes and HepMC3.

uproot cannot write classes or strings in lists, so ROOT 6.38 wrote the three files in data/, from invented numbers.
"""

import tracemalloc
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Layout, read_events, write_events

DATA = Path(__file__).with_name("data")
# u ū → μ⁻ μ⁺. A pseudorapidity of asinh(0.75) gives pz = 0.75 pT.
ETA = np.asinh(0.75)
NANO = {"pt": [0, 0, 40, 40], "phi": [0, 0, 0, np.pi], "mass": [0.0] * 4, "pdgId": [2, -2, 13, -13]}
MOMENTA = [[80, 0, 0, 80], [20, 0, 0, -20], [50, 40, 0, 30], [50, -40, 0, 30]]


def write_tree(path, collections, separator="_", **branches):
    """`collections` maps a name to its columns, each with one list an event."""
    arrays = {name: ak.zip({k: ak.Array(v) for k, v in columns.items()}) for name, columns in collections.items()}
    arrays |= {name: np.asarray(values) for name, values in branches.items()}
    with uproot.recreate(path) as file:
        types = {name: ak.type(values).content for name, values in arrays.items()}
        file.mktree("Events", types, field_name=lambda outer, inner: f"{outer}{separator}{inner}").extend(arrays)
    return path


@pytest.mark.parametrize("lengths", [(4, 4), (4, 3)])
def test_nanoaod_s_incoming_partons_take_their_pz_from_incomingpz(lengths, tmp_path):
    columns = NANO | {"eta": [0, 0, ETA, ETA], "status": [-1, -1, 1, 1], "incomingpz": [80.0, -20, 0, 0]}
    lists = {name: [values[:length] for length in lengths] for name, values in columns.items()}
    events = read_events(write_tree(tmp_path / "a.root", {"LHEPart": lists}, genWeight=[2.5, -2.5]))
    np.testing.assert_allclose(events.four_momenta(), MOMENTA + MOMENTA[: lengths[1]], atol=1e-12)
    assert events.incoming().counts.tolist() == [2, 2] and events.weight.tolist() == [2.5, -2.5]


@pytest.mark.filterwarnings("error")
def test_nanoaod_s_generator_history_gives_its_final_state(tmp_path):
    columns = NANO | {"eta": [23000, -23000, ETA, ETA], "status": [21, 21, 1, 1], "genPartIdxMother": [-1, -1, 4, 4]}
    boson = {"pt": 5, "phi": 0, "mass": 80, "pdgId": 23, "eta": 1, "status": 62, "genPartIdxMother": 0}
    lists = {name: [[*values, boson[name]]] * 3 for name, values in columns.items()}
    path = write_tree(
        tmp_path / "a.root", {"GenPart": lists, "Jet": {k: [[], [1.0], []] for k in ("pt", "eta", "phi")}}
    )
    events = read_events(path, Layout(collection="GenPart"))
    assert events.particles["pdg_id"].tolist() == [13, -13] * 3
    np.testing.assert_allclose(events.particles["pz"], 30)
    np.testing.assert_allclose(events.particles["mass"], 0.105658, rtol=1e-5)


@pytest.mark.parametrize("first_index", [0, 1])
def test_exrootanalysis_s_mothers_colours_and_event_columns(first_index, tmp_path):
    """Its current versions count mothers from 0, and its first ones from 1."""
    columns = dict(zip(["E", "Px", "Py", "Pz"], np.array(MOMENTA, float).T.tolist(), strict=True))
    columns |= {"PID": NANO["pdgId"], "Status": [-1, -1, 1, 1], "ColorLine1": [501, 0, 0, 0]}
    columns |= {"ColorLine2": [0, 501, 0, 0], "Mother1": np.r_[0, 0, 1, 1], "Mother2": np.r_[0, 0, 2, 2]}
    columns |= {name: (columns[name] + first_index - 1).tolist() for name in ("Mother1", "Mother2")}
    collections = {
        "Particle": {name: [values] for name, values in columns.items()},
        "Event": {"Weight": [[7.0]], "ScalePDF": [[60.0]], "CouplingQCD": [[0.125]]},
        "Rwgt": {"Weight": [[1.0, 2.0, 3.0, 4.0]]},
    }
    events = read_events(write_tree(tmp_path / "a.root", collections, "."))
    assert [values.tolist() for values in events.mothers()] == [[0, 0, 1, 1], [0, 0, 2, 2]]
    assert (events.particles["color"][0], events.particles["anticolor"][1]) == (501, 501)
    assert [events.columns[name][0] for name in ("weight", "scale", "alpha_s", "Rwgt.Weight_3")] == [7, 60, 0.125, 4]


def test_hepmc3_s_tree_in_mev_is_read(tmp_path):
    columns = {f"momentum.m_v{i}": [1e3 * np.roll(MOMENTA, -1, 1)[:, i - 1]] for i in (1, 2, 3, 4)}
    particles = columns | {"pid": [NANO["pdgId"]], "status": [[4, 4, 1, 1]], "mass": [[0.0] * 4]}
    arrays = {f"particles.{name}": ak.from_iter(values) for name, values in particles.items()}
    arrays |= {"links1": ak.Array([[1, 2, -1, -1]]), "links2": ak.Array([[-1, -1, 3, 4]])}
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("hepmc3_tree", arrays | {"weights": ak.Array([[3.0, 4.0]]), "momentum_unit": np.array([0])})
    events = read_events(tmp_path / "a.root")
    np.testing.assert_allclose(events.four_momenta(), MOMENTA)
    assert events.particles["status"].tolist() == [-1, -1, 1, 1] and events.weight.tolist() == [3]


def test_hepmc3_s_tree_gives_what_its_text_gives(quirks, assert_same):
    """The file is quirks.lhe as HepMC3's `GenEventData` and `GenRunInfoData`, split as `WriterRootTree` does."""
    events = read_events(DATA / "hepmc3_tree.root")
    assert_same(quirks, events)
    assert events.metadata.cross_section_pb == 20 and events.metadata.beams() == quirks.metadata.beams()


def test_unreadable_branches_are_skipped():
    """Beside std::vectors of momenta, the tree has a TH1F, TLorentzVectors, strings, a map and a leaf list."""
    events = read_events(DATA / "object_branches.root")
    assert events.counts.tolist() == [0, 1, 2] * 2 and events.weight.tolist() == [3] * 6
    assert events.four_momenta().tolist() == [[5, 3, 4, 0]] * 6


def test_a_tclonesarray_with_references_is_read():
    """As in Delphes' trees, a jet has a TRef, a TRefArray and TLorentzVectors."""
    events = read_events(DATA / "split_classes.root", Layout(collection="Jet"))
    assert events.counts.tolist() == [0, 1, 2] * 2 and events.columns["scale"].tolist() == [91] * 6
    assert events.particles["px"].tolist() == [20, 20, 21] * 2


@pytest.mark.parametrize("suffix", ["parquet", "root", "h5", "npz", "npy", "csv"])
def test_a_collection_may_be_empty_in_some_events(suffix, tmp_path):
    jets = {name: [[], [1.0, 2.0], [], [3.0, 4.0], []] for name in ("pt", "eta", "phi", "mass")}
    path = write_tree(tmp_path / "a.root", {"Jet": jets}, genWeight=np.arange(1.0, 6))
    write_events(tmp_path / f"b.{suffix}", read_events(path, Layout(pdg_ids=(21,))))
    events = read_events(tmp_path / f"b.{suffix}")
    assert events.counts.tolist() == [0, 2, 0, 2, 0] and events.weight.tolist() == [1, 2, 3, 4, 5]
    assert events.particles["mass"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("method", ["mktree", "mkrntuple"])
def test_a_huge_event_is_refused_before_it_is_loaded(method, tmp_path):
    values = np.zeros(500_002)
    jets = ak.unflatten(ak.zip(dict.fromkeys(["px", "py", "pz", "mass"], values)), [1, 500_000, 1])
    with uproot.recreate(tmp_path / "a.root") as file:
        getattr(file, method)("Events", {"Jet": jets})
    tracemalloc.start()
    with pytest.raises(SurrogateError, match="100,000 particles"):
        read_events(tmp_path / "a.root", Layout(pdg_ids=(21,)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes


def test_a_file_without_a_tree_is_not_called_corrupt(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        file["histogram"] = np.histogram([1, 2])
    with pytest.raises(SurrogateError, match="no TTree"):
        read_events(tmp_path / "a.root")
