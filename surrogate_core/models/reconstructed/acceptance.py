"""Where objects can be: thresholds in pT, ranges and gaps in η, inefficient regions in φ, and holes in ΔR."""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import BaseModel

from surrogate_core.models.collider.symmetries import Symmetries
from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.momenta import ETA, PHI, PT

SEPARATION_STEP, SEPARATION_BINS = 0.02, 100
MIN_MISSING_PAIRS = 30
"""A hole in ΔR counts only if this many pairs would otherwise lie in its outer part."""
GAP_NEIGHBOURS, MIN_GAP_SPACINGS = 100, 30
ETA_BINS, PHI_BINS = 16, 32
MIN_CELL_SIGNIFICANCE = 4.0
MAX_PAIRED_EVENTS, MAX_PAIRED_RANK = 200_000, 10
MIN_EDGE_OBJECTS, ROUNDING = 100, 1e-4
"""The range of fewer objects is widened by `ROUNDING`, so that float32 values can lie inside that of a single one."""


class GroupAcceptance(BaseModel, frozen=True):
    min_pt: float
    eta_range: tuple[float, float]
    eta_gaps: list[tuple[float, float]] = []
    efficiency: list[list[float]] | None = None
    """In equal bins of η and then of φ, relative to the maximum at that η. None if it does not depend on φ."""

    @classmethod
    def fit(cls, momenta: np.ndarray, symmetries: Symmetries | None = None) -> Self:
        eta, margin = np.sort(momenta[ETA]), ROUNDING * (momenta.shape[1] < MIN_EDGE_OBJECTS)
        low, high = float(eta[0]) - margin, float(eta[-1]) + margin
        eta_range = (min(low, -high), max(high, -low)) if symmetries and symmetries.reversal else (low, high)
        efficiency = _fit_efficiency(momenta, eta_range) if symmetries and not symmetries.rotation else None
        min_pt = momenta[PT].min() * (1 - margin)
        return cls(min_pt=min_pt, eta_range=eta_range, eta_gaps=_find_gaps(eta), efficiency=efficiency)

    def compute_probability(self, momenta: np.ndarray) -> np.ndarray:
        eta, (low, high) = momenta[ETA], self.eta_range
        is_inside = (momenta[PT] >= self.min_pt) & (eta >= low) & (eta <= high)
        for start, stop in self.eta_gaps:
            is_inside &= (eta <= start) | (eta >= stop)
        if self.efficiency is None:
            return is_inside.astype(np.float32)
        return is_inside * np.array(self.efficiency, np.float32)[_find_cells(momenta, self.eta_range)]


class Separation(BaseModel, frozen=True):
    """The probability that two objects stay separate, which clustering or isolation lowers at small ΔR."""

    groups: tuple[int, int]
    probabilities: list[float]
    """In bins of `SEPARATION_STEP` from 0. It is 1 beyond them."""

    @property
    def edge(self) -> float:
        """The ΔR from which the probability is at least a half."""
        return SEPARATION_STEP * (1 + max(index for index, value in enumerate(self.probabilities) if value < 0.5))


class Acceptance(BaseModel, frozen=True):
    groups: list[GroupAcceptance]
    separations: list[Separation] = []

    @classmethod
    def fit(cls, forest: Forest, group: np.ndarray, symmetries: Symmetries) -> Self:
        """`group` is that of each node, and −1 where it is no object."""
        count = group.max() + 1
        first, second = forest.list_combinations((group >= 0) & (forest.event < MAX_PAIRED_EVENTS), 2, MAX_PAIRED_RANK)
        delta_r = forest.compute_delta_r(first, second)
        pair = np.minimum(group[first], group[second]) * count + np.maximum(group[first], group[second])
        separations = [
            Separation(groups=divmod(int(code), int(count)), probabilities=probabilities)
            for code in np.unique(pair)
            if (probabilities := _fit_separation(delta_r[pair == code]))
        ]
        groups = [GroupAcceptance.fit(forest.momenta[:, group == index], symmetries) for index in range(count)]
        return cls(groups=groups, separations=separations)

    def has_separations(self, group: int) -> bool:
        return any(group in separation.groups for separation in self.separations)

    def get_separation_range(self, group: int) -> float:
        """The ΔR from which an object of `group` is always separate from any other."""
        bin_counts = (len(separation.probabilities) for separation in self.separations if group in separation.groups)
        return SEPARATION_STEP * max(bin_counts, default=0)

    def compute_separation_probability(self, group: int, others: np.ndarray | int, delta_r: np.ndarray) -> np.ndarray:
        bins = np.minimum(delta_r * (1 / SEPARATION_STEP), SEPARATION_BINS - 1).astype(np.int32)
        return self._separation_table[group].take(others * SEPARATION_BINS + bins)

    @cached_property
    def _separation_table(self) -> np.ndarray:
        table = np.ones((len(self.groups), len(self.groups), SEPARATION_BINS), np.float32)
        for separation in self.separations:
            for first, second in (separation.groups, separation.groups[::-1]):
                table[first, second, : len(separation.probabilities)] = separation.probabilities
        return table


