"""A variant's histogram beside its truth's, binned for display: from stored sums, or from selected events."""

import math
from dataclasses import dataclass, replace

import numpy as np

from surrogate_core.errors import SurrogateError, check_known_name
from surrogate_core.figures.style import colour, label_variants
from surrogate_core.metrics.comparison import TRUTH, Comparison
from surrogate_core.metrics.distribution import Distribution, compute_chi2_per_ndf, compute_variance_inflation
from surrogate_core.physics.observables import Axis, Sample


@dataclass(frozen=True)
class Binning:
    """The bins within `limits`, of which an infinite one is the axis's own.

    `bins` counts over the observable's axis, or over `limits` where those are wider.
    """

    bins: int | None = None
    limits: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.bins is not None and self.bins < 1:
            raise SurrogateError(f"bins must be at least 1, not {self.bins}.")
        if self.limits is not None and not self.limits[0] < self.limits[1]:
            raise SurrogateError(
                f"The range {self.limits[0]:g} to {self.limits[1]:g} is empty. Give the lower limit first."
            )

    def resolve_limits(self, axis: Axis, stored_edges: np.ndarray) -> tuple[float, float]:
        assert axis.low is not None and axis.high is not None
        low, high = self.limits or (-math.inf, math.inf)
        span = axis.high - axis.low
        if math.isinf(low):
            low = axis.low if axis.low < high else min(stored_edges[0], high - span / axis.bins)
        if math.isinf(high):
            high = axis.high if axis.high > low else max(stored_edges[-1], low + span / axis.bins)
        return low, high


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    edges: np.ndarray
    sums: np.ndarray
    """Σw and Σw², with underflow first and overflow last: (2, bins + 2)."""
    truth: np.ndarray
    """The same, of the held-out truth of its own run."""
    events: int
    chi2: float | None = None
    """χ²/ndf in the score's equally filled bins, whichever bins are shown."""
    replicas: np.ndarray | None = None
    """Σw of an ensemble's members: (members, bins + 2)."""
    integrals: tuple[float, float] = (1.0, 1.0)
    """What its own and the truth's density integrate to, flow bins included: 1, or a cross-section."""
    relative_model_error: np.ndarray | None = None
    """Of each bin's prediction, as opposed to the statistical error of the generated events."""

    def get_density(self) -> tuple[np.ndarray, np.ndarray]:
        """Normalised to all events, shown or not, and its statistical error."""
        scale = self.integrals[0] * _invert(self.sums[0].sum() * np.diff(self.edges))
        return self.sums[0, 1:-1] * scale, np.sqrt(self.sums[1, 1:-1]) * np.abs(scale)

    def get_ratio_scale(self) -> np.ndarray:
        """What turns a density into its ratio to the truth; NaN where the truth is empty."""
        return _invert(replace(self, sums=self.truth, integrals=self.integrals[::-1]).get_density()[0])

    def get_spread(self) -> np.ndarray | None:
        """The model's error of the density if it is known, or else the standard deviation within an ensemble."""
        if self.relative_model_error is not None:
            return np.abs(self.get_density()[0]) * self.relative_model_error
        if self.replicas is None or len(self.replicas) < 2:
            return None
        fractions = self.replicas[:, 1:-1] * _invert(self.replicas.sum(1, keepdims=True))
        return abs(self.integrals[0]) * fractions.std(0, ddof=1) / np.diff(self.edges)

    def compute_shown_chi2(self) -> float:
        """χ²/ndf of the shapes within the bins shown. Events outside them count for nothing."""
        truth, own = self.truth[:, 1:-1], self.sums[:, 1:-1]
        return compute_chi2_per_ndf(truth, own) if np.count_nonzero(truth[1] + own[1]) > 1 else math.nan


