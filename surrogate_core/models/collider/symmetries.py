"""Which symmetries the events show. Unequal beams and one-sided cuts break some, so each is tested."""

from itertools import combinations

import numpy as np
from pydantic import BaseModel

from surrogate_core.models.collider.families import Family
from surrogate_core.physics.kinematics import azimuth, pseudorapidity, transverse_momentum

MAX_SIGNIFICANCE = 4.7
"""In σ. Among the few hundred moments tested, chance exceeds this in about one file in a thousand."""
MAX_TESTED_EVENTS = 300_000


class Symmetries(BaseModel, frozen=True):
    rotation: bool
    """About the beam."""
    mirror: bool
    """py → −py"""
    reversal: tuple[int, int] | None
    """The signs of (py, pz) under a symmetry that exchanges the beams."""

    def describe(self) -> list[str]:
        candidates = {
            "rotation about the beam": self.rotation,
            "reflection of φ": self.mirror,
            "exchange of the beams": self.reversal,
        }
        return [name for name, holds in candidates.items() if holds]


def find_symmetries(family: Family) -> Symmetries:
    """A symmetry holds if every product of two simple observables that is odd under it averages to zero."""
    family = family[:: 1 + len(family) // MAX_TESTED_EVENTS]
    pt = np.maximum(transverse_momentum(family.momenta), 1e-12)
    with np.errstate(divide="ignore", invalid="ignore"):
        eta = np.nan_to_num(pseudorapidity(family.momenta)).clip(-20, 20)
    phi, one = azimuth(family.momenta), np.ones((len(family), 1))
    outermost = np.sign(eta) * (np.abs(eta) > np.quantile(np.abs(eta), 0.98, axis=0))
    forward = np.hstack([np.tanh(eta), outermost])
    even = np.hstack([one, np.tanh(np.log(pt / np.median(pt, 0))), np.cos(phi[:, 1:] - phi[:, :1])])

    def vanishes(first: np.ndarray, second: np.ndarray) -> bool:
        weighted = first * family.weight[:, None] / np.abs(family.weight).mean()
        variance = (weighted**2).T @ second**2 + 1e-6 * len(family)  # rounding alone is no signal
        return bool((np.abs(weighted.T @ second) < MAX_SIGNIFICANCE * np.sqrt(variance)).all())

    harmonics = np.hstack([function(k * phi) for k in (1, 2, 3, 4) for function in (np.cos, np.sin)])
    rotation = vanishes(harmonics, np.hstack([one, np.tanh(eta)]))
    azimuthal_odd = np.sin(phi[:, 1:] - phi[:, :1]) if rotation else np.hstack([np.sin(phi), np.sin(2 * phi)])
    if not rotation:
        even = np.hstack([even, np.cos(phi)])
    is_even_in_phi, is_even_in_eta, is_even_in_product = (
        vanishes(azimuthal_odd, even),
        vanishes(forward, even),
        vanishes(azimuthal_odd, forward),
    )
    pairs = combinations(range(len(family.roles)), 2)
    products = [np.sin(k * (phi[:, i] - phi[:, j])) * np.sign(eta[:, i] - eta[:, j]) for i, j in pairs for k in (1, 2)]
    is_even_in_product &= not products or vanishes(np.column_stack(products), one)  # where a CP-odd coupling shows
    reversal = (
        (1, -1) if is_even_in_eta and is_even_in_product else (-1, -1) if is_even_in_eta and is_even_in_phi else None
    )
    return Symmetries(rotation=rotation, mirror=is_even_in_phi and is_even_in_product, reversal=reversal)
