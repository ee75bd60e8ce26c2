"""Fixed-target collisions, seen with the beam along +z."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import INCOMING, OUTGOING, Events
from surrogate_core.physics.hadrons import NEUTRAL_KAON_MIXTURES, get_quantum_numbers
from surrogate_core.physics.kinematics import Array, array_namespace, boost_to_rest

ENERGY_DIGITS = 4
"""Beam energies that agree to this many decimals of a GeV, or to five significant digits, are one energy."""
MAX_GRID = 100


class Beam(NamedTuple):
    """A projectile on a target at rest. Energies are the projectile's kinetic energy in GeV."""

    projectile: int
    target: int
    projectile_mass: float
    target_mass: float

    def momentum(self, energy: Array) -> Array:
        return (energy * (energy + 2 * self.projectile_mass)) ** 0.5

    def total_energy(self, energy: Array) -> Array:
        return energy + self.projectile_mass + self.target_mass

    def total_mass(self, energy: Array) -> Array:
        """√s."""
        return ((self.projectile_mass + self.target_mass) ** 2 + 2 * self.target_mass * energy) ** 0.5

    def threshold(self, mass: Array) -> Array:
        """The energy at which √s reaches `mass`."""
        return (mass**2 - (self.projectile_mass + self.target_mass) ** 2) / (2 * self.target_mass)


