from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from surrogate_core.events import Events, Metadata
from surrogate_core.models.collider.construction import construct
from surrogate_core.models.collider.flow import EventFlow, EventFlowConfig
from surrogate_core.models.collider.frames import Direction, insert_cut_disc, remove_cut_disc
from surrogate_core.models.collider.marginals import Marginals
from surrogate_core.models.collider.mixture import Component, draw_events
from surrogate_core.models.collider.parts import find_parts
from surrogate_core.models.collider.peaks import find_peak
from surrogate_core.physics.cuts import find_cuts
from surrogate_core.physics.kinematics import invariant_mass
from surrogate_core.physics.species import iter_final_states


def get_parts(events):
    return find_parts(events, np.arange(len(events)) % 10 == 0, find_cuts(events), seed=0)


def sample_untrained(part, count):
    flow = EventFlow(EventFlowConfig(layout=part.layout, hidden=4, layers=2))
    flow.prepare(part.coordinates, torch.from_numpy(part.family.kinds), part.family.weight)
    return draw_events([Component(flow, {tuple(part.family.kinds[0].tolist()): 1.0})], count, 0, Metadata())


class KnownSource:
    def __init__(self, values):
        self.get_value = self.get_choice = lambda name, *_: values[name]

    def add_context(self, *features):
        pass


PROCESSES = {
    "Z": (lambda synthetic: synthetic.z_and_jets(2000, jets=0), 4 - 1),
    "Z + 3 jets": (lambda synthetic: synthetic.z_and_jets(2000, jets=3), 13 - 1),
    "tops": (lambda synthetic: synthetic.hadronic_tops(3000), 16 - 1),
    "lepton beams": (lambda synthetic: synthetic.lepton_collider_jets(2000), 8 - 1),
    "radiating beams": (lambda synthetic: synthetic.radiating_beams(2000), 4 - 1),
    "one lepton beam": (lambda synthetic: synthetic.electron_proton(2000), 3 - 1),
    "jets": (lambda synthetic: synthetic.pure_jets(2000, 5), 13 - 1),
    "unbalanced": (lambda synthetic: synthetic.pure_jets(2000, 2, balanced=False), 6 - 1),
    "numbered particles": (lambda synthetic: synthetic.four_b_quarks(2000), 10 - 1),
    "varying mass": (lambda synthetic: synthetic.broad_bosons(2000), 5 - 1),
}


@pytest.mark.parametrize("name", PROCESSES)
def test_coordinates_are_exactly_the_degrees_of_freedom(synthetic, name):
    """One fewer than the phase space has, for the rotation about the beam."""
    make, freedom = PROCESSES[name]
    events = make(synthetic)
    (part,), _ = get_parts(events)
    assert sum(values.is_floating_point() for values in part.coordinates.values()) == freedom
    kinds = torch.from_numpy(part.family.kinds)
    momenta, _, possible = construct(part.layout, kinds, KnownSource(part.coordinates))
    assert possible.all()
    np.testing.assert_allclose(momenta, part.family.momenta, atol=1e-3)
    original = events.dense(events.four_momenta())
    np.testing.assert_allclose(np.sort(momenta[..., 0], 1), np.sort(original[..., 0], 1), atol=1e-3)

    generated = sample_untrained(part, 500)
    total, expected = generated.dense(generated.four_momenta()).sum(1), original.sum(1)
    assert part.layout.cuts.contains(generated).all()
    for conserved in ([0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 1], [1, 0, 0, -1]):
        if np.ptp(expected @ conserved) < 1e-6:
            np.testing.assert_allclose(total @ conserved, expected[0] @ conserved, atol=2e-3)


def test_finds_nested_resonances_among_identical_jets(synthetic):
    (part,), _ = get_parts(synthetic.hadronic_tops(4000))
    actual = sorted((len(node.slots), node.peak.mass) for node in part.layout.nodes if node.peak)
    assert np.array(actual) == pytest.approx(np.array([(2, 80), (2, 80), (3, 173), (3, 173)]), abs=0.2)
    assert all(stats.iqr(values) < 2.5 for name, values in part.coordinates.items() if name.startswith("mass"))


def test_rival_resonances_get_a_part_each(synthetic):
    parts, _ = get_parts(synthetic.rival_pairs(6000))
    assert sorted([round(node.peak.mass) for node in part.layout.nodes if node.peak] for part in parts) == [
        [80, 80],
        [91, 91],
    ]
    assert sum(len(part.family) for part in parts) == 6000


