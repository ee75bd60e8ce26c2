"""A model restricted to a selection: its fraction of the cross-section, and its events."""

import math
import re
from collections.abc import Callable, Iterable
from itertools import count as count_from
from typing import Protocol

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.metrics.yields import Fraction, compute_fraction
from surrogate_core.models.chunks import CHUNK_EVENTS
from surrogate_core.physics.observables import collider_observables
from surrogate_core.physics.selection import MAX_LENGTH, Selection
from surrogate_core.seeds import derive_seed

MIN_SELECTED_EVENTS, MAX_BATCHES = 400, 10


class Region(Protocol):
    fraction: Fraction

    def draw(self, count: int, seed: int) -> Events:
        """Exactly `count` events of the region. The caller sets their cross-section. torch is seeded with `seed`."""


class FilteredRegion:
    """Cuts the inclusive events that `draw_inclusive(count, seed)` returns, which suits any model.

    They may come from a part of the model that contains the region, and has the fraction `share` of its cross-section.
    """

    def __init__(
        self,
        selection: Selection,
        draw_inclusive: Callable[[int, int], Events],
        seed: int,
        batch_size: int,
        share: float = 1.0,
    ) -> None:
        self._selection, self._draw_inclusive = selection, draw_inclusive
        weights, masks = [], []
        for index in range(MAX_BATCHES):
            events = draw_inclusive(batch_size, derive_seed(seed, index))
            weights.append(events.weight)
            masks.append(self._contains(events))
            if not 0 < sum(map(np.count_nonzero, masks)) < MIN_SELECTED_EVENTS:
                break
        inside = np.concatenate(masks)
        value, error = compute_fraction(np.concatenate(weights), inside)
        self.fraction, self._efficiency = Fraction(share * value, share * error), inside.mean()
        if not self.fraction.value > 0:
            raise SurrogateError(describe_empty_region(selection, share / len(inside)))

    def draw(self, count: int, seed: int) -> Events:
        parts, remaining, indices = [], count, count_from()
        while remaining > 0:
            size = min(math.ceil(1.05 * remaining / self._efficiency) + 32, CHUNK_EVENTS)
            events = self._draw_inclusive(size, derive_seed(seed, "batch", next(indices)))
            parts.append(events.subsample(np.flatnonzero(self._contains(events))[:remaining]))
            remaining -= len(parts[-1])
        return Events.concatenate([part for part in parts if len(part)])

    def _contains(self, events: Events) -> np.ndarray:
        return self._selection.contains(collider_observables(events, self._selection.observables))


def parse_selection(where: str | Iterable[str], events: Events) -> Selection:
    """The conditions, which may name any observable that one of `events` has. Their order does not matter."""
    texts = [where] if isinstance(where, str) else list(where) if isinstance(where, Iterable) else [where]
    if not all(isinstance(text, str) for text in texts):
        raise SurrogateError("`where` takes conditions as text, such as 'pt_j1>50', or a list of them.")
    words = set(re.findall(r"[^\s<>=!,;&≤≥≠]+", " ".join(texts)[:MAX_LENGTH]))
    names = collider_observables(events).axes.keys() | collider_observables(events, words).axes.keys()
    return Selection(tuple(sorted(set(Selection.parse(texts, sorted(names)).conditions))))


def describe_empty_region(selection: Selection, max_fraction: float) -> str:
    return (
        f"The region {selection} is empty, or holds less than about {max_fraction:.0e} of the model's cross-section. "
        "Loosen the conditions, and check them against the model's cuts."
    )
