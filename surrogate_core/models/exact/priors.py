"""Broad one-dimensional densities, which map the unit interval onto each physical coordinate's whole range."""

import math
from collections.abc import Callable, Collection

import numpy as np

GRID_POINTS = 1500
MAX_RAPIDITY = 40.0
"""Beyond any rapidity difference at a transverse mass above 1 keV."""
CONTINUUM_FRACTION = 0.25


class Prior:
    """A density that is constant between the points of `grid`."""

    def __init__(self, grid: np.ndarray, density: Callable[[np.ndarray], np.ndarray]) -> None:
        self.grid = np.unique(grid)
        self.density = density((self.grid[1:] + self.grid[:-1]) / 2)
        self.cumulative = np.r_[0, np.cumsum(self.density * np.diff(self.grid))]

    def integrate(self, values: np.ndarray | float) -> np.ndarray:
        """The integral of the density up to `values`."""
        return np.asarray(np.interp(values, self.grid, self.cumulative))

    def invert(self, integrals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `integrate`, and the density there."""
        cell = (np.searchsorted(self.cumulative, integrals) - 1).clip(0, len(self.density) - 1)
        density = self.density[cell]
        return self.grid[cell] + (integrals - self.cumulative[cell]) / density, density


UNIFORM = Prior(np.array([-10.0, 10.0]), np.ones_like)
RAPIDITY = Prior(np.linspace(-MAX_RAPIDITY, MAX_RAPIDITY, 8 * GRID_POINTS), lambda y: (1 + (y / 3) ** 2) ** -1.5)
FORWARD_COSINE = Prior(np.tanh(np.linspace(-14, 14, 4 * GRID_POINTS)) / math.tanh(14), lambda c: 1 + 0.02 / (1 - c * c))
"""For a polar angle to the beams or to a sibling, in which t-channel exchanges and collinear radiation peak."""


def create_falling_prior(scale: float, limit: float, power: float) -> Prior:
    """(x + `scale`) to the power of −`power`, from 0 to `limit`."""
    return Prior(_stretch_grid(scale, limit), lambda x: (x + scale) ** -power)


def create_peak_prior(peaks: Collection[tuple[float, float]], limit: float) -> Prior:
    """Breit–Wigner peaks of each (mass, width) over a continuum that falls as 1/mass, from 0 to `limit`."""

    def compute_density(x: np.ndarray) -> np.ndarray:
        resonant = sum(width / (2 * math.pi) / ((x - mass) ** 2 + width**2 / 4) for mass, width in sorted(peaks))
        return (1 - CONTINUUM_FRACTION) * resonant / len(peaks) + CONTINUUM_FRACTION / ((x + 1) * math.log1p(limit))

    grids = [mass + sign * _stretch_grid(width / 2, limit) for mass, width in peaks for sign in (1, -1)]
    return Prior(np.concatenate([_stretch_grid(1, limit), *grids]).clip(0, limit), compute_density)


def _stretch_grid(scale: float, limit: float) -> np.ndarray:
    return scale * np.expm1(np.linspace(0, math.log1p(limit / scale), GRID_POINTS))
