"""Finding a narrow peak, of any width, in a spectrum of masses."""

import numpy as np
from pydantic import BaseModel

MIN_SIGNIFICANCE = 6.0
WINDOW_HALF_WIDTHS = 0.05 / 2.0 ** np.arange(14)
"""Half-widths in log mass. A bump wider than the first is no resonance, and needs no help."""


class Peak(BaseModel, frozen=True):
    mass: float
    half_width: float
    height: float
    """The density at the top over that in the side bands."""
    events: float
    """The excess over the side bands."""
    significance: float

    def shape(self, mass: np.ndarray) -> np.ndarray:
        """A Breit–Wigner that is 1 at the top."""
        return 1 / (1 + ((mass - self.mass) / self.half_width) ** 2)


def find_peak(masses: np.ndarray) -> Peak | None:
    """The window that stands highest above both of its side bands, if that is significant."""
    logs = np.sort(np.log(masses[masses > 0]))
    if len(logs) < MIN_SIGNIFICANCE**2:
        return None
    centres = logs[:: max(1, len(logs) // 1000)]
    multiples = np.array([-4, -2, -1, 1, 2, 4])[:, None, None]
    edges = centres + multiples * WINDOW_HALF_WIDTHS[:, None]
    below = np.searchsorted(logs, edges)
    inside, left, right = below[3] - below[2], below[1] - below[0], below[5] - below[4]
    side = np.maximum(left, right)
    contrast = np.where(WINDOW_HALF_WIDTHS[0] > WINDOW_HALF_WIDTHS, 1.5, 2.5)[:, None]
    # Events also pile up against a threshold or an end point, but then one side band is full and the other empty.
    is_edge = (side > 8 * np.minimum(left, right) + 10) & (side > inside / 20)
    significance = (inside - side) / np.sqrt(inside + side) * ((inside > contrast * side) & ~is_edge)
    best = np.unravel_index(significance.argmax(), significance.shape)
    if significance[best] < MIN_SIGNIFICANCE:
        return None
    low, middle, high = np.quantile(logs[below[2][best] : below[3][best]], [0.25, 0.5, 0.75])
    half_width = max((high - low) / 2, 1e-6)
    start, stop = np.searchsorted(logs, [middle - half_width / 2, middle + half_width / 2])
    top = (stop - start) / half_width
    return Peak(
        mass=np.exp(middle),
        half_width=np.exp(middle) * half_width,
        height=top / ((side[best] + 1) / (2 * WINDOW_HALF_WIDTHS[best[0]])),
        events=(inside - side)[best],
        significance=significance[best],
    )
