"""The classifier that corrects whole events by rejection, and the observables that it sees."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch

from surrogate_core.models.reconstructed.config import Structure
from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.momenta import ETA, MASS, PHI, PT, PX, PY
from surrogate_core.models.reconstructed.relations import (
    compute_missing_momentum,
    compute_parent_affinities,
    describe_lepton_relations,
    list_peak_candidates,
)
from surrogate_core.models.reconstructed.state import compute_log_pt
from surrogate_core.refine.classifier import Classifier

TILE_EVENTS = 4016
MAX_ROUNDING_STD = 3e-3
"""For a lepton at rest. The rounding error grows with the pT, whose logarithm is the classifier's first input."""


class Refiner(NamedTuple):
    classifier: Classifier
    log_caps: list[float]
    """For each number of objects from 0. The last also applies to all larger ones, which have no slot of their own."""
    uses_relations: bool
    """Whether its inputs include mass peaks and transverse masses. They need a missing momentum."""

    def accept(self, structure: Structure, forest: Forest, rng: np.random.Generator) -> np.ndarray:
        tiles = _iterate_feature_tiles(structure, forest, len(self.log_caps) - 1, self.uses_relations)
        device = self.classifier.standardiser.mean.device
        log_weight = torch.cat([self.classifier(tile.to(device)) for tile in tiles]).cpu().numpy()
        log_cap = np.take(self.log_caps, count_objects(structure, forest), mode="clip")
        return log_cap - log_weight < rng.standard_exponential(forest.event_count)


def has_learned_rounding(structure: Structure, refiner: Refiner) -> bool:
    """Whether a classifier of model format 3 or 4 standardised the float32 rounding error of a single lepton's mass.

    Such a classifier rejects energetic leptons. The index is that of the first slot's mass with the leptons.
    """
    slot_count, system_count = len(refiner.log_caps) - 1, sum(kind.role == "system" for kind in structure.kinds)
    index = 7 + 2 * slot_count * (slot_count - 1) + (8 + system_count) * slot_count
    standardiser = refiner.classifier.standardiser
    return bool(standardiser.std[index] < MAX_ROUNDING_STD * standardiser.mean[0].exp())


def count_objects(structure: Structure, forest: Forest) -> np.ndarray:
    return np.bincount(forest.event[forest.kind < len(structure.types)], minlength=forest.event_count)


def _find_slots(structure: Structure, forest: Forest, slot_count: int) -> np.ndarray:
    """(slots, events): the nodes of the first objects, or −1. Jets come last, and each part is by falling pT."""
    nodes, counts = np.flatnonzero(forest.kind < len(structure.types)), count_objects(structure, forest)
    is_jet = np.array([item.is_jet for item in structure.types])
    key = 2.0 * forest.event[nodes] + is_jet[forest.kind[nodes]] + 1 / (2 + forest.momenta[PT, nodes].astype(float))
    positions = counts.cumsum() - counts + np.arange(slot_count)[:, None]
    return np.r_[nodes[key.argsort()], -1][np.where(np.arange(slot_count)[:, None] < counts, positions, -1)]


def compute_event_features(structure: Structure, forest: Forest, slot_count: int) -> torch.Tensor:
    """(events, features) of the first `slot_count` objects."""
    return torch.cat(list(_iterate_feature_tiles(structure, forest, slot_count, structure.has_missing_momentum)))


