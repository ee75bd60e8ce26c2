"""Finds files that share events, as jobs with one seed do.

An event's fingerprint is a hash of rounded sums over its outgoing particles. The sums do not change under a rotation
about the beam, a reflection or a reordering. A 2 → 1 event has one degree of freedom, so large independent files have
equal fingerprints by chance. The rate of such coincidences is measured within each file.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surrogate_core.events.table import Events

_PRECISION_BITS = (7, 13, 20, 30)
"""The first measures near misses. The others suit few printed digits, float32 and float64."""
_FALSE_ALARM_PROBABILITY = 1e-6
_FINGERPRINT = np.dtype([("hashes", np.uint64, len(_PRECISION_BITS)), ("is_many_body", bool)])


class Overlap(NamedTuple):
    first_file: int
    second_file: int
    event_count: int


def scramble(values: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each integer."""
    mixed = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(32))


def compute_fingerprints(events: Events) -> np.ndarray:
    outgoing = events.outgoing()
    event_index = outgoing.event_index
    px, py, pz = (outgoing.particles[name].astype(np.float64) for name in ("px", "py", "pz"))
    pt = np.hypot(px, py)
    sums = np.array([np.bincount(event_index, x, len(events)) for x in (pt, np.abs(pz), pt**2, pz**2)], float)
    sums[2:] **= 0.5
    fingerprints = np.zeros(len(events), _FINGERPRINT)
    fingerprints["is_many_body"] = np.bincount(event_index, pt > 0.01 * sums[0][event_index], len(events)) >= 3
    # The offset absorbs rounding noise in a sum that should be 0.
    for cells in np.floor(np.log2(sums + 1e-4 * sums.sum(0) + 1e-30) * 2.0 ** _PRECISION_BITS[-1]).astype(np.int64):
        for level, bits in enumerate(_PRECISION_BITS):
            hashes = fingerprints["hashes"][:, level]
            hashes[:] = scramble(hashes + (cells >> (_PRECISION_BITS[-1] - bits)).astype(np.uint64))
    return fingerprints


def find_overlap(fingerprints: Sequence[np.ndarray]) -> Overlap | None:
    """Two files that share more events than chance explains, given the fingerprints of each file."""
    sizes = np.array([len(part) for part in fingerprints], float)
    file_index = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes.astype(int))
    is_many_body = np.concatenate([part["is_many_body"] for part in fingerprints])
    near_miss_counts, overlaps = np.zeros(len(sizes), int), []
    for level, bits in enumerate(_PRECISION_BITS):
        hashes = np.concatenate([part["hashes"][:, level] for part in fingerprints])
        cells = _Cells(hashes, file_index, len(sizes))
        if level == 0:
            near_miss_counts = cells.shared_counts
            continue
        suspects = _test_against_chance(cells, sizes, near_miss_counts)
        if not suspects.any() and bits >= 20:  # with three particles, no coincidence at this precision is by chance
            cells = _Cells(hashes[is_many_body], file_index[is_many_body], len(sizes))
            suspects = cells.shared_counts > 0
        if suspects.any():
            overlaps.append(cells.find_partner(int(suspects.argmax())))
    return max(overlaps, key=lambda overlap: overlap.event_count, default=None)


class _Cells:
    """The events grouped by hash. An entry is the events of one file in one cell."""

    def __init__(self, hashes: np.ndarray, file_index: np.ndarray, file_count: int) -> None:
        order = np.argsort(hashes, kind="stable")
        hashes, file_index = hashes[order], file_index[order]
        starts_cell = np.r_[True, hashes[1:] != hashes[:-1]][: len(hashes)]
        starts = np.flatnonzero(starts_cell | (np.diff(file_index, prepend=-1) != 0))
        self.cell, self.file = np.cumsum(starts_cell[starts]) - 1, file_index[starts]
        self.is_shared = np.bincount(self.cell)[self.cell] > 1
        self.shared_counts = np.bincount(self.file[self.is_shared], minlength=file_count)
        # A crowded cell is a fixed configuration, such as a particle at rest, and its pairs would swamp the others.
        entry_sizes = np.diff(starts, append=len(hashes))
        is_sparse = np.bincount(self.cell, entry_sizes)[self.cell] <= 2 * file_count
        self.sparse_shared_counts = np.bincount(self.file[self.is_shared & is_sparse], minlength=file_count)
        self.internal_pair_count = int((entry_sizes * (entry_sizes - 1) // 2)[is_sparse].sum())

    def find_partner(self, file: int) -> Overlap:
        counts = np.bincount(self.file[np.isin(self.cell, self.cell[self.file == file]) & (self.file != file)])
        partner = int(counts.argmax())
        return Overlap(min(file, partner), max(file, partner), int(counts[partner]))


def _test_against_chance(cells: _Cells, sizes: np.ndarray, near_miss_counts: np.ndarray) -> np.ndarray:
    """Which files share significantly more cells with other files than independent files would."""
    shared, internal = cells.sparse_shared_counts, cells.internal_pair_count
    if not shared.any():
        return shared > 0
    from scipy.special import bdtrc, pdtrc

    # Among independent events, every pair is equally likely to coincide, within a file or across files.
    external_pairs, internal_pairs = sizes * (sizes.sum() - sizes), (sizes * (sizes - 1) / 2).sum()
    probability = bdtrc(shared - 1, shared + internal, external_pairs / (external_pairs + internal_pairs))
    if not internal:  # the rate is too low to measure, and at most that of the near misses in one dimension
        rate = (np.maximum(near_miss_counts - shared, 0) + 1) * 2.0 ** (_PRECISION_BITS[0] - _PRECISION_BITS[1])
        probability = np.minimum(probability, pdtrc(np.maximum(shared - 1, 0), rate))
    return (shared > 0) & (probability < _FALSE_ALARM_PROBABILITY / len(sizes))
