"""The missing momentum after the leptons, and tags that depend on each other."""

from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

import surrogate_core as sc
from surrogate_core.models.reconstructed.config import KinematicsConfig
from surrogate_core.models.reconstructed.dataset import Dataset
from surrogate_core.models.reconstructed.examples import tabulate_steps
from surrogate_core.models.reconstructed.feature_columns import FeatureColumn
from surrogate_core.models.reconstructed.momenta import from_cylindrical
from surrogate_core.models.reconstructed.network import KinematicsNetwork
from surrogate_core.models.reconstructed.pairing import Pairing
from surrogate_core.models.reconstructed.peaks import MassPeak
from surrogate_core.models.reconstructed.quantiles import QuantileMap
from surrogate_core.models.reconstructed.refiner import compute_event_features
from surrogate_core.models.reconstructed.sampling import sample_forest
from surrogate_core.refine.classifier import Classifier, ClassifierConfig


@pytest.fixture(scope="module")
def events(detector):
    """A muon in most events, with 30 < mT < 80 GeV. Of three jets, exactly one is tagged if it is central."""
    rng, count = np.random.default_rng(0), 9000
    muon_pt, missing_pt = 20 + rng.exponential(30, (2, count))
    (muon_eta, muon_phi), missing_phi = detector.sample_directions(rng, count), rng.uniform(-np.pi, np.pi, count)
    mass = np.sqrt(2 * muon_pt * missing_pt * (1 - np.cos(muon_phi - missing_phi)))
    has_muon = rng.random(count) < 0.95
    muons = {"pt": muon_pt, "eta": muon_eta, "phi": muon_phi, "mass": 0 * mass + 0.1057, "charge": np.ones(count, int)}
    eta, phi = detector.sample_directions(rng, (count, 3))
    pt, is_b = 25 + rng.exponential(40, (count, 3)), rng.integers(3, size=(count, 1)) == np.arange(3)
    score = np.where(np.abs(eta) > 2, -1, 0.7 * is_b + rng.uniform(0, 0.3, pt.shape))
    jets = {"pt": pt, "eta": eta, "phi": phi, "mass": pt * rng.uniform(0.05, 0.2, pt.shape), "btag": score}
    columns = {f"Muon_{key}": ak.unflatten(values[has_muon], has_muon * 1) for key, values in muons.items()}
    columns |= {f"Jet_{key}": ak.from_regular(values) for key, values in jets.items()}
    array = ak.Array(columns | {"MET_pt": missing_pt, "MET_phi": missing_phi})
    return sc.Events.from_awkward(array[~has_muon | ((mass > 30) & (mass < 80))])


@pytest.fixture(scope="module")
def generated(events):
    options = {"steps": 200, "hidden": 16, "classifier_steps": 2, "scored_events": 200, "progress": False}
    return sc.fit(events, preset="smoke", features="btag", **options).sample(8000, seed=0)


def test_the_transverse_mass_keeps_both_edges(generated):
    is_muon = generated.particles["pdg_id"] != 21
    muon = (generated.particles["px"] + 1j * generated.particles["py"])[is_muon]
    missing = (generated.columns["met_px"] + 1j * generated.columns["met_py"])[generated.event_index[is_muon]]
    mass = np.sqrt(2 * (np.abs(muon * missing) - (muon * missing.conj()).real))
    assert (mass.min(), mass.max()) == pytest.approx((30, 80), abs=0.3)


def test_tags_exclude_each_other_and_end_at_the_edge_in_eta(generated):
    px, py, pz, score = (
        generated.particles[key][generated.particles["pdg_id"] == 21] for key in ("px", "py", "pz", "Jet_btag")
    )
    assert ((np.abs(np.arcsinh(pz / np.hypot(px, py))) > 2) != (score == -1)).mean() < 0.001
    tag_counts = (score > 0.5).reshape(-1, 3).sum(1)
    assert (tag_counts > 1).mean() < 0.01  # 19% for independent tags, and 3% without their calibration
    assert tag_counts.mean() == pytest.approx(5 / 6, abs=0.04)


