"""One observable's weighted values, sorted once for histograms, χ² and the Wasserstein distance alike."""

import numpy as np

EQUAL_BINS = 40
TAIL_FRACTIONS = np.array([3e-4, 1e-3, 3e-3, 1e-2])
MIN_BIN_EVENTS = 25


class Distribution:
    """Non-finite values are left out. Weights may be negative."""

    def __init__(self, values: np.ndarray, weight: np.ndarray | None = None) -> None:
        finite = np.isfinite(values)
        self.weight: np.ndarray | None = None
        if weight is None or (weight == 1).all():
            self.values = np.sort(values[finite])
        else:
            order = np.argsort(values[finite])
            self.values, self.weight = values[finite][order], weight[finite][order]

    def __len__(self) -> int:
        return len(self.values)

    def quantiles(self, shares: np.ndarray | list[float]) -> np.ndarray:
        """By count, which is what fixes a bin's statistical error."""
        return self.values[(np.asarray(shares) * (len(self) - 1)).astype(int)]

    def histogram(self, edges: np.ndarray) -> np.ndarray:
        """Σw and Σw², with underflow first and overflow last: shape (2, len(edges) + 1)."""
        cuts = np.concatenate([[0], np.searchsorted(self.values, edges.astype(self.values.dtype)), [len(self)]])
        if self.weight is None:
            return np.tile(np.diff(cuts).astype(float), (2, 1))
        return np.array([np.diff(np.concatenate([[0], np.cumsum(w)])[cuts]) for w in (self.weight, self.weight**2)])

    def test_edges(self) -> np.ndarray:
        """Edges of equally filled bins, finer in the tails as far as the events allow; discrete values stay apart."""
        steps = np.flatnonzero(self.values[1:] != self.values[:-1])
        if len(steps) < EQUAL_BINS and len(steps) < len(self) / 5:
            return (self.values[steps] + self.values[steps + 1]) / 2
        bins = int(np.clip(len(self) // MIN_BIN_EVENTS, 1, EQUAL_BINS))
        tails = TAIL_FRACTIONS[len(self) * TAIL_FRACTIONS >= MIN_BIN_EVENTS]
        return np.unique(self.quantiles(np.concatenate([tails, np.arange(1, bins) / bins, 1 - tails])))

    def shares(self) -> np.ndarray:
        return np.full(len(self), 1 / len(self)) if self.weight is None else self.weight / self.weight.sum()


def compute_chi2_per_ndf(first: np.ndarray, second: np.ndarray) -> float:
    """Compare the shapes of two histograms, each (Σw, Σw²) by bin. Two samples of one distribution give 1.

    A bin's variance is that expected from both samples together, so that a nearly empty bin does not blow up.
    """
    totals = first[0].sum(), second[0].sum()
    if min(np.abs(totals)) == 0:
        return float("nan")
    shares = np.array([first[0] / totals[0], second[0] / totals[1]])
    variances = np.array([first[1] / totals[0] ** 2, second[1] / totals[1] ** 2])
    units = np.array([_compute_event_fractions(*sample) for sample in zip(shares, variances, strict=True)])
    difference, variance = shares[0] - shares[1], (np.abs(shares) * units[::-1]).sum(0)
    used = variance > 0
    return float((difference[used] ** 2 / variance[used]).sum() / max(used.sum() - 1, 1))


def _compute_event_fractions(shares: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The share of a sample that one event carries, by bin. An empty bin takes its neighbours'.

    The bound, a tenth of the sample's average, keeps a lone tiny weight from ruling the χ².
    """
    filled = np.flatnonzero(shares)
    interpolated = np.interp(np.arange(len(shares)), filled, variances[filled] / np.abs(shares[filled]))
    return np.maximum(interpolated, variances.sum() / 10)


def wasserstein(first: Distribution, second: Distribution) -> float:
    """The area between the two cumulative distributions."""
    if any(not len(side) or (side.weight is not None and not side.weight.sum()) for side in (first, second)):
        return float("nan")
    values = np.concatenate([first.values, second.values])
    order = np.argsort(values, kind="stable")  # merges the two sorted runs in one pass
    gap = np.cumsum(np.concatenate([first.shares(), -second.shares()])[order])
    return float(np.abs(gap[:-1]) @ np.diff(values[order]))


def fill_grouped_histograms(values: np.ndarray, weight: np.ndarray, group: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Σw by group and bin, with underflow and overflow: shape (groups, len(edges) + 1)."""
    finite = np.isfinite(values)
    names, index = np.unique(group[finite], return_inverse=True)
    cell = index * (len(edges) + 1) + np.searchsorted(edges.astype(values.dtype), values[finite], side="right")
    return np.bincount(cell, weight[finite], len(names) * (len(edges) + 1)).reshape(len(names), len(edges) + 1)


def compute_variance_inflation(values: np.ndarray, weight: np.ndarray, chain: np.ndarray, edges: np.ndarray) -> float:
    """How much more the bin contents vary between chains than they would for independent events; at least 1."""
    sums = fill_grouped_histograms(values, weight, chain % 256, edges)  # chains are independent, so may be pooled
    if len(sums) < 2:
        return 1.0
    shares = sums.sum(0) / sums.sum()
    between = ((sums - sums.sum(1, keepdims=True) * shares) ** 2).sum(0) * len(sums) / (len(sums) - 1)
    independent = Distribution(values, weight).histogram(edges)[1] * (1 - shares)
    used = independent > 0
    return max(1.0, float(np.mean(between[used] / independent[used]))) if used.any() else 1.0


def compute_effective_sample_size(weight: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(weight.sum() ** 2 / (weight**2).sum())
