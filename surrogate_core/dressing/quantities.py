"""The scale and the couplings of each event, as a law in the usual scales and a residual that the network draws."""

import numpy as np

from surrogate_core.dressing.anchors import compute_log_scale
from surrogate_core.dressing.model import Quantity

NAMES = ("scale", "alpha_s", "alpha_qed", "scales_muf", "scales_mur", "scales_mups")
EXACT = 2e-4
"""The relative scatter below which a law counts as exact. Some generators print only five digits."""
MIN_REGRESSION_EVENTS = 100
QUANTILE_COUNT = 256


def fit_quantities(columns: dict[str, np.ndarray], scales: np.ndarray) -> tuple[list[Quantity], np.ndarray]:
    """The law of each column, and the standardised residuals of the inexact ones with shape (events, those)."""
    quantities, residuals = [], [np.zeros((len(scales), 0))]
    known: dict[str, np.ndarray] = {}
    for name, values in columns.items():
        terms, logarithm = _compute_terms(scales, known), np.log(values.astype(np.float64))
        law = np.zeros(terms.shape[1])
        used = 1 if len(values) < MIN_REGRESSION_EVENTS or logarithm.std() < 1e-9 else len(law)
        law[:used] = np.linalg.lstsq(terms[:, :used], logarithm, rcond=1e-6)[0]
        left = logarithm - terms @ law
        std = float(left.std()) if left.std() > EXACT else 0.0
        slack = 2 if used > 1 and not std else 1  # an exact law holds beyond the training events
        reach = float(values.min()) / slack, float(values.max()) * slack
        quantities.append(
            Quantity(name=name, law=law.tolist(), spread=std, residual_range=(left.min(), left.max()), range=reach)
        )
        if std:
            residuals.append(left[:, None] / std)
        known[name] = values
    return quantities, np.hstack(residuals)


def compute_anchor_residuals(
    momenta: np.ndarray, anchors: np.ndarray, scale: Quantity, scales: np.ndarray
) -> np.ndarray:
    """The standardised residual at which each event's scale equals its anchor's."""
    return (compute_log_scale(momenta, anchors) - _compute_terms(scales, {}) @ scale.law) / scale.spread


def apply_quantities(quantities: list[Quantity], scales: np.ndarray, residuals: np.ndarray) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    drawn = iter(residuals.T)
    for quantity in quantities:
        left = np.clip(next(drawn) * quantity.spread, *quantity.residual_range) if quantity.spread else 0
        columns[quantity.name] = np.exp(_compute_terms(scales, columns) @ quantity.law + left).clip(*quantity.range)
    return columns


def fit_quantiles(values: np.ndarray) -> list[float]:
    """The centres of equally probable bins."""
    count = min(QUANTILE_COUNT, len(values))
    return np.quantile(values, (np.arange(count) + 0.5) / count, method="hazen").tolist()


def draw_from_quantiles(quantiles: list[float], count: int, random: np.random.Generator) -> np.ndarray:
    return np.interp(random.random(count) * len(quantiles), np.arange(len(quantiles)) + 0.5, quantiles)


def _compute_terms(scales: np.ndarray, known: dict[str, np.ndarray]) -> np.ndarray:
    """A coupling runs with the logarithm of the scale."""
    running = [np.log(known["scale"].astype(np.float64) / 100) ** power for power in (1, 2, 3, 4) if "scale" in known]
    return np.column_stack([np.ones(len(scales)), scales - np.log(100), *running])
