"""A NanoAOD-shaped file goes through a fit, and its sample is read by the same analysis code."""

import awkward as ak
import numpy as np
import uproot

import surrogate_core as sc

EVENT_COUNT = 5000
PT_EDGES = [20, 30, 45, 70, np.inf]
SETTINGS = {"preset": "smoke", "steps": 200, "hidden": 12, "scored_events": 500}


def create_objects(rng, counts, **constants):
    size = counts.sum()
    columns = {"pt": 20 + rng.exponential(30, size), "eta": rng.normal(0, 1, size)}
    columns |= {"phi": rng.uniform(-np.pi, np.pi, size)}
    return {name: values.astype(np.float32) for name, values in columns.items()} | {
        name: np.full(size, value, np.float32) for name, value in constants.items()
    }


def write_nanoaod(path):
    """Random objects. A jet's tag rate rises from 0.2 to 0.9 with its pT."""
    rng = np.random.default_rng(0)
    muon_counts, jet_counts = rng.integers(0, 2, EVENT_COUNT), rng.integers(0, 4, EVENT_COUNT)
    muons, jets = create_objects(rng, muon_counts, mass=0.1057), create_objects(rng, jet_counts)
    muons["charge"] = rng.choice(np.int32([-1, 1]), muon_counts.sum())
    jets["mass"] = jets["pt"] * rng.uniform(0.1, 0.2, jet_counts.sum()).astype(np.float32)
    jets["btag"] = rng.random(jet_counts.sum()) < 0.9 - 14 / jets["pt"]
    jets["area"] = jets["eta"]
    branches = {"Muon": ak.unflatten(ak.zip(muons), muon_counts), "Jet": ak.unflatten(ak.zip(jets), jet_counts)}
    branches |= {"MET_pt": rng.gamma(2, 15, EVENT_COUNT), "MET_phi": rng.uniform(-np.pi, np.pi, EVENT_COUNT)}
    with uproot.recreate(path) as file:
        file.mktree("Events", {name: ak.type(values).content for name, values in branches.items()}).extend(branches)


def analyse_file(path):
    with uproot.open(path) as file:
        events = file["Events"].arrays()
    bins = np.digitize(ak.flatten(events.Jet_pt), PT_EDGES) - 1
    return events, np.bincount(bins, ak.flatten(events.Jet_btag)) / np.bincount(bins)


def test_tag_rates_agree_in_bins_of_pt(tmp_path):
    write_nanoaod(tmp_path / "nano.root")
    model = sc.fit(tmp_path / "nano.root", features="btag,met", progress=False, **SETTINGS)
    sc.write_events(tmp_path / "generated.root", model.sample(10_000, seed=1))
    (truth, expected), (generated, rates) = (analyse_file(tmp_path / name) for name in ("nano.root", "generated.root"))
    assert set(truth.fields) - set(generated.fields) == {"Jet_area"} and "Jet_area" in " ".join(model.record.notes)
    np.testing.assert_allclose(rates, expected, atol=0.06)
    assert np.ptp(expected) > 0.35
    assert abs(np.mean(generated.nMuon + generated.nJet == 0) - 1 / 8) < 0.03
    assert abs(np.median(generated.MET_pt) / np.median(truth.MET_pt) - 1) < 0.15
    assert ak.all(generated.Jet_pt[:, :-1] >= generated.Jet_pt[:, 1:])
