"""What one pass over a file finds: its normalisation, its columns and the fingerprints of its events."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from surrogate_core.events.conventions import Translation, requires_translation, translate_convention
from surrogate_core.events.duplicates import compute_fingerprints
from surrogate_core.events.normalisation import WeightSums
from surrogate_core.events.support import Support
from surrogate_core.events.table import Events

log = logging.getLogger(__name__)


class FileSurvey:
    def __init__(self, path: Path, first_chunk: Events) -> None:
        self.path = path
        self.metadata = first_chunk.metadata
        self.requires_translation = requires_translation(first_chunk)
        self.particle_types = {name: values.dtype for name, values in first_chunk.particles.items()}
        self.column_types = {name: values.dtype for name, values in first_chunk.columns.items()}
        self.translation = Translation(self.metadata)
        self.sums = WeightSums()
        self.event_count = 0
        self.fingerprints: list[np.ndarray] = []
        self.support = Support()

    def add_columns(self, columns: Mapping[str, np.ndarray], event_count: int) -> None:
        self.sums.add(columns, event_count)
        self.event_count += event_count
        for name, values in columns.items():
            self.column_types[name] = np.result_type(self.column_types.get(name, np.float64), values)

    def add_particles(self, events: Events) -> None:
        """Record what a merge compares."""
        outgoing = events.outgoing()
        self.fingerprints.append(compute_fingerprints(outgoing))
        self.support.add(outgoing)

    def is_conclusive(self) -> bool:
        """Whether the events so far give the normalisation. Weights that sum to the cross-section need them all."""
        if not self.requires_translation:
            return True
        translation = translate_convention(self.metadata, self.sums)
        return not translation.disagreement and translation.metadata.cross_section_pb != self.sums.total

    def finish(self) -> None:
        if not self.requires_translation:
            return
        self.translation = translate_convention(self.metadata, self.sums)
        self.metadata = self.translation.metadata
        if self.translation.disagreement:
            log.warning("In %s, %s", self.path, self.translation.disagreement)
        if factors := self.translation.process_factors:
            total = sum(factors[key] * total for key, (_, total, _) in self.sums.by_process.items())
            self.sums = replace(self.sums, total=total, minimum=-np.inf, maximum=np.inf, is_signs_only=False)
