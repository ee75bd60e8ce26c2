"""Charts, symmetry factors and the partition among channels, against Mahambo's flat phase space."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy import stats

from surrogate_core.models.exact.channel import Recorder, create_channels
from surrogate_core.models.exact.integrand import PB_PER_INVERSE_GEV_SQUARED, Theory
from surrogate_core.parametrizations.base import Process
from surrogate_core.parametrizations.mahambo import Mahambo
from surrogate_core.physics import kinematics
from surrogate_core.simulators.leading_order.partons import PARTONS
from surrogate_core.simulators.leading_order.run_settings import RunSettings
from surrogate_core.simulators.leading_order.subprocess_info import Amplitudes, Diagram, Propagator, Species, Subprocess

SPECIES = dict.fromkeys((1, 2, -1, -2, 11, -11, 21, 22), Species())
SPECIES |= {6: Species(mass=40), -6: Species(mass=40), 23: Species(mass=91, width=20), 25: Species(mass=150, width=30)}
RUN_CARD = (
    "200 = ebeam1\n200 = ebeam2\n3 = dynamical_scale_choice\n15 = ptj\n2 = etaj\n0.9 = drjj\n30 = mmll\n2 = bwcutoff\n"
)


class Densities:
    def evaluate(self, x, scale):
        return (1 - x[:, None]) ** 2 * np.arange(1, 13)


@dataclass
class MatrixElements:
    """|M|² is the first outgoing leg's energy times 2 + cos θ of the last, so that no exchange leaves it unchanged."""

    subprocesses: list
    species = SPECIES

    def evaluate(self, index, momenta, alpha_s, helicities):
        squared = (momenta[:, 2, 0] * (2 + momenta[:, -1, 3] / momenta[:, -1, 0] * np.sign(momenta[:, 0, 3])))[:, None]
        if self.subprocesses[0].flavors[0].count(21) > 3:  # identical gluons need a symmetric one
            squared = momenta[:, 2:, 0].prod(1, keepdims=True)
        return Amplitudes(squared, squared, squared)


def create_theory(flavors, *topologies):
    subprocess = Subprocess(
        flavors=[flavors],
        process_ids=[1],
        has_mirror=flavors[0] != flavors[1],
        helicities=[[1] * len(flavors)],
        flows=[[(0, 0)] * len(flavors)],
        diagrams=[Diagram(propagators=items, amplitudes=[0], flows=[0]) for items in topologies or [[]]],
        amplitude_count=1,
        cost=1,
    )
    return Theory(MatrixElements([subprocess]), RunSettings(RUN_CARD), Densities(), 0.118, 0.0075)


def integrate_flatly(theory, count=60_000):
    """Over the subprocess's own legs, with both orders of the beams."""
    (subprocess,), generator = theory.elements.subprocesses, torch.Generator().manual_seed(0)
    (first, second, *outgoing), forced = subprocess.flavors[0], subprocess.diagrams[0].propagators
    masses, kinds = [SPECIES[x].mass for x in outgoing], tuple(21 if abs(x) < 3 else x for x in outgoing)
    mahambo = Mahambo(Process(kinds, tuple(masses), (0,) * len(kinds), 400, s_hat_min=max(sum(masses), 30) ** 2))
    numbers = torch.rand(count, 3 * len(kinds) - 2, dtype=torch.float64, generator=generator)
    momenta, weights = (x.numpy() for x in mahambo.to_weighted_momenta(numbers))
    forced = [item for item in forced if item.is_forced]
    decay_slots = [leg - 2 for item in forced for leg in item.legs]
    weights *= theory.settings.create_cuts(decay_slots).passes(kinds, momenta)
    if forced:
        weights *= abs(kinematics.invariant_mass(momenta[:, decay_slots].sum(1)) - 91) < 40
    total = momenta.sum(1, keepdims=True)
    rest = kinematics.boost_to_rest(momenta, total, kinematics.invariant_mass(total))
    x1, x2 = ((total[:, 0, 0] + sign * total[:, 0, 3]) / 400 for sign in (1, -1))
    luminosity = ((1 - x1) * (1 - x2)) ** 2 * (PARTONS.index(first) + 1) * (PARTONS.index(second) + 1)
    legs = np.concatenate([np.ones((count, 2, 4)), rest], 1)
    squared = theory.elements.evaluate(0, legs, None, None).squared[:, 0] * (1 + subprocess.has_mirror)
    weights *= luminosity * squared / (2 * x1 * x2 * 400**2) * PB_PER_INVERSE_GEV_SQUARED
    return weights.mean(), weights.std() / math.sqrt(count)


