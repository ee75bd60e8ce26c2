"""A request for events, as chunks that can be drawn in any order and process. Nothing here imports torch."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import NamedTuple

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.seeds import derive_seed

CHUNK_EVENTS = 200_000
MAX_EVENTS = 10**10

type Points = dict[str, np.ndarray]
"""A toy's columns: `x`, `y` and, if weighted, `weight`."""


class Chunk(NamedTuple):
    events: int
    seed: int
    energy: float | None
    request_seed: int
    """The seed that the user gave or was told, which the events' provenance records."""
    start: int = 0
    """The index of its first event at its energy."""


def plan_chunks(event_count: float, seed: int, training_seed: int, energies: Iterable[float] = ()) -> list[Chunk]:
    """`event_count` events at each energy, in chunks from independent random streams."""
    energies = list(energies)
    if not all(isinstance(energy, Real) and 0 < float(energy) < math.inf for energy in energies):
        raise SurrogateError("Each energy (--energy) must be a positive number of GeV.")
    if not isinstance(event_count, Real) or isinstance(event_count, bool) or event_count % 1 != 0:
        raise SurrogateError(f"The event count {event_count!r} is not a whole number, such as 100000 or 1e5.")
    count = int(event_count)
    if not 1 <= count * max(len(energies), 1) <= MAX_EVENTS:
        raise SurrogateError(f"Cannot sample {count:,} events. Ask for 1 to {MAX_EVENTS:,} in all.")
    # With one stream, the models of a sweep over seeds would turn the same latent points into similar events.
    stream = derive_seed(seed, "run", training_seed)
    return [
        Chunk(min(CHUNK_EVENTS, count - start), derive_seed(stream, "sample", index, start), energy, seed, start)
        for index, energy in enumerate([*map(float, energies)] or [None])
        for start in range(0, count, CHUNK_EVENTS)
    ]
