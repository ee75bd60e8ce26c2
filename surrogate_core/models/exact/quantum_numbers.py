"""Sampling an event's helicities, diagram and colour flow from its amplitudes, by MadEvent's rules."""

import numpy as np

from surrogate_core.simulators.leading_order.subprocess_info import Amplitudes, Subprocess

MIN_HELICITY_FRACTION = 1e-20
"""A helicity configuration below this fraction of the sum at every probed point vanishes identically."""


class QuantumNumberSampler:
    """`probes` holds the subprocess's (events, helicities) |M|² at a few generic points."""

    def __init__(self, subprocess: Subprocess, probes: np.ndarray, polarisations: np.ndarray) -> None:
        incoming = np.array(subprocess.helicities)[:, :2]
        weights = np.stack([(1 + incoming * beams).prod(1) for beams in (polarisations, polarisations[::-1])])
        is_zero = (probes <= MIN_HELICITY_FRACTION * probes.sum(1, keepdims=True)).all(0)
        is_zero |= (weights[: 1 + subprocess.has_mirror] == 0).all(0)
        self.helicities = np.flatnonzero(~is_zero | is_zero.all())
        """The indices of the configurations to evaluate."""
        self.call_count = subprocess.cost * len(self.helicities)
        self._helicity_weights = weights[:, self.helicities]
        diagrams = subprocess.diagrams
        self._has_flow = np.array([np.isin(range(len(subprocess.flows)), item.flows) for item in diagrams])
        self._has_amplitude = np.zeros((subprocess.amplitude_count, len(diagrams)))
        for index, item in enumerate(diagrams):
            self._has_amplitude[item.amplitudes, index] = 1

    def sample(
        self, amplitudes: Amplitudes, first_beams: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The polarised |M|², and (events, 3) indices: helicity, colour flow and diagram.

        `first_beams` is the beam of each event's first leg. The diagram is drawn by its squared amplitude, and then
        one of its leading-colour flows by theirs.
        """
        parts = amplitudes.squared.clip(0) * self._helicity_weights[first_beams]
        diagrams = choose_columns(amplitudes.amplitudes @ self._has_amplitude + 1e-300, rng)
        flows = choose_columns((amplitudes.flows + 1e-300) * self._has_flow[diagrams], rng)
        return parts.sum(1), np.stack([self.helicities[choose_columns(parts, rng)], flows, diagrams], 1)


def choose_columns(odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each row, a column drawn in proportion to `odds`."""
    cumulative = odds.cumsum(1, dtype=float)
    thresholds = (1 - rng.random((len(odds), 1))) * cumulative[:, -1:]
    return (cumulative < thresholds).sum(1)
