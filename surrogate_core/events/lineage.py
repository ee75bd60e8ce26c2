"""Which sample some events were taken from, so that joining its parts again gives the right cross-section.

Chunks of a sample share its cross-section. Selections from one chunk each have a part of it, and these parts add up.
"""

import math
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from surrogate_core.events.normalisation import (
    Normalisation,
    WeightSums,
    find_normalisation_difference,
    is_consistent,
    merge_normalisations,
)


def create_id() -> int:
    return secrets.randbits(62)


def sum_moments(weight: np.ndarray) -> np.ndarray:
    """Σw, Σw² and the number of events."""
    return np.array([weight.sum(), np.square(weight).sum(), len(weight)])


class Cut(NamedTuple):
    """One selection, which made the chunk `output_id` from the chunk `input_id`."""

    input_id: int
    output_id: int


@dataclass(frozen=True, eq=False)
class Acceptance:
    """The weight that passed a selection, and the weight that was tested, each as given by `sum_moments`."""

    parent: Normalisation
    passed: np.ndarray
    tested: np.ndarray
    result: Normalisation
    cuts: tuple[Cut, ...] = ()
    """In the order in which they were applied."""

    @classmethod
    def from_moments(
        cls, parent: Normalisation, passed: np.ndarray, tested: np.ndarray, cuts: tuple[Cut, ...] = ()
    ) -> Self:
        result = Normalisation()
        if all(abs(passed - tested) <= 1e-12 * abs(tested)):
            result = parent
        elif tested[0]:
            fraction = float(passed[0] / tested[0])
            variance = passed[1] * (1 - fraction) ** 2 + (tested[1] - passed[1]) * fraction**2
            result = parent.scale(fraction, math.sqrt(max(variance, 0) / tested[0] ** 2))
        return cls(parent, passed, tested, result, cuts)


class Source(NamedTuple):
    """One read of one or more files. Its weights have one unit."""

    id: int
    event_count: int
    """0 if unknown."""


class WeightRecord(NamedTuple):
    """The weights for which a cross-section was stated."""

    cross_section_pb: float | None
    event_count: int
    weight_sum: float


@dataclass(frozen=True, eq=False)
class Lineage:
    source: Source | None = None
    """None for events that were built in memory."""
    chunk_id: int = field(default_factory=create_id)
    """Equal for events that were obtained from one chunk by the same operations."""
    acceptance: Acceptance | None = None
    weight_record: WeightRecord | None = None

    def get_acceptance(self, normalisation: Normalisation) -> Acceptance | None:
        """None if the events are no selection, or if their cross-section has been set since."""
        is_current = self.acceptance is not None and self.acceptance.result == normalisation
        return self.acceptance if is_current else None

    def select(
        self, normalisation: Normalisation, weight: np.ndarray, indices: np.ndarray
    ) -> tuple[Self, Normalisation]:
        previous = self.get_acceptance(normalisation)
        parent, tested = (previous.parent, previous.tested) if previous else (normalisation, sum_moments(weight))
        passed = sum_moments(weight[indices])
        if previous and (total := weight.sum()):  # the weights may have been rescaled since the previous selection
            passed *= (previous.passed[0] / total) ** np.array([1, 2, 0])
        cut = Cut(self.chunk_id, hash((self.chunk_id, "select", indices.tobytes())))
        acceptance = Acceptance.from_moments(parent, passed, tested, (*(previous.cuts if previous else ()), cut))
        if acceptance.result is parent:  # every event passed
            acceptance = replace(acceptance, result=normalisation)
        return replace(self, chunk_id=cut.output_id, acceptance=acceptance), acceptance.result

    def subsample(self, key: object, weight_fraction: float) -> Self:
        """`key` identifies the subsample among those of this chunk."""
        acceptance = self.acceptance
        if acceptance is not None:
            acceptance = replace(
                acceptance, passed=acceptance.passed * weight_fraction, tested=acceptance.tested * weight_fraction
            )
        return replace(self, chunk_id=hash((self.chunk_id, key)), acceptance=acceptance)


@dataclass
class _Part:
    passed: np.ndarray
    tested: np.ndarray
    cuts: tuple[Cut, ...] = ()
    is_selection: bool = False
    sums: WeightSums = field(default_factory=WeightSums)
    factor: float = 1.0
    """The factor on the part's weights within its sample."""


