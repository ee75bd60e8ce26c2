"""A NanoAOD-shaped file, through the whole fit and back."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from scipy.stats import ks_2samp

import surrogate_core as sc
from surrogate_core.errors import SurrogateError
from surrogate_core.events import bundled_sample
from surrogate_core.models.regions import parse_selection
from surrogate_core.runs import Run
from surrogate_core.studies.fit.study import FitStudy
from surrogate_core.studies.resuming import check_same_request

SETTINGS = {"preset": "smoke", "collections": "Muon,Jet", "features": "btag, qgl,PV_npvs", "scored_events": 500}


def write_tree(path, array):
    with uproot.recreate(path) as file:
        columns = {name: array[name] for name in array.fields}
        file.mktree("Events", {name: values.type.content for name, values in columns.items()}).extend(columns)
    return path


@pytest.fixture(scope="module")
def model(detector, tmp_path_factory):
    path = write_tree(tmp_path_factory.mktemp("nano") / "nano.root", detector.create_nano_array(5000))
    return sc.fit(path, **SETTINGS, steps=100, hidden=24, progress=False)


@pytest.fixture(scope="module")
def generated(model, tmp_path_factory):
    sc.write_events(path := tmp_path_factory.mktemp("nano") / "generated.root", model.sample(10_000, seed=1))
    with uproot.open(path) as file:
        return file["Events"].arrays()


def test_the_notes_name_the_kind_the_peak_and_the_columns_that_are_not_modelled(model):
    notes = "\n".join(model.record.notes)
    for text in ("reconstructed events", "GeV → μ⁺ μ⁻]", "Jet_area", "ΔR(j, j) above about 0.4", "No Les Houches"):
        assert text in notes


def test_every_multiplicity_keeps_its_share(detector, generated):
    jet_counts, muon_counts = (ak.to_numpy(ak.num(generated[name])) for name in ("Jet_pt", "Muon_pt"))
    for count, share in detector.jet_shares.items():
        assert (jet_counts == count).mean() == pytest.approx(share, abs=4 * np.sqrt(share * (1 / 4000 + 1e-4)))
    assert set(muon_counts) == {0, 2}
    assert ((jet_counts == 0) & (muon_counts == 0)).mean() == pytest.approx(0.04, abs=0.015)


def test_jets_are_ordered_separate_and_above_their_threshold(generated):
    assert ak.all(generated.Jet_pt[:, :-1] >= generated.Jet_pt[:, 1:])
    assert ak.min(generated.Jet_pt) >= 25
    first, second = ak.unzip(ak.combinations(ak.zip({"eta": generated.Jet_eta, "phi": generated.Jet_phi}), 2))
    delta_phi = (first.phi - second.phi + np.pi) % (2 * np.pi) - np.pi
    assert ak.min(np.hypot(first.eta - second.eta, delta_phi)) > 0.399


def test_the_muon_pair_keeps_its_peak(generated):
    pt, eta, phi = (
        ak.to_numpy(generated[ak.num(generated.Muon_pt) == 2][f"Muon_{key}"]) for key in ("pt", "eta", "phi")
    )
    mass = np.sqrt(2 * pt.prod(1) * (np.cosh(eta[:, 0] - eta[:, 1]) - np.cos(phi[:, 0] - phi[:, 1])))
    assert np.quantile(mass, [0.16, 0.5, 0.84]) == pytest.approx([89.5, 91, 92.5], abs=0.3)


def test_the_missing_momentum_balances_the_objects_within_its_resolution(generated):
    net = generated.MET_pt * np.cos(generated.MET_phi)
    for name in ("Muon", "Jet"):
        net = net + ak.sum(generated[f"{name}_pt"] * np.cos(generated[f"{name}_phi"]), axis=1)
    assert ak.std(net) == pytest.approx(5, rel=0.1)


def test_tag_rates_agree_in_bins_of_pt(detector, generated):
    pt, tag = (ak.to_numpy(ak.flatten(generated[name])) for name in ("Jet_pt", "Jet_btag"))
    assert tag.dtype == bool
    for rows in np.array_split(np.argsort(pt), 4):
        assert tag[rows].mean() == pytest.approx(detector.get_tag_rate(pt[rows]).mean(), abs=0.05)


def test_features_keep_their_point_masses_types_and_correlations(generated):
    assert "Jet_area" not in generated.fields
    eta, score = (ak.to_numpy(ak.flatten(generated[name])) for name in ("Jet_eta", "Jet_qgl"))
    assert (score == -1).mean() == pytest.approx(1 / 6, abs=0.04)
    assert np.abs(eta[score == -1]).mean() > 1.7
    vertices, has_two_jets = ak.to_numpy(generated.PV_npvs), ak.to_numpy(ak.num(generated.Jet_pt) > 1)
    assert vertices.dtype == np.uint8
    assert [vertices[~has_two_jets].mean(), vertices[has_two_jets].mean()] == pytest.approx([20, 30], abs=1.5)


def test_a_region_may_name_the_multiplicity_and_the_missing_momentum(model, monkeypatch):
    monkeypatch.setattr(type(model), "integration_event_count", 3000)
    assert model.yields("n_j>=2").fraction == pytest.approx(0.4, abs=0.04)
    events = model.sample(100, seed=0, where=["met>60", "n_j==1"])
    assert (np.hypot(events.columns["met_px"], events.columns["met_py"]) > 60).all()


@pytest.mark.parametrize(
    ("where", "select"),
    [
        ("n_j>=3", lambda events: ak.num(events.Jet_pt) >= 3),
        ("n_mu-==0", lambda events: ak.num(events.Muon_pt) == 0),
        ("pt_j2>40", lambda events: ak.sum(events.Jet_pt > 40, axis=1) >= 2),
        ("btag_j3==1", lambda events: ak.any(events.Jet_btag[:, 2:3], axis=1)),
        ("n_j==2, sum_btag>=1", lambda events: (ak.num(events.Jet_pt) == 2) & ak.any(events.Jet_btag, axis=1)),
    ],
)
def test_a_region_of_some_compositions_agrees_with_cut_events(model, generated, monkeypatch, tmp_path, where, select):
    monkeypatch.setattr(type(model), "integration_event_count", 3000)
    expected = generated[select(generated)]
    assert model.yields(where).fraction == pytest.approx(len(expected) / len(generated), rel=0.15)
    sc.write_events(tmp_path / "region.root", model.sample(1000, seed=0, where=where))
    with uproot.open(tmp_path / "region.root") as file:
        actual = file["Events"].arrays()
    assert ak.all(select(actual))
    assert ak.mean(ak.num(actual.Jet_pt)) == pytest.approx(ak.mean(ak.num(expected.Jet_pt)), rel=0.1)
    assert ks_2samp(actual.MET_pt, expected.MET_pt).pvalue > 1e-3


@pytest.mark.parametrize("where", ["phi_j3>-4", "dphi_met_j3>=0", "btag_j3>=0"])
def test_a_region_of_an_object_wastes_no_event_on_compositions_without_it(model, monkeypatch, where):
    monkeypatch.setattr(type(model), "integration_event_count", 1000)
    assert model.yields(where).fraction == pytest.approx(model.yields("n_j>=3").fraction, rel=1e-9)


def test_a_multiplicity_that_the_input_lacks_is_refused(model):
    with pytest.raises(SurrogateError, match="no training event has those objects"):
        model.yields("n_j>30")


def test_a_saved_model_gives_the_same_events(model, tmp_path):
    model.save(tmp_path / "model")
    expected, actual = (item.sample(200, seed=3) for item in (model, sc.load(tmp_path / "model")))
    np.testing.assert_equal((actual.particles, actual.columns), (expected.particles, expected.columns))


def test_les_houches_output_is_refused_with_the_reason(model, tmp_path):
    with pytest.raises(SurrogateError, match="showered and clustered"):
        model.sample(10, seed=0, dress=True)
    with pytest.raises(SurrogateError, match="after the shower"):
        sc.write_events(tmp_path / "events.lhe", model.sample(10, seed=0))


def test_jets_that_duplicate_a_muon_stay_on_it(detector, monkeypatch):
    """As in NanoAOD, where a muon above the jets' threshold is usually also in the collection `Jet`."""
    array, rng = detector.create_nano_array(1500), np.random.default_rng(1)
    array = array[(ak.num(array.Muon_pt) == 2) & (ak.num(array.Jet_pt) < 4)]
    pt, eta, phi = (ak.to_numpy(array[f"Muon_{key}"]) for key in ("pt", "eta", "phi"))
    pt, is_clustered = pt * rng.uniform(1.05, 1.15, pt.shape), rng.random(pt.shape) < 0.8
    duplicates = {"pt": pt, "eta": eta + rng.normal(0, 0.01, pt.shape), "phi": phi, "mass": pt / 20, "btag": pt < 0}
    array["Jet_nMuons"] = ak.values_astype(array.Jet_pt > 60, int)
    duplicates["nMuons"] = np.ones(pt.shape, int)
    duplicates["qgl"] = np.where(np.abs(duplicates["eta"]) > 2, -1, rng.random(pt.shape))
    is_clustered &= pt > 25
    columns = {name: array[name] for name in array.fields if name.startswith("Muon")}
    for key, values in duplicates.items():
        own = ak.unflatten(values[is_clustered], is_clustered.sum(1))
        columns[f"Jet_{key}"] = ak.concatenate([array[f"Jet_{key}"], own], axis=1)
    settings = {"preset": "smoke", "steps": 10, "classifier_steps": 2, "scored_events": 200, "progress": False}
    model = sc.fit(sc.Events.from_awkward(ak.Array(columns)), features="btag,qgl,nMuons", **settings)
    events = model.sample(2000, seed=0)
    features = {"Jet_btag", "Jet_qgl", "Jet_nMuons"}
    assert set(events.particles) == {"pdg_id", "status", "px", "py", "pz", "mass", "collection", *features}
    objects = ak.unflatten(ak.zip(events.particles), events.counts)
    objects["pt"], objects["phi"] = np.hypot(objects.px, objects.py), np.arctan2(objects.py, objects.px)
    muons, jets = ak.unzip(ak.cartesian([objects[objects.pdg_id != 21], objects[objects.pdg_id == 21]]))
    is_duplicate = (np.abs(muons.phi - jets.phi) < 1e-4) & (np.abs(jets.pt / muons.pt - 1.1) < 0.051)
    assert ak.sum(is_duplicate) / 4000 == pytest.approx(is_clustered.mean(), abs=0.08)
    assert ak.mean(jets.Jet_btag[is_duplicate]) < 0.05  # against 0.35 for other jets
    assert ak.mean(jets.Jet_nMuons[is_duplicate]) > 0.95  # though it is 0 for every other soft jet
    assert ak.min(jets.pt) >= 25
    assert ak.all(jets.Jet_qgl[np.abs(np.arcsinh(jets.pz / jets.pt)) > 2.05] == -1)

    monkeypatch.setattr(model, "integration_event_count", 2000)
    jet_counts = ak.to_numpy(ak.sum(objects.pdg_id == 21, axis=1))
    for where, is_inside in (("n_j==4", jet_counts == 4), ("n_j<=1", jet_counts <= 1), ("pt_j4>0", jet_counts >= 4)):
        region = model.create_region(parse_selection(where, events), 0)
        assert region.fraction.value == pytest.approx(is_inside.mean(), abs=0.04), where


