"""Storing comparisons in a run."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from surrogate_core.atomic import write_bytes
from surrogate_core.metrics.comparator import KEPT_EVENTS, Comparator
from surrogate_core.metrics.comparison import MAIN_COMPARISON, TRUTH, Comparison, Scores
from surrogate_core.metrics.two_sample import ClassifierTest
from surrogate_core.physics.observables import Sample
from surrogate_core.runs import layout, reader
from surrogate_core.runs.writer import write_columns


def store_comparison(run: Path, comparison: Comparison, variants: Iterable[str] | None = None) -> None:
    """Write the histograms and events of `variants` (default: all), then all scores, and the same at each energy."""
    directory = layout.get_comparison_directory(run, comparison.record.name)
    for variant in variants or comparison.record.variants:
        write_bytes(layout.get_histograms_path(directory, variant), save(comparison.get_arrays(variant)))
        sample = comparison.sample(variant)
        columns = {name: values.astype(np.float32) for name, values in sample.values.items()}
        columns |= {"@weight": sample.weight} | ({} if sample.chain is None else {"@chain": sample.chain})
        write_columns(layout.sample_file(directory, variant), columns)
    write_bytes(directory / layout.COMPARISON_RECORD, comparison.record.model_dump_json().encode())
    for part in comparison.by_energy.values():
        store_comparison(run, part, variants)


class Scorer(Comparator):
    """Stores each variant as it is added, beside those that an earlier process stored in the same bins.

    A `frozen` one, of a finished run, only holds the stored scores.
    """

    def __init__(
        self,
        run: Path,
        truth: Sample,
        group: str = MAIN_COMPARISON,
        energy: float | None = None,
        trained: bool | None = None,
        kept_events: int = KEPT_EVENTS,
        frozen: bool = False,
    ) -> None:
        super().__init__(truth, group, energy, trained, kept_events)
        self._run, name = run, self.record.name
        if frozen:
            self.record = reader.Run(run).comparison(name).record
            return
        if (file := layout.get_comparison_directory(run, name) / layout.COMPARISON_RECORD).exists():
            stored = reader.Comparison(file)
            if stored.record.axes == self.record.axes and all(
                np.array_equal(stored.edges(key, tails=True), edges) for key, edges in self._edges.items()
            ):
                self.record.variants = stored.record.variants
        store_comparison(run, self.comparison, [TRUTH])

    def add(
        self, variant: str, sample: Sample, test: ClassifierTest | None = None, extra: dict[str, float] | None = None
    ) -> Scores:
        scores = super().add(variant, sample, test, extra)
        store_comparison(self._run, self.comparison, [variant])
        return scores
