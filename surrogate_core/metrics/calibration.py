"""Whether a classifier's probabilities, and so its weights, mean what they say."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit


class Calibration(NamedTuple):
    """One entry a bin, with truth and generated events counting equally."""

    predicted: np.ndarray
    """The mean probability of being truth that the classifier gives."""
    observed: np.ndarray
    """The share that is truth."""
    error: np.ndarray
    share: np.ndarray
    """The share of all events in the bin."""


def compute_calibration_curve(truth: np.ndarray, generated: np.ndarray, bins: int = 12) -> Calibration:
    """From the log-odds of either sample, in equally filled bins."""
    odds = np.concatenate([truth, generated])
    is_truth = np.arange(len(odds)) < len(truth)
    weight = np.where(is_truth, 0.5 / len(truth), 0.5 / len(generated))
    edges = np.quantile(odds, np.arange(1, bins) / bins)
    index = np.unique(np.searchsorted(edges, odds), return_inverse=True)[1]
    share = np.bincount(index, weight)
    observed = np.bincount(index, weight * is_truth) / share
    error = np.sqrt(np.bincount(index, (weight * (is_truth - observed[index])) ** 2)) / share
    return Calibration(np.bincount(index, weight * expit(odds)) / share, observed, error, share)
