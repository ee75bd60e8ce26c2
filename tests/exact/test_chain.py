"""The whole chain on e⁺e⁻ → q q̄ g, against the textbook's three-jet distribution."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import integrate, stats

import surrogate_core as sc
from surrogate_core.errors import SurrogateError
from surrogate_core.events.completeness import why_not_showerable
from surrogate_core.flows.training import compute_example_losses, fork_random_state
from surrogate_core.models.exact import regions
from surrogate_core.models.exact.channel import Recorder, create_channels
from surrogate_core.models.exact.config import ExactConfig
from surrogate_core.models.exact.fitting import ExactFit
from surrogate_core.models.exact.model import load_theory
from surrogate_core.models.exact.proposal import propose_events
from surrogate_core.models.exact.reference import draw_analytic_events
from surrogate_core.models.exact.unweighting import CALIBRATED_EXCESS, MAX_EXCESS, find_cap, find_safe_cap
from surrogate_core.models.stages import Stages
from surrogate_core.physics import kinematics
from surrogate_core.physics.observables import collider_observables
from surrogate_core.physics.selection import Selection
from surrogate_core.simulators.leading_order.analytic import ALPHA_QED
from surrogate_core.simulators.leading_order.partons import compute_alpha_s

S, Y_CUT = 200.0**2, 0.04
GLUON_EDGES = [2 * Y_CUT, 0.2, 0.3, 0.45, 0.6, 0.8, 1 - Y_CUT]
ALPHA_S = compute_alpha_s(np.array([100.0, 200.0, 400.0]), 0.118)


def integrate_three_jets(low, high):
    """σ in pb with the gluon's energy fraction in a range, from dσ = σ₀·(2αs/3π)·(x₁² + x₂²)/((1 − x₁)(1 − x₂))."""
    born = 4 * math.pi * ALPHA_QED**2 / (3 * S) * 3 * (10 / 9) * 3.8937966e8

    def density(y, x):
        return ((1 - y) ** 2 + (1 - x + y) ** 2) / (y * (x - y))

    return born * 2 * ALPHA_S[1] / (3 * math.pi) * integrate.dblquad(density, low, high, Y_CUT, lambda x: x - Y_CUT)[0]


def assert_follows_theory(model, events, max_error):
    expected = np.array(list(map(integrate_three_jets, GLUON_EDGES, GLUON_EDGES[1:])))
    error = model.metadata.cross_section_error_pb
    assert abs(model.cross_section_pb - expected.sum()) < 4 * error < 4 * max_error * expected.sum()
    electron, _, quark, antiquark, gluon = np.moveaxis(events.four_momenta().reshape(-1, 5, 4), 1, 0)
    counts = np.histogram(gluon[:, 0] / electron[:, 0], GLUON_EDGES, weights=events.weight)[0]
    assert stats.chisquare(counts, expected / expected.sum() * counts.sum()).pvalue > 1e-3
    # The normal to the event plane follows 1 − cos²θ/3, whatever the energies.
    normal = np.cross(quark[:, 1:], antiquark[:, 1:])
    cos = normal[:, 2] / np.linalg.norm(normal, axis=1)
    assert stats.kstest(cos, lambda c: (9 * c - c**3 + 8) / 16).pvalue > 1e-3
    assert stats.kstest(kinematics.azimuth(gluon), stats.uniform(-math.pi, 2 * math.pi).cdf).pvalue > 1e-3


@pytest.fixture(scope="module")
def start_events():
    """Their cut on pT is tighter than the models', so they miss a part of phase space."""
    return draw_analytic_events(1000, 0)


@pytest.fixture(scope="module")
def model(fit_exact_model, three_jet_metadata, start_events):
    config = {"start_steps": 40, "steps": 60, "hidden": 16, "calibration_events": 40_000, "precision": 0.005}
    return fit_exact_model("analytic", three_jet_metadata, start_events, **config)


@pytest.fixture(scope="module")
def events(model):
    return model.sample(8000, seed=0)


