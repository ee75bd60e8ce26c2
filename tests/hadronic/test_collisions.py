from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from surrogate_core.errors import SurrogateError
from surrogate_core.events import bundled_sample, read_events
from surrogate_core.physics.hadron_collisions import Collisions, compute_beam_axes
from surrogate_core.physics.hadron_observables import channel_shares, compute_event_observables, compute_mass_spectra
from surrogate_core.physics.hadrons import get_quantum_numbers


@pytest.mark.parametrize(
    ("kind", "expected"),
    {
        211: (1, 0, 0), 321: (1, 0, 1), -321: (-1, 0, -1), 311: (0, 0, 1), 310: (0, 0, 0), 130: (0, 0, 0),
        331: (0, 0, 0), 22: (0, 0, 0), 431: (1, 0, 1), 421: (0, 0, 0), 3112: (-1, 1, -1), -3312: (1, -1, 2),
        3334: (-1, 1, -3), 4122: (1, 1, 0), 2112: (0, 1, 0), 1000020040: (2, 4, 0), 11: (-1, 0, 0),
    }.items(),
)  # fmt: skip
def test_quantum_numbers_are_the_textbook_ones(kind, expected):
    assert tuple(get_quantum_numbers(np.array([kind]))[:, 0]) == expected


def test_geant4_conserves_everything(geant4):
    assert not np.any(list(Collisions.from_events(geant4()).violations().values()))


@pytest.mark.parametrize(
    ("kinds", "broken"),
    [((111, 2212), {"charge"}), ((111, 111), {"baryon number"}), ((310, 2112), {"strangeness"}), ((130, 3122), set())],
)
def test_each_law_is_checked(geant4, kinds, broken):
    collision = replace(Collisions.from_events(geant4(0.1)[:1]), pdg_id=np.array(kinds))
    assert {law for law, events in collision.violations().items() if events[0]} == broken
    assert replace(collision, momenta=collision.momenta + 0.001).violations()["energy"][0]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(-3, 3)] * 3).filter(any))
def test_beam_axes_are_a_rotation_onto_the_beam(vector):
    direction = np.array([vector]) / np.linalg.norm(vector)
    axes = compute_beam_axes(direction)[0]
    np.testing.assert_allclose(axes @ axes.T, np.eye(3), atol=1e-12)
    np.testing.assert_allclose(axes @ direction[0], [0, 0, 1], atol=1e-12)
    assert np.linalg.det(axes) == pytest.approx(1)


def test_observables_do_not_depend_on_the_beams_direction(geant4):
    events = geant4(5)[:200]
    turned = Rotation.random(len(events), rng=0)[events.event_index].apply(events.four_momenta()[:, 1:].copy())
    other = replace(events, particles=events.particles | dict(zip(("px", "py", "pz"), turned.T, strict=True)))
    plain, rotated = (compute_event_observables(Collisions.from_events(item)).values for item in (events, other))
    for name in plain.keys() - {"phi_lead"}:
        np.testing.assert_allclose(rotated[name], plain[name], atol=1.1e-3)


def test_combinations_are_those_of_a_plain_loop(geant4):
    collisions, kinds = Collisions.from_events(geant4(30)[:60]), (211, -211, 111)
    expected = [
        rows
        for event in range(60)
        for rows in product(*(np.flatnonzero((collisions.event == event) & (collisions.pdg_id == k)) for k in kinds))
    ]
    assert list(map(tuple, collisions.combinations(kinds))) == expected


def test_channels_and_masses_of_known_events(geant4):
    assert channel_shares(Collisions.from_events(geant4(0.1))) == {"n π⁰": 1}
    masses = compute_mass_spectra(Collisions.from_events(geant4(14, 16))).values["pi+pi-pi0"]
    counts, edges = np.histogram(masses, 60, (0.5, 1.1))
    assert edges[counts.argmax()] == pytest.approx(0.78)


def test_collider_events_are_refused():
    with pytest.raises(SurrogateError, match="use the study `fit`"):
        Collisions.from_events(read_events(bundled_sample("w2j"))[:10])