def test_encoding_a_sampled_missing_momentum_gives_the_values_that_were_drawn(events, monkeypatch):
    dataset = Dataset(events, purity_steps=1, seed=0)
    symmetries = dataset.structure.symmetries.model_copy(update={"mirror": False, "reversal": None})
    structure = dataset.structure.model_copy(update={"symmetries": symmetries})
    counts = np.zeros((len(structure.kinds), 1), int)
    counts[structure.order[:2]] = 1
    network = KinematicsNetwork(KinematicsConfig(structure=structure, compositions=[[0]], shares=[1], hidden=4))
    constants = {"pt": 0.8, "transverse_mass": -0.4, "side": 0}
    monkeypatch.setattr(
        network, "sample_head", lambda name, hidden, *_: np.full(hidden.shape[1], constants.get(name, 0.1))
    )
    rng = np.random.default_rng(0)
    with torch.no_grad():
        table = tabulate_steps(network, sample_forest(network, counts, rng), rng, max_draws=0)
    values = dict(zip((head.name for head in network.config.heads), table.columns[1:-3:3], strict=True))
    assert {name: values[name][1].item() for name in constants} == pytest.approx(constants, abs=1e-3)


def test_calibrated_pairing_recovers_a_peak_that_is_wider_than_its_estimate():
    rng, count = np.random.default_rng(0), 20_000
    masses = 80 * np.exp(np.vstack([rng.normal(0, 0.05, count), rng.uniform(-0.6, 0.6, (2, count))]))
    initial = Pairing.from_peak(MassPeak(80, 0.02, 2, count))
    odds = initial.calibrate(masses, np.ones_like(masses)).compute_odds(masses)
    is_at_peak = np.abs(np.log(masses / 80)) < 0.02
    assert (odds / odds.sum(0))[is_at_peak].sum() == pytest.approx(is_at_peak[0].sum(), rel=0.03)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 3000), st.floats(0, 1), st.integers(0, 100))
def test_a_quantile_map_interpolates_as_numpy_does(count, atom_fraction, seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(count) < atom_fraction, 0.5, rng.standard_cauchy(count))
    quantiles = QuantileMap.fit(values, has_atoms=True)
    points = np.r_[values, quantiles.latents, rng.normal(0, 5, 500), np.nan, np.inf, -np.inf]
    knots = quantiles.latents, quantiles.values
    np.testing.assert_allclose(quantiles.from_latent(points), np.interp(points, *knots), rtol=1e-9, atol=1e-7)
    np.testing.assert_allclose(quantiles.to_latent(points), np.interp(points, *knots[::-1]), rtol=1e-9, atol=1e-7)


def test_a_rare_tag_is_fixed_only_where_the_input_never_has_it():
    rng, count = np.random.default_rng(0), 20_000
    pt, eta, types = 20 + rng.exponential(40, count), rng.normal(0, 2, count), np.zeros(count, int)
    momenta = from_cylindrical(pt, eta, 0 * pt, 0 * pt, False)
    is_tagged, is_taggable = rng.random(count) < pt / 1000, (np.abs(eta) < 2.5) & (pt > 30)
    for tags, expected in ((is_tagged, np.zeros(count, bool)), (is_tagged & is_taggable, ~is_taggable)):
        column = FeatureColumn.fit("tag", tags, types).fit_edges(tags, types, momenta)
        assert ((column.get_fixed_codes(types, momenta) == 0) != expected).mean() < 0.01


def test_calibration_keeps_the_rate_of_a_flag_that_every_forward_jet_has(detector):
    rng, shape = np.random.default_rng(0), (3000, 4)
    (eta, phi), pt = detector.sample_directions(rng, shape), 25 + rng.exponential(40, shape)
    flag = (np.abs(eta) > 1.8) | (rng.integers(4, size=(len(pt), 1)) == np.arange(4))
    jets = {"pt": pt, "eta": eta, "phi": phi, "mass": pt / 10, "id": flag}
    events = sc.Events.from_awkward(ak.Array({f"Jet_{key}": ak.from_regular(values) for key, values in jets.items()}))
    options = {"steps": 20, "hidden": 8, "classifier_steps": 2, "scored_events": 200, "progress": False}
    particles = sc.fit(events, features="id", preset="smoke", **options).sample(5000, seed=0).particles
    is_central = np.abs(particles["pz"]) < np.sinh(1.8) * np.hypot(particles["px"], particles["py"])
    assert particles["Jet_id"][is_central].mean() == pytest.approx(0.25, abs=0.02)


