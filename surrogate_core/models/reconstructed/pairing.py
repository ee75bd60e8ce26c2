"""Which two of a resonance's three daughters form its inner system."""

from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from surrogate_core.models.reconstructed.peaks import MassPeak

PAIRINGS = np.array([(0, 1, 2), (0, 2, 1), (1, 2, 0)])
OFFSETS = np.linspace(-15, 15, 61)
"""From the inner peak, in half-widths."""
PEAK_SMOOTHING_BINS, BACKGROUND_SMOOTHING_BINS, ITERATIONS = 0.7, 6.0, 20


class Pairing(NamedTuple):
    peak: MassPeak
    odds: np.ndarray
    """Of a pair at each of `OFFSETS`."""

    @classmethod
    def from_peak(cls, peak: MassPeak) -> Self:
        return cls(peak, 0.01 + (1 + OFFSETS**2) ** -1.5)

    def compute_odds(self, masses: np.ndarray) -> np.ndarray:
        return np.interp(self.peak.compute_offsets(masses), OFFSETS, self.odds)

    def calibrate(self, masses: np.ndarray, is_allowed: np.ndarray) -> Self:
        """The odds that leave neither a dip nor a peak among the other pairs. Both arrays are (pairings, triplets).

        That is expectation–maximisation for a mixture in which the other pairs have a smooth density.
        """
        offsets, pairing = self.peak.compute_offsets(masses), self
        edges = np.r_[OFFSETS, 2 * OFFSETS[-1] - OFFSETS[-2]] - (OFFSETS[1] - OFFSETS[0]) / 2
        for _ in range(ITERATIONS):
            odds = pairing.compute_odds(masses) * is_allowed
            probability = odds / odds.sum(0)
            inner, other = (
                gaussian_filter1d(np.histogram(offsets, edges, weights=weight)[0], bins, mode="nearest") + 1
                for weight, bins in (
                    (probability, PEAK_SMOOTHING_BINS),
                    (is_allowed - probability, BACKGROUND_SMOOTHING_BINS),
                )
            )
            pairing = self._replace(odds=inner / other)
        return pairing
