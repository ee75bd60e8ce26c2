"""How the weights of a sample relate to picobarns, and how selecting and merging change that."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

TRIALS = "event_trials"
"""The column that counts the generator's attempts for each event."""
GROUP = "event_group"
"""The column whose value a fixed-order event shares with the counter-events next to it."""


@dataclass(frozen=True)
class Normalisation:
    """The cross-section of a sample. An event carries the fraction of it that its weight has of the weights' sum."""

    cross_section_pb: float | None = None
    """None if it is unknown or not positive."""
    error_pb: float | None = None
    weights_in_pb: bool = False
    """Whether the mean weight estimates the cross-section. Otherwise only the ratios of weights have a meaning."""

    def scale(self, fraction: float, fraction_error: float = 0.0) -> "Normalisation":
        """The normalisation of the events that carry `fraction` of the weight."""
        if self.cross_section_pb is None or not fraction > 0:
            return Normalisation()
        error = math.hypot((self.error_pb or 0) * fraction, self.cross_section_pb * fraction_error)
        return Normalisation(self.cross_section_pb * fraction, error or None)

    def restrict(self, fraction: float, fraction_error: float = 0.0) -> "Normalisation":
        """The normalisation of a model that generates `fraction` of the weight.

        A model leaves out final states of net negative weight, which must not raise its cross-section.
        """
        return self.scale(min(fraction, 1.0), fraction_error)


