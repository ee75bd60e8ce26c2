"""The part of each event that exists so far, and the features by which the network sees it."""

from typing import NamedTuple

import numpy as np

from surrogate_core.models.reconstructed.config import Structure
from surrogate_core.models.reconstructed.momenta import (
    CARTESIAN,
    ETA,
    MASS,
    PT,
    PX,
    PY,
    compute_azimuth,
    compute_delta_r,
)

RECENT_ROOTS, SLOT_SIZE, STEP_FEATURES = 3, 5, 4
ABSENT_ETA = 1e3
REFERENCE_PT = 10.0
"""In GeV."""


def count_features(structure: Structure) -> int:
    root_kinds = len(structure.order)
    return len(structure.kinds) + 2 * root_kinds + SLOT_SIZE * (root_kinds + RECENT_ROOTS) + STEP_FEATURES + 13


def compute_log_pt(pt: np.ndarray) -> np.ndarray:
    """A logarithm that is 0 for an absent momentum."""
    return np.log(1 + np.maximum(pt, 0) * (1 / REFERENCE_PT))  # without AVX-512, NumPy vectorises log but not log1p


def _take_events(values: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Along the last axis. The mode "clip" saves a third of the time, by not checking the indices."""
    return values.take(events, axis=-1, mode="clip")


class Neighbours(NamedTuple):
    """The objects so far of some events, as (objects, events) arrays. An absent one is far away and has no pT."""

    pt: np.ndarray
    eta: np.ndarray
    phi: np.ndarray
    mass: np.ndarray
    group: np.ndarray

    def compute_delta_r(self, momenta: np.ndarray) -> np.ndarray:
        return compute_delta_r(self.eta, self.phi, momenta)


class EventState:
    """Events are on the last axis. `counts` is (kinds, events), the number of roots that each will have."""

    def __init__(self, structure: Structure, counts: np.ndarray) -> None:
        self.structure, self.counts = structure, counts
        event_count, root_kinds = counts.shape[1], len(structure.order)
        self._remaining = counts[structure.order].astype(np.float32)
        self._placed = np.zeros_like(self._remaining)
        self._totals = np.zeros((5, event_count), np.float32)  # E, px, py, pz and the scalar sum of pT
        self._slots = np.zeros((SLOT_SIZE, root_kinds + RECENT_ROOTS, event_count), np.float32)
        self.previous_pt = np.zeros(event_count, np.float32)
        self._lepton_sum = np.zeros((2, event_count), np.float32)
        self._object_count = np.zeros(event_count, int)
        capacity = int((structure.object_counts @ counts).max(initial=0))
        self._objects = np.zeros((4, capacity, event_count), np.float32)
        self._objects[1] = ABSENT_ETA
        self._groups = np.zeros((capacity, event_count), np.int32)

    def add_root(self, kind: int, events: np.ndarray, momenta: np.ndarray) -> None:
        index, recent = self.structure.order.index(kind), len(self.structure.order)
        self._remaining[index, events] -= 1
        self._placed[index, events] += 1
        self._totals[:, events] += momenta[: PT + 1]
        self.previous_pt[events] = momenta[PT]
        direction = momenta[PX] / momenta[PT], momenta[PY] / momenta[PT]
        slot = np.stack([*direction, compute_log_pt(momenta[PT]), momenta[ETA], compute_log_pt(momenta[MASS])])
        if len(events) and self._placed[index, events[0]] == 1:  # all of `events` have the same rank
            self._slots[:, index, events] = slot
        else:
            self._slots[:, recent + 1 :, events] = _take_events(self._slots[:, recent:-1], events)
            self._slots[:, recent, events] = slot

    def add_object(self, kind: int, events: np.ndarray, momenta: np.ndarray) -> None:
        position = self._object_count[events]
        self._objects[:, position, events] = momenta[PT:]
        self._groups[position, events] = self.structure.types[kind].group
        self._object_count[events] += 1
        if self.structure.transverse_mass is not None and not self.structure.types[kind].is_jet:
            self._lepton_sum[:, events] += momenta[PX : PY + 1]

    def get_neighbours(self, events: np.ndarray) -> Neighbours:
        count = self._object_count[events].max(initial=0)
        return Neighbours(*(_take_events(values[:count], events) for values in (*self._objects, self._groups)))

    def get_recoil(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pT and the azimuth that would balance the roots so far. The azimuth is 0 before the first."""
        px, py = 0.0 - _take_events(self._totals[PX : PY + 1], events)
        return np.sqrt(px * px + py * py), compute_azimuth(px, py)

    def get_lepton_sum(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pT and the azimuth of the sum of all objects so far but jets."""
        px, py = _take_events(self._lepton_sum, events)
        return np.sqrt(px * px + py * py), compute_azimuth(px, py)

    def compute_features(
        self, kind: int, is_decay: bool, events: np.ndarray, azimuth: np.ndarray, step_features: list[np.ndarray]
    ) -> np.ndarray:
        """(features, events), with every direction relative to `azimuth`."""
        kind_count, cos, sin = len(self.structure.kinds), np.cos(azimuth), np.sin(azimuth)
        remaining, totals = _take_events(self._remaining, events), _take_events(self._totals, events)
        (energy, px, py, pz), scalar_sum = totals[CARTESIAN], totals[PT]
        net_pt, pending = np.sqrt(px * px + py * py), remaining.sum(0) - (not is_decay)
        if self.structure.kinds[self.structure.order[-1]].role == "missing":
            pending -= 1
        mass = np.sqrt(np.maximum(energy * energy - pz * pz - net_pt * net_pt, 0))
        forward, backward = compute_log_pt(energy + pz), compute_log_pt(energy - pz)
        scale = 1 / (net_pt + REFERENCE_PT)
        scalars = [compute_log_pt(net_pt), compute_log_pt(scalar_sum), compute_log_pt(mass), forward, backward]
        scalars += [(px * cos + py * sin) * scale, (py * cos - px * sin) * scale, np.sqrt(np.maximum(pending, 0))]
        scalars += [pending == 0, pending == 1, *step_features]

        features = np.zeros((count_features(self.structure), len(events)), np.float32)
        features[kind], features[kind_count] = 1, is_decay
        if not self.structure.symmetries.rotation:
            features[kind_count + 1], features[kind_count + 2] = cos, sin
        x, y, *invariants = _take_events(self._slots, events)
        blocks = [np.sqrt(remaining), np.sqrt(_take_events(self._placed, events)), *invariants]
        blocks += [x * cos + y * sin, y * cos - x * sin, *(values[None] for values in scalars)]
        np.concatenate(blocks, out=features[kind_count + 3 :], casting="unsafe")
        return features
