"""What the dressing network sees of the outgoing momenta, which have shape (events, particles, 4)."""

from typing import NamedTuple

import numpy as np

from surrogate_core.dressing.anchors import is_system_only
from surrogate_core.dressing.records import unpack_daughters
from surrogate_core.physics.kinematics import invariant_mass, mass_squared, transverse_momentum
from surrogate_core.physics.species import JET

MIN_SCALE_GEV = 0.1


class Peak(NamedTuple):
    daughters: int
    mass: float
    width: float


def find_peaks(momenta: np.ndarray, resonances: np.ndarray) -> list[Peak]:
    """Each set of particles that some event records as a resonance, with that resonance's mass and width."""
    ids, masks = np.moveaxis(resonances, -1, 0)
    masses = invariant_mass(unpack_daughters(masks, momenta.shape[1]) @ momenta)
    peaks = []
    for pdg_id in np.unique(ids[ids != 0]):
        mass, width = estimate_peak(masses[ids == pdg_id])
        peaks += [Peak(mask, mass, width) for mask in np.unique(masks[ids == pdg_id]).tolist()]
    return peaks


def estimate_peak(masses: np.ndarray) -> tuple[float, float]:
    """The median and the interquartile range, which are the mass and the width of a Breit-Wigner distribution."""
    low, median, high = np.quantile(masses, [0.25, 0.5, 0.75]).tolist()
    return median, max(high - low, 1e-5 * abs(median), 1e-9)


def compute_kinematic_features(momenta: np.ndarray, peaks: list[Peak], anchors: list[int]) -> np.ndarray:
    """(events, features). Parton densities follow the light-cone momenta, and colour flows the dipole invariants."""
    p = np.ascontiguousarray(momenta.transpose(2, 1, 0))
    forward, backward, pt = p[0] + p[3], p[0] - p[3], np.sqrt(p[1] ** 2 + p[2] ** 2) + MIN_SCALE_GEV
    first, second = np.triu_indices(len(pt), 1)
    transverse = p[1, first] * p[1, second] + p[2, first] * p[2, second]
    dipoles = p[0, first] * p[0, second] - p[3, first] * p[3, second] - transverse
    partons = np.stack([forward.sum(0), backward.sum(0)])
    logarithms = np.log(np.abs(np.concatenate([partons, forward, backward, pt, dipoles]), dtype=np.float32) + 1e-3)
    rows = [logarithms, np.sqrt(np.abs(partons)), forward / partons[0], backward / partons[1]]
    rows.append(transverse / (pt[first] * pt[second]))
    rows.append(compute_log_transverse_masses(momenta, list(filter(is_system_only, anchors))).T)
    for peak in peaks:
        mass = invariant_mass(p[:, unpack_daughters(np.array(peak.daughters), len(pt))].sum(1).T)
        pull = 2 * (mass - peak.mass) / peak.width
        rows.append(np.stack([np.asinh(pull), np.log1p(pull**2)]))
    return np.concatenate(rows, dtype=np.float32).T


def compute_standard_scales(momenta: np.ndarray, kinds: tuple[int, ...]) -> np.ndarray:
    """(events, 6): the logarithms of the scales that generators offer, so that a file that uses one gets it exactly."""
    pt = transverse_momentum(momenta)
    mt = np.sqrt(np.abs(momenta[..., 0] ** 2 - momenta[..., 3] ** 2))
    et = momenta[..., 0] * pt / (np.sqrt(pt**2 + momenta[..., 3] ** 2) + 1e-12)
    coloured = np.array([kind == JET or abs(kind) <= 6 for kind in kinds])
    singlet = (momenta * ~coloured[:, None]).sum(1)
    merged = np.sqrt(np.abs(singlet[:, 0] ** 2 - singlet[:, 3] ** 2)) + mt @ coloured
    energy = np.sqrt(np.abs(mass_squared(momenta.sum(1))))
    return np.log(np.maximum(np.stack([energy, mt.sum(1), pt.sum(1), et.sum(1), pt.max(1), merged], 1), MIN_SCALE_GEV))


def compute_log_transverse_masses(momenta: np.ndarray, sets: list[int]) -> np.ndarray:
    """(events, sets): the logarithm of the transverse mass of each set of particles."""
    members = unpack_daughters(np.array(sets, np.int64), momenta.shape[1]).astype(float)
    forward, backward = (members @ (momenta[..., 0] + sign * momenta[..., 3]).T for sign in (1, -1))
    return np.log(np.maximum(forward * backward, MIN_SCALE_GEV**2)).T / 2