def _combine_parts(parts: Sequence[_Part], depth: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The passed and tested moments of `parts` that share their first `depth` cuts. It updates each `factor`."""
    passed, tested = np.zeros(3), np.zeros(3)
    chunks: dict[int, dict[int, list[_Part]]] = defaultdict(lambda: defaultdict(list))
    for part in parts:
        if depth < len(part.cuts) and len(parts) > 1:
            chunks[part.cuts[depth].input_id][part.cuts[depth].output_id].append(part)
        else:
            passed, tested = passed + part.passed, tested + part.tested
    for chunk in chunks.values():
        groups = [group for group in chunk.values() if any(part.sums.count for part in group)]
        groups = groups or [max(chunk.values(), key=lambda group: group[0].tested[2])]
        moments = [_combine_parts(group, depth + 1) for group in groups]
        # Slices hold different fractions of their cuts, so all are weighted up to the largest fraction.
        reference = max((own for _, own in moments), key=lambda own: own[2])
        tested = tested + reference
        for group, (own_passed, own_tested) in zip(groups, moments, strict=True):
            if math.isclose(own_tested[2], reference[2], rel_tol=1e-12):
                passed = passed + own_passed
            elif own_tested[2] > 0:
                factor = float(reference[2] / own_tested[2])
                passed = passed + own_passed * factor
                for part in group:
                    part.factor *= factor
            else:  # the slice's weights cancel, so the union's cross-section is unknown
                passed = passed + np.nan
    return passed, tested


def _merge_cuts(parts: Sequence[_Part]) -> tuple[Cut, ...]:
    """The cuts that all `parts` share, and then one that stands for the union of those in which they first differ."""
    merged: list[Cut] = []
    for cuts in zip(*(part.cuts for part in parts), strict=False):
        inputs, outputs = frozenset(cut.input_id for cut in cuts), frozenset(cut.output_id for cut in cuts)
        if len(outputs) > 1:
            return (*merged, Cut(min(inputs) if len(inputs) == 1 else hash(inputs), hash(outputs)))
        merged.append(cuts[0])
    return tuple(merged)


@dataclass
class _Sample:
    """The parts that came from one sample."""

    parent: Normalisation
    source: Source | None
    sums: WeightSums = field(default_factory=WeightSums)
    parts: list[_Part] = field(default_factory=list)

    def compute_acceptance(self) -> Acceptance:
        """It also sets the factor of each part, and includes those factors in `sums`."""
        for part in self.parts:
            part.factor = 1.0
        parent, (passed, tested) = self.parent, _combine_parts(self.parts)
        if any(part.factor != 1 for part in self.parts):
            self.sums = WeightSums()
            for part in self.parts:
                if part.sums.count:
                    self.sums.merge(part.sums, part.factor)
        # The fluctuation of a subsample's mean weight must not become its cross-section.
        is_subsample = self.source is not None and self.source.event_count not in (0, round(tested[2]))
        is_subsample |= any(part.is_selection for part in self.parts) and not math.isclose(passed[2], self.sums.count)
        if is_subsample and parent.cross_section_pb and not is_consistent(parent.cross_section_pb, self.sums.mean, 0):
            parent = replace(parent, weights_in_pb=False)
        # A later concatenation identifies the sample by its original normalisation.
        return replace(Acceptance.from_moments(parent, passed, tested, _merge_cuts(self.parts)), parent=self.parent)


class Combination:
    """Accumulates the parts of a concatenation or of an output file, and gives the normalisation of the whole."""

    def __init__(self) -> None:
        self._samples: dict[tuple, _Sample] = {}
        self._parts: list[tuple[tuple, _Part]] = []

    def add(
        self, normalisation: Normalisation, lineage: Lineage, columns: Mapping[str, np.ndarray], weight: np.ndarray
    ) -> None:
        acceptance = lineage.get_acceptance(normalisation)
        parent = acceptance.parent if acceptance else normalisation
        sample = self._samples.setdefault(key := (lineage.source, parent), _Sample(parent, lineage.source))
        sample.sums.add(columns, len(weight))
        if acceptance is None:
            moments = sum_moments(weight)
            part = _Part(moments, moments)
        else:
            part = _Part(acceptance.passed, acceptance.tested, acceptance.cuts, is_selection=True)
        part.sums.add(columns, len(weight))
        sample.parts.append(part)
        self._parts.append((key, part))

    def resolve(self) -> tuple[Normalisation, Lineage, list[float]]:
        """The normalisation and lineage of the whole, and the factor on the weights of each part.

        Samples with incompatible cross-sections are different processes. Their union has no known cross-section.
        """
        samples = {key: sample for key, sample in self._samples.items() if sample.sums.count} or self._samples
        factors: dict[tuple, float] = {}
        if len(samples) == 1:
            (sample,) = samples.values()
            acceptance = sample.compute_acceptance()
            normalisation = acceptance.result
            is_selection = any(part.is_selection for part in sample.parts)
            lineage = Lineage(sample.source, acceptance=acceptance if is_selection else None)
        else:
            normalisation, lineage = Normalisation(), Lineage()
            parts = [(sample.compute_acceptance().result, sample.sums) for sample in samples.values()]
            if all(sums.count for _, sums in parts) and not find_normalisation_difference(parts):
                normalisation, merged_factors = merge_normalisations(parts)
                factors = dict(zip(samples, merged_factors, strict=True))
        return normalisation, lineage, [factors.get(key, 1.0) * part.factor for key, part in self._parts]

    def sum_weights(self, factors: Sequence[float]) -> WeightSums:
        """The sums over all parts, after `resolve`'s factors."""
        sample_factors = {key: factor / part.factor for (key, part), factor in zip(self._parts, factors, strict=True)}
        sums = WeightSums()
        for key, sample in self._samples.items():
            sums.merge(sample.sums, sample_factors[key])
        return sums
