"""A monotone map between a quantity and the logit of its empirical distribution function."""

from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import expit, logit

from surrogate_core.physics.edges import measure_edge_spacing

KNOT_COUNT, MIN_CELL_VALUES = 128, 25
MAX_ATOMS, MIN_ATOM_VALUES, MIN_ATOM_FRACTION = 32, 20, 5e-4
EXTRAPOLATION_RANGE = 4.0
"""How far a tail continues past the largest value, in logits."""
MIN_POSITIVE = 1e-6
GRID_CELLS = 4096
MAX_SCALED_DEVIATION = 2.0
"""A uniform cell exceeds it with a probability below 0.1%."""


class QuantileMap(BaseModel, frozen=True):
    """Piecewise linear. An atom, a value with a finite probability, has two knots and so an interval of latents."""

    latents: list[float] = Field(min_length=2)
    values: list[float] = Field(min_length=2)
    is_logarithmic: bool = False
    """Whether `values` are logarithms."""

    @classmethod
    def fit(
        cls, values: np.ndarray, *, is_logarithmic: bool = False, has_atoms: bool = False, has_edges: bool = False
    ) -> Self:
        """`has_edges` adds knots where the density changes abruptly within a cell, as beside a gap."""
        values = np.log(np.maximum(values, MIN_POSITIVE), dtype=float) if is_logarithmic else values.astype(float)
        distinct, counts = np.unique(values, return_counts=True)
        total, upper = len(values), counts.cumsum()
        lower, middle = upper - counts, upper - counts / 2
        limit = logit(min(MIN_CELL_VALUES / total, 0.5))
        ranks = np.unique(np.round(total * expit(np.linspace(limit, -limit, KNOT_COUNT)) / MIN_CELL_VALUES))
        atoms = np.argsort(-counts, kind="stable")[: MAX_ATOMS * has_atoms]
        atoms = atoms[counts[atoms] >= max(MIN_ATOM_VALUES, MIN_ATOM_FRACTION * total)]
        # An atom's neighbours are knots too, so that no cell spans the gap beside it.
        indices = np.r_[0, np.searchsorted(upper, ranks * MIN_CELL_VALUES), len(distinct), atoms - 1, atoms + 1]
        indices = np.setdiff1d(indices.clip(0, len(distinct) - 1), atoms)
        if has_edges and len(indices):
            indices = np.setdiff1d(_split_uneven_cells(indices, distinct, middle), atoms)
        if len(distinct) == 1:
            indices, atoms = indices[:0], np.zeros(1, int)
        positions = np.r_[middle[indices], lower[atoms], upper[atoms]].clip(0.25, total - 0.25)
        knots = distinct[np.r_[indices, atoms, atoms]]
        order = np.lexsort((positions, knots))
        latents, knots = logit(positions[order] / total), knots[order]
        if is_logarithmic and len(knots) > 8 and measure_edge_spacing(-values) is None:
            slope = (knots[-1] - knots[-3]) / (latents[-1] - latents[-3])
            latents = np.r_[latents, latents[-1] + EXTRAPOLATION_RANGE]
            knots = np.r_[knots, knots[-1] + slope * EXTRAPOLATION_RANGE]
        return cls(latents=latents.round(7).tolist(), values=knots.tolist(), is_logarithmic=is_logarithmic)

    def to_latent(self, values: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """With `rng`, an atom is dequantised over its interval. Without, it maps to the interval's upper end."""
        latents, knots = self._knots
        dtype = None if rng is None else float  # an atom is recognised by the digits of `fit`
        values = np.log(np.maximum(values, MIN_POSITIVE), dtype=dtype) if self.is_logarithmic else values
        result = self._forward(values)
        if rng is not None:
            for index in np.flatnonzero(np.diff(knots) == 0):
                rows = np.flatnonzero(values == knots[index])
                result[rows] = logit(rng.uniform(*expit(latents[index : index + 2]), len(rows)))
        return result

    def from_latent(self, latents: np.ndarray) -> np.ndarray:
        values = self._inverse(latents)
        return np.exp(values) if self.is_logarithmic else values

    def compute_slope(self, latents: np.ndarray) -> np.ndarray:
        """The derivative of `from_latent`, for a map that is not logarithmic."""
        knot_latents, knots = self._knots
        cell = np.searchsorted(knot_latents, latents).clip(1, len(knots) - 1) - 1
        return (np.diff(knots) / np.maximum(np.diff(knot_latents), MIN_POSITIVE))[cell]

    @cached_property
    def median(self) -> float:
        return float(self.from_latent(np.zeros(1))[0])

    @cached_property
    def interquartile_range(self) -> float:
        return float(np.ptp(self.from_latent(np.log([1 / 3, 3]))))

    @cached_property
    def is_constant(self) -> bool:
        return self.values[0] == self.values[-1]

    @cached_property
    def _knots(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.latents), np.array(self.values)

    @cached_property
    def _forward(self) -> "_Interpolator":
        return _Interpolator(*self._knots[::-1])

    @cached_property
    def _inverse(self) -> "_Interpolator":
        return _Interpolator(*self._knots)


def _split_uneven_cells(indices: np.ndarray, values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The knots' `indices` into `values`, and more until each cell passes a Kolmogorov–Smirnov test of uniformity."""
    knots, cells = indices.tolist(), list(pairwise(indices.tolist()))
    while cells:
        start, stop = cells.pop()
        rows, ends = slice(start, stop + 1), [start, stop]
        deviation = np.abs(ranks[rows] - np.interp(values[rows], values[ends], ranks[ends]))
        if deviation.max() > MAX_SCALED_DEVIATION * np.sqrt(ranks[stop] - ranks[start]):
            knots.append(index := start + int(deviation.argmax()))
            cells += [(start, index), (index, stop)]
    return np.array(knots)


class _Interpolator:
    """`np.interp`, several times faster: a uniform grid replaces the binary search in each cell without a knot."""

    def __init__(self, knots: np.ndarray, values: np.ndarray) -> None:
        self.knots, self.values, self.spacing = knots, values, max(np.ptp(knots), MIN_POSITIVE) / GRID_CELLS
        self.edges = knots[0] + self.spacing * (np.arange(GRID_CELLS + 4) - 1.5)
        heights = np.interp(self.edges, knots, values)
        self.slopes = np.diff(heights) / self.spacing
        self.intercepts = heights[:-1] - self.slopes * self.edges[:-1]
        self.intercepts[self._find_cells(knots)] = np.nan

    def __call__(self, points: np.ndarray) -> np.ndarray:
        points = points.astype(float).clip(self.edges[0], self.edges[-1])
        cells = self._find_cells(points)
        result = self.intercepts.take(cells, mode="clip") + self.slopes.take(cells, mode="clip") * points
        rows = np.flatnonzero(np.isnan(result))
        result[rows] = np.interp(points[rows], self.knots, self.values)
        return result

    def _find_cells(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # NaN takes any cell, and stays NaN
            return ((points - self.edges[0]) * (1 / self.spacing)).astype(int)