def find_distinct_channels(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of a table of bytes, such as `Collisions.kind_counts`, and which one each row is."""
    _, first, which = np.unique(counts.view(f"V{counts.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return counts[first], which


def find_nearest_energy(grid: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """The index in the sorted `grid` that is nearest to each energy."""
    return np.searchsorted((grid[1:] + grid[:-1]) / 2, energy)


def compute_beam_axes(direction: Array) -> Array:
    """(events, 3) unit vectors to (events, 3, 3) rotations whose rows are the new x, y and z, the last along the beam.

    The construction of Duff et al., JCGT 6 (2017) 1. It is the identity for a beam along +z.
    """
    xp = array_namespace(direction)
    x, y, z = (direction[:, axis] for axis in range(3))
    sign = xp.where(z < 0, -xp.ones_like(z), xp.ones_like(z))
    scale = -1 / (sign + z)
    first = xp.stack([1 + sign * scale * x * x, sign * scale * x * y, -sign * x], axis=-1)
    second = xp.stack([scale * x * y, sign + scale * y * y, -y], axis=-1)
    return xp.stack([first, second, direction], axis=1)


@dataclass(frozen=True, eq=False)
class Collisions:
    """The outgoing particles of each collision. Event i owns rows `offsets[i]:offsets[i + 1]`."""

    beam: Beam
    energy: np.ndarray
    """The projectile's kinetic energy in each event."""
    offsets: np.ndarray
    pdg_id: np.ndarray
    mass: np.ndarray
    momenta: np.ndarray
    """(particles, 4) in the target's rest frame, with the beam along +z."""

    @classmethod
    def from_events(cls, events: Events) -> Self:
        incoming, outgoing = events.incoming(), events.outgoing()
        if not len(events) or (incoming.counts != 2).any():
            raise SurrogateError(
                f"Hadronic events need two incoming particles each (status {INCOMING}), a projectile and a target at "
                f"rest, besides the outgoing ones (status {OUTGOING}). For collider events, use the study `fit`."
            )
        arriving = incoming.four_momenta()[:, 1:]
        speeds = np.linalg.norm(arriving, axis=1)
        projectile = 2 * np.arange(len(events)) + speeds.reshape(-1, 2).argmax(1)
        target = projectile ^ 1
        kinds, masses = incoming.particles["pdg_id"], incoming.particles["mass"].astype(np.float64)
        if (speeds[target] > 1e-6).any() or (speeds[projectile] == 0).any() or (masses[target] <= 0).any():
            raise SurrogateError(
                "Hadronic events need a moving projectile and a massive target at rest. "
                "For collider events, use the study `fit`."
            )
        if np.ptp(kinds[projectile]) or np.ptp(kinds[target]):
            raise SurrogateError("These events mix several projectiles or targets. Give one pair at a time.")
        first = [projectile[0], target[0]]
        beam = Beam(*kinds[first].tolist(), *masses[first].tolist())

        momenta = outgoing.four_momenta()
        direction = arriving[projectile] / speeds[projectile, None]
        if (direction[:, 2] < 1).any():
            momenta[:, 1:] = np.einsum("pij,pj->pi", compute_beam_axes(direction)[outgoing.event_index], momenta[:, 1:])
        energy = np.hypot(speeds[projectile], beam.projectile_mass) - beam.projectile_mass
        particles = outgoing.particles
        return cls(beam, energy, outgoing.offsets, particles["pdg_id"], particles["mass"].astype(np.float64), momenta)

    def __len__(self) -> int:
        return len(self.energy)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def event(self) -> np.ndarray:
        """The event that each particle belongs to."""
        return np.repeat(np.arange(len(self)), self.counts)

    @cached_property
    def nominal_energy(self) -> np.ndarray:
        """`energy` without the rounding noise of stored momenta."""
        step = 10.0 ** np.maximum(np.floor(np.log10(self.energy)) - ENERGY_DIGITS, -ENERGY_DIGITS)
        return np.round(np.round(self.energy / step) * step, ENERGY_DIGITS)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """One number an event, which its copies share. It tells mirror images apart, as rounded files have many."""
        _, px, py, pz = self.momenta.T
        return self.total((px + np.pi * py + np.e * pz) ** 2)

    def energy_grid(self) -> np.ndarray:
        """The distinct energies or, where those are too many or too thinly filled, some quantiles of them."""
        energies = np.unique(self.nominal_energy)
        if len(energies) <= np.clip(len(self) // 20, 2, MAX_GRID):
            return energies
        shares = np.linspace(0, 1, int(np.clip(len(self) // 2000, 3, MAX_GRID)))
        return np.unique(np.quantile(self.nominal_energy, shares, method="nearest"))

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum of per-particle `values` in each event."""
        return np.bincount(self.event, values, len(self))

    def leading(self, key: np.ndarray) -> np.ndarray:
        """The row of the particle with the largest `key` in each event. Every event must have a particle."""
        rows = np.flatnonzero(key == np.maximum.reduceat(key, self.offsets[:-1])[self.event])
        return rows[np.searchsorted(rows, self.offsets[:-1])]

    def kind_counts(self, kinds: np.ndarray) -> np.ndarray:
        """(events, kinds): how many particles of each of the sorted `kinds`, which must hold all, an event has."""
        counts = np.zeros((len(self), len(kinds)), np.uint8)
        np.add.at(counts, (self.event, np.searchsorted(kinds, self.pdg_id)), np.uint8(1))
        return counts

    def combinations(self, kinds: tuple[int, ...]) -> np.ndarray:
        """(groups, len(kinds)): the rows of every way to pick one particle of each kind from one event."""
        groups = np.flatnonzero(self.pdg_id == kinds[0])[:, None]
        for kind in kinds[1:]:
            rows = np.flatnonzero(self.pdg_id == kind)
            starts, event = np.searchsorted(rows, self.offsets), self.event[groups[:, 0]]
            partners = np.diff(starts)[event]
            partner = np.repeat(starts[event] - partners.cumsum() + partners, partners) + np.arange(partners.sum())
            groups = np.column_stack([np.repeat(groups, partners, axis=0), rows[partner]])
        return groups

    def centre_of_mass_momenta(self) -> np.ndarray:
        frame = np.zeros((len(self), 4))
        frame[:, 0], frame[:, 3] = self.beam.total_energy(self.energy), self.beam.momentum(self.energy)
        return boost_to_rest(self.momenta, frame[self.event], self.beam.total_mass(self.energy)[self.event])

    @cached_property
    def quantum_number_changes(self) -> np.ndarray:
        """(3, events): the outgoing minus the incoming charge, baryon number and strangeness."""
        incoming = get_quantum_numbers(np.array(self.beam[:2])).sum(1, keepdims=True)
        return np.array([*map(self.total, get_quantum_numbers(self.pdg_id))]) - incoming

    def count_strangeness(self) -> tuple[np.ndarray, np.ndarray]:
        """The change of strangeness without the K⁰S and K⁰L, which have either sign, and the number of those."""
        incoming_count = np.isin(self.beam[:2], NEUTRAL_KAON_MIXTURES).sum()
        return self.quantum_number_changes[2], self.total(np.isin(self.pdg_id, NEUTRAL_KAON_MIXTURES)) + incoming_count

    def violations(self, tolerance: float = 1e-3, momentum_tolerance: float | None = None) -> dict[str, np.ndarray]:
        """For each conservation law, which events break it. `momentum_tolerance` defaults to `tolerance`, in GeV."""
        energy, px, py, pz = map(self.total, self.momenta.T)
        (charge, baryons, _), (strangeness, mixtures) = self.quantum_number_changes, self.count_strangeness()
        return {
            "energy": ~(np.abs(energy - self.beam.total_energy(self.energy)) < tolerance),
            "momentum": ~(
                np.abs([px, py, pz - self.beam.momentum(self.energy)]).max(0) < (momentum_tolerance or tolerance)
            ),
            "charge": charge != 0,
            "baryon number": baryons != 0,
            "strangeness": (np.abs(strangeness) > mixtures) | ((strangeness + mixtures) % 2 != 0),
        }