def load_series(comparison: Comparison, variant: str, observable: str, binning: Binning | None = None) -> Series:
    axis, binning = get_axis(comparison, observable), binning or Binning()
    edges, replicas = comparison.edges(observable, tails=True), comparison.replicas(variant, observable, tails=True)
    sums, truth = (comparison.sums(name, observable, tails=True) for name in (variant, TRUTH))
    low, high = binning.resolve_limits(axis, edges)
    fine_width = np.diff(edges).min()
    below, above = bool(low < edges[0] - fine_width / 2), bool(high > edges[-1] + fine_width / 2)
    if (below and sums[1, 0] + truth[1, 0] > 0) or (above and sums[1, -1] + truth[1, -1] > 0):
        raise SurrogateError(
            f"The range {low:g} to {high:g} exceeds the stored histogram of {axis.label}, {edges[0]:g} to "
            f"{edges[-1]:g}, and events lie beyond it. Choose a range inside it. Runs made by release 0.3.0 "
            "store no tails: run the study again to get them."
        )
    # No event lies beyond the stored edges on such a side, so one empty bin extends them to the limit.
    edges = np.concatenate([[low] * below, edges, [high] * above])
    empty_bins = [1] * below + [sums.shape[1] - 1] * above
    assert axis.low is not None and axis.high is not None
    width = max(axis.high - axis.low, high - low) / (binning.bins or get_default_bin_count(comparison, observable))
    indices = _choose_edges(edges, low, high, fine_width * (1 if axis.integer else max(1, round(width / fine_width))))

    def merge_bins(fine: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.insert(fine, empty_bins, 0, axis=1), np.append(0, indices + 1), axis=1)

    scores = comparison.record.variants
    return Series(
        name=label_variants(scores)[variant],
        colour=colour(variant, scores),
        edges=edges[indices],
        sums=merge_bins(sums),
        truth=merge_bins(truth),
        events=scores[variant].events,
        chi2=scores[variant].chi2.get(observable),
        replicas=None if replicas is None else merge_bins(replicas),
    )


def refill_series(series: Series, observable: str, sample: Sample, truth: Sample | None) -> Series:
    """The same bins filled from other events, such as selected ones. Without `truth`, they are the truth."""
    own = Distribution(sample.values[observable], sample.weight)
    reference = own if truth is None else Distribution(truth.values[observable], truth.weight)
    test_edges = reference.test_edges() if len(reference) else np.array([])
    scale, chi2 = np.ones((2, 1)), None
    if len(own) and len(test_edges):
        if sample.chain is not None:
            scale[1] = compute_variance_inflation(sample.values[observable], sample.weight, sample.chain, test_edges)
        if truth is not None:
            chi2 = compute_chi2_per_ndf(reference.histogram(test_edges), own.histogram(test_edges) * scale)
    sums, truth_sums = own.histogram(series.edges) * scale, reference.histogram(series.edges)
    return replace(series, sums=sums, truth=truth_sums, events=len(own), chi2=chi2, replicas=None)


def get_default_bin_count(comparison: Comparison, observable: str) -> int:
    """The axis's own number, or fewer where the truth has too few effective events to fill them."""
    axis, (total, squares) = get_axis(comparison, observable), comparison.sums(TRUTH, observable, tails=True).sum(1)
    effective_count = total**2 / squares if squares else 0
    return max(1, round(axis.bins / (1 if effective_count >= 2000 else 2 if effective_count >= 400 else 4)))


def get_axis(comparison: Comparison, observable: str) -> Axis:
    check_known_name("observable", observable, comparison.record.axes)
    return comparison.record.axes[observable]


def _choose_edges(edges: np.ndarray, low: float, high: float, width: float) -> np.ndarray:
    """Indices of the stored `edges` nearest to steps of `width` from `low` to `high`: at least two."""

    def find_nearest(values: np.ndarray) -> np.ndarray:
        return np.rint(np.interp(values, edges, np.arange(len(edges)))).astype(int)

    first, last = find_nearest(np.array([low, high]))
    first = min(first, len(edges) - 2)
    last = max(last, first + 1)
    step_count = min(math.ceil((edges[last] - edges[first]) / width), 10 * len(edges))
    steps = find_nearest(edges[first] + width * np.arange(step_count))
    return np.unique([first, *steps[steps < last], last])


def _invert(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.full(values.shape, np.nan), where=values != 0)
