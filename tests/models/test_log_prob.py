"""`log_prob` of briefly trained models, against densities that are known without the model's coordinates."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.models.collider import likelihood
from surrogate_core.models.collider.fitting import ColliderFit
from surrogate_core.models.stages import Stages
from surrogate_core.parametrizations.base import Process
from surrogate_core.parametrizations.mahambo import Mahambo
from surrogate_core.physics import kinematics
from surrogate_core.studies.fit.settings import FitSettings


@pytest.fixture(autouse=True)
def small_normalisation_sample(monkeypatch):
    monkeypatch.setattr(likelihood, "NORMALISATION_EVENTS", 20_000)


def fit_model(events, **settings):
    fit = ColliderFit(events, FitSettings.resolve(preset="smoke", **settings), Stages(0), "smoke")
    fit.find_structure()
    fit.train_flows()
    return fit.create_model("flow")


def assert_mean_is_one(ratios, max_error):
    error = ratios.std() / math.sqrt(len(ratios))
    assert error < max_error
    assert abs(ratios.mean() - 1) < 4 * error + 0.005  # the second part is the normalisation's own error


def draw_gaussian_events(pdg_ids, masses, count, seed, is_balanced=True):
    """Events with normal px, py and rapidity, and their exact log-density."""
    rng, n = np.random.default_rng(seed), len(pdg_ids)
    transverse, y = rng.normal(0, 40, (2, count, n)), rng.normal(0, 1, (count, n))
    transverse -= is_balanced * transverse.mean(2, keepdims=True)
    log_density = stats.norm.logpdf(transverse, 0, 40).sum((0, 2)) + (stats.norm.logpdf(y) + math.log(2)).sum(1)
    log_density += is_balanced * math.log(2 * math.pi * n * 40**2)  # over the density of Σ pT at zero
    transverse_mass = np.sqrt((transverse**2).sum(0) + np.square(masses))
    momenta = np.stack([transverse_mass * np.cosh(y), *transverse, transverse_mass * np.sinh(y)], 2)
    return Events.from_momenta(pdg_ids, momenta, masses), log_density


@pytest.mark.parametrize(
    ("pdg_ids", "masses", "is_balanced"),
    [([24, 21, 21, 21], [80.4, 0, 0, 0], True), ([5, -5, 23], [4.7, 4.7, 91], False)],
    ids=["identical jets", "unbalanced"],
)
def test_log_prob_integrates_to_one_and_approaches_a_closed_form(pdg_ids, masses, is_balanced):
    training, _ = draw_gaussian_events(pdg_ids, masses, 5000, 0, is_balanced)
    model = fit_model(training, steps=60, hidden=16, cuts="drjj=0.8" if is_balanced else None)
    events, expected = draw_gaussian_events(pdg_ids, masses, 6000, 1, is_balanced)
    log_prob = model.log_prob(events)
    assert_mean_is_one(np.exp(log_prob - expected), 0.025)
    inside = model.cuts.contains(events)
    assert np.isneginf(log_prob[~inside]).all()
    assert np.median(np.abs(log_prob - expected + math.log(inside.mean()))[inside]) < 0.5


def test_log_prob_matches_flat_lepton_collider_phase_space():
    """Σ is fixed, and the volume of three massless particles is π²s/8 under δ⁴, which is twice the measure's δ."""
    mahambo = Mahambo(Process((22, 21, 21), (0.0,) * 3, (1.0,) * 3, 200.0))
    numbers = torch.rand(13_000, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    numbers[:, -2:] = torch.tensor([0, 0.5])
    events = Events.from_momenta([22, 21, 21], mahambo.to_momenta(numbers).numpy(), 0.0)
    ratios = np.exp(fit_model(events[:5000], steps=60).log_prob(events[5000:])) * math.pi**2 * 200**2 / 16
    assert_mean_is_one(ratios, 0.01)
    assert np.median(np.abs(ratios - 1)) < 0.15


def test_log_prob_of_a_resonance_is_the_density_of_sample(synthetic):
    """The mean of 1/q over sampled events in a region is the region's volume, which has a closed form."""
    model = fit_model(synthetic.z_and_jets(4000))
    events = model.sample(20_000, seed=0, dress=False)
    log_prob = model.log_prob(events)
    assert np.isfinite(log_prob).mean() > 0.999
    *leptons, jet = np.moveaxis(events.four_momenta().reshape(-1, 3, 4).astype(float), 1, 0)
    boson, pt = sum(leptons), kinematics.transverse_momentum(jet)
    region = (abs(kinematics.invariant_mass(boson) - 91) < 1) & (pt > 30) & (pt < 60)
    region &= (abs(kinematics.rapidity(boson)) < 1) & (abs(kinematics.rapidity(jet)) < 1)
    volume = math.pi * (60**2 - 30**2) * (92**2 - 90**2) * math.pi / 2  # each dy/2 gives 1, and the decay π/2
    assert_mean_is_one(np.where(region, np.exp(-log_prob), 0) / volume, 0.03)


def test_log_prob_with_one_fixed_light_cone_component_is_the_density_of_sample(synthetic):
    model = fit_model(synthetic.electron_proton(4000))
    events = model.sample(20_000, seed=0, dress=False)
    momenta = events.four_momenta().reshape(-1, 2, 4).astype(float)
    plus, eta = (momenta[..., 0] + momenta[..., 3]).sum(1), kinematics.rapidity(momenta)
    region = (plus > 200) & (plus < 600) & (abs(eta[:, 0] - eta[:, 1]) < 2)
    volume = 400 / 2 * math.pi / 2 * math.tanh(1)
    assert_mean_is_one(np.where(region, np.exp(-model.log_prob(events)), 0) / volume, 0.02)


def test_events_outside_the_support_have_no_density(synthetic):
    model, events = fit_model(synthetic.z_and_jets(1000)), synthetic.z_and_jets(20, seed=1)
    shifted = Events(events.offsets, events.particles | {"px": events.particles["px"] + 5})
    for outside in (shifted, synthetic.z_and_jets(20, jets=2), synthetic.z_and_jets(20, lepton=13)):
        assert np.isneginf(model.log_prob(outside)).all()


def test_radiating_beams_are_refused(synthetic):
    events = synthetic.radiating_beams(1000)
    with pytest.raises(SurrogateError, match="radiating lepton beams"):
        fit_model(events).log_prob(events)
