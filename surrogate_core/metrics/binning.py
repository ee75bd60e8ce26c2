"""An observable's displayed range, and the bins in which it is stored."""

import math
from dataclasses import replace

import numpy as np

from surrogate_core.metrics.distribution import Distribution
from surrogate_core.physics.observables import Axis

FINE = 6
"""Stored bins for each displayed bin of a continuous observable."""
DISPLAYED_QUANTILES = [0.002, 0.99]
TAIL_BINS_PER_WIDTH = 120
"""Beyond the displayed range the bin width doubles after this many bins, so a long tail costs only its logarithm."""


def complete_axis(axis: Axis, truth: Distribution) -> Axis:
    """Fill in the limits that the observable leaves open."""
    if axis.integer:
        first, last = (0, len(axis.categories) - 1) if axis.categories else (truth.values[0], truth.values[-1])
        low = float(first) - 0.5 if axis.low is None else axis.low
        high = float(last) + 0.5 if axis.high is None else axis.high
        return replace(axis, low=low, high=high, bins=round(high - low))
    low, high = truth.quantiles(DISPLAYED_QUANTILES).tolist()
    if low < 0 < high and 0.5 < -low / high < 2:
        low, high = min(low, -high), max(high, -low)
    step = 10 ** math.floor(math.log10((high - low) or abs(high) or 1)) / 5
    low = math.floor(low / step) * step if axis.low is None else axis.low
    high = max(math.floor(high / step + 1) * step, low + step) if axis.high is None else axis.high
    return replace(axis, low=float(low), high=float(high))


def make_edges(axis: Axis, truth: Distribution) -> np.ndarray:
    """Fine bins over the displayed range, and beyond it to twice the distance of the truth's extreme values."""
    assert axis.low is not None and axis.high is not None
    edges, width = np.linspace(axis.low, axis.high, axis.bins * (1 if axis.integer else FINE) + 1, retstep=True)
    minimum, maximum = truth.values[[0, -1]].tolist()
    lower_extent = min(2 * (axis.low - minimum), axis.low if minimum >= 0 else math.inf)
    lower, upper = (_make_tail_offsets(extent / width) for extent in (lower_extent, 2 * (maximum - axis.high)))
    return np.concatenate([axis.low - width * lower[::-1], edges, axis.high + width * upper])


def _make_tail_offsets(extent: float) -> np.ndarray:
    """Distances of a tail's edges from the displayed range, up to `extent`. Both are in fine bin widths."""
    if extent < 1e-3:  # no tail, or only the float32 rounding of a limit such as π
        return np.zeros(0)
    doubling_count = math.ceil(math.log2(extent / TAIL_BINS_PER_WIDTH + 1))
    offsets = np.cumsum(np.repeat(2.0 ** np.arange(doubling_count), TAIL_BINS_PER_WIDTH))
    return offsets[: np.searchsorted(offsets, extent) + 1]
