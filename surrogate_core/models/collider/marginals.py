"""A smooth monotone map between one coordinate and a standard normal."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from surrogate_core.physics.edges import measure_edge_spacing

GRID_LIMIT, CELL_COUNT = 6.0, 2048
GRID = np.linspace(-GRID_LIMIT, GRID_LIMIT, CELL_COUNT + 1)
MAX_KNOTS = 80
KS_THRESHOLD = 1.1
"""A knot is added where the events deviate from the curve by this many √n, so peaks get knots and noise does not."""


class Marginals(nn.Module):
    """For each coordinate: a logarithm or logit that makes its range unbounded, then a table of quantiles."""

    limits: Tensor
    table: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("limits", torch.tensor([[-math.inf, math.inf]] * count, dtype=torch.float64))
        self.register_buffer("table", torch.from_numpy(GRID).repeat(count, 1))

    def fit(self, index: int, values: np.ndarray, weight: np.ndarray, low: float, high: float) -> None:
        """`low` and `high` are the limits known beforehand; sharp edges of `values` narrow them."""
        if (gap := measure_edge_spacing(values)) is not None:
            low = max(low, values.min() - gap)
        if (gap := measure_edge_spacing(-values)) is not None:
            high = min(high, values.max() + gap)
        self.limits[index] = torch.tensor([low, high], dtype=torch.float64)
        self.table[index] = torch.from_numpy(_build_quantile_table(_to_unbounded(values, low, high), weight))

    def to_normal(self, index: int, values: np.ndarray) -> np.ndarray:
        return np.interp(_to_unbounded(values, *self.limits[index].tolist()), self.table[index].cpu().numpy(), GRID)

    def compute_log_slope(self, index: int, values: np.ndarray) -> np.ndarray:
        """The logarithm of the derivative of `to_normal`, which is −inf where `from_normal` gives no such value."""
        (low, high), table = self.limits[index].tolist(), self.table[index].cpu().numpy()
        unbounded = _to_unbounded(values, low, high)
        is_reached = (low < values) & (values < high) & (table[0] < unbounded) & (unbounded < table[-1])
        cell = (np.searchsorted(table, unbounded) - 1).clip(0, CELL_COUNT - 1)
        with np.errstate(all="ignore"):
            slope = 1 / (values - low) + 1 / (high - values) if math.isfinite(low) or math.isfinite(high) else 1
            return np.where(is_reached, np.log(slope * (GRID[1] - GRID[0]) / np.diff(table)[cell]), -np.inf)

    def from_normal(self, index: int, z: Tensor, limits: list[float] | None = None) -> Tensor:
        """`limits` is that row of `self.limits`. Reading it from a GPU would wait for all queued work."""
        position = ((z.double().nan_to_num() + GRID_LIMIT) * (CELL_COUNT / (2 * GRID_LIMIT))).clamp(
            0, CELL_COUNT - 1e-9
        )
        cell, table = position.long(), self.table[index]
        unbounded = torch.lerp(table.index_select(0, cell), table[1:].index_select(0, cell), position - cell)
        low, high = limits or self.limits[index].tolist()
        if math.isfinite(low) and math.isfinite(high):
            return low + (high - low) * unbounded.sigmoid()
        if math.isfinite(low) or math.isfinite(high):
            return low + unbounded.exp() if math.isfinite(low) else high - (-unbounded).exp()
        return unbounded


def _to_unbounded(values: np.ndarray, low: float, high: float) -> np.ndarray:
    logs = [
        sign * np.log(np.maximum(sign * (values - end), 1e-12))
        for sign, end in ((1, low), (-1, high))
        if math.isfinite(end)
    ]
    return sum(logs[1:], logs[0]) if logs else values


def _build_quantile_table(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    from scipy.interpolate import PchipInterpolator  # sampling should not wait for this import
    from scipy.special import ndtr, ndtri

    order = np.argsort(values)
    shares = (np.cumsum(weight[order]) - weight[order] / 2) / weight.sum()
    events = weight.sum() ** 2 / (weight**2).sum()
    z = GRID[np.abs(GRID) <= -ndtri(min(5 / events, 0.1))]
    probabilities = ndtr(z)
    quantiles = np.interp(probabilities, shares, values[order]) + 1e-12 * z
    knots = np.linspace(0, len(z) - 1, 9).astype(int)
    while True:
        curve = PchipInterpolator(z[knots], quantiles[knots])(z)
        between = np.diff(probabilities[knots])[np.searchsorted(knots, np.arange(len(z))).clip(1) - 1]
        deviations = np.abs(np.interp(quantiles, curve, probabilities) - probabilities) * np.sqrt(events / between)
        deviations[knots] = 0
        if deviations.max() < KS_THRESHOLD or len(knots) >= MAX_KNOTS:
            break
        knots = np.union1d(knots, [deviations.argmax()])
    table, tail = np.interp(GRID, z, curve), max(1, len(z) // 16)
    table += np.minimum(GRID - z[0], 0) * (curve[tail] - curve[0]) / (z[tail] - z[0])
    return table + np.maximum(GRID - z[-1], 0) * (curve[-1] - curve[-1 - tail]) / (z[tail] - z[0])
