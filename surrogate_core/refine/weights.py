"""What a classifier's weights are worth, judged on events that it did not train on."""

import math

import numpy as np
from scipy.special import logsumexp

from surrogate_core.metrics.calibration import compute_calibration_curve
from surrogate_core.metrics.distribution import compute_effective_sample_size
from surrogate_core.metrics.two_sample import compute_auc


def weight_limit(truth: np.ndarray, share: float = 1e-3) -> float:
    """The log-weight that only `share` of the truth exceeds. Past it the classifier has next to no evidence."""
    return float(np.quantile(truth, 1 - share))


def weight_diagnostics(truth: np.ndarray, generated: np.ndarray, limit: float) -> dict[str, float]:
    """From the log-weights of held-out truth and of generated events, which are used up to `limit`."""
    generated = generated.astype(np.float64)
    limited = np.minimum(generated, limit)
    relative = np.exp(limited - logsumexp(limited)) * len(limited)
    heaviest = np.sort(relative)[-math.ceil(len(relative) / 100) :]
    curve = compute_calibration_curve(truth, generated)
    return {
        "effective_share": compute_effective_sample_size(relative) / len(relative),
        "mean_weight": float(np.exp(limited).mean()),
        "largest_weight": float(relative.max()),
        "top_percent_share": float(heaviest.sum() / len(relative)),
        "limit_bias": float(-np.expm1(logsumexp(limited) - logsumexp(generated))),
        "classifier_auc": compute_auc((truth, generated), (np.ones(len(truth)), np.ones(len(generated))))[0],
        "calibration_error": float(curve.share @ np.abs(curve.observed - curve.predicted)),
    }
