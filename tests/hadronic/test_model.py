from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp, kstest

from surrogate_core.errors import SurrogateError
from surrogate_core.flows.schedule import Schedule
from surrogate_core.models.hadronic import geometry
from surrogate_core.models.hadronic.generator import CollisionGenerator
from surrogate_core.models.hadronic.regimes import tag_regimes
from surrogate_core.models.hadronic.resonances import tag_resonances
from surrogate_core.models.hadronic.training import fit_collisions
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.hadron_observables import (
    compute_event_observables,
    compute_mass_spectra,
    count_particles,
    get_leading_momenta,
)
from surrogate_core.physics.kinematics import RestFrame, breakup_momentum, invariant_mass


def made(model, energy, count, seed=0):
    return Collisions.from_events(model.sample(np.full(count, energy), seed=seed))


def broken(events):
    return {law for law, which in Collisions.from_events(events).violations(1e-4).items() if which.any()}


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(0.01, 5), st.floats(-4, 4), st.floats(-4, 4), st.tuples(*[st.floats(0.1, 3)] * 4))
def test_coordinates_survive_the_trip_through_the_lab(size, polar, azimuth, system):
    size, polar, azimuth, mass, *three = torch.tensor([size, polar, azimuth, *system], dtype=torch.float64)[:, None]
    frame = RestFrame(torch.stack([(mass**2 + sum(p * p for p in three)).sqrt(), *three]), mass)
    pt, pz = geometry.decode_polar(size, polar)
    lab = frame.to_lab([(size**2 + 1).sqrt(), *geometry.decode_azimuth(pt, azimuth), pz])
    assert invariant_mass(lab.T).item() == pytest.approx(1)
    _, px, py, pz = frame.from_lab(lab)
    assert geometry.encode_polar(px, py, pz).item() == pytest.approx(polar.item(), abs=1e-5)
    assert geometry.encode_azimuth(px, py).item() == pytest.approx(azimuth.item(), abs=1e-5)
    released = geometry.compute_recoil_momentum(size + mass + 1, mass, size)
    assert released.item() == pytest.approx(breakup_momentum(size + mass + 1, mass, 1).item())


def test_any_weights_conserve_everything_at_any_energy_and_direction(model):
    random, extreme = np.random.default_rng(0), deepcopy(model)
    for parameter in extreme.parameters():
        parameter += 0.3 * torch.from_numpy(random.normal(size=parameter.shape))
    energy, direction = np.exp(random.uniform(np.log(0.1), np.log(30), 8000)), random.normal(size=(8000, 3))
    for generator in (model, extreme):
        events = generator.sample(energy, direction, seed=0)
        assert not broken(events)
        np.testing.assert_allclose(Collisions.from_events(events).energy, energy, rtol=1e-5)
    beam = events.four_momenta()[events.offsets[:-1], 1:]
    np.testing.assert_allclose(np.cross(beam, direction), 0, atol=1e-4)
    assert ((beam * direction).sum(1) > 0).all()


def test_no_channel_comes_below_its_threshold_or_stays_away_above_it(model):
    two_pions, strange = model.config.beam.threshold(np.array([0.939565 + 2 * 0.134977, 1.115683 + 0.497611]))
    assert made(model, two_pions - 1e-4, 5000).counts.max() == 2
    assert made(model, two_pions + 0.08, 5000).counts.max() == 3
    assert not count_particles(made(model, strange - 1e-4, 5000))["kaons"][1].any()
    assert count_particles(made(model, strange + 0.1, 5000))["kaons"][1].any()


@pytest.mark.parametrize("energy", [1.1, 11, 14])
def test_particles_come_in_the_simulators_shares(model, geant4, energy):
    own, true = count_particles(made(model, energy, 5000)), count_particles(Collisions.from_events(geant4(energy)))
    for name, (_, counts) in true.items():
        assert own[name][1].mean() == pytest.approx(counts.mean(), abs=4 * counts.std() * (2 / len(counts)) ** 0.5)


def test_momenta_resemble_the_simulators_in_the_handover(model, geant4):
    own, true = (
        compute_event_observables(c).values for c in (made(model, 11, 5000), Collisions.from_events(geant4(11)))
    )
    for name in ("E_lead", "E_baryon", "sum_pt"):
        assert ks_2samp(own[name], true[name]).statistic < 0.06
    assert kstest(own["phi_lead"], "uniform", (-np.pi, 2 * np.pi)).pvalue > 1e-3


def test_the_omega_peak_is_there_only_where_geant4_has_it(model):
    def peak_over_sides(energy):
        counts = np.histogram(compute_mass_spectra(made(model, energy, 6000)).values["pi+pi-pi0"], 5, (0.733, 0.833))[0]
        return counts[2] / counts[[0, 4]].mean()

    assert peak_over_sides(16) > 1.4
    assert peak_over_sides(8) < 1.25


