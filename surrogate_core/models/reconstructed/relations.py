"""What relates an object to the others: mass peaks, and the leptons with the missing momentum.

These are functions of the objects alone. Unlike an assignment to resonances, they mean the same in true and in
generated events.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from surrogate_core.models.reconstructed.config import Structure
from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.momenta import (
    CARTESIAN,
    ENERGY,
    MASS,
    PT,
    PX,
    PY,
    compute_mass,
    compute_transverse_mass,
    mask_nonzero,
)
from surrogate_core.models.reconstructed.state import compute_log_pt

MAX_RANK, MIN_HALF_WIDTH = 8, 1e-3
LEPTON_FEATURES = 4


class PeakCandidates(NamedTuple):
    """All pairs or triplets of objects that could be the daughters of one kind of root."""

    parents: tuple[int, ...]
    """The kind of each daughter's parent."""
    nodes: np.ndarray
    """(daughters, candidates)"""
    offset: np.ndarray
    """From the peak, in half-widths."""
    affinity: np.ndarray
    """1 at the peak, and for a triplet also at the peak of its inner pair."""


def list_peak_candidates(structure: Structure, forest: Forest) -> Iterator[PeakCandidates]:
    cartesian, is_object = forest.momenta[CARTESIAN].astype(np.float32), forest.kind < len(structure.types)

    def compute_offsets(kind: int, nodes: np.ndarray) -> np.ndarray:
        quantiles = structure.kinds[kind].mass
        masses = compute_mass(sum(cartesian.take(row, axis=1) for row in nodes))
        return (masses - quantiles.median) / max(quantiles.interquartile_range / 2, MIN_HALF_WIDTH * quantiles.median)

    for kind in structure.order:
        if structure.object_counts[kind] not in (2, 3):
            continue
        inner, last = sorted(structure.kinds[kind].children, key=lambda child: -structure.object_counts[child])
        daughters = (*(structure.kinds[inner].children or (inner,)), last)
        nodes = forest.list_combinations(is_object & np.isin(forest.kind, daughters), len(daughters), MAX_RANK)
        if len(daughters) == 3:
            nodes = np.hstack([np.roll(nodes, shift, axis=0) for shift in range(3)])
            nodes = nodes[:, forest.kind[nodes[2]] == last]
        first, second = forest.kind[nodes[:2]]
        is_pair = (np.minimum(first, second) == min(daughters[:2])) & (np.maximum(first, second) == max(daughters[:2]))
        offset = compute_offsets(kind, nodes := nodes[:, is_pair])
        affinity = 1 / (1 + offset**2)
        if len(daughters) == 2:
            yield PeakCandidates((kind, kind), nodes, offset, affinity)
        else:
            affinity /= 1 + compute_offsets(inner, nodes[:2]) ** 2
            yield PeakCandidates((inner, inner, kind), nodes, offset, affinity)


def compute_parent_affinities(structure: Structure, forest: Forest, peaks: list[PeakCandidates]) -> np.ndarray:
    """(kinds, nodes): how well each object fits as a child of each kind."""
    totals = np.zeros((len(structure.kinds), len(forest.kind)), np.float32)
    for peak in peaks:
        for parent, nodes in zip(peak.parents, peak.nodes, strict=True):
            totals[parent] += np.bincount(nodes, peak.affinity, len(forest.kind))
    return np.sqrt(totals)


def compute_missing_momentum(structure: Structure, forest: Forest) -> np.ndarray | None:
    """(2, events), if the model has one."""
    if not structure.has_missing_momentum:
        return None
    factor = np.where(forest.kind == len(structure.types), mask_nonzero(forest.momenta[PT]), -structure.recoil_factor)
    return np.stack([forest.sum_by_event(factor * forest.momenta[row], forest.is_root) for row in (PX, PY)])


def describe_lepton_relations(structure: Structure, forest: Forest) -> np.ndarray:
    """(`LEPTON_FEATURES`, nodes) of each object together with the event's other objects that are not jets.

    They are the mass, and with the missing momentum the transverse mass, each on a logarithmic and a bounded scale.
    """
    is_lepton = np.array([not item.is_jet for item in structure.types] + [False]).take(forest.kind, mode="clip")
    # The rounding of a float32 energy exceeds a single lepton's mass, and would mark an event as generated.
    cartesian = forest.momenta[CARTESIAN].astype(float)
    cartesian[ENERGY] = np.sqrt(np.square(cartesian[PX:]).sum(0) + np.square(forest.momenta[MASS], dtype=float))
    leptons = np.stack([forest.sum_by_event(values, is_lepton) for values in cartesian])
    total = leptons.take(forest.event, axis=1) + cartesian * ~is_lepton
    missing = compute_missing_momentum(structure, forest)
    x, y = (np.zeros((2, forest.event_count)) if missing is None else missing).take(forest.event, axis=1)
    masses = compute_mass(total), compute_transverse_mass(total, x, y)
    return np.array([*map(compute_log_pt, masses), *(np.tanh((mass / 150) ** 2) for mass in masses)], np.float32)