def _fit_separation(delta_r: np.ndarray) -> list[float]:
    """The density of pairs per area relative to the plateau beside a hole. Empty if there is no hole.

    A density that keeps rising with ΔR, as for the daughters of a heavy resonance, has no plateau.
    """
    edges = SEPARATION_STEP * np.arange(2 * SEPARATION_BINS)
    cumulative = np.searchsorted(np.sort(delta_r), edges)

    def compute_density(start: float, stop: float) -> float:
        first, last = round(start), max(round(stop), round(start) + 1)
        return (cumulative[last] - cumulative[first]) / (last**2 - first**2)

    best_plateau, bin_count = 0.0, 0
    for radius in range(5, SEPARATION_BINS * 2 // 3):
        plateau = compute_density(radius, 1.3 * radius)
        is_flat = compute_density(1.3 * radius, 1.7 * radius) < 1.25 * plateau
        is_hole = compute_density(0.5 * radius, 0.7 * radius) < 0.3 * plateau
        if is_flat and is_hole and plateau > best_plateau and 0.24 * radius**2 * plateau >= MIN_MISSING_PAIRS:
            best_plateau, bin_count = plateau, radius
    return [round(min(compute_density(index, index + 1) / best_plateau, 1.0), 4) for index in range(bin_count)]


def _find_gaps(ordered: np.ndarray) -> list[tuple[float, float]]:
    """The empty intervals that are far wider than the spacing of the values on both sides."""
    index = np.arange(GAP_NEIGHBOURS, len(ordered) - GAP_NEIGHBOURS - 1)
    start, stop = ordered[index], ordered[index + 1]
    span = np.maximum(start - ordered[index - GAP_NEIGHBOURS], ordered[index + 1 + GAP_NEIGHBOURS] - stop)
    # The second bound excludes the gaps between rounded values.
    is_gap = stop - start > np.maximum(MIN_GAP_SPACINGS * span / GAP_NEIGHBOURS, 0.03)
    gaps = list(zip(start[is_gap].tolist(), stop[is_gap].tolist(), strict=True))
    return gaps if len(gaps) <= ETA_BINS else []


def _find_cells(momenta: np.ndarray, eta_range: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    low, high = eta_range
    eta = (momenta[ETA] - low) * (ETA_BINS / max(high - low, 1e-6))
    phi = (momenta[PHI] + np.pi) * (PHI_BINS / (2 * np.pi))
    return eta.clip(0, ETA_BINS - 1).astype(int), phi.clip(0, PHI_BINS - 1).astype(int)


def _fit_efficiency(momenta: np.ndarray, eta_range: tuple[float, float]) -> list[list[float]] | None:
    """Only cells far below the upper quartile at their η count. The network learns smooth modulations itself."""
    eta_bin, phi_bin = _find_cells(momenta, eta_range)
    counts = np.bincount(eta_bin * PHI_BINS + phi_bin, minlength=ETA_BINS * PHI_BINS).reshape(ETA_BINS, PHI_BINS)
    level = np.maximum(np.quantile(counts, 0.75, axis=1, keepdims=True), 1)
    is_low = level - counts > MIN_CELL_SIGNIFICANCE * np.sqrt(level)
    return np.where(is_low, counts / level, 1).round(3).tolist() if is_low.any() else None
