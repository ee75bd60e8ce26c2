"""ELSA's two toy densities (§4.1), whose separated modes a bijection of a Gaussian cannot reach."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Toy(NamedTuple):
    draw: Callable[[int, np.random.Generator], np.ndarray]
    """(count, rng) to (count, 2) points."""
    edge: float
    """The scores bin both axes over ±edge."""


def circles(count: int, rng: np.random.Generator) -> np.ndarray:
    """Four rings of equal share."""
    return _add_noise(rng.choice([0.75, 1.5, 2.25, 3.0], count), 2 * np.pi * rng.random(count), 0.08, rng)


def gaussians(count: int, rng: np.random.Generator) -> np.ndarray:
    """Eight Gaussians on a ring."""
    return _add_noise(4 / 1.414, 2 * np.pi * rng.integers(8, size=count) / 8, 0.5 / 1.414, rng)


def _add_noise(radius: np.ndarray | float, angle: np.ndarray, width: float, rng: np.random.Generator) -> np.ndarray:
    centres = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
    return centres + width * rng.standard_normal(centres.shape)


TOYS = {"circles": Toy(circles, 3.5), "gaussians": Toy(gaussians, 4.1)}
