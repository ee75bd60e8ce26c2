"""The masses that go with a jet's flavour. Generators differ in them, and Pythia cannot shower a massive gluon."""

import numpy as np

from surrogate_core.events import OUTGOING, Events
from surrogate_core.physics.species import JET, FinalState

JET_FLAVOURS = (1, 2, 3, 4, JET)
MIN_MASS_GEV = 1e-3
"""POWHEG writes the rounding errors of massless partons."""


def find_jet_masses(events: Events) -> dict[int, float]:
    outgoing = events.particles["status"] == OUTGOING
    flavours, masses = np.abs(events.particles["pdg_id"][outgoing]), events.particles["mass"][outgoing]
    medians = {kind: float(np.median(masses[flavours == kind])) for kind in JET_FLAVOURS if (flavours == kind).any()}
    return {kind: mass if mass > MIN_MASS_GEV else 0.0 for kind, mass in medians.items()}


def apply_jet_masses(state: FinalState, flavours: np.ndarray, masses: dict[int, float], sqrt_s: float) -> FinalState:
    """The three-momenta stay, and so do the cuts. Only where the beams fix the energy are they scaled to keep it."""
    new = state.masses.copy()
    for kind, mass in masses.items():
        new[np.abs(flavours) == kind] = mass
    if np.array_equal(new, state.masses):
        return state
    total, squares = state.momenta.sum(1), (state.momenta[..., 1:] ** 2).sum(2)
    fixed = (np.abs(total[:, 0] / sqrt_s - 1) < 1e-4) & (np.abs(total[:, 3]) < 1e-4 * sqrt_s)
    factor = np.ones((len(total), 1))
    for _ in range(4 if fixed.any() else 0):  # Newton's method
        energies = np.sqrt(factor**2 * squares + new**2)
        factor -= (fixed * (energies.sum(1) - total[:, 0]) / (factor * squares / energies).sum(1))[:, None]
    energies = np.sqrt(factor**2 * squares + new**2)
    momenta = np.concatenate([energies[..., None], factor[..., None] * state.momenta[..., 1:]], 2)
    return state._replace(momenta=momenta, masses=new)
