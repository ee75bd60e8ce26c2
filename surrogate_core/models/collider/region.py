"""Integrating and sampling a small region, by rejection from a proposal in the latent space that is adapted to it.

The proposal is a Gaussian mixture, then a filter, and for a narrow window a move into it. Each step has an exact
weight, so a poor proposal costs time.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.flows.training import fork_random_state
from surrogate_core.metrics.yields import Fraction
from surrogate_core.models.collider.latent import LatentMap
from surrogate_core.models.collider.latent_filter import FilteredProposal
from surrogate_core.models.collider.proposal import GaussianMixture
from surrogate_core.models.collider.window import WindowMap, iter_windows
from surrogate_core.models.regions import describe_empty_region
from surrogate_core.parallel.threads import use_one_thread
from surrogate_core.physics.observables import Sample, collider_observables
from surrogate_core.physics.selection import Selection
from surrogate_core.refine.rejection import choose_cap

FIRST_LEVEL_POINTS, LEVEL_POINTS, INTEGRATION_POINTS = 50_000, 15_000, 100_000
ELITE_COUNT, MAX_LEVELS, REFINEMENT_COUNT = 1500, 24, 1
MAX_STALLED_LEVELS, STALLED_RATIO = 2, 0.7
"""A level has stalled if its elite has more than this ratio of the smallest cross-section of an earlier elite."""
MIN_FRACTION, MIN_EFFICIENCY, MAX_WINDOW_FRACTION = 1e-9, 1e-4, 0.02
MAX_EXCESS_FRACTION, OUTLIER_COUNT = 2e-3, 2
"""The part of a sample's weight that may lie above the cap, apart from that of this many largest weights."""
MIN_PROPOSAL_EFFICIENCY, MARGIN_FACTOR = 0.5, 4
"""Below this efficiency, a draw starts again with a looser proposal, which at worst is the standard normal."""
MIN_BATCH, MAX_BATCH, SPREAD_POINTS = 1000, 200_000, 32


class _Level(NamedTuple):
    """Of the points that the model accepts."""

    points: Tensor
    weight: Tensor
    """Sums to the fraction of the cross-section."""
    sample: Sample
    inside: np.ndarray


