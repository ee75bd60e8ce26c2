"""The simulator's own error in energy conservation, which generated events reproduce.

Geant4's outgoing energy is up to 0.6 MeV off. That shifts and broadens the lines that the total kinetic energy has at
each reaction's Q value, by which a classifier tells exactly conserving events from the simulator's. The imbalance
also depends on the final state (quasi-elastic events have none), so it is drawn first and is an input of the network.
"""

from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from surrogate_core.models.nuclear.kinematics import compute_kinetic
from surrogate_core.physics.hadron_collisions import Collisions, find_nearest_energy

MAX_IMBALANCE = 1e-3
"""In GeV. No generated event's energy is further off, whatever the training events'."""
QUANTILE_COUNT = 100
ZERO_SCALE = 3e-6
"""In GeV: about the float32 rounding of an imbalance that is 0."""


class EnergyImbalance(BaseModel, frozen=True, extra="forbid"):
    """The distribution of the outgoing minus the incoming energy in GeV, as quantiles at each of `energies`."""

    energies: tuple[float, ...] = Field(min_length=1)
    quantiles: tuple[tuple[float, ...], ...]
    is_feature: bool = False
    """Whether the network is conditioned on the imbalance."""

    @classmethod
    def from_collisions(cls, collisions: Collisions, mass: np.ndarray) -> Self:
        """`mass` is the one that the model gives each outgoing particle."""
        outgoing = collisions.total(compute_kinetic(collisions.momenta[:, 1:].T, mass) + mass)
        imbalance = outgoing - collisions.beam.total_energy(collisions.energy)
        grid, probabilities = collisions.energy_grid(), (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
        index = find_nearest_energy(grid, collisions.energy)
        quantiles = [np.quantile(imbalance[index == row], probabilities) for row in range(len(grid))]
        return cls(energies=grid.tolist(), quantiles=np.round(quantiles, 9).tolist(), is_feature=True)

    def compute_features(self, imbalance: np.ndarray) -> list[np.ndarray]:
        scaled = imbalance.clip(-MAX_IMBALANCE, MAX_IMBALANCE) / ZERO_SCALE
        return [scaled, np.abs(scaled), 1 / (1 + scaled * scaled)] if self.is_feature else []

    def sample(self, energy: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Between two of `energies`, a mixture of their distributions."""
        quantiles, (row_offset, probability) = np.array(self.quantiles), rng.random((2, len(energy)))
        row = np.floor(np.interp(energy, self.energies, np.arange(len(self.energies))) + row_offset)
        column = np.clip(probability * quantiles.shape[1] - 0.5, 0, quantiles.shape[1] - 1)
        imbalance = np.interp(row * quantiles.shape[1] + column, np.arange(quantiles.size), quantiles.ravel())
        return imbalance.clip(-MAX_IMBALANCE, MAX_IMBALANCE)