@pytest.mark.parametrize(("order", "first_pairs_from_z"), [("as generated", 1), ("shuffled", 0.25), ("by pT", 0.25)])
def test_identical_particles_keep_an_order_that_tells_their_origin(synthetic, order, first_pairs_from_z):
    momenta = (events := synthetic.four_b_quarks(3000)).dense(events.four_momenta()).reshape(-1, 2, 2, 4)
    keys = {
        "as generated": np.broadcast_to([[0], [1]], (3000, 2, 2)),
        "shuffled": np.random.default_rng(0).random((3000, 2, 2)),
        "by pT": -np.hypot(momenta[..., 1], momenta[..., 2]),
    }
    momenta = np.take_along_axis(momenta, keys[order].argsort(1)[..., None], 1)
    (part,), _ = get_parts(Events.from_momenta([5, -5, 5, -5], momenta.reshape(-1, 4, 4), 0.0))
    assert sorted(round(node.peak.mass) for node in part.layout.objects) == [91, 125]
    generated = sample_untrained(part, 4000)
    assert generated.particles["pdg_id"][:4].tolist() == [-5, -5, 5, 5]
    first = generated.dense(generated.four_momenta())[:, [0, 2]].sum(1)
    from_z = abs(np.sqrt(first[:, 0] ** 2 - (first[:, 1:] ** 2).sum(1)) - 91) < 5
    assert from_z.mean() == pytest.approx(0.92 * first_pairs_from_z, abs=0.06)


def test_a_cascade_is_parted_from_its_continuum(synthetic):
    (continuum, cascade), _ = get_parts(synthetic.four_leptons(4000, 2000))
    assert [round(node.peak.mass) for node in continuum.layout.objects] == [91, 91]
    assert [round(node.peak.mass) for node in cascade.layout.objects] == [125]
    assert len(continuum.family) + len(cascade.family) == 6000
    assert len(cascade.family) == pytest.approx(2000, rel=0.1)


@pytest.mark.parametrize("heavy", [150, 1500])
def test_a_second_peak_in_a_cascades_mass_stays_a_coordinate(synthetic, heavy):
    parts, _ = get_parts(
        Events.concatenate([synthetic.four_leptons(8000, 3000), synthetic.four_leptons(0, heavy, 170)])
    )
    for part in parts:
        mass = invariant_mass(part.family.momenta.sum(1))
        in_peaks = (abs(mass - 125) < 0.2) | (abs(mass - 170) < 0.2)
        assert len(part.layout.objects) == 1 or in_peaks.sum() < 10
    assert sum(len(part.family) for part in parts) == 11_000 + heavy


def test_the_end_point_of_a_broad_beam_spectrum_is_no_resonance_and_outlasts_a_stray_event(synthetic):
    momenta = (events := synthetic.pairs_from_beams_that_radiate_much(20_000)).dense(events.four_momenta())
    momenta[momenta[..., 0].sum(1).argmax()] *= 1.002
    (part,), _ = get_parts(Events.from_momenta([13, -13, 5, -5], momenta, 0.0))
    assert part.layout.radiates
    assert part.layout.light_cone == pytest.approx((3000, 3000), rel=1e-5)
    assert all(np.isfinite(values).all() for values in sample_untrained(part, 2000).particles.values())


def test_the_tails_of_a_cascade_are_no_continuum(synthetic):
    assert len(get_parts(synthetic.four_leptons(0, 20_000))[0]) == 1


def test_events_in_which_no_beam_radiates_stay_exactly_so(synthetic):
    """Even from an untrained flow, and although MadGraph writes a few events with more than the beams' energy."""
    momenta = (events := synthetic.radiating_beams(20_000)).dense(events.four_momenta())
    momenta[::20] *= 1 + 1e-5
    events = Events.from_momenta([13, -13], momenta.astype(np.float32), 0.0)
    (part,), _ = get_parts(events)
    assert part.layout.light_cone == (500, 500)
    generated = sample_untrained(part, 20_000)
    truth, model = (side.dense(side.four_momenta()).sum(1) for side in (events, generated))
    for size in (1e-4, 1e-2, 1):
        assert (abs(model[:, 3]) < size).mean() == pytest.approx((abs(truth[:, 3]) < size).mean(), abs=0.02)
    assert model[:, 0].max() < 500.05


