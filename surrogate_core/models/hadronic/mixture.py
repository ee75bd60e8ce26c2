"""Elastic and inelastic collisions in the ratio of their cross-sections."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata
from surrogate_core.events.metadata import GENERATOR
from surrogate_core.models.hadronic.generator import CollisionGenerator, check_energies
from surrogate_core.models.nuclear.generator import NuclearGenerator
from surrogate_core.physics.hadron_cross_sections import CrossSectionTable
from surrogate_core.physics.hadron_directions import rotate_to_beam
from surrogate_core.seeds import derive_seed, resolve_seed

type WholeGenerator = CollisionGenerator | NuclearGenerator


@dataclass(frozen=True)
class MixedGenerator:
    inelastic: WholeGenerator
    elastic: CollisionGenerator
    table: CrossSectionTable

    @property
    def energy_range(self) -> tuple[float, float]:
        """Where both generators and the table are defined. The first value exceeds the second if that is nowhere."""
        table_range = self.table.energies_gev[0], self.table.energies_gev[-1]
        lows, highs = zip(self.inelastic.energy_range, self.elastic.energy_range, table_range, strict=True)
        return max(lows), min(highs)

    def sample(self, energy: ArrayLike, direction: ArrayLike | None = None, seed: int | None = None) -> Events:
        """As `CollisionGenerator.sample`. Each event is elastic with the probability σ(elastic) / σ(total)."""
        energies, seed = np.array(energy, np.float64).reshape(-1), resolve_seed(seed)
        check_energies(torch.from_numpy(energies), *self.energy_range)
        cross_sections, rng = self.table.interpolate(energies), np.random.default_rng(derive_seed(seed, "process"))
        is_elastic = rng.random(len(energies)) * cross_sections.total < cross_sections.elastic
        processes = ("inelastic", self.inelastic, ~is_elastic), ("elastic", self.elastic, is_elastic)
        parts = [
            generator.sample(energies[mask], seed=derive_seed(seed, name))
            for name, generator, mask in processes
            if mask.any()
        ]
        if not parts:
            raise SurrogateError("`energy` is empty. Give one kinetic energy in GeV for each event.")
        events = Events.concatenate(parts)[is_elastic.argsort(kind="stable").argsort()]
        metadata = Metadata(GENERATOR, provenance=f"Sampled with seed {seed} from a hadronic model.")
        return rotate_to_beam(Events(events.offsets, events.particles, metadata=metadata), direction)