def test_exact_events_follow_the_theory(model, events):
    assert_follows_theory(model, events, 0.006)
    assert (events.weight - 1).sum() < 2 * MAX_EXCESS * len(events)  # the estimate's own noise is of that size
    assert events.weight.min() == 1


def test_records_are_complete(events):
    assert why_not_showerable(events) is None
    pdg_ids, spins = (events.particles[name].reshape(-1, 5) for name in ("pdg_id", "spin"))
    assert stats.chisquare(np.bincount(pdg_ids[:, 2])[1:], np.array([1, 4, 1, 4]) * len(events) / 10).pvalue > 1e-3
    assert (pdg_ids[:, 2] == -pdg_ids[:, 3]).all()
    assert (spins[:, 2] == -spins[:, 3]).all()
    momenta = events.four_momenta().reshape(-1, 5, 4)
    np.testing.assert_allclose(momenta[:, :2].sum(1), momenta[:, 2:].sum(1), atol=1e-7)
    np.testing.assert_allclose(events.columns["scale"], 200)
    for name, expected in (("weight_MUR0.5_MUF2", ALPHA_S[0]), ("weight_MUR2_MUF1", ALPHA_S[2])):
        np.testing.assert_allclose(events.columns[name] / events.weight, expected / ALPHA_S[1])


def test_a_proposal_with_too_narrow_a_support_gives_the_same_physics(fit_exact_model, three_jet_metadata, start_events):
    def narrow_flow(fit):
        (member,) = fit.members
        member.proposal = member.starting_proposal
        density = member.proposal.density
        density.weights[-1].zero_()
        density.biases[-1].zero_()[:, 1] = 100  # every coordinate is squeezed by a factor of 20
        member.stages.modules.put(member.name, member.proposal, member.module_config)

    config = {"start_steps": 10, "hidden": 8, "calibration_events": 60_000, "precision": 0.02}
    model = fit_exact_model("analytic", three_jet_metadata, start_events, narrow_flow, **config)
    assert_follows_theory(model, model.sample(1500, seed=0), 0.02)


def test_training_examples_are_finite_and_integrate_the_flow(three_jet_metadata, start_events):
    """Selection by weight must leave them an unbiased sample, here of the flow's probability inside the cuts."""
    channels = create_channels(load_theory("analytic", three_jet_metadata))
    (member,) = ExactFit(channels, start_events, ExactConfig(start_steps=1, hidden=4), Stages(0)).members
    member.start()
    proposal = member.starting_proposal
    expected = len(propose_events(member.channel, proposal, 8000, 0, np.random.default_rng(0)).candidates.rows) / 8000
    with fork_random_state(0):
        features, latent, _, _, log_source, *_ = member._draw_examples(proposal, 4000).columns
    actual = (proposal.compute_log_density(features, latent) - log_source).exp().mean()
    assert float(actual) == pytest.approx(expected, rel=0.07)

    proposal.density.biases[-1][:, 0] = 1000  # all of the flow's events leave the hypercube's resolvable part
    member.channel = member.channel.restrict(Selection.parse(["ht>201"], ["ht"]))
    with fork_random_state(0):
        assert compute_example_losses(proposal, member._draw_examples(proposal, 100)).abs().max() < 1e-6


def test_a_small_region_trains_its_own_proposal_and_follows_the_theory(model, monkeypatch):
    config = ExactConfig(start_steps=60, steps=20, hidden=16, calibration_events=8000, precision=0.02)
    monkeypatch.setattr(regions, "CONFIG", config)
    monkeypatch.setattr(regions, "MAX_PILOT_EVENTS", 20_000)
    result, events = model.yields("pt_j3>48"), model.sample(300, seed=0, where="pt_j3>48")
    inclusive = Recorder(np.random.default_rng(0).standard_normal((len(model.channels[0].context_sizes), 100_000)))
    _, points, measure = model.channels[0].build_points(inclusive, 100_000)
    pt = kinematics.transverse_momentum(points.momenta).min(1)
    weights = (measure * model.channels[0].integrand.sum_terms(points))[pt > 48] / 100_000
    assert isinstance(model._last_region[1], regions.ExactRegion)
    assert abs(result.cross_section_pb - weights.sum()) < 4 * math.hypot(result.error_pb, np.linalg.norm(weights))
    assert result.error_pb < 0.03 * result.cross_section_pb
    assert events.metadata.cross_section_pb == result.cross_section_pb
    actual = collider_observables(events).values["pt_j3"]
    assert actual.min() > 48
    assert actual.mean() == pytest.approx(np.average(pt[pt > 48], weights=weights), abs=4 * stats.sem(actual.tolist()))
    with pytest.raises(SurrogateError, match="is empty"):
        model.yields("ht>201")


