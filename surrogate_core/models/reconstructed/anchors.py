"""Mixture components that put an object in an annulus around an earlier one, its anchor, as collinear radiation does.

Component 0 is the flow. The others are each annulus around an object of the same group, and then of another group.
Within a component, the anchor is chosen in proportion to its pT times a learned factor, and log ΔR is uniform.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from surrogate_core.models.reconstructed.state import Neighbours

RADII = np.array([0, 0.01, 0.03, 0.1, 0.25, 0.4, 0.55, 0.7, 0.9, 1.2], np.float32)
ANNULUS_COUNT = len(RADII) - 1
COMPONENT_COUNT = 1 + 2 * ANNULUS_COUNT
MAX_ANCHORS, CHOICE_FEATURES = 8, 4
TABLE_SHAPE = MAX_ANCHORS, 4 + CHOICE_FEATURES
MAX_LOG_FACTOR, MIN_TOTAL = 10.0, 1e-12
_LOG_WIDTHS = np.r_[1, np.diff(np.log(RADII[1:]))]


@dataclass(frozen=True)
class Anchors:
    """The possible anchors of an object of `group`, as (objects, events) arrays."""

    neighbours: Neighbours
    group: int
    recoil_azimuth: np.ndarray
    flat_radius: float
    """An annulus that starts within it is uniform in area, as the acceptance assumes of a soft edge in ΔR."""

    def get_allowed_components(self) -> np.ndarray:
        """Boolean (events, components)."""
        is_present, is_other = self.neighbours.pt > 0, self.neighbours.group != self.group
        has_anchor = np.stack([(is_present & ~is_other).any(0), (is_present & is_other).any(0)])
        return np.vstack([np.ones_like(has_anchor[:1]), np.repeat(has_anchor, ANNULUS_COUNT, axis=0)]).T

    def create_table(self, momenta: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
        """(events, *`TABLE_SHAPE`) for `compute_annulus_density`. `jacobian` multiplies the densities in η and φ."""
        neighbours = self.neighbours
        delta_r, is_other = neighbours.compute_delta_r(momenta), neighbours.group != self.group
        annulus = np.minimum(np.searchsorted(RADII, delta_r, side="right"), ANNULUS_COUNT) - 1
        is_flat = RADII[annulus] <= self.flat_radius
        area = np.where(is_flat, np.diff(RADII**2)[annulus], 2 * _LOG_WIDTHS[annulus] * delta_r**2)
        density = (delta_r < RADII[-1]) * jacobian / (np.pi * area)
        rows = [
            neighbours.pt,
            is_other,
            1 + ANNULUS_COUNT * is_other + annulus,
            density,
            *self._compute_features(slice(None)),
        ]
        table = np.zeros((len(jacobian), *TABLE_SHAPE), np.float32)
        table[:, : len(delta_r)] = np.stack(rows)[:, :MAX_ANCHORS].T
        return table

    def sample_directions(
        self, events: np.ndarray, components: np.ndarray, slopes: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """η and φ for `events`, whose `components` are positive. `slopes` is (`CHOICE_FEATURES`, events)."""
        neighbours, (is_other, annulus) = self.neighbours, np.divmod(components - 1, ANNULUS_COUNT)
        weight = neighbours.pt[:, events] * ((neighbours.group[:, events] != self.group) == is_other)
        if slopes is not None:
            weight *= np.exp(
                (self._compute_features(events) * slopes[:, None]).sum(0).clip(-MAX_LOG_FACTOR, MAX_LOG_FACTOR)
            )
        slots = (weight / rng.exponential(size=weight.shape)).argmax(0)
        inner, outer, uniform = RADII[annulus], RADII[annulus + 1], rng.random(len(events))
        flat = np.sqrt(inner**2 + uniform * (outer**2 - inner**2))
        radius = np.where(inner <= self.flat_radius, flat, inner * np.exp(uniform * _LOG_WIDTHS[annulus]))
        angle = rng.uniform(-np.pi, np.pi, len(events))
        eta, phi = neighbours.eta[slots, events], neighbours.phi[slots, events]
        return eta + radius * np.cos(angle), phi + radius * np.sin(angle)

    def _compute_features(self, events: np.ndarray | slice) -> np.ndarray:
        """(`CHOICE_FEATURES`, objects, events). The logarithm of an anchor's factor is linear in them."""
        pt, eta, phi, mass, _ = (values[:, events] for values in self.neighbours)
        alignment = np.cos(phi - self.recoil_azimuth[events])
        return np.stack([np.log((pt + 1) / 50), alignment, np.tanh(8 * mass / (pt + 1)), eta * (pt > 0) / 2])


def compute_annulus_density(table: Tensor, weights: Tensor, slopes: Tensor | None) -> Tensor:
    """The sum over all annuli. The components' `weights` and the anchors' `slopes` are (outputs, events)."""
    weight, is_other, component, density = table[..., :4].unbind(2)
    if slopes is not None:
        weight = weight * (table[..., 4:] * slopes.T[:, None]).sum(2).clamp(-MAX_LOG_FACTOR, MAX_LOG_FACTOR).exp()
    other, same = ((weight * mask).sum(1, keepdim=True) for mask in (is_other, 1 - is_other))
    fraction = weight / torch.where(is_other > 0, other, same).clamp_min(MIN_TOTAL)
    return (weights.T.gather(1, component.long()) * fraction * density).sum(1)