def _iterate_feature_tiles(
    structure: Structure, forest: Forest, slot_count: int, uses_relations: bool
) -> Iterator[torch.Tensor]:
    """A few thousand events at a time, which stay in the processor's cache."""
    slots = _find_slots(structure, forest, slot_count)
    is_object, counts = forest.kind < len(structure.types), count_objects(structure, forest)
    # An absent object points at an appended column of zeros.
    momenta = np.hstack([forest.momenta, np.zeros((8, 1), np.float32)], dtype=np.float32)
    labels = np.array([(1 + item.group, np.sign(item.pdg_id)) for item in structure.types] + [(0, 0)], np.float32).T
    kinds = np.r_[forest.kind, len(structure.types)]
    totals = np.array([forest.sum_by_event(forest.momenta[row], is_object) for row in (PX, PY, PT)], np.float32)
    is_missing = forest.kind == (len(structure.types) if structure.has_missing_momentum else -1)
    totals = np.vstack([totals, forest.sum_by_event(forest.momenta[PT], is_missing), counts], dtype=np.float32)

    relations = _describe_relations(structure, forest, slots, totals[:2]) if uses_relations else []
    for start in range(0, forest.event_count, TILE_EVENTS):
        rows = slice(start, start + TILE_EVENTS)
        own = slots[:, rows]
        blocks = _describe_slots(momenta.take(own, axis=1), labels.take(kinds[own], axis=1), totals[:, rows])
        yield torch.from_numpy(np.vstack([*blocks, *(block[..., rows] for block in relations)], dtype=np.float32)).T


def _describe_relations(structure: Structure, forest: Forest, slots: np.ndarray, net: np.ndarray) -> list[np.ndarray]:
    """How the objects fit the mass peaks, and decays to the leptons and the missing momentum."""
    peaks, missing = list(list_peak_candidates(structure, forest)), compute_missing_momentum(structure, forest)
    assert missing is not None
    own = [*compute_parent_affinities(structure, forest, peaks)[[kind.role == "system" for kind in structure.kinds]]]
    own += [np.cos(forest.momenta[PHI] - np.arctan2(missing[1], missing[0])[forest.event])]
    own += [*describe_lepton_relations(structure, forest)]
    blocks = [np.r_[values, 0][slots] for values in own] + [compute_log_pt(np.hypot(*(missing + net)))]
    for peak in peaks:
        shapes = peak.affinity, peak.affinity**4, peak.affinity * np.tanh(peak.offset)
        blocks += [np.bincount(forest.event[peak.nodes[0]], shape, forest.event_count) for shape in shapes]
    return blocks


def _describe_slots(momenta: np.ndarray, labels: np.ndarray, totals: np.ndarray) -> list[np.ndarray]:
    """`momenta` is (8, slots, events) and `labels` (2, slots, events). The features of an absent object are 0."""
    net_x, net_y, scalar_sum, missing_pt, counts = totals
    net_pt, pt = np.sqrt(net_x * net_x + net_y * net_y) + 1e-3, momenta[PT] + 1e-3
    x, y = momenta[PX] / pt, momenta[PY] / pt
    blocks = [compute_log_pt(momenta[PT]), momenta[ETA], np.abs(momenta[ETA]), np.tanh(3 * momenta[MASS] / pt)]
    blocks += [(x * net_x + y * net_y) / net_pt, *labels]

    first, second = np.array(list(combinations(range(momenta.shape[1]), 2)), int).reshape(-1, 2).T
    is_present = (labels[0, second] > 0).astype(np.float32)
    energy, px, py, pz = momenta[:PT].take(first, axis=1) + momenta[:PT].take(second, axis=1)
    mass = np.sqrt(np.abs(energy * energy - px * px - py * py - pz * pz))
    delta_phi = np.pi - np.abs(np.pi - np.abs(momenta[PHI, first] - momenta[PHI, second]))
    delta_r = np.sqrt(np.square(momenta[ETA, first] - momenta[ETA, second]) + delta_phi * delta_phi)
    closeness = is_present * np.exp(-delta_r * delta_r)
    blocks += [closeness, *(is_present * values for values in (delta_r, delta_phi, compute_log_pt(mass)))]

    scalars = [compute_log_pt(values) for values in (net_pt, scalar_sum, missing_pt)]
    scalars += [np.tanh(net_pt / 100), np.tanh(4 * net_pt / (scalar_sum + 1)), np.sqrt(counts), closeness.sum(0)]
    return [*blocks, *scalars]