def test_tagged_groups_are_their_modes_products_inside_its_window(model, geant4):
    collisions, modes = Collisions.from_events(geant4(22)), model.config.resonances
    mode, group = tag_resonances(collisions, np.ones(len(collisions), int), modes, 150, seed=0)
    assert (collisions.total(mode < 0) > 0).all()
    assert len(np.unique(group[mode >= 0])) > 500
    for name in np.unique(group[mode >= 0])[:300]:
        own = modes[mode[name]]
        assert sorted(collisions.pdg_id[group == name]) == sorted(own.products)
        assert own.low < invariant_mass(collisions.momenta[group == name].sum(0)) < own.high


def test_regimes_follow_geant4s_linear_handover(geant4):
    collisions = Collisions.from_events(geant4(9, 10, 11, 12))
    regime = tag_regimes(collisions, collisions.kind_counts(np.unique(collisions.pdg_id)), (9, 12), seed=0)
    assert regime.reshape(4, -1).mean(1) == pytest.approx([0, 1 / 3, 2 / 3, 1], abs=0.03)
    assert regime[count_particles(collisions)["etas"][1] > 0].mean() > 0.97  # Bertini makes no η


def test_every_momentum_has_the_gradient_of_finite_differences(model):
    model, energy = deepcopy(model).double(), torch.tensor([0.2, 1.1, 4.0, 10.5, 29.0], dtype=torch.float64).repeat(8)
    direction = torch.tensor([0.3, -0.2, 1.0], dtype=torch.float64)
    states = model.generate(energy, direction, seed=3)
    assert (states.choices >= len(model.config.kinds)).any()
    assert torch.autograd.gradcheck(
        lambda *beam: model.generate(*beam, seed=3, like=states).momenta,
        (energy.requires_grad_(), direction.requires_grad_()),
        eps=1e-7,
        fast_mode=True,
    )
    moved = model.generate(1.02 * energy.detach(), direction, like=states)
    assert moved.seed == 3
    assert torch.equal(moved.pdg_id, states.pdg_id)
    assert not broken(moved.to_events())


def test_a_seed_fixes_the_events(model):
    first, again, other = (made(model, 14, 50, seed=seed).momenta for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.isin(first[:, 1], other[:, 1]).any()
    assert len(model.sample([])) == 0


def test_the_default_seed_is_fresh_and_recorded(model):
    first, second = (model.sample([14] * 5) for _ in range(2))
    assert not np.array_equal(first.particles["px"], second.particles["px"])
    seed = int(first.metadata.provenance.split()[3])
    np.testing.assert_array_equal(model.sample([14] * 5, seed=seed).particles["px"], first.particles["px"])


@pytest.mark.parametrize("energy", [0.09, 30.1, np.nan])
def test_an_energy_outside_the_range_is_refused(model, energy):
    with pytest.raises(SurrogateError, match=r"0\.1 to 30 GeV"):
        model.sample([1, energy])


@pytest.mark.parametrize("direction", [[0, 0, 0], [0, 1], [[0, 0, 1]] * 3, [0, np.inf, 1]])
def test_a_bad_direction_is_refused(model, direction):
    with pytest.raises(SurrogateError, match="direction"):
        model.sample([1, 2], direction)


def test_two_body_events_give_the_kinematic_model(geant4):
    events = geant4(0.1, 0.3)
    events = events[events.counts == 4]
    schedule = Schedule(steps=200, batch=512, rounds=1)
    model = fit_collisions(Collisions.from_events(events), schedule, hidden=(16, 16), layers=1)
    true = get_leading_momenta(Collisions.from_events(events[:2500]))
    assert ks_2samp(get_leading_momenta(made(model, 0.1, 5000))[:, 3], true[:, 3]).statistic < 0.05


def test_beam_and_kinds_come_from_the_events(model):
    """The charge-conjugate collisions, each at an energy of its own."""
    events = model.sample(np.linspace(1, 12, 3000), seed=0)
    kind = events.particles["pdg_id"]
    kind = np.where(np.isin(kind, (22, 111, 221, 331, 130, 310)), kind, -kind)
    mirrored = Collisions.from_events(replace(events, particles=events.particles | {"pdg_id": kind}))
    other = fit_collisions(mirrored, Schedule(steps=4, batch=64, rounds=1), hidden=(8, 8), layers=1)
    generated = other.sample(np.linspace(1, 12, 500), seed=0)
    assert other.energy_range == (1, 12)
    assert generated.particles["pdg_id"][:2].tolist() == [211, -2212]
    assert not broken(generated)


def test_the_stored_model_holds_no_events(model):
    rebuilt = CollisionGenerator(model.config)
    rebuilt.load_state_dict(model.state_dict())
    assert {name for name in model.state_dict() if name not in dict(model.named_parameters())} == {
        "channels.table",
        "channels.shares",
    }
    assert np.array_equal(made(rebuilt, 20, 20).momenta, made(model, 20, 20).momenta)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_events_are_made_on_the_gpu(model):
    states = deepcopy(model).cuda().generate(torch.linspace(0.1, 30, 500, dtype=torch.float64))
    assert states.momenta.is_cuda
    assert not broken(states.to_events())
