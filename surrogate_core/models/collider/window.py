"""Sampling a narrow window of one observable, by moving latent points into it from the sidebands on either side.

A point moves along a random direction near the observable's gradient, to a uniformly random value in the window. Its
weight makes the result follow the standard normal: the density ratio, the Jacobian, and the ratio of the direction's
probabilities at both ends.
"""

import math
import re
from collections.abc import Callable, Iterator
from itertools import product
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_core.models.collider.latent_filter import LatentClassifier
from surrogate_core.physics.kinematics import wrap_angle
from surrogate_core.physics.observables import Sample
from surrogate_core.physics.selection import Selection
from surrogate_core.refine.rejection import choose_cap

SIDEBAND_WIDTHS, CHOICE_POWERS = (0.1, 0.05, 0.025, 0.01), (1, 2)
"""In latent units; and the powers of the directions' probabilities. A higher power suppresses those that may run along
the window, and so fail, but spreads the weights."""
MAX_UNREACHED_FRACTION = 2e-3
MOVE_COST, FILTER_RESOLUTION = 5.0, 0.12
"""The flow passes of a move, and the latent distance from the sidebands within which points pass the filter."""
PADDING = 0.01
"""The fraction of its width by which the window is extended on each side, to cover the root finder's error."""
DIFFERENCE_STEP, MAX_ITERATIONS, MAX_SHIFT, MAX_SLOPE_RATIO = 3e-3, 6, 1.5, 4.0
GRADIENT_POINTS, DIRECTION_COUNT, ALIGNMENT_POWER = 5000, 48, 8
EDGE_POINTS, EDGE_SPACINGS = 100, 10


class Window(NamedTuple):
    """An interval of `observable`, or of the signed difference whose absolute value it is."""

    observable: str
    low: float
    high: float
    signed_origin: float | None = None
    """If set, the interval is of the signed Δη or Δφ minus this, since the absolute value has a kink there."""

    @property
    def observables(self) -> list[str]:
        if self.signed_origin is None:
            return [self.observable]
        prefix, *particles = self.observable.split("_")
        return [f"{prefix[1:]}_{particle}" for particle in particles]

    def get_values(self, sample: Sample) -> Tensor:
        values, *others = (column.astype(float) for column in sample.get_columns(self.observables).values())
        if self.signed_origin is not None:
            values = values - others[0] - self.signed_origin
            values = wrap_angle(values) if self.observable.startswith("dphi") else values
        return torch.from_numpy(values)

    def compute_fraction(self, sample: Sample) -> float:
        """Of the events that have the observable."""
        values = self.get_values(sample)
        return (((self.low < values) & (values < self.high)).sum() / values.isfinite().sum()).item()


def iter_windows(selection: Selection, sample: Sample) -> Iterator[Window]:
    """The interval of each observable of `selection`. An open end is replaced by the extreme value in `sample`."""
    for name, column in sample.get_columns(selection.observables).items():
        if np.array_equal(column, np.round(column), equal_nan=True):  # no move can change a count
            continue
        conditions = [condition for condition in selection.conditions if condition.observable == name]
        low = max((value for _, symbol, value in conditions if symbol[0] == ">"), default=-math.inf)
        high = min((value for _, symbol, value in conditions if symbol[0] == "<"), default=math.inf)
        if re.match("deta_|dphi_", name) and low <= 0 < high < math.pi:
            yield Window(name, -high, high, 0.0)
        elif name.startswith("dphi_") and 0 < low < math.pi <= high:
            yield Window(name, low - math.pi, math.pi - low, math.pi)
        elif len(values := np.sort(column[np.isfinite(column)]).astype(float)) > EDGE_POINTS:
            low = max(low, values[0] - EDGE_SPACINGS * np.diff(values[:EDGE_POINTS]).mean())
            high = min(high, values[-1] + EDGE_SPACINGS * np.diff(values[-EDGE_POINTS:]).mean())
            if low < high:
                yield Window(name, low, high)


