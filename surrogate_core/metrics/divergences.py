"""The symmetric f-divergences of ELSA's Table 1, between two histograms."""

import numpy as np
from scipy.special import rel_entr

from surrogate_core.errors import SurrogateError


def compute_grid_fractions(
    points: np.ndarray, edge: float, bins: int = 100, weight: np.ndarray | None = None
) -> np.ndarray:
    """The share of (count, 2) `points` in each of bins × bins cells over ±edge, indexed [x, y].

    Points beyond the edge count in the outermost cells, so that a model cannot hide mass there.
    """
    x, y = np.clip((points + edge) * (bins / (2 * edge)), 0, bins - 1).astype(np.intp).T
    return normalise_counts(np.bincount(x * bins + y, weight, bins * bins)).reshape(bins, bins)


def normalise_counts(counts: np.ndarray) -> np.ndarray:
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.sum() > 0):
        raise SurrogateError("A histogram is empty, negative or not finite, so it is no density. Check the weights.")
    return counts / counts.sum()


def compute_total_variation(p: np.ndarray, q: np.ndarray) -> float:
    """V = ½ Σ |p − q|."""
    return float(np.abs(normalise_counts(p) - normalise_counts(q)).sum() / 2)


def compute_squared_hellinger(p: np.ndarray, q: np.ndarray) -> float:
    """H² = ½ Σ (√p − √q)²."""
    return float(np.square(np.sqrt(normalise_counts(p)) - np.sqrt(normalise_counts(q))).sum() / 2)


def compute_jensen_shannon(p: np.ndarray, q: np.ndarray) -> float:
    """In nats."""
    p, q = normalise_counts(p), normalise_counts(q)
    middle = (p + q) / 2
    return float((rel_entr(p, middle) + rel_entr(q, middle)).sum() / 2)