class LatentRegion:
    """The constructor adapts the proposal and integrates, with torch's random state."""

    @use_one_thread()
    def __init__(self, latent: LatentMap, selection: Selection) -> None:
        self._latent, self._selection = latent, selection
        self._mixture = GaussianMixture.create_standard_normal(latent.dimension)
        self._spread_points, self._seed = self._mixture.sample(SPREAD_POINTS), int(torch.randint(2**31, ()))
        level = self._adapt_mixture(selection)
        self._window = self._find_window(level.sample)
        if self._window is not None:
            level = self._adapt_mixture(self._window.widen(selection))
        if not level.inside.any():
            raise SurrogateError(describe_empty_region(selection, level.weight.median().item()))
        points, acceptance = self._mixture.sample(INTEGRATION_POINTS), latent.acceptance
        _, rows, move_weight = self._generate_inside(points)
        if len(rows) < MIN_EFFICIENCY * len(points):
            raise SurrogateError(f"The region {selection} is too narrow to sample. Widen the conditions.")
        weight = torch.zeros(len(points), dtype=torch.float64)
        weight[rows] = self._mixture.compute_weight(points[rows]) * move_weight / (len(points) * acceptance.value)
        fraction, self._weighted_points = weight.sum().item(), (points, weight)
        variance = weight.square().sum().item() - fraction**2 / len(points)
        error = math.sqrt(max(variance, 0) + (fraction * acceptance.error / acceptance.value) ** 2)
        self.fraction = Fraction(fraction, error)

    def draw(self, count: int, seed: int, margin: float = 1.0) -> Events:
        """The cap of the last rejection follows from the sample's own weights, which show what the proposal misses."""
        parts, proposal_weights, weights, probability, point_count = [], [], [], torch.zeros(0), 0
        while (missing := count - probability.sum().item()) > 0:
            size = math.ceil(1.02 * missing * (point_count + 1) / (count - missing + 1))
            points, weight = self._proposal.sample(min(max(size, MIN_BATCH), MAX_BATCH), margin)
            events, rows, move_weight = self._generate_inside(points)
            point_count += len(points)
            if len(rows):
                parts.append(events)
                proposal_weights.append(weight[rows])
                weights.append(weight[rows] * move_weight)
                if _compute_acceptance(proposal_weights).mean() < MIN_PROPOSAL_EFFICIENCY:
                    return self.draw(count, seed, MARGIN_FACTOR * margin)
                probability = _compute_acceptance(weights)
        # Rejection, with the cap adjusted so that exactly `count` events remain.
        chosen = (probability / torch.rand_like(probability)).topk(count, sorted=False).indices
        return Events.concatenate(parts).subsample(chosen[torch.randperm(count)].numpy())

    @cached_property
    def _proposal(self) -> FilteredProposal:
        """A yield does not need it."""
        with fork_random_state(self._seed), use_one_thread():
            return FilteredProposal(self._mixture, *self._weighted_points)

    def _adapt_mixture(self, selection: Selection) -> _Level:
        """The cross-entropy method: fit the elite, the points nearest to the region, until they lie inside."""
        level, smallest, refinement_count, stalled_count = self._draw_level(FIRST_LEVEL_POINTS, selection), 1.0, 0, 0
        scales = {name: _get_scale(values) for name, values in level.sample.values.items()}
        for _ in range(MAX_LEVELS):
            distance = np.where(level.inside, 0, _measure_distance(selection, level.sample, scales))
            threshold = np.sort(np.r_[distance, math.inf])[min(ELITE_COUNT, len(distance) // 4)]
            # Equal distances, as of a count, would otherwise keep the search from advancing.
            elite = (distance < threshold) | level.inside
            elite = elite if elite.any() else np.isfinite(distance) & (distance <= threshold)
            if not elite.any():
                raise SurrogateError(describe_empty_region(self._selection, 1 / FIRST_LEVEL_POINTS))
            if (fraction := level.weight[elite].sum().item()) < MIN_FRACTION:
                raise SurrogateError(describe_empty_region(self._selection, MIN_FRACTION))
            is_reached = level.inside[elite].all()
            self._mixture = GaussianMixture.fit(level.points[elite], level.weight[elite])
            stalled_count = 0 if is_reached or fraction < STALLED_RATIO * smallest else stalled_count + 1
            smallest, refinement_count = min(smallest, fraction), refinement_count + is_reached
            if refinement_count > REFINEMENT_COUNT or stalled_count >= MAX_STALLED_LEVELS:
                break
            level = self._draw_level(LEVEL_POINTS * (1 + is_reached), selection)
        return level

    def _find_window(self, sample: Sample) -> WindowMap | None:
        """The map into the window that holds least of `sample`, if that is narrow and the map reaches all of it."""
        fractions = {item: item.compute_fraction(sample) for item in iter_windows(self._selection, sample)}
        window = min(fractions, key=fractions.__getitem__, default=None)
        if window is None or not fractions[window] < MAX_WINDOW_FRACTION:
            return None
        others = Selection(tuple(item for item in self._selection.conditions if item.observable != window.observable))
        window_map, level = WindowMap(window, self._measure), self._draw_level(FIRST_LEVEL_POINTS, others)
        return window_map if window_map.calibrate(level.points[level.inside]) else None

    def _draw_level(self, count: int, selection: Selection) -> _Level:
        points = self._mixture.sample(count)
        events, rows = self._generate_accepted(points)
        if not len(rows):
            raise SurrogateError(describe_empty_region(self._selection, 1 / count))
        sample = collider_observables(events, selection.observables)[: len(rows)]
        weight = self._mixture.compute_weight(points[rows]) / (count * self._latent.acceptance.value)
        return _Level(points[rows], weight, sample, selection.contains(sample))

    def _generate_inside(self, points: Tensor) -> tuple[Events, np.ndarray, Tensor]:
        """The events of the region to which `points` lead, their rows in `points`, and the weights of their moves."""
        moved, weight = self._window.move(points) if self._window else (points, torch.ones(len(points)).double())
        candidates = weight.nonzero()[:, 0].numpy()
        events, rows = self._generate_accepted(moved[candidates])
        inside = self._selection.contains(collider_observables(events, self._selection.observables))[: len(rows)]
        rows = candidates[rows[inside]]
        return events.subsample(np.flatnonzero(inside)), rows, weight[rows]

    def _generate_accepted(self, points: Tensor) -> tuple[Events, np.ndarray]:
        """The events that the model accepts and their rows in `points`. Those of the spread points follow them.

        Without the spread points, an observable would be rounded as a constant when all points lie in one window.
        """
        events, rows, accepted = self._latent.generate(torch.cat([points, self._spread_points]))
        is_spread = rows >= len(points)
        indices = np.flatnonzero(accepted & ~is_spread)
        return events.subsample(np.r_[indices, np.flatnonzero(accepted & is_spread)]), rows[indices]

    def _measure(self, points: Tensor, names: list[str]) -> Sample:
        events, rows, _ = self._latent.generate(torch.cat([points, self._spread_points]))
        return collider_observables(events, names)[rows.argsort(kind="stable")[: len(points)]]


def _compute_acceptance(weights: list[Tensor]) -> Tensor:
    weight = torch.cat(weights)
    log_weight = weight.log().clamp(max=weight.topk(min(OUTLIER_COUNT + 1, len(weight))).values[-1].log())
    return (log_weight - choose_cap(log_weight, MAX_EXCESS_FRACTION).log_weight).exp().clamp(max=1)


def _measure_distance(selection: Selection, sample: Sample, scales: dict[str, float]) -> np.ndarray:
    """How far each event violates the conditions. It is positive, and infinite without their observables."""
    columns, distance = sample.get_columns(selection.observables), np.full(len(sample), 1e-12)
    for name, symbol, value in selection.conditions:
        with np.errstate(invalid="ignore", over="ignore"):
            offset = (columns[name].astype(float) - value) / scales.get(name, 1.0)
            violations = {"<": offset, ">": -offset, "=": np.abs(offset), "!": 0 * offset}
            distance += np.maximum(violations[symbol[0]], 0)
    return np.where(np.isnan(distance), math.inf, distance)


def _get_scale(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return (float(finite.std(dtype=float)) if len(finite) else 0.0) or 1.0