@settings(max_examples=15, deadline=None, derandomize=True)
@given(mass=st.floats(60, 200), log_width=st.floats(-5, -1.5))
def test_a_peak_of_any_width_is_found_on_a_continuum(mass, log_width):
    rng, width = np.random.default_rng(0), mass * 10**log_width
    continuum = 30 + rng.exponential(100, 8000)
    assert find_peak(continuum) is None
    actual = find_peak(np.concatenate([continuum, mass + width / 2 * rng.standard_cauchy(2000)]))
    assert actual.mass == pytest.approx(mass, abs=width / 2)
    assert 0.2 * width < actual.half_width < 2 * width


def test_each_symmetry_is_tested(synthetic):
    events = synthetic.z_and_jets(8000)
    lepton, _, jet = events.dense(events.four_momenta()).transpose(1, 0, 2)
    turn = lepton[:, 1] * jet[:, 2] - lepton[:, 2] * jet[:, 1]

    def found(keep):
        symmetries = get_parts(events[keep])[0][0].layout.symmetries
        return symmetries.rotation, symmetries.mirror, symmetries.reversal

    assert found(slice(None)) == (True, True, (1, -1))
    assert found(jet[:, 3] > -0.9 * jet[:, 0]) == (True, True, None)
    assert found(turn > 0) == (True, False, (1, -1))
    assert found(turn * jet[:, 3] > 0) == (True, False, (-1, -1))
    assert found(np.abs(np.arctan2(jet[:, 2], jet[:, 1]) - 1) > 0.3)[0] is False


def test_flavours_share_a_flow_and_rare_final_states_are_accounted_for(synthetic):
    pieces = [synthetic.z_and_jets(900), synthetic.z_and_jets(70, lepton=13), synthetic.z_and_jets(30, jets=2)]
    (part,), exclusions = get_parts(Events.concatenate(pieces))
    assert len(part.family) == 970
    assert {kinds: bool(reason) for kinds, reason in exclusions.items()} == {
        (-11, 11, 21): False,
        (-13, 13, 21): False,
        (-11, 11, 21, 21): True,
    }


def test_two_particles_back_to_back_lose_nothing_to_the_cuts(synthetic):
    for events in (synthetic.z_and_jets(5000, jets=0), synthetic.pure_jets(5000, 2), synthetic.radiating_beams(5000)):
        state = next(iter_final_states(events))
        assert (~find_cuts(events).passes(state.kinds, state.momenta)).sum() <= 5


def test_a_one_sided_cut_far_out_still_breaks_the_symmetry(synthetic):
    events = synthetic.z_and_jets(3000)
    cuts = find_cuts(events, {"etajlow": -4})
    assert find_parts(events, np.arange(3000) < 300, cuts, 0)[0][0].layout.symmetries.reversal is None


def test_a_lone_particle_is_a_final_state_too(synthetic):
    total = (events := synthetic.z_and_jets(500, jets=0)).dense(events.four_momenta()).sum(1, keepdims=True)
    (part,), _ = get_parts(replace(Events.from_momenta([23], total, 91.0), metadata=Metadata(sqrt_s_gev=13000)))
    assert list(part.coordinates) == ["y 0"]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(y=st.floats(-5, 5), phi=st.floats(0.01, 3.14), radius=st.floats(0, 2))
def test_the_hole_opens_and_closes(y, phi, radius):
    y, phi, radius = torch.tensor([y, phi, radius], dtype=torch.float64)
    opened = insert_cut_disc(Direction(y, phi), radius)
    assert opened.squared >= radius**2
    assert opened.phi <= np.pi
    torch.testing.assert_close(remove_cut_disc(opened, radius), Direction(y, phi))


def test_a_marginal_map_follows_a_narrow_peak_and_sharp_edges():
    def draw(count):
        return np.where(rng.random(count) < 0.3, rng.normal(125, 0.01, count), rng.uniform(50, 200, count))

    rng, marginals = np.random.default_rng(0), Marginals(1)
    marginals.fit(0, draw(50_000), np.ones(50_000), 0, np.inf)
    generated = marginals.from_normal(0, torch.from_numpy(rng.normal(size=10_000))).numpy()
    assert stats.ks_2samp(generated, draw(10_000)).pvalue > 0.01
    assert 49.9 < generated.min() < generated.max() < 200.1
