"""Geometry shared by `coordinates` and `construction`. A four-vector is (4, events), in float64."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from surrogate_core.physics.kinematics import wrap_angle

MAX_RADIUS_SQUARED = math.pi**2
LOSS_SCALE = 1e-10
"""A beam's loss of energy is measured as the arsinh of its ratio to this, since it takes every order of magnitude."""


class Direction(NamedTuple):
    """Pseudorapidity for a light particle and rapidity for anything else, and the azimuth."""

    y: Tensor
    phi: Tensor

    def relative_to(self, other: "Direction") -> "Direction":
        return Direction(self.y - other.y, wrap_angle(self.phi - other.phi))

    @property
    def squared(self) -> Tensor:
        return self.y**2 + self.phi**2


def remove_cut_disc(offset: Direction, radius: Tensor) -> Direction:
    """Shrink the disc ΔR < `radius` to a point, nearly keeping areas and moving nothing beyond ΔR = π.

    The edge of the cut is then no edge at all. Inverts `insert_cut_disc`.
    """
    squared, bend = offset.squared, (radius / MAX_RADIUS_SQUARED) ** 2
    excess, slope = (squared - radius**2).clamp_min(1e-12), 1 - 2 * bend * MAX_RADIUS_SQUARED
    shrunk = 2 * excess / (slope + (slope**2 + 4 * bend * excess).sqrt())
    return _scale_area(offset, torch.where(squared < MAX_RADIUS_SQUARED, shrunk / squared.clamp_min(1e-30), 1))


def insert_cut_disc(offset: Direction, radius: Tensor) -> Direction:
    squared = offset.squared.clamp_min(1e-30)
    return _scale_area(offset, 1 + (radius * (1 - squared / MAX_RADIUS_SQUARED).clamp_min(0)) ** 2 / squared)


def _scale_area(offset: Direction, area: Tensor) -> Direction:
    factor = area.sqrt()
    return Direction(offset.y * factor, offset.phi * factor)


def select_direction(options: list[Direction], choice: Tensor) -> Direction:
    """Each event's chosen one of `options`."""
    return Direction(*(torch.stack(column).gather(0, choice[None])[0] for column in zip(*options, strict=True)))
