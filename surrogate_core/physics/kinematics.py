"""Kinematics of four-momenta with (E, px, py, pz) on the last axis, for NumPy arrays and torch tensors alike."""

import math
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import array_api_compat
import numpy as np

Array = Any


def array_namespace(array: Array) -> Any:
    """NumPy 2 needs no compatibility layer, and importing that one would also import numpy.testing and f2py."""
    return np if isinstance(array, np.ndarray | np.generic) else array_api_compat.array_namespace(array)


def transverse_momentum(p: Array) -> Array:
    return (p[..., 1] ** 2 + p[..., 2] ** 2) ** 0.5


def azimuth(p: Array) -> Array:
    return array_namespace(p).atan2(p[..., 2], p[..., 1])


def pseudorapidity(p: Array) -> Array:
    return array_namespace(p).asinh(p[..., 3] / transverse_momentum(p))


def rapidity(p: Array) -> Array:
    return array_namespace(p).log((p[..., 0] + p[..., 3]) / (p[..., 0] - p[..., 3])) / 2


def mass_squared(p: Array) -> Array:
    return p[..., 0] ** 2 - p[..., 1] ** 2 - p[..., 2] ** 2 - p[..., 3] ** 2


def invariant_mass(p: Array) -> Array:
    """Negative where the four-momentum is spacelike."""
    squared = mass_squared(p)
    return array_namespace(p).sign(squared) * abs(squared) ** 0.5


def wrap_angle(angle: Array) -> Array:
    """The same angle in [−π, π]."""
    return angle - 2 * math.pi * array_namespace(angle).round(angle / (2 * math.pi))


def on_shell(px: Array, py: Array, pz: Array, mass: Array) -> Array:
    return array_namespace(px).stack([(px**2 + py**2 + pz**2 + mass**2) ** 0.5, px, py, pz], axis=-1)


def boost(p: Array, frame: Array, frame_mass: Array) -> Array:
    """Take `p` from the rest frame of `frame` to the frame in which that has the given four-momentum."""
    xp = array_namespace(p)
    dot = p[..., 1] * frame[..., 1] + p[..., 2] * frame[..., 2] + p[..., 3] * frame[..., 3]
    energy = (p[..., 0] * frame[..., 0] + dot) / frame_mass
    along = (p[..., 0] + energy) / (frame[..., 0] + frame_mass)
    return xp.stack([energy, *(p[..., axis] + along * frame[..., axis] for axis in (1, 2, 3))], axis=-1)


def boost_to_rest(p: Array, frame: Array, frame_mass: Array) -> Array:
    """The inverse of `boost`."""
    return boost(p, array_namespace(frame).concat([frame[..., :1], -frame[..., 1:]], axis=-1), frame_mass)


def breakup_momentum(parent: Array, first: Array, second: Array) -> Array:
    """The momentum of either product in the rest frame of a two-body decay, from the three masses."""
    return ((parent**2 - (first + second) ** 2) * (parent**2 - (first - second) ** 2)) ** 0.5 / (2 * parent)


class _PlaneTransform(NamedTuple):
    """A rotation from one axis towards another or, where `first` is the time axis 0, a boost with cosh and sinh."""

    first: int
    second: int
    cos: Array
    sin: Array

    def apply(self, components: list[Array], inverse: bool = False) -> None:
        a, b, sin = components[self.first], components[self.second], -self.sin if inverse else self.sin
        components[self.first] = self.cos * a - sin * b if self.first else self.cos * a + sin * b
        components[self.second] = sin * a + self.cos * b


class RestFrame:
    """A system's Collins–Soper frame: a boost along the beam, then one across it. x lies along the system's pT.

    Unlike above, four-momenta have shape (4, systems) here. `phi` gives the direction of x where pT may be zero.
    """

    def __init__(self, momentum: Array, mass: Array, phi: Array | None = None) -> None:
        xp = self._xp = array_namespace(mass)
        energy, px, py, pz = momentum
        self.pt = xp.sqrt(px * px + py * py + 1e-30)
        transverse_mass = xp.sqrt(mass * mass + self.pt * self.pt)
        self.sinh_rapidity = pz / transverse_mass
        cos, sin = (px / self.pt, py / self.pt) if phi is None else (xp.cos(phi), xp.sin(phi))
        self._transforms = [
            _PlaneTransform(1, 2, cos, sin),
            _PlaneTransform(0, 3, energy / transverse_mass, self.sinh_rapidity),
            _PlaneTransform(0, 1, transverse_mass / mass, self.pt / mass),
        ]

    def from_lab(self, momentum: Array) -> list[Array]:
        components = list(momentum)
        for transform in self._transforms:
            transform.apply(components, inverse=True)
        return components

    def to_lab(self, momentum: Sequence[Array]) -> Array:
        components = list(momentum)
        for transform in reversed(self._transforms):
            transform.apply(components)
        return self._xp.stack(components)

    def compute_angles(self, momentum: Array) -> tuple[Array, Array]:
        """cos θ and φ, in this frame, of a four-momentum given in the lab."""
        _, x, y, z = self.from_lab(momentum)
        return z / self._xp.sqrt(x * x + y * y + z * z + 1e-60), self._xp.atan2(y, x)

    def rotate_to(self, cos_theta: Array, phi: Array) -> Self:
        """The frame whose z axis points along these angles."""
        xp = self._xp
        polar = _PlaneTransform(3, 1, cos_theta, xp.sqrt(xp.clip(1 - cos_theta**2, min=0.0)))
        return self._append(_PlaneTransform(1, 2, xp.cos(phi), xp.sin(phi)), polar)

    def emit_product(self, pz: Array, mass: Array) -> Array:
        """The lab four-momentum of a decay product with the signed momentum `pz` along this frame's z axis."""
        return self.to_lab([self._xp.hypot(pz, mass), 0.0, 0.0, pz])

    def boost_to_product(self, pz: Array, mass: Array) -> Self:
        """That product's helicity frame."""
        return self._append(_PlaneTransform(0, 3, self._xp.hypot(pz, mass) / mass, pz / mass))

    def _append(self, *transforms: _PlaneTransform) -> Self:
        frame = copy(self)
        frame._transforms = [*self._transforms, *transforms]
        return frame
