"""Telling a cut from a tail."""

import math

import numpy as np

MIN_VALUES = 400
SHARPNESS = 0.2
"""The outer tenth of the extreme values spans 0.1 of their range at an edge, 0.27 where the density falls linearly to
zero, and over 0.5 in an exponential tail."""


def measure_edge_spacing(values: np.ndarray) -> float | None:
    """The mean gap between the lowest `values` if they stop abruptly; None if they tail off."""
    if len(values) < MIN_VALUES:
        return None
    count = min(200, len(values) // 4)
    lowest = np.sort(np.partition(values, count)[:count])
    outer, span = lowest[count // 10] - lowest[0], lowest[-1] - lowest[0]
    return float(outer) / (count // 10) if outer <= SHARPNESS * span else None


def find_lower_edge(values: np.ndarray, signed: bool = False) -> float | None:
    """Where `values` stop abruptly from below, other than at zero if they cannot be negative.

    The edge is rounded only to a number so round that it would not lie that close by chance.
    """
    spacing, minimum = measure_edge_spacing(values), float(values.min())
    if spacing is None or (not signed and abs(minimum) <= max(30 * spacing, 1e-3)):
        return None
    rounding = 2e-6 * abs(minimum)
    gap = 8 * spacing + rounding
    for digits in range(-3, 4):
        step = 5 * 10.0**-digits
        for size in (step, step / 5):
            rounded = round(math.floor((minimum + rounding) / size) * size, 4)
            if minimum - rounded <= gap <= size / 5:
                return rounded
    return minimum
