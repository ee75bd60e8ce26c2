"""Synthetic processes with known structure, built without the product's own kinematics."""

from types import SimpleNamespace

import numpy as np
import pytest

from surrogate_core.events import Events


def system(rng, mass, pt=None, phi=None):
    """Four-momenta of these masses, with a falling pT spectrum unless one is given."""
    count = len(mass)
    pt = 20 + rng.exponential(30, count) if pt is None else pt
    phi = rng.uniform(-np.pi, np.pi, count) if phi is None else phi
    y, transverse = rng.normal(0, 1, count), np.hypot(pt, mass)
    return np.stack([transverse * np.cosh(y), pt * np.cos(phi), pt * np.sin(phi), transverse * np.sinh(y)], 1)


def recoiling(rng, mass, *others):
    px, py = -sum(others, np.zeros((len(mass), 4)))[:, 1:3].T
    return system(rng, mass, np.hypot(px, py), np.arctan2(py, px))


def decay(rng, parent, first_mass=0.0, second_mass=0.0):
    """Isotropic."""
    mass = np.sqrt(parent[:, 0] ** 2 - (parent[:, 1:] ** 2).sum(1))
    energy = (mass**2 + first_mass**2 - second_mass**2) / (2 * mass)
    direction = rng.normal(size=(len(mass), 3))
    rest = direction * (np.sqrt(energy**2 - first_mass**2) / np.linalg.norm(direction, axis=1))[:, None]
    lab = (energy * parent[:, 0] + (rest * parent[:, 1:]).sum(1)) / mass
    first = np.column_stack([lab, rest + parent[:, 1:] * ((energy + lab) / (parent[:, 0] + mass))[:, None]])
    return first, parent - first


def peak(rng, count, mass, width):
    return mass + width / 2 * np.tan(rng.uniform(-1.5, 1.5, count))


def table(ids, momenta, masses=0.0):
    return Events.from_momenta(ids, np.stack(momenta, 1), masses)


def z_and_jets(count, jets=1, lepton=11, seed=0):
    rng = np.random.default_rng(seed)
    partons = [system(rng, np.zeros(count)) for _ in range(jets)]
    leptons = decay(rng, recoiling(rng, peak(rng, count, 91, 1), *partons))
    return table([lepton, -lepton] + [21] * jets, [*leptons, *partons])


def hadronic_tops(count):
    rng = np.random.default_rng(1)
    top = system(rng, peak(rng, count, 173, 1.5))
    products = []
    for parent in (top, recoiling(rng, peak(rng, count, 173, 1.5), top)):
        w, b = decay(rng, parent, peak(rng, count, 80, 2))
        products += [b, *decay(rng, w)]
    return table([5, 2, -1, -5, 1, -2], products)


def lepton_collider_jets(count):
    rng = np.random.default_rng(2)
    three, two = rng.uniform(60, 200, count), rng.uniform(5, 55, count)
    rest, first = decay(rng, np.tile([250.0, 0, 0, 0], (count, 1)), three)
    pair, second = decay(rng, rest, two)
    return table([21] * 4, [first, second, *decay(rng, pair)])


def rival_pairs(count):
    """e⁺e⁻νν through WW and through ZZ."""
    rng, halves = np.random.default_rng(3), []
    for mass, ids in ((80, [11, -12, -11, 12]), (91, [11, -11, 12, -12])):
        first = system(rng, peak(rng, count // 2, mass, 2))
        second = recoiling(rng, peak(rng, count // 2, mass, 2), first)
        halves.append(table(ids, [*decay(rng, first), *decay(rng, second)]))
    return Events.concatenate(halves)


def four_leptons(continuum, resonant, mass=125):
    """Z pairs, and a narrow state of this mass that decays into a Z and a light pair."""
    rng = np.random.default_rng(8)
    z = system(rng, peak(rng, continuum, 91, 2))
    pairs = z, recoiling(rng, peak(rng, continuum, 91, 2), z)
    parent = recoiling(rng, peak(rng, resonant, mass, 0.1))
    cascade = decay(rng, parent, peak(rng, resonant, 91, 2), rng.uniform(5, 18, resonant))
    first, second = map(np.concatenate, zip(pairs, cascade, strict=True))
    return table([11, -11, 13, -13], [*decay(rng, first), *decay(rng, second)])


def pairs_from_beams_that_radiate_much(count):
    rng = np.random.default_rng(10)
    plus, minus = 1500 * (1 - 0.9 * rng.random((2, count)) ** (1 / 0.3))
    whole = np.column_stack([plus + minus, 0 * plus, 0 * plus, plus - minus])
    z, higgs = decay(rng, whole, peak(rng, count, 91, 2), peak(rng, count, 125, 0.01))
    return table([13, -13, 5, -5], [*decay(rng, z), *decay(rng, higgs)])


def four_b_quarks(count):
    """A Z's pair, then a Higgs boson's, in MadGraph's order."""
    rng = np.random.default_rng(9)
    z = system(rng, peak(rng, count, 91, 2))
    higgs = recoiling(rng, peak(rng, count, 125, 0.01), z)
    return table([5, -5, 5, -5], [*decay(rng, z), *decay(rng, higgs)])


def pure_jets(count, jets=4, balanced=True):
    rng = np.random.default_rng(4)
    partons = [system(rng, np.zeros(count)) for _ in range(jets - balanced)]
    return table([21] * jets, partons + [recoiling(rng, np.zeros(count), *partons)] * balanced)


def electron_proton(count):
    """E − pz is that of the electron beam."""
    rng = np.random.default_rng(5)
    electron, jet = decay(rng, np.column_stack([27.5 + (x := rng.uniform(20, 400, count)), 0 * x, 0 * x, x - 27.5]))
    return table([11, 2], [electron, jet])


def radiating_beams(count):
    rng = np.random.default_rng(7)
    plus, minus = 250 * (1 - 0.8 * rng.random((2, count)) ** (1 / 0.06))
    return table([13, -13], decay(rng, np.column_stack([plus + minus, 0 * plus, 0 * plus, plus - minus])))


def broad_bosons(count):
    """An undecayed particle whose mass varies."""
    rng = np.random.default_rng(6)
    jet, mass = system(rng, np.zeros(count)), peak(rng, count, 400, 20)
    return table([32, 21], [recoiling(rng, mass, jet), jet], np.column_stack([mass, 0 * mass]))


@pytest.fixture(scope="session")
def synthetic():
    makers = (z_and_jets, hadronic_tops, lepton_collider_jets, rival_pairs, pure_jets, electron_proton, broad_bosons)
    makers += (radiating_beams, pairs_from_beams_that_radiate_much, four_leptons, four_b_quarks)
    return SimpleNamespace(**{maker.__name__: maker for maker in makers})
