"""Showered and clustered events from Pythia. The tests marked `simulator` run the real program."""

import numpy as np
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata, read_events, write_events
from surrogate_core.physics.observables import collider_observables
from surrogate_core.simulators import pythia_jets
from surrogate_core.simulators.simulation import simulate_events

DRELL_YAN = "WeakSingleBoson:ffbar2gmZ = on\n23:onMode = off\n23:onIfAny = 13\nPartonLevel:MPI = off\n"


def test_a_card_is_recognised_by_its_settings(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbfTop:all = on\r\n")
    (tmp_path / "b.txt").write_text("generate p p > t t~\nlaunch\nset Merging:TMS = 30\n")
    assert pythia_jets.find_pythia_card(tmp_path / "a.txt") == ("a", "Top:all = on\n")
    assert pythia_jets.find_pythia_card(tmp_path / "b.txt") is None and pythia_jets.find_pythia_card("w2j") is None
    assert all("Jets:nMin" in pythia_jets.find_pythia_card(name).text for name in pythia_jets.BUNDLED_CARDS)


def test_les_houches_output_is_refused_before_pythia_starts(tmp_path):
    with pytest.raises(SurrogateError, match="after the shower"):
        simulate_events("z-jets", 10**6, tmp_path / "a.lhe")


@pytest.mark.simulator
def test_top_pairs_pass_the_cuts_of_the_card(tmp_path):
    simulate_events("ttbar", 200, tmp_path / "a.parquet", seed=1)
    events = read_events(tmp_path / "a.parquet")
    values = collider_observables(events, ["n_j", "n_mu+", "pt_j4", "sum_btag", "met", "net_pt_with_met"]).values
    assert values["n_j"].min() == 4 and (values["n_mu+"] == 1).all() and values["pt_j4"].min() >= 25
    assert 1.5 < values["sum_btag"].mean() <= 2.1 and values["net_pt_with_met"].mean() < 0.6 * values["met"].mean()
    assert abs(events.metadata.cross_section_pb - 22.0) < 4 * events.metadata.cross_section_error_pb


@pytest.mark.simulator
def test_jobs_are_independent_and_do_not_depend_on_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(pythia_jets, "EVENTS_PER_JOB", 10)
    (tmp_path / "a.cmnd").write_text(DRELL_YAN + "Leptons:nMin = 2")
    for core_count in (1, 2):
        simulate_events(tmp_path / "a.cmnd", 25, tmp_path / f"{core_count}.parquet", seed=3, cores=core_count)
    first, second = (read_events(tmp_path / f"{core_count}.parquet").particles["pz"] for core_count in (1, 2))
    assert np.array_equal(first, second) and len(np.unique(first)) == len(first) >= 50


@pytest.mark.simulator
def test_a_les_houches_file_is_showered_once(tmp_path, monkeypatch):
    monkeypatch.setattr(pythia_jets, "EVENTS_PER_JOB", 2)
    pt = np.arange(30.0, 40)
    momenta = np.stack([[[p, 0, 0, p], [p, 0, 0, -p], [p, p, 0, 0], [p, -p, 0, 0]] for p in pt])
    metadata = Metadata(sqrt_s_gev=13000, cross_section_pb=5.0)
    events = Events.from_momenta([2, -2, 13, -13], momenta, 0.0, [-1, -1, 1, 1], {"scale": pt}, metadata)
    events.particles.update(color=np.tile([501, 0, 0, 0], 10), anticolor=np.tile([0, 501, 0, 0], 10))
    write_events(tmp_path / "a.lhe", events)
    settings = ["Beams:frameType = 4", f"Beams:LHEF = {tmp_path / 'a.lhe'}", "BeamRemnants:primordialKT = off"]
    (tmp_path / "a.cmnd").write_text("\n".join([*settings, *(f"PartonLevel:{k} = off" for k in ("MPI", "ISR", "FSR"))]))
    simulate_events(tmp_path / "a.cmnd", 10, tmp_path / "a.parquet", seed=0)
    showered = read_events(tmp_path / "a.parquet")
    np.testing.assert_allclose(collider_observables(showered).values["pt_mu-"], pt, 1e-3)
    assert showered.metadata.cross_section_pb == pytest.approx(5)
    with pytest.raises(SurrogateError, match="ended after 10 accepted events"):
        simulate_events(tmp_path / "a.cmnd", 11, tmp_path / "b.parquet", seed=0)


@pytest.mark.simulator
@pytest.mark.parametrize(("line", "message"), [("Jets:ptMinimum = 20", "ptMinimum"), ("Jets:radius = -1", "positive")])
def test_an_invalid_setting_is_named(line, message, tmp_path):
    (tmp_path / "a.cmnd").write_text(DRELL_YAN + line)
    with pytest.raises(SurrogateError, match=message):
        simulate_events(tmp_path / "a.cmnd", 5, tmp_path / "a.parquet", seed=0)
