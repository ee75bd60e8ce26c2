"""What the fit reads off the events, and the coordinates in which it learns them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from surrogate_core.events import Events
from surrogate_core.models.reconstructed.anchors import COMPONENT_COUNT, Anchors, compute_annulus_density
from surrogate_core.models.reconstructed.config import KinematicsConfig
from surrogate_core.models.reconstructed.dataset import Dataset
from surrogate_core.models.reconstructed.decay import Decay
from surrogate_core.models.reconstructed.examples import tabulate_steps
from surrogate_core.models.reconstructed.feature_columns import FeatureColumn
from surrogate_core.models.reconstructed.momenta import ETA, MASS, PHI, PT, from_cylindrical
from surrogate_core.models.reconstructed.network import CONTEXT_SIZES, KinematicsNetwork
from surrogate_core.models.reconstructed.quantiles import QuantileMap
from surrogate_core.models.reconstructed.sampling import sample_forest
from surrogate_core.models.reconstructed.state import Neighbours
from surrogate_core.models.reconstructed.summary import list_resonances


def create_network(dataset):
    compositions, shares = dataset.tabulate_compositions()
    config = KinematicsConfig(
        structure=dataset.structure, compositions=compositions, shares=shares, hidden=6, learns_anchors=True
    )
    return KinematicsNetwork(config).requires_grad_(False)


@pytest.fixture(scope="module")
def tops(synthetic_tops):
    return Dataset(synthetic_tops, purity_steps=60, seed=0)


@pytest.fixture(scope="module")
def synthetic_tops(detector):
    """Jets 0 and 1 have a mass near 80 GeV, and with jet 2 one near 173 GeV. Jet 3 is unrelated."""
    rng, shape = np.random.default_rng(0), (12_000, 4)
    pt, (eta, phi) = 25 + rng.exponential(30, shape), detector.sample_directions(rng, shape)

    def get_factor(i, j):
        return 2 * (np.cosh(eta[:, i] - eta[:, j]) - np.cos(phi[:, i] - phi[:, j]))

    w_mass, top_mass = rng.normal(80, 2, shape[0]), rng.normal(173, 4, shape[0])
    pt[:, 1] = w_mass**2 / (pt[:, 0] * get_factor(0, 1))
    pt[:, 2] = (top_mass**2 - w_mass**2) / (pt[:, 0] * get_factor(0, 2) + pt[:, 1] * get_factor(1, 2))
    rows = np.flatnonzero(((pt > 25) & (pt < 300)).all(1))
    events = detector.create_jets(pt[rows], eta[rows], phi[rows])
    return replace(events, particles=events.particles | {"mass": events.particles["mass"] / 5})


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 3000), st.floats(0, 1), st.integers(0, 100))
def test_a_quantile_map_is_invertible_and_keeps_an_atom(count, atom_fraction, seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(count) < atom_fraction, -1, rng.exponential(size=count))
    quantiles = QuantileMap.fit(values, has_atoms=True)
    np.testing.assert_allclose(quantiles.from_latent(quantiles.to_latent(values, rng)), values, atol=1e-6)
    if (values == -1).sum() >= 20:
        sampled = quantiles.from_latent(rng.logistic(size=20_000))
        assert (sampled == -1).mean() == pytest.approx((values == -1).mean(), abs=0.015)


@pytest.mark.parametrize("values", [np.r_[np.nan, -3:0:0.5], np.r_[[np.nan] * 50, -3:9:0.01], np.arange(200)])
def test_a_feature_column_restores_its_values(values):
    column = FeatureColumn.fit("x", values, np.zeros(len(values), int))
    restored = column.from_codes(column.decode(*column.encode(column.to_codes(values), np.random.default_rng(0))))
    assert restored.dtype == values.dtype
    np.testing.assert_allclose(restored, values, atol=1e-6)


def test_the_daughters_of_a_three_body_peak_are_found_among_other_jets(tops):
    forest = tops.assign(np.arange(len(tops.events)), np.random.default_rng(0))
    systems = np.flatnonzero(forest.is_root & (np.array(tops.structure.object_counts)[forest.kind] == 3))
    assert len(systems) > 0.7 * forest.event_count
    assert np.median(forest.momenta[MASS, systems]) == pytest.approx(173, abs=2)
    unassigned = np.flatnonzero(forest.is_root & (forest.kind == 0) & np.isin(forest.event, forest.event[systems]))
    assert (unassigned % 4 == 3).mean() > 0.8


def test_encoding_a_sampled_event_gives_the_values_that_were_drawn(tops, monkeypatch):
    """With constant head outputs, every step is deterministic, so training must see those constants."""
    network = create_network(tops)
    constants = dict(zip(CONTEXT_SIZES, np.linspace(-0.7, 0.9, len(CONTEXT_SIZES)), strict=True)) | {"anchor": 0}
    structure = tops.structure.model_copy(
        update={"symmetries": tops.structure.symmetries.model_copy(update={"mirror": False, "reversal": None})}
    )
    network.kinematics = network.kinematics.model_copy(update={"structure": structure})
    monkeypatch.setattr(network, "sample_head", lambda name, hidden, *_: np.full(hidden.shape[1], constants[name]))
    monkeypatch.setattr("surrogate_core.models.reconstructed.steps.Step.compute_acceptance", lambda *_: 1)
    counts = np.zeros((len(structure.kinds), 1), int)
    counts[[0, structure.object_counts.index(3)], 0] = 2, 1
    rng = np.random.default_rng(0)
    table = tabulate_steps(network, sample_forest(network, counts, rng), rng, max_draws=0)
    for name, values in zip(CONTEXT_SIZES, table.columns[1:-3:3], strict=True):
        assert not values.isnan().all()
        np.testing.assert_allclose(values[~values.isnan()], constants[name], atol=2e-3, err_msg=name)


def test_a_redrawn_step_reuses_the_trunk_output_of_its_own_event(tops, monkeypatch):
    network, row_counts = create_network(tops), []
    sample = Decay.sample

    def check_hidden(step, network, hidden, rng):
        torch.testing.assert_close(hidden, network.compute_hidden(step.compute_features()), atol=1e-4, rtol=1e-4)
        row_counts.append(len(step.events))
        return sample(step, network, hidden, rng)

    monkeypatch.setattr(Decay, "sample", check_hidden)
    monkeypatch.setattr("surrogate_core.models.reconstructed.outcomes.BATCH_SIZE", 400)
    rng = np.random.default_rng(0)
    forest = sample_forest(network, tops.counts[:, :1500], rng)
    decay_count = (forest.children[0] >= 0).sum()
    assert sum(row_counts) > 1.2 * decay_count
    row_counts.clear()
    tabulate_steps(network, forest, rng, max_draws=3)
    assert sum(row_counts) > 1.2 * decay_count


def test_the_density_of_a_direction_is_normalised_with_the_annuli(detector):
    """Averaged over directions from the untrained flow, the mixture's density over the flow's must be 1."""
    rng, shape = np.random.default_rng(0), (2000, 2)
    dataset = Dataset(
        detector.create_jets(25 + rng.exponential(30, shape), *detector.sample_directions(rng, shape)), 1, 0
    )
    assert [row["particles and resonances"] for row in list_resonances(dataset)] == ["2 j"]
    network = create_network(dataset)
    torch.manual_seed(0)
    network.anchor.log_prior[1:] = -100
    table = tabulate_steps(network, sample_forest(network, np.full((1, 20_000), 2), rng), rng, max_draws=0)
    # Only a leading jet whose annuli lie inside the range in η has no loss there.
    is_central = table.columns[7].isfinite()[:20_000] & (table.columns[7][:20_000].abs() < 0.8)
    columns = [column[20_000:][is_central] for column in table.columns]
    flow_loss = network.loss(*columns)
    network.anchor.log_prior[7:10] = 0
    assert (flow_loss - network.loss(*columns)).exp().mean().item() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("flat_radius", [0, 0.5, np.inf])
def test_directions_are_drawn_from_the_density_of_the_annuli(flat_radius):
    """The mean of 1 / density over the draws inside a region is its area, for any choice among the anchors."""
    rng, count = np.random.default_rng(0), 200_000
    objects = np.array([[200, 0, 0, 20, 0], [50, 0.5, 0.6, 3, 0], [90, -0.3, 0.2, 0, 1], [0, 1e3, 0, 0, 0]])
    anchors = Anchors(Neighbours(*objects.T[..., None].repeat(count, 2)), 0, np.full(count, 2.0), flat_radius)
    weights = np.r_[0, rng.dirichlet(np.full(COMPONENT_COUNT - 1, 5))]
    slopes = np.array([-1, 1.5, 0.5, 1])[:, None].repeat(count, 1)
    eta, phi = anchors.sample_directions(np.arange(count), rng.choice(COMPONENT_COUNT, count, p=weights), slopes, rng)
    table = anchors.create_table(from_cylindrical(np.ones(count), eta, phi, np.zeros(count), False), np.ones(count))
    density = compute_annulus_density(*map(torch.from_numpy, (table, weights[:, None].repeat(count, 1), slopes)))
    for centre, radius in (((0, 0), 0.5), ((0.5, 0.6), 0.2), ((0.5, 0.6), 0.8), ((-0.3, 0.2), 0.05)):
        is_inside = np.hypot(eta - centre[0], phi - centre[1]) < radius
        areas = is_inside / density.numpy()
        assert areas.mean() == pytest.approx(np.pi * radius**2, abs=4 * stats.sem(areas))
        assert stats.sem(areas) < 0.02 * areas.mean()


def test_even_an_untrained_model_respects_gaps_dead_regions_and_event_cuts(detector):
    rng, shape = np.random.default_rng(1), (40_000, 2)
    pt, (eta, phi) = 25 + rng.exponential(30, shape), detector.sample_directions(rng, shape)

    def is_dead(eta, phi):
        return ((np.abs(eta) > 1.4) & (np.abs(eta) < 1.6)) | ((eta < -0.3) & (phi > 0) & (phi < np.pi / 4))

    rows = np.flatnonzero(~is_dead(eta, phi).any(1) & (pt.max(1) > 50))
    dataset = Dataset(detector.create_jets(pt[rows], eta[rows], phi[rows]), 1, 0)
    assert not dataset.structure.symmetries.rotation
    assert [(limit.quantity, limit.minimum) for limit in dataset.structure.limits] == [("leading pT", 50)]
    forest = sample_forest(create_network(dataset), dataset.counts[:, :3000], rng)
    momenta = forest.momenta[:, forest.kind == 0]
    assert momenta[PT].min() >= 25
    assert is_dead(momenta[ETA], momenta[PHI]).mean() < 0.004


def test_negative_weights_become_positive_and_keep_the_shares(detector):
    rng, shape = np.random.default_rng(2), (600, 2)
    pt, (eta, phi) = 25 + rng.exponential(30, shape), detector.sample_directions(rng, shape)
    parts = [detector.create_jets(pt[:, :count], eta[:, :count], phi[:, :count]) for count in (1, 2)]
    weight = np.r_[np.ones(600), np.tile([1.0, 1, 1, -1], 150)]
    dataset = Dataset(replace(Events.concatenate(parts), columns={"weight": weight}), 1, 0)
    assert (dataset.weight > 0).all()
    assert dataset.tabulate_compositions() == ([[1], [2]], pytest.approx([2 / 3, 1 / 3]))
