"""Observables, selections, comparisons and the memorisation check of reconstructed events."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from surrogate_core.events import Events, bundled_sample, read_events, write_events
from surrogate_core.events.features import select_features
from surrogate_core.events.table import compute_offsets
from surrogate_core.metrics.compare import compare
from surrogate_core.metrics.memorization import check_memorization
from surrogate_core.physics.event_kind import describe_kind, is_reconstructed
from surrogate_core.physics.observables import collider_observables
from surrogate_core.physics.selection import Selection
from surrogate_core.physics.summary import describe, summarise


def create_events(event_count, seed, max_objects=6, tag_rate=0.3):
    """Random muons and massive jets. Some events have none."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, max_objects + 1, event_count)
    size = counts.sum()
    pdg_id = rng.choice(np.int32([13, 21, 21, 21]), size)
    pt, eta, phi = 20 + rng.exponential(30, size), rng.normal(0, 1, size), rng.uniform(-np.pi, np.pi, size)
    particles = {"pdg_id": pdg_id, "status": np.ones(size, np.int8), "px": pt * np.cos(phi), "py": pt * np.sin(phi)}
    particles |= {"pz": pt * np.sinh(eta), "mass": np.where(pdg_id == 21, pt * rng.uniform(0.05, 0.3, size), 0.1)}
    particles["btag"] = (pdg_id == 21) & (rng.random(size) < tag_rate)
    columns = {name: rng.normal(0, 20, event_count) for name in ("met_px", "met_py")}
    return Events(compute_offsets(counts), particles, columns | {"npv": rng.poisson(20, event_count)})


def test_observables_agree_with_a_loop_over_events():
    events, _ = select_features(create_events(300, 0), "btag,npv")
    values = collider_observables(events).values
    for index in range(len(events)):
        objects = events[index : index + 1].particles
        vectors = objects["px"] + 1j * objects["py"]
        met = events.columns["met_px"][index] + 1j * events.columns["met_py"][index]
        jets, muons = ([i for i in np.argsort(-abs(vectors)) if objects["pdg_id"][i] == kind] for kind in (21, 13))
        eta = np.arcsinh(objects["pz"] / abs(vectors))
        separations = [np.hypot(eta[a] - eta[b], np.angle(vectors[a] / vectors[b])) for a, b in combinations(jets, 2)]
        expected = {"net_pt": abs(vectors.sum()), "met": abs(met), "net_pt_with_met": abs(vectors.sum() + met)}
        expected |= {"n_j": len(jets), "n_mu-": len(muons), "multiplicity": len(vectors)}
        expected |= {"sum_btag": objects["btag"].sum(), "npv": events.columns["npv"][index]}
        expected["min_dr_jets"] = min(separations, default=np.nan)
        expected["m_j2"] = objects["mass"][jets[1]] if jets[1:] else np.nan
        expected["btag_j1"] = objects["btag"][jets[0]] if jets else np.nan
        expected["pt_mu-"] = abs(vectors[muons[0]]) if muons else np.nan
        expected["pt_mu-2"] = abs(vectors[muons[1]]) if muons[1:] else np.nan
        if muons:
            muon = vectors[muons[0]]
            expected["mt_met_mu-"] = np.sqrt((abs(muon) + abs(met)) ** 2 - abs(muon + met) ** 2)
        for name, value in expected.items():
            np.testing.assert_allclose(values[name][index], value, rtol=1e-5, atol=1e-5, err_msg=name)
    assert "btag_mu-" not in values and "m_mu-" not in values


def test_twenty_objects_give_a_bounded_set_and_any_other_by_name():
    events = create_events(400, 1, max_objects=20)
    sample = collider_observables(events)
    assert len(sample.axes) < 300 and "dr_j11_j12" not in sample.axes
    names = ["dr_j11_j12", "m_j12", "n_j", "sum_btag"]
    selection = Selection.parse("dr_j11_j12>=0, m_j12>0, sum_btag>=0", names)
    assert selection.contains(sample).tolist() == (sample.values["n_j"] >= 12).tolist()
    assert selection.contains(sample).any()


def test_the_kind_of_events_follows_from_the_events():
    partons = read_events(bundled_sample("w2j"))[:2000].outgoing()
    assert not is_reconstructed(partons)
    assert not is_reconstructed(partons.keep_particles(partons.particles["pdg_id"] != 24))  # no pT balance
    assert "massive jets, missing momentum, variable multiplicity" in describe_kind(create_events(200, 2))


def test_inspect_names_the_kind_and_the_other_columns(tmp_path):
    write_events(tmp_path / "a.parquet", create_events(200, 3))
    text = describe(summarise(tmp_path / "a.parquet"))
    assert "Kind           reconstructed events" in text and "Other columns  btag, npv" in text


def test_compare_scores_the_features_of_the_sample():
    sample, _ = select_features(create_events(600, 5, max_objects=3, tag_rate=0.8), "btag")
    scores = compare(create_events(1200, 4, max_objects=3), sample, progress=False).scores["events"]
    assert scores.worst(1)[0][0] in ("btag_j1", "btag_j2", "sum_btag")
    assert scores.chi2["met"] < 3 and "npv" not in scores.chi2


@pytest.mark.parametrize("is_copy", [False, True])
def test_copies_are_found_in_any_multiplicity(is_copy):
    training, test, generated = (create_events(1000, seed, max_objects=20) for seed in range(3))
    if is_copy:
        generated = replace(training, particles=training.particles | {"px": training.particles["px"] * 1.01})
    check = check_memorization(training, test, generated)
    assert check.is_copying == is_copy and len(check.distances[1]) == (generated.counts > 0).sum()