class WindowMap:
    """`measure(points, names)` gives the observables of the event at each latent point, even outside the cuts."""

    def __init__(self, window: Window, measure: Callable[[Tensor, list[str]], Sample]) -> None:
        self._window, self._measure = window, measure
        self._center, self._width = (window.low + window.high) / 2, (window.high - window.low) * (1 + 2 * PADDING)

    def calibrate(self, points: Tensor) -> bool:
        """Learn the directions and choose the sidebands on `points`. False if part of the window stays out of reach."""
        distance = self._evaluate(points).abs()
        nearest = points[distance.argsort()[: min(2 * GRADIENT_POINTS, int(distance.isfinite().sum()))]]
        training, validation = nearest[::2], nearest[1::2]
        shifted = [self._evaluate(training + DIFFERENCE_STEP * axis) for axis in torch.eye(points.shape[1])]
        gradients = ((torch.stack(shifted) - self._evaluate(training)) / DIFFERENCE_STEP).T.float()
        norms = gradients.norm(dim=1)
        if (is_usable := norms.isfinite() & (norms > 0)).sum() < 1 / MAX_UNREACHED_FRACTION:
            return False
        units = (gradients / norms[:, None])[is_usable]
        self._directions = units[torch.randperm(len(units))[:DIRECTION_COUNT]]
        odds = (units @ self._directions.T).abs().clamp_min(1e-3) ** ALIGNMENT_POWER
        self._classifier = LatentClassifier(training[is_usable], odds / odds.sum(1, keepdim=True))
        scale, options = norms[is_usable].median().item(), []
        for width, power in product(SIDEBAND_WIDTHS, CHOICE_POWERS):
            self._half_width, self._power = self._width / 2 + width * scale, power
            moved, weight = self.move(validation)
            if weight.any():
                cost = (MOVE_COST + FILTER_RESOLUTION / width) / choose_cap(weight[weight > 0].log()).efficiency
                options.append((cost, self._half_width, power, moved[weight > 0]))
        for _, half_width, power, moved in sorted(options, key=itemgetter(0)):
            self._half_width, self._power = half_width, power
            # Moves favour the points that they reach, and never arrive in a peak that is far narrower than the window.
            if all(map(self._can_reach, (validation, moved, points[distance < self._width / 2]))):
                return True
        return False

    def widen(self, selection: Selection) -> Selection:
        """`selection` with the sidebands included."""
        shifts = {"<": self._half_width - self._width / 2, ">": self._width / 2 - self._half_width}
        return Selection(
            tuple(
                item._replace(value=item.value + shifts.get(item.operator[0], 0))
                if item.observable == self._window.observable
                else item
                for item in selection.conditions
            )
        )

    def move(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The points in the window and their weights, which are 0 for a point beyond the sidebands."""
        values = self._evaluate(points)
        rows = (values.abs() < self._half_width).nonzero()[:, 0]
        starts, moved, weight = points[rows], points.clone(), torch.zeros_like(values)
        choices, probability = self._sample_directions(starts)
        ends, slope_ratio = self._solve(starts, values[rows], choices, (torch.rand(len(rows)) - 0.5) * self._width)
        choice_ratio = self._classifier.predict_probabilities(ends, self._power).gather(1, choices)[:, 0] / probability
        density_ratio = ((starts.square() - ends.square()).sum(1) / 2).exp()
        moved[rows], weight[rows] = ends, slope_ratio * choice_ratio * density_ratio
        return moved, weight * self._width / (2 * self._half_width)

    def _can_reach(self, points: Tensor) -> bool:
        """Whether nearly every point returns from a random move across the sidebands and back."""
        choices, values = self._sample_directions(points)[0], self._evaluate(points)
        targets = values + (2 * torch.rand_like(values) - 1) * self._half_width
        outside, outward_ratio = self._solve(points, values, choices, targets)
        returned, inward_ratio = self._solve(outside, self._evaluate(outside), choices, values)
        has_returned = (outward_ratio * inward_ratio > 0) & ((returned - points).norm(dim=1) < DIFFERENCE_STEP)
        return bool((~has_returned).sum() <= 1 + MAX_UNREACHED_FRACTION * len(points))

    def _sample_directions(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """(points, 1) indices of directions, and their probabilities."""
        probabilities = self._classifier.predict_probabilities(points, self._power)
        choices = (probabilities.cumsum(1)[:, :-1] < torch.rand(len(points), 1)).sum(1, keepdim=True)
        return choices, probabilities.gather(1, choices)[:, 0]

    def _solve(self, points: Tensor, values: Tensor, choices: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Newton's method along each chosen direction: the roots, and the first slope over the last or 0 on failure."""
        directions, rows = self._directions[choices[:, 0]], torch.arange(len(points))
        shift, first_slope, slope_ratio = torch.zeros(3, len(points), dtype=torch.float64)
        for iteration in range(MAX_ITERATIONS):
            current = points[rows] + shift[rows, None].float() * directions[rows]
            ahead = current + DIFFERENCE_STEP * directions[rows]
            if iteration:
                values, ahead_values = self._evaluate(torch.cat([current, ahead])).tensor_split(2)
            else:
                ahead_values = self._evaluate(ahead)
            slope = (ahead_values - values) / DIFFERENCE_STEP
            first_slope = first_slope if iteration else slope
            step, ratio = (targets[rows] - values) / slope, first_slope[rows] / slope
            shift[rows] += step
            is_valid = (shift[rows].abs() < MAX_SHIFT) & (ratio.log().abs() < math.log(MAX_SLOPE_RATIO))
            # The remaining error is this product times half the curvature, which is below 1 in latent units.
            is_converged = step.abs() * (step.abs() + DIFFERENCE_STEP) < 2 * PADDING * self._width / slope.abs()
            slope_ratio[rows] = torch.where(is_valid & is_converged, ratio, 0)
            rows = rows[is_valid & ~is_converged]
        return points + torch.where(slope_ratio > 0, shift, 0)[:, None].float() * directions, slope_ratio

    def _evaluate(self, points: Tensor) -> Tensor:
        """Each point's offset from the window's center."""
        if not len(points):
            return torch.zeros(0, dtype=torch.float64)
        return self._window.get_values(self._measure(points, self._window.observables)) - self._center
