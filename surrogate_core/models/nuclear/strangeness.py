"""The changes of strangeness that the simulator's events have, to which generated events are restricted.

Geant4's cascade changes the strangeness when a nucleus traps a hyperon or a kaon. Its string model conserves it.
"""

from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from surrogate_core.physics.hadron_collisions import Collisions, find_nearest_energy


class StrangenessLimits(BaseModel, frozen=True, extra="forbid"):
    """The range of the outgoing minus the incoming strangeness at each of `energies`. It always includes 0.

    A K⁰S or K⁰L counts as +1 or −1, whichever brings the change into the range.
    """

    energies: tuple[float, ...] = Field(min_length=1)
    ranges: tuple[tuple[int, int], ...]

    @classmethod
    def from_collisions(cls, collisions: Collisions) -> Self:
        grid, ranges = collisions.energy_grid(), []
        index, (change, mixture_count) = find_nearest_energy(grid, collisions.energy), collisions.count_strangeness()
        for is_selected in (index == row for row in range(len(grid))):
            highest, lowest = (change + mixture_count)[is_selected], (change - mixture_count)[is_selected]
            low, high = int(highest.min(initial=0)), int(lowest.max(initial=0))
            # An unpaired K⁰S or K⁰L is a change of unknown sign.
            ranges.append((-1, 1) if low == high and (highest % 2).any() else (low, high))
        return cls(energies=grid.tolist(), ranges=ranges)

    def allows(self, energy: np.ndarray, change: np.ndarray, mixture_count: np.ndarray) -> np.ndarray:
        """Between two of `energies`, the union of their ranges applies. `change` excludes the K⁰S and K⁰L."""
        index = np.interp(energy, self.energies, np.arange(len(self.energies))).round(4)  # `energy` may be float32
        below, above = np.array(self.ranges)[np.array([np.floor(index), np.ceil(index)], int)]
        low, high = np.minimum(below, above)[:, 0], np.maximum(below, above)[:, 1]
        overlaps = (change + mixture_count >= low) & (change - mixture_count <= high)
        return overlaps & ((low < high) | ((change + mixture_count) % 2 == 0))
