"""The emission of one particle from a moving system, in the laboratory frame. Everything is float64, in GeV.

Angles refer to the system's momentum: the polar angle θ to its direction, and the azimuth φ to the plane that it spans
with the beam. The functions have the events on the last axis.
"""

from typing import NamedTuple

import numpy as np

TINY = 1e-30


class Frame:
    """A system with the (4, events) `four_momentum`."""

    def __init__(self, four_momentum: np.ndarray) -> None:
        self.energy, px, py, self.pz = four_momentum
        pt_squared = px * px + py * py
        momentum_squared = pt_squared + self.pz * self.pz
        self.pt, self.momentum = np.sqrt(pt_squared), np.sqrt(momentum_squared) + TINY
        self.mass = np.sqrt(np.maximum(self.energy * self.energy - momentum_squared, TINY))
        self.beta_gamma = self.momentum / self.mass
        self.gamma = self.energy / self.mass
        self.cos_beam, self._sin_beam = (self.pz + TINY) / self.momentum, self.pt / self.momentum
        self._cos_plane, self._sin_plane = (px + TINY) / (self.pt + TINY), py / (self.pt + TINY)

    def to_laboratory(self, parallel: np.ndarray, in_plane: np.ndarray, normal: np.ndarray) -> list[np.ndarray]:
        """px, py and pz from the components along the system's momentum, and at the azimuths 0 and π/2."""
        radial = parallel * self._sin_beam + in_plane * self.cos_beam
        px = radial * self._cos_plane - normal * self._sin_plane
        py = radial * self._sin_plane + normal * self._cos_plane
        return [px, py, parallel * self.cos_beam - in_plane * self._sin_beam]

    def from_laboratory(self, px: np.ndarray, py: np.ndarray, pz: np.ndarray) -> list[np.ndarray]:
        """The inverse of `to_laboratory`."""
        radial, normal = px * self._cos_plane + py * self._sin_plane, py * self._cos_plane - px * self._sin_plane
        return [radial * self._sin_beam + pz * self.cos_beam, radial * self.cos_beam - pz * self._sin_beam, normal]


class TwoBodyDecay(NamedTuple):
    """The decay of `frame` into a particle of `mass` and a daughter. It bounds emissions that leave a heavier one."""

    frame: Frame
    mass: np.ndarray
    rest_kinetic: np.ndarray
    rest_momentum: np.ndarray
    """The particle's, in the system's rest frame. Both are 0 where the decay is closed."""

    @classmethod
    def from_masses(cls, frame: Frame, mass: np.ndarray, daughter_mass: np.ndarray) -> "TwoBodyDecay":
        released = np.maximum(frame.mass - mass - daughter_mass, 0)
        kinetic = released * (1 - (mass + 0.5 * released) / frame.mass)
        return cls(frame, mass, kinetic, compute_momentum(kinetic, mass))

    def compute_kinetic_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The particle's kinetic energies for backward and forward decays."""
        mean = self.frame.gamma * (self.rest_kinetic + self.mass) - self.mass
        half_range = self.frame.beta_gamma * self.rest_momentum
        return mean - half_range, mean + half_range

    def can_emit_at_rest(self) -> np.ndarray:
        """Whether a heavier daughter lets the particle be at rest in the laboratory."""
        return (self.frame.gamma - 1) * self.mass <= self.rest_kinetic

    def compute_max_versine(self, kinetic: np.ndarray, momentum: np.ndarray) -> np.ndarray:
        """The largest 1 − cos θ at which a particle of that laboratory energy leaves at least the daughter's mass."""
        excess = self.frame.gamma * (kinetic + self.mass) - self.mass - self.rest_kinetic
        return np.clip(1 - excess / (self.frame.beta_gamma * momentum + TINY), TINY, 2)

    def boost_to_laboratory(self, rest_parallel: np.ndarray) -> np.ndarray:
        """The particle's momentum along the system's, from that in the rest frame."""
        return self.frame.gamma * rest_parallel + self.frame.beta_gamma * (self.rest_kinetic + self.mass)

    def boost_to_rest(self, parallel: np.ndarray) -> np.ndarray:
        """The inverse of `boost_to_laboratory`."""
        return (parallel - self.boost_to_laboratory(np.zeros_like(parallel))) / self.frame.gamma


def compute_momentum(kinetic: np.ndarray, mass: np.ndarray) -> np.ndarray:
    return np.sqrt(kinetic * (kinetic + 2 * mass))


def compute_kinetic(momenta: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """The kinetic energy for (3, particles) `momenta`, without cancellation."""
    squared = (momenta * momenta).sum(0)
    return squared / (np.sqrt(squared + mass * mass) + mass + TINY)
