"""Finding a labelled particle, such as j₂ or e⁻, in all events at once, whatever their final states."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np

from surrogate_core.events import Events
from surrogate_core.physics import kinematics
from surrogate_core.physics.species import JET, format_label, get_symbol, group_by_multiplicity

ANY_KIND = 2**31  # no 32-bit PDG id
"""The kind of x₁, x₂, …: the outgoing particles of every kind, ranked together in pT."""
OTHER_JET = 2**30
"""The kind of J₁, J₂, …: the jets of a second collection, such as large-radius jets."""
MIN_RELATIVE_PT = 1e-9
"""Of a particle's energy. A smaller pT is rounding, which like the sign of a zero must not set η and φ."""


def get_kind_symbol(kind: int) -> str:
    return {ANY_KIND: "x", OTHER_JET: "J"}.get(kind) or get_symbol(kind)


class Slot(NamedTuple):
    kind: int
    rank: int
    """From 1 in falling pT within the kind; 0 for the only particle of its kind, unless that is a jet."""

    @property
    def label(self) -> str:
        return format_label(get_kind_symbol(self.kind), self.rank)


class ParticleTable:
    """The outgoing particles of `events` in flat arrays, event by event. Its cost is linear in their number."""

    def __init__(self, events: Events) -> None:
        self.event_index = events.event_index[events.particles["status"] == 1]
        self.counts = np.bincount(self.event_index, minlength=len(events))
        self._starts = np.cumsum(self.counts) - self.counts
        self.state_index, self.state_count = np.zeros(len(events), np.intp), 0
        self.slot_counts: Counter[Slot] = Counter()
        """The number of events that have each slot."""
        positions = np.zeros(len(self.event_index), np.intp)
        self.kinds, self._ranks = np.zeros((2, len(positions)), np.int32)
        for group in group_by_multiplicity(events):
            kinds, ranks = group.state_kinds, _rank_within_kind(group.state_kinds)
            flat = self._starts[group.rows, None] + np.arange(kinds.shape[1])
            positions[flat] = group.positions
            self.kinds[flat], self._ranks[flat] = kinds[group.state_index], ranks[group.state_index]
            self.state_index[group.rows] = self.state_count + group.state_index
            self.state_count += len(kinds)
            slots, inverse = np.unique(np.c_[kinds.ravel(), ranks.ravel()], axis=0, return_inverse=True)
            totals = np.bincount(inverse, np.repeat(np.bincount(group.state_index), kinds.shape[1])).astype(int)
            self.slot_counts.update(dict(zip(map(Slot._make, slots.tolist()), totals.tolist(), strict=True)))
        self.positions = positions
        """Each particle's row in the particle columns of the events."""
        self._components = events.four_momenta().T.take(positions, axis=1)
        is_along_beam = np.abs(self._components[1:3]).sum(0) <= MIN_RELATIVE_PT * self._components[0]
        self._components[1:3, is_along_beam] = 0
        momenta = self._components.T
        with np.errstate(divide="ignore", invalid="ignore"):
            self.pt, self.eta = kinematics.transverse_momentum(momenta), kinematics.pseudorapidity(momenta)
        self.phi = kinematics.azimuth(momenta)

    def find_slot(self, slot: Slot) -> np.ndarray:
        """For each event the index of that particle in the flat arrays, or -1."""
        indices = np.full(len(self.counts), -1)
        if slot.kind == ANY_KIND:
            ranked = self._pt_order[self._starts[self.counts >= slot.rank] + slot.rank - 1]
        else:
            ranked = np.flatnonzero((self.kinds == slot.kind) & (self._ranks == slot.rank))
        indices[self.event_index[ranked]] = ranked
        return indices

    def sum_momenta(self, *indices: np.ndarray) -> np.ndarray:
        return sum(self._components.take(index, axis=1) for index in indices).T  # type: ignore[union-attr]

    def sum_by_event(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.event_index, values, len(self.counts))

    @cached_property
    def total_momentum(self) -> np.ndarray:
        return np.array([self.sum_by_event(component) for component in self._components]).T

    @cached_property
    def _pt_order(self) -> np.ndarray:
        return np.lexsort((-self.pt, self.event_index))


def _rank_within_kind(kinds: np.ndarray) -> np.ndarray:
    """`Slot.rank` of (final states, particles) `kinds`, in which equal kinds are adjacent."""
    is_first, columns = np.ones(kinds.shape, bool), np.arange(kinds.shape[1])
    is_first[:, 1:] = kinds[:, 1:] != kinds[:, :-1]
    is_alone = is_first & np.roll(is_first, -1, axis=1) & (kinds != JET)
    return np.where(is_alone, 0, columns + 1 - np.maximum.accumulate(columns * is_first, axis=1))
