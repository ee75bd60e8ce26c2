"""Events as binary trees: objects are the leaves, and each resonance joins two nodes into a system."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from surrogate_core.models.collider.symmetries import Symmetries
from surrogate_core.models.reconstructed.momenta import ETA, PHI, PT, PY, PZ, combine_momenta
from surrogate_core.physics.kinematics import wrap_angle
from surrogate_core.physics.species import group_rows


@dataclass(frozen=True, eq=False)
class Forest:
    """One entry a node, in any order. Joining appends nodes, so an object keeps its index."""

    event_count: int
    event: np.ndarray
    kind: np.ndarray
    momenta: np.ndarray
    """(8, nodes)"""
    children: np.ndarray
    """(2, nodes): node indices, or −1."""
    is_root: np.ndarray

    @classmethod
    def from_leaves(cls, event_count: int, event: np.ndarray, kind: np.ndarray, momenta: np.ndarray) -> Self:
        return cls(event_count, event, kind, momenta, np.full((2, len(kind)), -1), np.ones(len(kind), bool))

    @classmethod
    def merge(cls, parts: Sequence[Self], event_count: int) -> Self:
        """The nodes of all `parts`, whose event indices stay."""
        starts = np.cumsum([0, *(len(part.kind) for part in parts[:-1])])
        children = [np.where(part.children < 0, -1, part.children + n) for part, n in zip(parts, starts, strict=True)]
        event, kind, momenta, is_root = (
            np.concatenate([getattr(part, name) for part in parts], axis=-1)
            for name in ("event", "kind", "momenta", "is_root")
        )
        return cls(event_count, event, kind, momenta, np.hstack(children), is_root)

    def select_events(self, events: np.ndarray) -> Self:
        """The distinct `events`, numbered in that order. Nodes keep their order."""
        numbers = np.full(self.event_count, -1)
        numbers[events] = np.arange(len(events))
        is_kept = numbers[self.event] >= 0
        nodes, indices = np.flatnonzero(is_kept), np.r_[is_kept.cumsum() - 1, -1]
        momenta, children = self.momenta.take(nodes, axis=1), indices[self.children.take(nodes, axis=1)]
        return type(self)(
            len(events), numbers[self.event[nodes]], self.kind[nodes], momenta, children, self.is_root[nodes]
        )

    def join(self, first: np.ndarray, second: np.ndarray, kind: int) -> Self:
        """Append a system of `kind` for each pair of roots."""
        is_root = np.r_[self.is_root, np.ones(len(first), bool)]
        is_root[first] = is_root[second] = False
        momenta = combine_momenta(self.momenta[:, first], self.momenta[:, second])
        return replace(
            self,
            event=np.r_[self.event, self.event[first]],
            kind=np.r_[self.kind, np.full(len(first), kind)],
            momenta=np.hstack([self.momenta, momenta]),
            children=np.hstack([self.children, np.stack([first, second])]),
            is_root=is_root,
        )

    def reflect(self, symmetries: Symmetries, rng: np.random.Generator) -> Self:
        """Apply a random one of the reflections that are `symmetries` to each event."""
        y_sign, z_sign = np.ones((2, self.event_count), self.momenta.dtype)
        for signs in filter(None, [(-1, 1) if symmetries.mirror else None, symmetries.reversal]):
            is_reflected = rng.random(self.event_count) < 0.5
            y_sign *= np.where(is_reflected, signs[0], 1)
            z_sign *= np.where(is_reflected, signs[1], 1)
        momenta = self.momenta.copy()
        for rows, sign in (((PY, PHI), y_sign[self.event]), ((PZ, ETA), z_sign[self.event])):
            for row in rows:
                momenta[row] *= sign
        return replace(self, momenta=momenta)

    def rank_nodes(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes in `mask` by event and then by falling pT, and the rank of each in its event."""
        nodes = np.flatnonzero(mask)
        # One float64 key sorts several times faster than lexsort.
        nodes = nodes[np.argsort(self.event[nodes] + 1 / (2 + self.momenta[PT, nodes].astype(float)), kind="stable")]
        counts = np.bincount(self.event[nodes], minlength=self.event_count)
        return nodes, np.arange(len(nodes)) - np.repeat(counts.cumsum() - counts, counts)

    def count_roots(self, kind_count: int) -> np.ndarray:
        """(kinds, events)"""
        index = self.kind[self.is_root] * self.event_count + self.event[self.is_root]
        return np.bincount(index, minlength=kind_count * self.event_count).reshape(kind_count, -1)

    def list_combinations(self, mask: np.ndarray, size: int, max_rank: int | None = None) -> np.ndarray:
        """(size, combinations): every subset of one event's nodes in `mask`, among its `max_rank` hardest."""
        nodes, ranks = self.rank_nodes(mask)
        starts = np.flatnonzero(ranks == 0)
        counts = np.diff(starts, append=len(nodes)).clip(max=max_rank or len(nodes))
        parts = [np.zeros((size, 0), int)]
        for rows in group_rows(counts):
            if (count := counts[rows[0]]) >= size:
                offsets = np.array(list(combinations(range(count), size))).T
                parts.append(nodes[starts[rows, None] + offsets[:, None]].reshape(size, -1))
        return np.hstack(parts)

    def compute_delta_r(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        eta, phi = self.momenta[ETA], self.momenta[PHI]
        return np.hypot(eta[first] - eta[second], wrap_angle(phi[first] - phi[second]))

    def get_parent_kinds(self) -> np.ndarray:
        """−1 for a root."""
        kinds, systems = np.full(len(self.kind), -1), np.flatnonzero(self.children[0] >= 0)
        kinds[self.children[:, systems]] = self.kind[systems]
        return kinds

    def sum_by_event(self, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.bincount(self.event[mask], values[mask], self.event_count)
