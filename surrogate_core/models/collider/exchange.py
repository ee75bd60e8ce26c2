"""Whether identical particles may be exchanged, or their order in the file says which resonance each came from.

MadGraph lists the products of a decay chain in a fixed order. Keeping it spares the fit a guess at each event's
assignment, and lets the same analysis read true and generated events.
"""

from itertools import combinations, pairwise

import numpy as np

from surrogate_core.models.collider.peaks import Peak, find_peak
from surrogate_core.physics.kinematics import invariant_mass
from surrogate_core.physics.species import JET

MAX_TESTED_EVENTS = 4000
MIN_CORE_FRACTION = 0.15
"""Of the events. A peak that holds them all has about 0.45."""
MAX_MIXING = 0.05


def find_numbered_roles(roles: tuple[int, ...], momenta: np.ndarray) -> tuple[int, ...]:
    """The roles in which an exchange destroys a peak. Equal roles are adjacent, and in the file's order.

    Jets are never numbered, since their order depends on the flavours, which the flows do not see.
    """
    momenta = momenta[:: 1 + len(momenta) // MAX_TESTED_EVENTS]
    pairs = [(i, j) for i, j in pairwise(range(len(roles))) if roles[i] == roles[j] != JET]
    return tuple(sorted({roles[i] for i, j in pairs if _are_distinguishable(momenta, i, j)}))


def _are_distinguishable(momenta: np.ndarray, first: int, second: int) -> bool:
    others = [slot for slot in range(momenta.shape[1]) if slot not in (first, second)]
    for size in range(1, len(others) + 1):
        for companions in combinations(others, size):
            rest = momenta[:, companions].sum(1)
            masses = [invariant_mass(rest + momenta[:, slot]) for slot in (first, second)]
            for own, exchanged in (masses, masses[::-1]):
                peak = find_peak(own)
                if (
                    peak
                    and (core := _compute_core_fraction(own, peak)) > MIN_CORE_FRACTION
                    and _compute_core_fraction(exchanged, peak) < MAX_MIXING * core
                ):
                    return True
    return False


def _compute_core_fraction(masses: np.ndarray, peak: Peak) -> float:
    """The share within a half-width of the peak, less that in side bands of the same size."""
    distance = np.abs(masses - peak.mass) / peak.half_width
    return (distance < 1).mean() - ((distance > 3) & (distance < 4)).mean()