def test_a_stored_model_opens_and_samples_as_it_did():
    """A short fit of top pairs from Pythia, to which a copy of each muon was added as a jet."""
    events = sc.load(Path(__file__).parents[1] / "fixtures/saved-models/reconstructed-0.5.0").sample(2000, seed=0)
    pt = np.hypot(events.particles["px"], events.particles["py"])
    assert (events.counts.mean(), np.median(pt)) == pytest.approx((6.5, 53.7), rel=0.03)


def test_a_resumed_study_gives_the_model_of_a_fit_in_memory(detector, tmp_path):
    array = detector.create_nano_array(1100)
    path = write_tree(tmp_path / "nano.root", array[ak.num(array.Jet_pt) < 4])
    settings = SETTINGS | {"steps": 2, "classifier_steps": 2, "scored_events": 200, "features": "btag"}
    steps = ["load", "find_structure", "train_flows", "refine", "score", "learn_dressing", "finish"]
    for step_count in (3, 7):
        study = FitStudy(tmp_path / "run", events=path, **settings)
        for step in steps[:step_count]:
            getattr(study, step)()
    resumed, expected = sc.load(tmp_path / "run"), sc.fit(path, **settings, progress=False)
    assert (resumed.verdict, resumed.metadata) == (expected.verdict, expected.metadata)
    np.testing.assert_equal(*(model.sample(100, seed=1).particles for model in (resumed, expected)))
    training = resumed.load_training_sample()
    assert len(training) == (ak.num(array.Jet_pt) < 4).to_numpy().sum()

    unfinished = Run(tmp_path / "run").record.model_copy(update={"format": 5, "status": "interrupted"})
    with pytest.raises(SurrogateError, match=r"other layers\. Finish it with that release"):
        check_same_request(tmp_path / "run", unfinished, "fit", unfinished.settings, {})


@pytest.mark.parametrize(
    ("jet_count", "settings", "message"),
    [(2, {"cuts": "ptj=30"}, "--where"), (2, {"ensemble": 3}, "other seeds"), (65, {}, "65 objects")],
)
def test_unsuitable_input_is_refused_with_the_cause(detector, jet_count, settings, message):
    rng, shape = np.random.default_rng(0), (100, jet_count)
    events = detector.create_jets(25 + rng.exponential(30, shape), *detector.sample_directions(rng, shape))
    with pytest.raises(SurrogateError, match=message):
        sc.fit(events, preset="smoke", progress=False, **settings)


def test_features_of_parton_level_events_are_refused():
    with pytest.raises(SurrogateError, match="only to reconstructed events"):
        sc.fit(sc.read_events(bundled_sample("w2j")), preset="smoke", features="scale", progress=False)