@dataclass
class WeightSums:
    """Running sums over the weights of consecutive chunks. An event group counts as one event."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    trials: float = 0.0
    trial_squares: float = 0.0
    weighted_trials: float = 0.0
    minimum: float = math.inf
    maximum: float = -math.inf
    is_signs_only: bool = True
    """Whether every weight is 1 or −1."""
    by_process: dict[int, np.ndarray] = field(default_factory=dict)
    """The event count, the weight sum and the trial count of each `process_id`."""
    _last_group: float = math.nan

    def add(self, columns: Mapping[str, np.ndarray], event_count: int) -> Self:
        if not event_count:
            return self
        if not columns.keys() & {"weight", "process_id", TRIALS, GROUP}:  # each sum is the event count
            n = float(event_count)
            self.merge(type(self)(event_count, n, n, n, n, n, 1.0, 1.0, by_process={1: np.full(3, n)}), 1)
            return self
        weight = columns["weight"].astype(np.float64) if "weight" in columns else np.ones(event_count)
        trials = np.nan_to_num(columns[TRIALS].astype(np.float64), nan=1) if TRIALS in columns else np.ones(event_count)
        process = np.nan_to_num(columns["process_id"], nan=1) if "process_id" in columns else np.ones(event_count)
        self.minimum, self.maximum = min(self.minimum, float(weight.min())), max(self.maximum, float(weight.max()))
        self.is_signs_only &= bool((np.abs(weight) == 1).all())
        if GROUP in columns:
            starts = np.flatnonzero(mark_group_starts(columns[GROUP]))
            weight, trials, process = np.add.reduceat(weight, starts), trials[starts], process[starts]
            if columns[GROUP][0] == self._last_group:  # the previous chunk has counted this group
                self.count, trials[0] = self.count - 1, 0
            self._last_group = columns[GROUP][-1]
        self.count += len(weight)
        self.total += float(weight.sum())
        self.squares += float(np.square(weight).sum())
        self.trials += float(trials.sum())
        self.trial_squares += float(np.square(trials).sum())
        self.weighted_trials += float((weight * trials).sum())
        ids, index = process[:1], np.zeros(len(process), int)
        if (process != ids).any():
            ids, index = np.unique(process, return_inverse=True)
        table = np.column_stack([np.bincount(index, values) for values in (None, weight, trials)])
        for process_id, sums in zip(ids.tolist(), table, strict=True):
            self.by_process[int(process_id)] = self.by_process.get(int(process_id), 0) + sums
        return self

    def merge(self, other: Self, factor: float) -> None:
        """Add the sums of another sample, with its weights times a positive `factor`."""
        self.count += other.count
        self.total += factor * other.total
        self.squares += factor**2 * other.squares
        self.trials += other.trials
        self.trial_squares += other.trial_squares
        self.weighted_trials += factor * other.weighted_trials
        self.minimum, self.maximum = (
            min(self.minimum, factor * other.minimum),
            max(self.maximum, factor * other.maximum),
        )
        self.is_signs_only &= other.is_signs_only and factor == 1
        for process_id, sums in other.by_process.items():
            self.by_process[process_id] = self.by_process.get(process_id, 0) + sums * (1, factor, 1)

    @property
    def is_unweighted(self) -> bool:
        return self.minimum == self.maximum == 1

    @property
    def is_constant(self) -> bool:
        return self.minimum == self.maximum

    @property
    def mean(self) -> float:
        mean = self.total / max(self.count, 1)
        return self.minimum if self.is_constant and math.isclose(mean, self.minimum) else mean  # without rounding error

    @property
    def mean_error(self) -> float:
        return self._compute_ratio_error(self.mean, self.total, self.count, self.count)

    def estimate_cross_section(self) -> tuple[float, float]:
        """The weight per trial, and its standard error."""
        if self.trials in (0, self.count):
            return self.mean, self.mean_error
        ratio = self.total / self.trials
        return ratio, self._compute_ratio_error(ratio, self.weighted_trials, self.trial_squares, self.trials)

    def _compute_ratio_error(self, ratio: float, products: float, squares: float, denominator: float) -> float:
        """The variance of Σw / Σt is that of w − ratio · t."""
        residual = self.squares - 2 * ratio * products + ratio**2 * squares
        return math.sqrt(residual) / denominator if residual > 1e-10 * self.squares else 0.0


def mark_group_starts(groups: np.ndarray) -> np.ndarray:
    """A mask of the first event of each group. An event whose group is NaN is a group of its own."""
    return np.r_[True, groups[1:] != groups[:-1]][: len(groups)]


def is_consistent(cross_section_pb: float, estimate: float, standard_error: float) -> bool:
    """Whether `estimate` differs from a stated cross-section by no more than rounding or a small fluctuation."""
    tolerance = min(3 * standard_error, 0.05 * cross_section_pb) + 1e-4 * cross_section_pb
    return abs(estimate - cross_section_pb) <= tolerance


def convert_to_picobarns(normalisation: Normalisation, sums: WeightSums) -> tuple[Normalisation, float]:
    """The normalisation with weights whose mean is the cross-section, and the factor on the weights that gives it."""
    cross_section = normalisation.cross_section_pb
    if cross_section is None or sums.mean <= 0:
        return normalisation, 1.0
    if normalisation.weights_in_pb and is_consistent(cross_section, sums.mean, sums.mean_error):
        return normalisation, 1.0
    return Normalisation(cross_section, normalisation.error_pb, True), cross_section / sums.mean


def find_normalisation_difference(samples: Sequence[tuple[Normalisation, WeightSums]]) -> tuple[int, int, str] | None:
    """The indices of two samples that cannot be of one process, and how they differ."""
    reference_index = next((index for index, (item, _) in enumerate(samples) if item.cross_section_pb), 0)
    reference, reference_sums = samples[reference_index]
    for index, (normalisation, sums) in enumerate(samples):
        expected, actual = reference.cross_section_pb, normalisation.cross_section_pb
        if expected and actual:
            # Integrators underestimate their errors, so a relative difference is tolerated as well.
            tolerance = 0.02 if reference.error_pb and normalisation.error_pb else 0.1
            error = math.hypot(reference.error_pb or 0, normalisation.error_pb or 0)
            if not math.isclose(expected, actual, rel_tol=tolerance, abs_tol=5 * error):
                return reference_index, index, f"cross-sections: {expected:.4g} and {actual:.4g} pb"
        elif not (expected and sums.is_signs_only and sums.mean > 0):  # signs alone fit any cross-section
            error = math.hypot(reference_sums.mean_error, sums.mean_error)
            candidates = (reference_sums.mean, expected or math.nan)
            if not any(math.isclose(sums.mean, mean, rel_tol=0.1, abs_tol=5 * error) for mean in candidates):
                means = f"{reference_sums.mean:.4g} and {sums.mean:.4g}"
                return (
                    reference_index,
                    index,
                    f"mean weights: {means}, and the second has no cross-section",
                )
    return None


def merge_normalisations(samples: Sequence[tuple[Normalisation, WeightSums]]) -> tuple[Normalisation, list[float]]:
    """The normalisation of independent samples of one process, and the factor on the weights of each.

    Every sample counts in proportion to its number of events, whatever unit its weights had.
    """
    known = [(normalisation, sums) for normalisation, sums in samples if normalisation.cross_section_pb]
    if not known:
        return Normalisation(weights_in_pb=all(item.weights_in_pb for item, _ in samples)), [1.0] * len(samples)
    cross_section, error = _average_cross_sections(known), None
    if all(normalisation.error_pb for normalisation, _ in known):
        error = _average_errors(known)
    if all(sums.is_signs_only and not normalisation.weights_in_pb for normalisation, sums in samples):
        return Normalisation(cross_section, error), [1.0] * len(samples)
    # Unweighted samples get one common weight, so that their union is unweighted too.
    common_weight = _average_cross_sections([item for item in known if item[1].is_constant] or known)
    factors = []
    for normalisation, sums in samples:
        if sums.mean <= 0 or (normalisation.weights_in_pb and not sums.is_constant):
            factors.append(1.0)
        else:
            mean_pb = common_weight if sums.is_constant else normalisation.cross_section_pb or cross_section
            factors.append(mean_pb / sums.mean)
    return Normalisation(cross_section, error, True), factors


def _average_cross_sections(samples: Sequence[tuple[Normalisation, WeightSums]]) -> float:
    values = [normalisation.cross_section_pb or 0.0 for normalisation, _ in samples]
    return values[0] if len(set(values)) == 1 else float(np.average(values, weights=[s.count for _, s in samples]))


def _average_errors(samples: Iterable[tuple[Normalisation, WeightSums]]) -> float:
    """Files that state the same value and error come from one integration, so their errors add linearly."""
    counts: dict[tuple, int] = {}
    for normalisation, sums in samples:
        key = (normalisation.cross_section_pb, normalisation.error_pb)
        counts[key] = counts.get(key, 0) + sums.count
    return math.hypot(*(error * (count / sum(counts.values())) for (_, error), count in counts.items()))
