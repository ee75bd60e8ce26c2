"""Which observables `compare` takes of a sample: a collider's, or a fixed target's at each energy."""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.events.features import MET_COLUMNS, select_features
from surrogate_core.events.metadata import RECONSTRUCTED
from surrogate_core.physics.event_kind import is_reconstructed
from surrogate_core.physics.hadron_collisions import Collisions, find_nearest_energy
from surrogate_core.physics.hadron_observables import compute_event_observables
from surrogate_core.physics.object_table import MAX_OBJECTS
from surrogate_core.physics.observables import Sample, collider_observables
from surrogate_core.physics.species import get_kind

log = logging.getLogger(__name__)
MAX_PARTICLES = 12
Samples = dict[float | None, Sample]
"""All the events under None and, for a fixed target, those of each beam energy."""


def is_fixed_target(events: Events) -> bool:
    incoming = events[:1].incoming()
    return incoming.counts[0] == 2 and bool((np.abs(incoming.four_momenta()[:, 1:]).max(1) < 1e-6).any())


def check_comparable(truth: Events, other: Events, name: str) -> None:
    """Refuse, from the first events of either, a sample whose scores would mean nothing."""
    if is_fixed_target(truth) != is_fixed_target(other):
        raise SurrogateError(
            f"Only one of the truth and {name} has a beam on a target at rest. Compare events of one kind."
        )
    if is_fixed_target(truth):
        if Collisions.from_events(truth).beam[:2] != Collisions.from_events(other).beam[:2]:
            raise SurrogateError(f"{name} has another projectile or target than the truth. Compare like with like.")
    elif not _has_bounded_multiplicity(other):
        raise SurrogateError(
            f"{name} has events with {other.outgoing().counts.max()} outgoing particles. The limit is {MAX_PARTICLES} "
            f"for a hard process, and a median of {MAX_OBJECTS} for reconstructed objects. Cluster hadrons into jets."
        )
    elif _find_kinds(truth).isdisjoint(_find_kinds(other)):
        raise SurrogateError(f"{name} has none of the truth's outgoing particles. Compare events of one process.")


def _has_bounded_multiplicity(events: Events) -> bool:
    counts = events.outgoing().counts
    return bool(counts.max() <= MAX_PARTICLES or (is_reconstructed(events) and np.median(counts) <= MAX_OBJECTS))


def adopt_features(truth: Events, sample: Events) -> Events:
    """Reconstructed `truth`, to be scored in the features and the missing momentum that `sample` has too."""
    requested = [*(sample.metadata.object_features or ()), *(sample.metadata.event_features or ())]
    requested += [*(truth.metadata.object_features or ()), *(truth.metadata.event_features or ())]
    shared = (truth.particles.keys() & sample.particles.keys()) | (truth.columns.keys() & sample.columns.keys())
    if missing := [name for name in dict.fromkeys([*requested, MET_COLUMNS[0]]) if name not in shared]:
        present = truth.columns.keys() | sample.columns.keys() | set(requested)
        if reported := [name.replace(MET_COLUMNS[0], "missing momentum") for name in missing if name in present]:
            log.warning("Not scored, since only some of the files were read with them: %s.", ", ".join(reported))
    selected, _ = select_features(truth, [name for name in requested if name in shared])
    columns = {k: v for k, v in selected.columns.items() if k in shared or k not in MET_COLUMNS}
    return replace(selected, columns=columns, metadata=replace(selected.metadata, event_level=RECONSTRUCTED))


def _find_kinds(events: Events) -> set[int]:
    return set(get_kind(events.outgoing().particles["pdg_id"]).tolist())


def measure_collider(events: Events, name: str = "") -> Samples:
    return {None: collider_observables(events)}


@dataclass(frozen=True)
class Energies:
    """The truth's beam energies. A continuous range is cut into bins about some of its quantiles."""

    grid: np.ndarray
    discrete: bool
    shares: np.ndarray
    """The truth's share at each energy, or 0 where it is not compared."""

    @classmethod
    def of(cls, truth: Events) -> Self:
        collisions = Collisions.from_events(truth)
        grid = collisions.energy_grid()
        instance = cls(grid, bool(np.isin(collisions.nominal_energy, grid).all()), np.ones(len(grid)))
        return replace(instance, shares=instance._compute_totals(truth))

    def shared_with(self, events: Events, name: str) -> Self:
        shares = np.where(self._compute_totals(events) > 0, self.shares, 0)
        if not shares.any():
            listed = ", ".join(f"{energy:g}" for energy in self.grid[self.shares > 0][:8])
            raise SurrogateError(f"{name} shares no beam energy with the other files ({listed} GeV). Sample at those.")
        return replace(self, shares=shares)

    def measure(self, events: Events, name: str = "") -> Samples:
        """Pooled events are weighted to the truth's mixture of energies, which is no property of a generator."""
        collisions = Collisions.from_events(events)
        index = self._index(collisions)
        kept = (index >= 0) & (self.shares[index] > 0)
        if name and not kept.all():
            log.warning("%s: %s events are left out, at energies that another file lacks.", name, f"{(~kept).sum():,}")
        sample, index = replace(compute_event_observables(collisions), weight=events.weight)[kept], index[kept]
        factor = self.shares[index] / np.bincount(index, sample.weight, len(self.grid))[index]
        pooled = replace(sample, weight=sample.weight * factor / factor.mean())
        return {None: pooled} | {float(self.grid[value]): sample[index == value] for value in np.unique(index)}

    def _index(self, collisions: Collisions) -> np.ndarray:
        """Each event's index in the grid, or -1."""
        energy = collisions.nominal_energy
        index = find_nearest_energy(self.grid, energy)
        inside = np.isclose(energy, self.grid[index], 1e-3, 0)
        if not self.discrete:
            inside |= (energy > self.grid[0]) & (energy < self.grid[-1])
        return np.where(inside, index, -1)

    def _compute_totals(self, events: Events) -> np.ndarray:
        index = self._index(Collisions.from_events(events))
        return np.bincount(index[index >= 0], events.weight[index >= 0], len(self.grid))
