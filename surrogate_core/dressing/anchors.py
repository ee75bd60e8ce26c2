"""Anchors: the transverse masses that a clustering of the event, such as MadGraph's, may take as its scale.

An anchor is three disjoint sets of outgoing particles: a system, and the particles that were clustered with either
beam. Its value is the system's transverse mass about the axis of what remains of the two incoming partons. The three
bit masks are packed into one integer, with the system in the lowest bits.
"""

from itertools import product

import numpy as np

MASK_BITS = 16
MIN_SCALE_GEV, TOLERANCE = 0.1, 1e-4
MAX_CLUSTERED_PARTICLES, MAX_SYSTEM_PARTICLES = 6, 10
"""With more particles than the first, none is clustered with a beam. Only as many as the second form systems."""
MAX_COMPARISONS, MAX_ANCHORS, MIN_MATCHES, MIN_MATCHED_FRACTION = 3_000_000, 96, 8, 3e-4


def compute_log_scale(momenta: np.ndarray, anchors: np.ndarray | int) -> np.ndarray:
    """For (events, particles, 4) `momenta`, and one anchor for all events or one for each."""
    bits = MASK_BITS * np.arange(3)[:, None] + np.arange(momenta.shape[1])
    members = (np.broadcast_to(anchors, len(momenta)) >> bits[..., None] & 1).astype(float)
    system, first, second = np.einsum("spe,cpe->sce", members, momenta.T)
    energy, pz = momenta[..., 0].sum(1, dtype=float), momenta[..., 3].sum(1, dtype=float)
    for remainder, sign in ((first, 1), (second, -1)):  # its overall sign cancels
        remainder[0] -= (energy + sign * pz) / 2
        remainder[3] -= (sign * energy + pz) / 2
    # The square of the system's projection on the plane of both remainders.
    along_first, along_second, overlap = _dot(system, first), _dot(system, second), _dot(first, second)
    first_square, second_square = _dot(first, first), _dot(second, second)
    numerator = along_first**2 * second_square + along_second**2 * first_square
    numerator -= 2 * along_first * along_second * overlap
    with np.errstate(divide="ignore", invalid="ignore"):
        squared = np.nan_to_num(numerator / (first_square * second_square - overlap**2), posinf=0, neginf=0)
    return np.log(np.maximum(squared, MIN_SCALE_GEV**2)) / 2


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[0] * second[0] - (first[1:] * second[1:]).sum(0)


def is_system_only(anchor: int) -> bool:
    return anchor < 1 << MASK_BITS


def find_anchors(momenta: np.ndarray, scale: np.ndarray) -> list[int]:
    """Greedily, the anchors that equal the scale of the most events, and of far more than they would by accident."""
    candidates = _list_candidates(momenta.shape[1])
    count = min(len(scale), MAX_COMPARISONS // len(candidates))
    momenta, log_scale = momenta[:count].astype(float), np.log(scale[:count])
    distances = np.array([np.abs(compute_log_scale(momenta, anchor) - log_scale) for anchor in candidates])
    is_match, is_near = distances < TOLERANCE, distances < 2 * TOLERANCE
    anchors: list[int] = []
    while len(anchors) < MAX_ANCHORS:
        matches = is_match.sum(1)
        significant = matches * (matches > 3 * (is_near.sum(1) - matches))
        best = int(significant.argmax())
        if significant[best] < max(MIN_MATCHES, MIN_MATCHED_FRACTION * count):
            break
        anchors.append(candidates[best])
        is_match, is_near = is_match[:, ~is_match[best]], is_near[:, ~is_match[best]]
    return anchors


def _list_candidates(particle_count: int) -> list[int]:
    """In ascending order, so that among equal anchors the one without beam clusterings comes first."""
    if particle_count > MAX_CLUSTERED_PARTICLES:
        return list(range(1, 1 << min(particle_count, MAX_SYSTEM_PARTICLES)))
    units = [0, 1, 1 << MASK_BITS, 1 << 2 * MASK_BITS]
    assignments = (items for items in product(units, repeat=particle_count) if 1 in items)
    return sorted(sum(unit << index for index, unit in enumerate(items)) for items in assignments)


def match_anchors(momenta: np.ndarray, anchors: list[int], scale: np.ndarray) -> np.ndarray:
    """The first anchor that each event's scale equals, counted from 1, or 0."""
    result = np.zeros(len(scale), np.int64)
    for number, anchor in enumerate(anchors, 1):
        rows = np.flatnonzero(result == 0)
        result[rows] = number * (np.abs(compute_log_scale(momenta[rows], anchor) - np.log(scale[rows])) < TOLERANCE)
    return result