def resonance(pdg_id, *legs, is_forced=False):
    return Propagator(legs=legs, pdg_id=pdg_id, is_forced=is_forced)


THEORIES = {
    "dijets": create_theory((21, 2, 21, 2)),
    "three gluons": create_theory((21,) * 5),
    "distinct jets and a heavy pair": create_theory((2, 21, 2, 6, -6, 21)),
    "rival resonances of jets": create_theory(
        (2, -2, 1, 22, -1, 21), [resonance(23, 2, 4)], [resonance(25, 2, 3, 4), resonance(23, 2, 3)]
    ),
    "a lepton pair": create_theory((2, -2, 11, -11), [resonance(23, 2, 3)]),
    "a decay chain into jets": create_theory((2, -2, 21, 1, -1), [resonance(23, 3, 4, is_forced=True)]),
}


@pytest.mark.parametrize("name", THEORIES)
def test_the_channels_integrate_to_the_cross_section(name, integrate_broadly):
    actual, error = integrate_broadly(create_channels(THEORIES[name]))
    expected, expected_error = integrate_flatly(THEORIES[name])
    assert abs(actual - expected) < 4 * math.hypot(error, expected_error) < 0.2 * expected


@pytest.mark.parametrize("name", THEORIES)
def test_the_coordinates_of_an_event_are_those_that_built_it(name):
    for channel in create_channels(THEORIES[name]):
        latent, encoder = np.random.default_rng(0).uniform(-1.5, 1.5, (len(channel.context_sizes), 200)), Recorder()
        momenta, jacobian = channel.chart.build(Recorder(latent), 200)
        rotated = (momenta[..., 1] + 1j * momenta[..., 2]) * np.exp(1j * bool(channel.chart.placed))
        momenta[..., 1], momenta[..., 2] = rotated.real, rotated.imag
        channel.chart.build(encoder, 200, momenta)
        np.testing.assert_allclose(np.array(encoder.values)[:, jacobian > 0], latent[:, jacobian > 0], atol=1e-4)


def compute_collider_coordinates(momenta, is_rotated):
    """Every rapidity, and px and py of all but the last particle. Rotating the first onto the x axis drops its py."""
    pt = momenta[:, :-1, 1] + 1j * momenta[:, :-1, 2]
    pt = pt * np.abs(pt[:, :1]) / pt[:, :1] if is_rotated else pt
    return np.hstack([pt.real, pt.imag[:, int(is_rotated) :], kinematics.rapidity(momenta)])


@pytest.mark.parametrize("name", THEORIES)
def test_the_jacobian_matches_finite_differences(name):
    """dx₁ dx₂ dΦ = (2/s) (2π)⁴ δ²(Σ pT) Π d²pT dy / (16π³), which resolves errors that no integral would."""
    for channel in create_channels(THEORIES[name]):
        chart, dimension, step = channel.chart, len(channel.context_sizes), 1e-6
        latent, is_rotated = np.random.default_rng(0).uniform(-1.5, 1.5, (dimension, 30)), bool(chart.placed)
        coordinates = [
            compute_collider_coordinates(chart.build(Recorder(latent + shift[:, None]), 30)[0], is_rotated)
            for shift in step * np.vstack([np.eye(dimension), -np.eye(dimension)])
        ]
        derivatives = np.subtract(coordinates[:dimension], coordinates[dimension:]) / (2 * step)
        volume = np.abs(np.linalg.det(derivatives.swapaxes(0, 1))) / stats.norm.pdf(latent).prod(0)
        momenta, actual = chart.build(Recorder(latent), 30)
        expected = volume * 2 / 400**2 * (2 * math.pi) ** 4 / (16 * math.pi**3) ** momenta.shape[1]
        expected *= 2 * math.pi * kinematics.transverse_momentum(momenta[:, 0]) if is_rotated else 1
        assert (actual > 0).any()
        np.testing.assert_allclose(actual[actual > 0], expected[actual > 0], rtol=1e-4)
