"""The seeded division of events into those that train, those that select and those that score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surrogate_core.events.table import Events
from surrogate_core.seeds import derive_seed

MIN_DISTINCT_EVENTS = 100
"""With fewer distinct events, keeping copies together could leave a side empty."""


class Split(NamedTuple):
    training: Events
    validation: Events
    test: Events


def split_events(events: Events, seed: int, validation: float = 0.1, test: float = 0.2) -> Split:
    """Shuffle `events` and hold out the given shares. Copies of an event stay together, or it would test itself."""
    order = np.random.default_rng(derive_seed(seed, "split")).permutation(len(events))
    px, py, pz = (np.abs(events.particles[name], dtype=np.float64) for name in ("px", "py", "pz"))
    prints = np.bincount(events.event_index, px + np.pi * py + np.e * pz, len(events))
    prints = np.where(prints > 0, prints, -1.0 - np.arange(len(events)))  # events without momentum are not copies
    tested, selecting, training = split_rows(order, prints, [test, test + validation])
    return Split(*map(events.subsample, (training, selecting, tested)))


def split_rows(order: np.ndarray, prints: np.ndarray, cuts: Sequence[float]) -> list[np.ndarray]:
    """`order` cut at these shares of the distinct events, with rows of equal `prints` on one side."""
    indices = index_distinct_events(prints[order])
    if indices.max(initial=-1) + 1 < MIN_DISTINCT_EVENTS:
        indices = np.arange(len(order))
    distinct = indices.max(initial=-1) + 1
    side = np.searchsorted([round(cut * distinct) for cut in cuts], indices, side="right")
    return [order[side == number] for number in range(len(cuts) + 1)]


def index_distinct_events(prints: np.ndarray) -> np.ndarray:
    """Each event's place among the distinct ones, in the order in which they first come."""
    _, first, which = np.unique(prints, return_index=True, return_inverse=True)
    return first.argsort().argsort()[which]