def test_the_model_saved_by_0_6_0_keeps_its_distributions():
    """A short fit of the fixture `events`."""
    sample = sc.load(Path(__file__).parents[1] / "fixtures/saved-models/reconstructed-0.6.0").sample(4000, seed=0)
    pt = np.hypot(sample.particles["px"], sample.particles["py"])
    missing_pt = np.hypot(sample.columns["met_px"], sample.columns["met_py"])
    actual = sample.counts.mean(), np.median(pt), np.median(missing_pt), np.mean(sample.particles["Jet_btag"] > 0.5)
    assert actual == pytest.approx((3.9, 49.3, 37.5, 0.213), rel=0.04)


def test_the_model_saved_by_0_7_0_ignores_a_classifier_that_learned_rounding_errors(events):
    """A short fit of those `events` that have a muon. Its classifier lowered the muon's mean pT by 5%."""

    def compute_mean_pt(sample):
        return np.hypot(sample.particles["px"], sample.particles["py"])[sample.particles["pdg_id"] != 21].mean()

    model = sc.load(Path(__file__).parents[1] / "fixtures/saved-models/reconstructed-0.7.0")
    assert compute_mean_pt(model.sample(20_000, seed=0)) == pytest.approx(compute_mean_pt(events), rel=0.025)


def test_no_input_of_the_classifier_reveals_the_precision_of_the_momenta(events):
    """True momenta are float64, and generated ones float32."""
    dataset = Dataset(events.subsample(np.flatnonzero(events.counts == 4)), 2, 0)
    rounded = replace(dataset.leaves, momenta=dataset.leaves.momenta.astype(np.float32))
    expected, actual = (compute_event_features(dataset.structure, forest, 4) for forest in (dataset.leaves, rounded))
    classifier = Classifier(ClassifierConfig(features=expected.shape[1]))
    classifier.standardiser.fit(torch.cat([expected, actual]))
    assert (classifier.standardiser(actual) - classifier.standardiser(expected)).abs().mean(0).max() < 1e-3


@pytest.mark.parametrize("has_muon", [True, False])
def test_a_missing_momentum_that_is_often_zero_keeps_that_fraction(detector, has_muon):
    rng, count = np.random.default_rng(0), 3000
    columns = {"MET_pt": (rng.random(count) < 0.4) * (5 + rng.exponential(20, count))}
    columns["MET_phi"] = rng.uniform(-np.pi, np.pi, count)
    for name, mass in [("Jet", 5.0), ("Muon", 0.1057)][: 1 + has_muon]:
        eta, phi = detector.sample_directions(rng, (count, 1))
        fields = {"pt": 25 + rng.exponential(30, eta.shape), "eta": eta, "phi": phi, "mass": np.full(eta.shape, mass)}
        fields |= {"charge": np.ones(eta.shape, int)} if name == "Muon" else {}
        columns |= {f"{name}_{key}": ak.from_regular(values) for key, values in fields.items()}
    options = {"steps": 100, "hidden": 16, "classifier_steps": 2, "scored_events": 200, "progress": False}
    sample = sc.fit(sc.Events.from_awkward(ak.Array(columns)), preset="smoke", **options).sample(5000, seed=0)
    missing_pt = np.hypot(sample.columns["met_px"], sample.columns["met_py"])
    assert np.mean(missing_pt == 0) == pytest.approx(0.6, abs=0.04)
    assert missing_pt.mean() == pytest.approx(10, rel=0.12)


@pytest.mark.parametrize("seed", range(3))
def test_a_score_keeps_its_rate_above_the_edge_of_a_gap(seed):
    rng, count = np.random.default_rng(seed), 50_000
    scores = np.where(rng.random(count) < 0.25, rng.uniform(0.7, 1, count), 0.7 * rng.beta(0.4, 4, count))
    column = FeatureColumn.fit("btag", scores, np.zeros(count, int))
    generated = column.quantiles.from_latent(logit((np.arange(count) + 0.5) / count))
    assert np.mean(generated > 0.7) == pytest.approx(np.mean(scores > 0.7), abs=5e-4)
