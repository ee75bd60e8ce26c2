"""A two-sample Kolmogorov–Smirnov test on summary observables, from histograms that are filled chunk by chunk."""

import math

import numpy as np

from surrogate_core.events.normalisation import GROUP, mark_group_starts
from surrogate_core.events.table import Events

OBSERVABLES = (
    "number of outgoing particles",
    "total mass",
    "total pz",
    "sum of pT",
    "sum of |pz|",
    "sum of pT without jets",
    "total pz without jets",
    "pz of particles minus that of antiparticles, without jets",
)
"""None depends on the order of the particles or on the flavours of jets, which differ between formats."""
FALSE_ALARM_RATE = 1e-14
"""Per observable and pair of files, so a merge of 10⁵ files stays below 10⁻⁸."""
DISTANCE_TOLERANCE = 0.05
"""Allows for correlations between the events of one job."""
BIN_COUNT, BIN_WIDTH = 256, 0.08
"""In asinh(value / GeV), which covers ±14 TeV."""


class Distributions:
    """Histograms of `OBSERVABLES`: index 0 has the event counts, and index 1 the weights."""

    def __init__(self) -> None:
        self._histograms = np.zeros((2, len(OBSERVABLES), BIN_COUNT), np.float32)
        self._count, self._weight_sum, self._weight_squares = 0, 0.0, 0.0

    def add(self, outgoing: Events, is_jet: np.ndarray) -> None:
        weight = outgoing.weight.astype(np.float64)
        # Counter-events are correlated, so each group counts once.
        is_counted = mark_group_starts(outgoing.get_column(GROUP))
        for index, values in enumerate(_compute_observables(outgoing, is_jet)):
            scaled = np.arcsinh(np.nan_to_num(values))
            bins = (scaled / BIN_WIDTH + BIN_COUNT / 2).clip(0, BIN_COUNT - 1).astype(int)
            self._histograms[:, index] += [np.bincount(bins, own, BIN_COUNT) for own in (is_counted, weight)]
        self._count += int(is_counted.sum())
        self._weight_sum += float(weight.sum())
        self._weight_squares += float(np.square(weight).sum())

    def find_difference(self, other: "Distributions") -> str | None:
        """An observable must differ both with and without weights.

        The test without weights bounds the false-alarm rate for jobs of one generator, whatever the tails of their
        weights. The test with weights accepts samples of one process that were generated with different biases.
        """
        counts = np.array([self._get_effective_counts(), other._get_effective_counts()])
        if not (counts > 0).all():
            return None
        first, second = self._compute_cdfs(), other._compute_cdfs()
        # The shift by one bin allows for the rounding of a value that conservation fixes.
        distances = np.stack([first[..., :-1] - second[..., 1:], second[..., :-1] - first[..., 1:]]).max((0, 3))
        variances = math.log(2 / FALSE_ALARM_RATE) / 2 * (1 / counts).sum(0)
        thresholds = DISTANCE_TOLERANCE + np.sqrt(variances)
        excess = (distances - thresholds[:, None]).min(0)
        if not excess[index := int(excess.argmax())] > 0:
            return None
        return (
            f"the distributions of the {OBSERVABLES[index]} have a Kolmogorov–Smirnov distance of "
            f"{distances[1, index]:.2f}, and the limit for one process is {thresholds[1]:.2f}"
        )

    def _get_effective_counts(self) -> tuple[float, float]:
        """Unequal weights can raise the variance of a CDF from 1 / (4 N) to 1 / N, for an effective count N."""
        effective = self._weight_sum**2 / self._weight_squares if self._weight_squares else 0.0
        return self._count, effective if effective > 0.99 * self._count else effective / 4

    def _compute_cdfs(self) -> np.ndarray:
        return self._histograms.cumsum(2, np.float64) / np.reshape([self._count, self._weight_sum], (2, 1, 1))


def _compute_observables(outgoing: Events, is_jet: np.ndarray) -> list[np.ndarray]:
    event_index = outgoing.event_index
    px, py, pz, mass = (outgoing.particles[name].astype(np.float64) for name in ("px", "py", "pz", "mass"))
    pt = np.sqrt(px**2 + py**2)
    mass_squared = mass * np.abs(mass)
    energy_squared = pt**2 + pz**2 + mass_squared
    energy = np.sqrt(energy_squared.clip(0))
    sign = np.sign(outgoing.particles["pdg_id"]) * ~is_jet
    terms = (energy, px, py, pz, pt, np.abs(pz), pt * ~is_jet, pz * ~is_jet, pz * sign)
    sums = [np.bincount(event_index, values, len(outgoing)) for values in terms]
    squares = [total**2 for total in sums[:4]]
    total_mass_squared = squares[0] - squares[1] - squares[2] - squares[3]
    total_mass = np.sqrt(total_mass_squared.clip(0))
    return [outgoing.counts, total_mass, *sums[3:]]