def test_a_region_with_too_few_starting_events_is_cut_from_inclusive_ones(model, monkeypatch):
    monkeypatch.setattr(regions, "MAX_PILOT_EVENTS", 4000)
    monkeypatch.setattr(model, "integration_event_count", 500)
    monkeypatch.setattr("surrogate_core.models.regions.MAX_BATCHES", 2)
    assert 0.003 < model.yields("pt_j3>47").fraction < 0.06
    assert not isinstance(model._last_region[1], regions.ExactRegion)


def test_polarised_beams_weight_the_helicities(three_jet_metadata, integrate_broadly):
    """Only opposite helicities annihilate, so σ scales with 1 − P₁·P₂."""
    polarised = replace(three_jet_metadata, run_card=three_jet_metadata.run_card + "60 = polbeam1\n-80 = polbeam2\n")
    unpolarised, actual = (
        integrate_broadly(create_channels(load_theory("analytic", metadata)), 4000)[0]
        for metadata in (three_jet_metadata, polarised)
    )
    assert actual == pytest.approx(1.48 * unpolarised, rel=0.02)


def test_a_saved_model_samples_the_same_events_on_any_number_of_threads(model, tmp_path):
    model.save(tmp_path / "model")
    expected = model.sample(1000, seed=1)
    torch.set_num_threads(2)
    try:
        actual = sc.load(tmp_path / "model").sample(1000, seed=1)
    finally:
        torch.set_num_threads(1)
    np.testing.assert_equal(actual.particles, expected.particles)
    sc.write_events(tmp_path / "events.lhe", actual)
    assert sc.read_events(tmp_path / "events.lhe").metadata.cross_section_pb == pytest.approx(model.cross_section_pb)


def test_another_matrix_element_than_the_trained_one_is_refused(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model")
    monkeypatch.setattr("surrogate_core.simulators.leading_order.analytic.ALPHA_QED", 1 / 137)
    with pytest.raises(SurrogateError, match="another matrix element"):
        sc.load(tmp_path / "model").sample(10, seed=0)


def test_cuts_that_leave_nothing_are_refused(fit_exact_model, three_jet_metadata, start_events):
    metadata = replace(three_jet_metadata, run_card=three_jet_metadata.run_card + "90 = ptj\n")
    with pytest.raises(SurrogateError, match="No point of phase space passes"):
        fit_exact_model("analytic", metadata, start_events)


@pytest.mark.parametrize("excess", [0, 1e-3, 0.2])
def test_the_cap_leaves_the_requested_excess(excess):
    weights, frequencies = np.random.default_rng(0).lognormal(size=(2, 5000))
    cap = find_cap(weights, excess, frequencies)
    assert (weights - cap).clip(0) @ frequencies == pytest.approx(excess * weights @ frequencies, abs=1e-9)


def test_the_calibrated_cap_bounds_the_true_excess_of_heavy_tailed_weights():
    """A Pareto distribution with index 4 has the fraction cap⁻³/4 of its mean above the cap."""
    samples = np.random.default_rng(0).pareto(4, (12, ExactConfig().calibration_events)) + 1
    caps = np.array([find_safe_cap(weights, CALIBRATED_EXCESS, np.ones(len(weights))) for weights in samples])
    assert (caps**-3 / 4).max() < MAX_EXCESS
    assert np.median(caps**-3 / 4) > MAX_EXCESS / 4
