"""Chunks of events stored in a temporary file, for output that depends on all of them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from surrogate_core.events.table import Events


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._empty_chunks: list[Events] = []

    def append(self, events: Events) -> Events:
        """Store `events` and return them."""
        for values in (events.offsets, *events.particles.values(), *events.columns.values()):
            np.save(self._file, values, allow_pickle=False)
        empty = events.subsample(np.empty(0, int))
        self._empty_chunks.append(replace(empty, lineage=events.lineage))
        return events

    def __iter__(self) -> Iterator[Events]:
        self._file.seek(0)
        for empty in self._empty_chunks:
            offsets = np.load(self._file)
            particles = {name: np.load(self._file) for name in empty.particles}
            columns = {name: np.load(self._file) for name in empty.columns}
            yield replace(empty, offsets=offsets, particles=particles, columns=columns)
