"""The study on a nuclear target, and the calorimeter observables."""

from types import SimpleNamespace

import numpy as np
import pytest

import surrogate_core as sc
from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, bundled_sample, read_events
from surrogate_core.figures import hadronic as figures
from surrogate_core.models.hadronic.memorization import check_nuclear_memorization
from surrogate_core.models.hadronic.mixture import MixedGenerator
from surrogate_core.models.hadronic.split import select_usable
from surrogate_core.physics.hadron_calorimetry import find_residual_nuclei
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.hadron_cross_sections import CrossSectionTable
from surrogate_core.physics.hadron_directions import rotate_to_beam
from surrogate_core.physics.hadron_observables import compute_event_observables


@pytest.fixture(scope="module")
def iron():
    return read_events(bundled_sample("pion_iron"))


def test_calorimeter_observables_of_a_known_event():
    # π⁻ + ⁵⁶Fe → π⁰ + n + ⁵⁵Mn. The binding energies of the two nuclei are 492.26 and 482.08 MeV.
    particles = {
        "pdg_id": np.array([-211, 1000260560, 111, 2112, 1000250550]),
        "status": np.array([-1, -1, 1, 1, 1], np.int8),
        "px": np.zeros(5),
        "py": np.zeros(5),
        "pz": np.array([1.0, 0, 0.5, -0.1, 0.6]),
        "mass": np.array([0.13957, 52.08981, 0.13498, 0.93957, 51.16172]),
    }
    collisions = Collisions.from_events(Events(np.array([0, 5]), particles))
    values = {name: column[0] for name, column in compute_event_observables(collisions).values.items()}
    assert values["E_binding"] == pytest.approx(0.01018, abs=2e-4)
    assert values["pi0_share"] == pytest.approx(np.hypot(0.5, 0.13498) / np.hypot(1, 0.13957))
    assert values["E_neutrons"] == pytest.approx(np.hypot(0.1, 0.93957) - 0.93957)
    assert [values[name] for name in ("slow_neutrons", "backward", "residual_a", "residual_z")] == [1, 1, 55, 25]
    assert np.ravel(find_residual_nuclei(collisions)).tolist() == [25, 30]


def test_a_fermi_momentum_of_imbalance_is_accepted_but_missing_pions_are_not(iron):
    events = iron[:400]
    is_residual = (events.particles["pdg_id"] > 1000200000) & (events.particles["status"] == 1)
    shifted = Events(events.offsets, events.particles | {"px": events.particles["px"] + np.float32(0.06) * is_residual})
    assert Collisions.from_events(shifted).violations(0.05)["momentum"].mean() > 0.5
    assert len(select_usable(shifted, "events")) == 400
    with pytest.raises(SurrogateError, match="do not conserve energy"):
        select_usable(events.keep_particles(events.particles["pdg_id"] != 111), "events")


def test_the_memorization_check_detects_copies_of_nuclear_events(iron):
    training, test = iron[::2], iron[1::4]
    assert check_nuclear_memorization(training, test, rotate_to_beam(training[::2], [1, 2, 3])).is_copying
    assert not check_nuclear_memorization(training, test, iron[3::4]).is_copying


def test_a_nuclear_run_samples_conserving_events_and_states_cross_sections(iron_run, tmp_path):
    sc.load(iron_run.path).save(tmp_path / "model")
    model = sc.load(tmp_path / "model")
    collisions = Collisions.from_events(model.sample(100, energy=5.5, seed=1))
    violations = collisions.violations(tolerance=2e-3)
    assert collisions.beam.target == 1000260560 and collisions.counts.mean() > 5
    assert not any(violations[law].any() for law in ("energy", "momentum", "charge", "baryon number"))
    assert model.get_cross_sections(1).inelastic == pytest.approx(765, rel=0.005)
    assert "Broken conservation laws in 240 generated events: 0." in iron_run.record.summary


def test_the_chart_shows_each_held_out_residual_nucleus(iron_run):
    table, truth = iron_run.table("residual nuclei"), next(iter(figures.plot_residual_nuclei(iron_run))).get(0)
    rows = np.flatnonzero(table["source"] == "truth")
    n, z = table["N"][rows[0]], table["Z"][rows[0]]
    assert truth[float(n), float(z)] == table["count"][rows][(table["N"][rows] == n) & (table["Z"][rows] == z)].sum()
    assert np.nansum(truth.data) == table["count"][rows].sum() >= 240
    assert len(figures.plot_energy_shares(iron_run)) == 3 and len(figures.plot_calorimeter_distributions(iron_run)) == 8


def test_a_mixture_on_a_nucleus_can_have_only_elastic_events(iron_run, iron):
    table = CrossSectionTable(energies_gev=(1, 30), elastic_mb=(1, 1), inelastic_mb=(0, 0))
    elastic = SimpleNamespace(energy_range=(1, 30), sample=lambda energy, seed: iron[: len(energy)])
    assert len(MixedGenerator(sc.load(iron_run.path).generator, elastic, table).sample([2, 3], seed=0)) == 2


def test_collisions_on_a_nucleus_at_one_energy_get_the_nuclear_model(iron):
    ids = iron[:400].particles["pdg_id"]
    events = iron[:400].keep_particles((iron[:400].particles["status"] == -1) | (ids == 22) | (ids > 10**9))
    with pytest.raises(SurrogateError, match="Set `nuclear_layers`"):
        sc.fit(events, layers=5, progress=False)


def test_a_setting_of_the_other_model_is_rejected(iron, geant4):
    with pytest.raises(
        SurrogateError, match=r"`steps` has no effect on collisions with a nucleus\. Set `nuclear_steps`"
    ):
        sc.fit(iron, steps=5, progress=False)
    with pytest.raises(SurrogateError, match="Set `hidden` instead"):
        sc.fit(geant4(0.5), nuclear_hidden=5, progress=False)
