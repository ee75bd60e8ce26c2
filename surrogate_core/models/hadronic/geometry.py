"""One two-body split: a system of mass M becomes a part and the rest.

Each split has up to four coordinates, every one a standard normal point where its variable is uniform, so any real
values give a split that conserves four-momentum. Four-momenta have shape (4, systems).
"""

import math

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

EPSILON = 1e-9
MAX_COORDINATE = 5.0
"""Coordinates stay within this many standard deviations, where float32 still distinguishes a fraction from 0 and 1."""
TYPICAL_PT = 0.3
"""GeV. The polar coordinate is a rapidity with this mass, which spreads out the forward and backward peaks."""


def asinh(x: Tensor) -> Tensor:
    """torch's own is not vectorised, and takes ten times as long."""
    size = x.abs()
    return torch.log1p(size + size * size / (1 + torch.sqrt(1 + size * size))).copysign(x)


def uniform_to_normal(fraction: Tensor) -> Tensor:
    return ndtri(fraction.clamp(0, 1)).clamp(-MAX_COORDINATE, MAX_COORDINATE)


class LineShape:
    """A Breit–Wigner peak, cut to its window and to the system's kinematic limit `max_mass`."""

    def __init__(self, line: Tensor, max_mass: Tensor) -> None:
        self.peak, width, low, high = line
        self.half_width = width / 2
        high = torch.minimum(high, max_mass)
        self.start = self._compute_phase(torch.minimum(low, high))
        self.span = self._compute_phase(high) - self.start

    def _compute_phase(self, mass: Tensor) -> Tensor:
        return torch.atan((mass - self.peak) / self.half_width)

    def mass(self, coordinate: Tensor) -> Tensor:
        return self.peak + self.half_width * torch.tan(self.start + self.span * ndtr(coordinate))

    def coordinate(self, mass: Tensor) -> Tensor:
        return uniform_to_normal((self._compute_phase(mass) - self.start) / self.span.clamp(min=EPSILON))


def compute_recoil_momentum(mass: Tensor, part: Tensor, kinetic_energy: Tensor) -> Tensor:
    """The momentum of either side, from the released `kinetic_energy`, which keeps it exact near threshold."""
    gap = kinetic_energy + 2 * part
    return torch.sqrt(kinetic_energy * (2 * mass - kinetic_energy) * (2 * mass - gap).clamp(min=EPSILON) * gap) / (
        2 * mass
    )


def decode_polar(momentum: Tensor, coordinate: Tensor) -> tuple[Tensor, Tensor]:
    """pT and pz of a momentum of the given size."""
    limit = asinh(momentum / TYPICAL_PT)
    above, below = 2 * limit * ndtr(-coordinate), 2 * limit * ndtr(coordinate)
    # With the rapidity y = (below − above)/2: pT² = μ² sinh(above) sinh(below)/cosh² y, and pz = √(p² + μ²) tanh y.
    forward, backward = torch.expm1(below), torch.expm1(above)
    scale = 1 / (2 + forward + backward)
    pt = TYPICAL_PT * scale * torch.sqrt(forward * (forward + 2) * backward * (backward + 2))
    return pt, torch.sqrt(momentum * momentum + TYPICAL_PT**2) * (forward - backward) * scale


def encode_polar(px: Tensor, py: Tensor, pz: Tensor) -> Tensor:
    pt_squared = px * px + py * py
    limit = asinh(torch.sqrt(pt_squared + pz * pz) / TYPICAL_PT).clamp(min=EPSILON)
    return uniform_to_normal((1 + asinh(pz / torch.sqrt(pt_squared + TYPICAL_PT**2)) / limit) / 2)


def rotate_about_y(px: Tensor, pz: Tensor, sin: Tensor, cos: Tensor) -> tuple[Tensor, Tensor]:
    """From +z towards +x."""
    return cos * px + sin * pz, cos * pz - sin * px


def decode_azimuth(pt: Tensor, coordinate: Tensor) -> tuple[Tensor, Tensor]:
    azimuth = 2 * math.pi * ndtr(coordinate)
    return pt * torch.cos(azimuth), pt * torch.sin(azimuth)


def encode_azimuth(px: Tensor, py: Tensor) -> Tensor:
    return uniform_to_normal(torch.atan2(py, px) / (2 * math.pi) % 1)
