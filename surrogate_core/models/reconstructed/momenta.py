"""Four-momenta as (8, count) arrays, which hold the Cartesian and the collider components side by side."""

import numpy as np

from surrogate_core.physics.kinematics import wrap_angle

ENERGY, PX, PY, PZ, PT, ETA, PHI, MASS = range(8)
"""The rows. `ETA` is the pseudorapidity of an object, and the rapidity of a system of objects."""
CARTESIAN = slice(4)
MIN_PT = 1e-6


def mask_nonzero(pt: np.ndarray) -> np.ndarray:
    """A zero vector is stored with the size `MIN_PT`."""
    return pt > 2 * MIN_PT


def compute_arcsinh(values: np.ndarray) -> np.ndarray:
    """Through the logarithm, which NumPy vectorises on every processor."""
    return np.copysign(np.log(np.abs(values) + np.sqrt(values * values + 1)), values)


def compute_azimuth(px: np.ndarray, py: np.ndarray) -> np.ndarray:
    """Without AVX-512, NumPy's `arctan2` is seven times slower."""
    import torch  # checking a request imports this module, and must not wait for torch

    return torch.atan2(torch.from_numpy(py), torch.from_numpy(px)).numpy()


def from_cartesian(px: np.ndarray, py: np.ndarray, pz: np.ndarray, mass: np.ndarray, is_system: bool) -> np.ndarray:
    pt = np.maximum(np.sqrt(px * px + py * py), MIN_PT)
    transverse_mass_squared = pt * pt + mass * mass
    eta = compute_arcsinh(pz / (np.sqrt(transverse_mass_squared) if is_system else pt))
    return np.stack([np.sqrt(transverse_mass_squared + pz * pz), px, py, pz, pt, eta, compute_azimuth(px, py), mass])


def from_cylindrical(pt: np.ndarray, eta: np.ndarray, phi: np.ndarray, mass: np.ndarray, is_system: bool) -> np.ndarray:
    transverse_mass_squared = pt * pt + mass * mass
    sinh_eta = (np.exp(eta) - np.exp(-eta)) / 2  # likewise six times faster than np.sinh
    pz = sinh_eta * (np.sqrt(transverse_mass_squared) if is_system else pt)
    energy = np.sqrt(transverse_mass_squared + pz * pz)
    return np.stack([energy, pt * np.cos(phi), pt * np.sin(phi), pz, pt, eta, wrap_angle(phi), mass])


def compute_mass(total: np.ndarray) -> np.ndarray:
    """From the Cartesian rows alone."""
    squared = total[ENERGY] ** 2 - total[PX] ** 2 - total[PY] ** 2 - total[PZ] ** 2
    return np.sqrt(np.maximum(squared, MIN_PT**2))


def compute_transverse_mass(total: np.ndarray, missing_x: np.ndarray, missing_y: np.ndarray) -> np.ndarray:
    """The smallest mass that the Cartesian rows `total` can have together with a neutrino of this pT."""
    energy = np.sqrt(np.abs(total[ENERGY] ** 2 - total[PZ] ** 2)) + np.sqrt(missing_x**2 + missing_y**2)
    return np.sqrt(np.abs(energy**2 - (total[PX] + missing_x) ** 2 - (total[PY] + missing_y) ** 2))


def combine_momenta(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    total = first[CARTESIAN] + second[CARTESIAN]
    return from_cartesian(total[PX], total[PY], total[PZ], compute_mass(total), is_system=True)


def compute_delta_r(eta: np.ndarray, phi: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Between directions and the momenta `other`. All azimuths must lie in [−π, π]."""
    delta_eta, delta_phi = eta - other[ETA], np.abs(phi - other[PHI])
    delta_phi = np.minimum(delta_phi, 2 * np.pi - delta_phi)
    return np.sqrt(delta_eta * delta_eta + delta_phi * delta_phi)


def set_mass(momenta: np.ndarray, mass: np.ndarray) -> None:
    """In place, for objects. The three-momentum stays."""
    momenta[MASS] = mass
    momenta[ENERGY] = np.sqrt(momenta[PT] ** 2 + momenta[PZ] ** 2 + momenta[MASS] ** 2)
