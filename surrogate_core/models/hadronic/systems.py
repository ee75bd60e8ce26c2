"""Groups of particles that still have to be split, and their input features.

Training and generation traverse an event with the same `advance`, so they cannot disagree on a feature.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from surrogate_core.models.hadronic.config import PartTable, gather_columns
from surrogate_core.models.hadronic.geometry import EPSILON, TYPICAL_PT, asinh
from surrogate_core.physics.kinematics import RestFrame

FEATURE_COUNT = 28
DIRECTION_FEATURES = slice(FEATURE_COUNT - 10, FEATURE_COUNT)
"""The features that orient the rest frame."""


class Systems(NamedTuple):
    """Systems lie along the last axis. Momenta are in the collision's centre-of-mass frame."""

    momentum: Tensor
    mass: Tensor
    counts: Tensor
    """(kinds, systems)"""
    first: Tensor
    """The four-momentum of the event's first part, as a rule its baryon."""
    previous: Tensor
    event_features: Tensor
    """(4, systems): the event's √s and multiplicity, and the summed pT and the resonances of its parts so far."""
    labels: Tensor
    """(3, systems): which part the system itself, the first and the previous one are."""
    row: Tensor
    """Where the system's particles start in the table of all particles."""

    @classmethod
    def from_events(
        cls, total_mass: Tensor, azimuth: Tensor, counts: Tensor, row: Tensor, parts: PartTable
    ) -> "Systems":
        """Whole events. A vanishing pT along `azimuth` rotates each one about the beam."""
        counts, zero = counts.to(total_mass.dtype), torch.zeros_like(total_mass)
        momentum = torch.stack([total_mass, EPSILON * azimuth.cos(), EPSILON * azimuth.sin(), zero])
        event_features = torch.stack([total_mass, counts.sum(0), zero, zero])
        zero_momentum = torch.zeros_like(momentum)
        return cls(
            momentum,
            total_mass,
            counts,
            zero_momentum,
            zero_momentum,
            event_features,
            row.new_full((3, len(row)), parts.null_index),
            row,
        )

    @classmethod
    def concatenate(cls, groups: Sequence["Systems"]) -> "Systems":
        return cls(*(torch.cat(fields, -1) for fields in zip(*groups, strict=True)))

    def take(self, index: Tensor) -> "Systems":
        return Systems(*(gather_columns(field, index) for field in self))

    def compute_features(self, frame: RestFrame, parts: PartTable) -> Tensor:
        """(FEATURE_COUNT, systems), each of order one."""
        total_mass, multiplicity, summed_pt, resonances = self.event_features
        size = self.counts.sum(0)
        excess_mass = (self.mass - parts.sum_masses(self.counts)).clamp(min=EPSILON)
        rows = [torch.log(self.mass + 0.1), 2 * self.mass / total_mass - 1, torch.log(excess_mass + 0.02) / 2]
        rows += [4 * excess_mass / (size * total_mass), size / 4 - 1, (3 - size).clamp(min=0), (4 - size).clamp(0, 1)]
        rows += [multiplicity / 3 - 2, (multiplicity - size).clamp(max=1), (multiplicity - size).clamp(max=2) - 1]
        rows += [summed_pt / 2, resonances]
        directions = [2 * frame.pt, asinh(frame.sinh_rapidity)]
        for other in (self.first, self.previous):
            pt_squared = other[1] * other[1] + other[2] * other[2] + EPSILON
            rows += [4 * torch.sqrt(pt_squared + other[3] * other[3]) / total_mass, 2 * torch.sqrt(pt_squared)]
            rows.append(asinh(other[3] / TYPICAL_PT) / 2)
            _, px, py, pz = frame.from_lab(other)
            length = torch.sqrt(px * px + py * py + pz * pz + 1e-4)
            directions += [torch.log(length + 0.1) / 2, 2 * px / length, 2 * py / length, pz / length]
        return torch.stack(rows + directions)

    def compute_helicity_axis(self, frame: RestFrame) -> tuple[Tensor, Tensor]:
        """(x, z) in `frame` of the flight direction, for the last pair of a three-body event, and else (0, 1).

        Measured from that direction, the polar angle is the second Dalitz variable, whose edges a spline can follow.
        """
        is_last_pair = ((self.event_features[1] == 3) & (self.counts.sum(0) == 2)).to(self.mass.dtype)
        transverse = frame.pt / self.mass * torch.sqrt(1 + frame.sinh_rapidity * frame.sinh_rapidity)
        x, z = transverse * is_last_pair, torch.lerp(torch.ones_like(transverse), frame.sinh_rapidity, is_last_pair)
        length = torch.sqrt(x * x + z * z)
        return x / length, z / length

    def advance(
        self, part: Tensor, momentum: Tensor, mass: Tensor, rest_mass: Tensor, parts: PartTable
    ) -> tuple["Systems", "Systems"]:
        """Split off `part`, of the given four-momentum and mass. Returns every rest, and the resonances."""
        resonant = part >= parts.kinds
        is_first_split = self.labels[1] == parts.null_index
        rest_momentum = self.momentum[1:] - momentum[1:]
        total_mass, multiplicity, summed_pt, resonance_count = self.event_features
        pt = torch.sqrt(momentum[1] * momentum[1] + momentum[2] * momentum[2] + EPSILON)
        rest = Systems(
            torch.cat(
                [torch.sqrt((rest_momentum * rest_momentum).sum(0) + rest_mass * rest_mass)[None], rest_momentum]
            ),
            rest_mass,
            parts.remove_part(self.counts, part),
            torch.where(is_first_split, momentum, self.first),
            momentum,
            torch.stack([total_mass, multiplicity, summed_pt + pt, resonance_count + resonant]),
            torch.stack([self.labels[0], torch.where(is_first_split, part, self.labels[1]), part]),
            self.row + gather_columns(parts.size, part).long(),
        )
        labels = torch.cat([part[None], rest.labels[1:]])
        resonances = rest._replace(momentum=momentum, mass=mass, counts=part, labels=labels, row=self.row)
        resonances = resonances.take(resonant.nonzero()[:, 0])
        return rest, resonances._replace(counts=gather_columns(parts.content, resonances.counts))
