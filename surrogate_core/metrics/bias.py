"""How far a model typically lies from the events that it was fitted to, by the size of the region."""

from dataclasses import replace
from itertools import product

import numpy as np
from pydantic import BaseModel, Field

from surrogate_core.metrics.distribution import Distribution, compute_effective_sample_size
from surrogate_core.physics.observables import Sample

TAIL_FRACTIONS = np.array([3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3])
FRACTION_EDGES = np.array([2e-4, 2e-3, 0.02, 0.5])
"""Regions are pooled between these fractions of the cross-section."""
SMOOTH_FRACTIONS, SMOOTH_VARIANCE_RATIOS = (1e-3, 0.1), (0.5, 0.75)
"""A smooth model's variance over that of its events in regions of these sizes, as measured in docs/yields.md."""
MAX_OBSERVABLES, MIN_EXPECTED_EVENTS = 32, 5


class Calibration(BaseModel, frozen=True):
    """What the error of a yield needs. It holds no event."""

    event_count: int = Field(gt=0)
    effective_count: float = Field(gt=0)
    """Both count all the events of the fit, held-out ones included."""
    difference_ratios: list[tuple[float, float]] = Field(min_length=1)
    """Pairs of a region's fraction, and the mean of (model − events)² over the events' variance in such regions."""
    is_smooth: bool = False
    """Whether the model averages over the events' fluctuations, so that its variance is below theirs."""

    def get_variance_ratio(self, fraction: float) -> float:
        """The model's statistical variance in a region of this size, over that of the fit's events there."""
        if not self.is_smooth:
            return 1.0
        return float(np.interp(_compute_log_size(fraction), np.log(SMOOTH_FRACTIONS), SMOOTH_VARIANCE_RATIOS))

    def get_bias_ratio(self, fraction: float) -> float:
        """The typical squared bias in a region of this size, over the variance of the fit's events there."""
        fractions, ratios = np.array(self.difference_ratios).T
        ratio = np.interp(_compute_log_size(fraction), np.log(fractions), ratios)
        return max(float(ratio) - 1, 0.0)

    def get_equivalent_count(self, fraction: float) -> float:
        """The number of simulator events whose statistical error in such a region equals the model's error."""
        return self.effective_count / (self.get_variance_ratio(fraction) + self.get_bias_ratio(fraction))


def _compute_log_size(fraction: float) -> float:
    return float(np.log(max(min(fraction, 1 - fraction), 1e-30)))


def measure_difference_ratios(training: Sample, generated: Sample, subset_share: float = 1.0) -> dict[str, list[float]]:
    """The columns `fraction` and `difference_ratio`, from the tails of observables and the corners of pairs of them.

    `training` holds `subset_share` of the fit's events. Its noise and that of `generated` are subtracted.
    """
    rng = np.random.default_rng(0)
    names = sorted(rng.permutation(list(generated.values)).tolist(), key=lambda name: name.startswith("phi_"))
    observed_columns = training.get_columns(names[:MAX_OBSERVABLES])
    edges = {
        name: _get_tail_edges(generated.values[name])
        for name, values in observed_columns.items()
        if np.isfinite(values).any() and np.isfinite(generated.values[name]).any()
    }
    observed, observed_variance = _count_regions(replace(training, values=observed_columns), edges)
    expected, expected_variance = _count_regions(generated, edges)
    subset_count = compute_effective_sample_size(training.weight)
    noise = expected_variance + (1 - subset_share) * observed_variance
    columns: dict[str, list[float]] = {"fraction": [], "difference_ratio": []}
    lower_edges = np.maximum(FRACTION_EDGES[:-1], MIN_EXPECTED_EVENTS / min(subset_count, len(generated)))
    for low, high in zip(lower_edges, FRACTION_EDGES[1:], strict=True):
        if (rows := (expected >= low) & (expected < high)).any():
            variance = (expected * (1 - expected))[rows] * subset_share / subset_count
            ratio = np.mean(((expected - observed) ** 2 - noise)[rows] / variance)
            columns["fraction"].append(float(np.sqrt(low * high)))
            columns["difference_ratio"].append(float(ratio))
    return columns if columns["fraction"] else {"fraction": [0.1], "difference_ratio": [1.0]}


def _get_tail_edges(values: np.ndarray) -> np.ndarray:
    return Distribution(values).quantiles(np.r_[TAIL_FRACTIONS, 1 - TAIL_FRACTIONS[::-1]])


def _count_regions(sample: Sample, edges: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each region's fraction of the weight, and its variance. Each observable is paired with itself and the next."""
    size, weight = 2 * len(TAIL_FRACTIONS) + 2, sample.weight / sample.weight.sum()
    bins = [
        np.where(np.isnan(values), size - 1, sum((values > edge).view(np.uint8) for edge in edges[name]))
        for name, values in sample.get_columns(edges).items()
    ]
    tail_count, sums = len(TAIL_FRACTIONS), []
    for first, second in zip(bins, bins[1:] + bins[:1], strict=True):
        cells = first.astype(np.intp) * size + second
        table = np.array([np.bincount(cells, w, size**2) for w in (weight, weight**2)]).reshape(2, size, size)
        for row_step, column_step in product((1, -1), repeat=2):
            # Tails are repeated, so that they count about as much as the far more numerous corners.
            tails = table[:, :-1].sum(2)[:, ::row_step].cumsum(1)[:, :tail_count]
            corners = table[:, :-1, :-1][:, ::row_step, ::column_step].cumsum(1).cumsum(2)
            sums += [tails, tails, corners[:, :tail_count, :tail_count].reshape(2, -1)]
    fraction, squares = np.concatenate(sums, 1)
    return fraction, squares * (1 - fraction)
