"""MadGraph, Geant4 and Pythia. The tests marked `simulator` run the real programs."""

import json

import numpy as np
import pytest
from scipy import stats

from surrogate_core.dressing import Dresser
from surrogate_core.errors import SurrogateError
from surrogate_core.events import bundled_sample, read_events, split_events, write_events
from surrogate_core.simulators import madgraph
from surrogate_core.simulators.pythia import shower
from surrogate_core.simulators.simulation import simulate_events

MUON_PAIRS = (
    "generate e+ e- > mu+ mu- / z\nlaunch\nset lpp1 0\nset lpp2 0\nset ebeam 50\nset ptl 0\nset etal -1\nset drll 0\n"
)


@pytest.mark.parametrize(("process", "program"), [("w2j", "madgraph"), ("pion-proton", "geant4")])
def test_a_missing_program_gives_the_command_that_installs_it(process, program, tmp_path, monkeypatch):
    monkeypatch.setenv(f"SURROGATE_{program.upper()}", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SurrogateError, match=f"surrogate simulate --install {program}"):
        simulate_events(process, 10, tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("process", "options", "message"),
    [
        ("w9j", {}, "no process and no file"),
        ("w2j", {"energies": [3]}, "set ebeam"),
        ("pion-proton", {"energies": [-1]}, "Cannot simulate -1 GeV"),
        ("pion-proton", {"energies": [30], "two_body": True}, "Cannot simulate 30 GeV"),
    ],
)
def test_bad_requests(process, options, message, tmp_path):
    with pytest.raises(SurrogateError, match=message):
        simulate_events(process, 10, tmp_path / "a.parquet", **options)


@pytest.mark.simulator
def test_madgraph_gives_the_textbook_muon_pairs(tmp_path, monkeypatch):
    monkeypatch.setattr(madgraph, "MAX_LAUNCH_EVENTS", 1000)
    (tmp_path / "card").write_text(MUON_PAIRS)
    assert simulate_events(tmp_path / "card", 1500, tmp_path / "a.parquet", seed=3) == 1500
    events = read_events(tmp_path / "a.parquet")
    alpha, picobarns = events.columns["alpha_qed"][0], 3.894e8
    assert events.metadata.cross_section_pb == pytest.approx(4 * np.pi * alpha**2 / 3 / 100**2 * picobarns, rel=0.02)
    cosines = events.particles["pz"][events.particles["pdg_id"] == 13] / 50
    assert stats.kstest(cosines, lambda c: (3 * c + c**3 + 4) / 8).pvalue > 1e-3
    assert len(set(cosines)) == 1500 and np.ptp(events.weight) == 0
    assert len(set(json.loads(events.metadata.provenance)["iseed"])) == 2


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("card", "message"),
    [
        ("generate p p > nonsense", "nonsense"),
        (MUON_PAIRS + "set ptjet 30", "ptjet"),
        (MUON_PAIRS + "decay z > e+ e-", "decay not valid"),
        (MUON_PAIRS + "set mass 24 85", "MASS 24"),
    ],
)
def test_madgraph_s_complaints_come_through(card, message, tmp_path):
    (tmp_path / "card").write_text(card)
    with pytest.raises(SurrogateError, match=message):
        simulate_events(tmp_path / "card", 10, tmp_path / "a.parquet")
    assert not (tmp_path / "a.parquet").exists()


@pytest.mark.simulator
def test_switches_and_settings_all_take_effect(tmp_path):
    card = "generate e+ e- > z h\nlaunch\nset lpp 0\nmadspin = ON\nshower=OFF\n0\ndecay z > mu+ mu-\nset ebeam 150\n"
    (tmp_path / "card").write_text(card)
    simulate_events(tmp_path / "card", 100, tmp_path / "a.lhe", seed=7, cores=1)
    events = read_events(tmp_path / "a.lhe")
    assert events.metadata.beam_energies_gev == (150, 150) and (events.particles["pdg_id"] == 13).sum() == 100
    assert f"{json.loads(events.metadata.provenance)['iseed'][0]} = iseed" in events.metadata.run_card


@pytest.mark.simulator
def test_geant4_matches_the_bundled_sample_on_any_number_of_cores(tmp_path):
    for name, cores, seed in (("a", 1, 0), ("b", 2, 0), ("c", 2, 1)):
        simulate_events("pion-proton", 2000, tmp_path / f"{name}.parquet", energies=[1.1, 30], cores=cores, seed=seed)
    a, b, c = (read_events(tmp_path / f"{name}.parquet") for name in "abc")
    assert np.array_equal(a.particles["px"], b.particles["px"])
    assert np.isin(a.outgoing().particles["px"], c.particles["px"]).mean() < 0.01
    bundled = read_events(bundled_sample("pion_proton"))
    for simulated, expected in ((a[:2000], bundled[5 * 2500 : 6 * 2500]), (a[2000:], bundled[-2500:])):
        assert stats.ks_2samp(*(part.outgoing().particles["pz"] for part in (simulated, expected))).pvalue > 1e-3
        totals = [part.four_momenta().sum(0) / len(simulated) for part in (simulated.incoming(), simulated.outgoing())]
        np.testing.assert_allclose(*totals, atol=1e-3)


@pytest.mark.simulator
def test_pythia_showers_dressed_events_as_it_does_madgraph_s(tmp_path):
    split = split_events(read_events(bundled_sample("w2j")), 0)
    write_events(tmp_path / "truth.lhe.gz", split.test[:2000])
    dresser = Dresser.fit(split.training, split.validation, steps=400)
    write_events(tmp_path / "dressed.lhe.gz", dresser.dress(split.test[2000:4000].outgoing()))
    truth, dressed = shower(tmp_path / "truth.lhe.gz"), shower(tmp_path / "dressed.lhe.gz")
    assert (dressed.failed, len(dressed.weight)) == (0, 2000) and dressed.cross_section_pb == pytest.approx(8795)
    assert stats.ttest_ind(truth.jet_count, dressed.jet_count).pvalue > 1e-3
    assert stats.ks_2samp(truth.leading_pt, dressed.leading_pt).pvalue > 1e-3
