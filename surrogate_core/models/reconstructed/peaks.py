"""Peaks in the masses of pairs and triplets, which may be broad and stand on a large combinatorial background."""

from typing import NamedTuple

import numpy as np

HALF_WIDTHS = 0.1 / 1.5 ** np.arange(18)
"""In log mass."""
MIN_SIGNIFICANCE, MIN_CONTRAST = 6.0, 1.07
CENTRE_COUNT, BUMP_WIDTH_FACTOR = 400, 2.5


class MassPeak(NamedTuple):
    mass: float
    half_width: float
    """In log mass."""
    contrast: float
    """The density within a half-width over that in the side bands."""
    excess: float
    """The number of candidates above the side bands' level."""

    def compute_offsets(self, masses: np.ndarray) -> np.ndarray:
        """In half-widths."""
        return np.log(masses / self.mass) / self.half_width

    def compute_shape(self, masses: np.ndarray) -> np.ndarray:
        """A Breit–Wigner in log mass that is 1 at the top."""
        return 1 / (1 + self.compute_offsets(masses) ** 2)


def find_mass_peak(masses: np.ndarray, mixed_masses: np.ndarray, min_excess: float) -> MassPeak | None:
    """The window that stands most significantly above the geometric mean of its side bands.

    `mixed_masses` are those of event-mixed candidates. They give the curvature that the spectrum has without a peak.
    """
    if len(masses) < max(min_excess, MIN_SIGNIFICANCE**2):
        return None
    logs = np.sort(np.log(masses))
    centres = logs[:: max(1, len(logs) // CENTRE_COUNT)]
    multiples = np.array([-4, -2, -1, 1, 2, 4])[:, None, None]
    edges = centres + multiples * HALF_WIDTHS[:, None]
    below = np.searchsorted(logs, edges)
    mixed = np.diff(np.searchsorted(np.sort(np.log(mixed_masses)), edges), axis=0) + 10.0
    curvature = np.maximum(mixed[2] / np.sqrt(mixed[0] * mixed[4]), 1)
    left, lower, inside, upper, right = np.diff(below, axis=0)
    background, larger = curvature * np.sqrt((left + 1.0) * (right + 1)), np.maximum(left, right)
    excess = inside + lower + upper - 2 * background
    # At a threshold or an end point, one side band is full and the other empty.
    is_edge = (larger > 3 * np.minimum(left, right) + 10) & (inside < 3 * larger)
    is_peak = (inside > MIN_CONTRAST * background) & (inside > larger) & ~is_edge & (excess >= min_excess)
    significance = is_peak * (inside - background) / np.sqrt(inside + 2 * background)
    width, centre = best = np.unravel_index(significance.argmax(), significance.shape)
    if significance[best] < MIN_SIGNIFICANCE:
        return None
    contrast, half_width = inside[best] / background[best], HALF_WIDTHS[width]
    low, middle, high = np.quantile(logs[below[2][best] : below[3][best]], [0.25, 0.5, 0.75])
    # The best window is about twice as wide as a peak. A dominant peak's own quartiles are a better measure.
    half_width = max((high - low) / 2, HALF_WIDTHS[-1] / 10) if contrast > 3 else 0.6 * half_width
    if width == 0 and contrast <= 3:  # a bump that is wider than every window, such as of two daughters out of three
        half_width *= BUMP_WIDTH_FACTOR
    position = middle if contrast > 3 else centres[centre]
    return MassPeak(float(np.exp(position)), float(half_width), float(contrast), float(excess[best]))
