"""A channel: one final state in the chart of one topology, with its part of the integrand.

Where diagrams have conflicting resonances, a smooth partition of unity divides the integrand among their charts. Each
chart covers all of phase space, so the partition affects only the efficiency.
"""

import math
from collections.abc import Callable
from copy import copy
from itertools import combinations
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from surrogate_core.errors import SurrogateError
from surrogate_core.models.exact.chart import Chart
from surrogate_core.models.exact.final_states import Topology, find_final_states
from surrogate_core.models.exact.integrand import Integrand, Points, Theory
from surrogate_core.physics import kinematics
from surrogate_core.physics.selection import Selection

MAX_CHANNELS = 64
MAX_LATENT = 8.0
"""The normal probability beyond this is below the resolution of float64 on the unit interval."""
PROBE_EVENTS = 6


class Recorder:
    """A coordinate source that records its features, and counts each coordinate as one.

    The coordinates are normal quantiles of the hypercube's. They are the rows of `latent`, or without it the target's.
    """

    def __init__(self, latent: np.ndarray | None = None) -> None:
        self.latent = latent
        self.features: list[np.ndarray] = []
        self.values: list[np.ndarray] = []
        self.context_sizes: list[int] = []

    def add_features(self, *features: np.ndarray) -> None:
        self.features += features

    def get_uniform(self, measure: Callable[[], np.ndarray]) -> np.ndarray:
        self.context_sizes.append(len(self.features))
        self.values.append(ndtri(measure()) if self.latent is None else self.get_latent(len(self.values)))
        self.features.append(self.values[-1])
        return ndtr(self.values[-1].astype(float).clip(-MAX_LATENT, MAX_LATENT))

    def get_latent(self, index: int) -> np.ndarray:
        assert self.latent is not None
        return self.latent[index]

    def get_features(self) -> np.ndarray:
        """(events, features): those that some coordinate depends on."""
        return np.array(self.features[: self.context_sizes[-1]], np.float32).T


class Channel:
    def __init__(self, integrand: Integrand, chart: Chart, orbit_size: int, topologies: list[Topology]) -> None:
        """`topologies` are all that share the integrand, of which `orbit_size` are images of the chart's."""
        self.integrand, self.chart, self.state = integrand, chart, chart.state
        self.orbit_size = orbit_size
        self.symmetry_factor = orbit_size * chart.order_count / math.factorial(self.state.jet_count)
        self._resonances = sorted(frozenset().union(*topologies), key=sorted)
        self._membership = np.array([[slots in item for item in topologies] for slots in self._resonances], float)
        self._own_topology, self._topology_count = topologies.index(chart.topology), len(topologies)
        leg_count = len(self.state.kinds) + 2
        self._pairs = list(combinations(range(leg_count), 2))
        triples = list(combinations(range(leg_count), 3)) if leg_count > 5 else []
        signs = [-1 if i < 2 <= j else 1 for i, j in self._pairs]
        self._triples = (
            np.reshape([[{*pair} < {*triple} for pair in self._pairs] for triple in triples], (-1, len(signs))) * signs
        )
        recorder = Recorder(_create_probe_latent(len(self.state.kinds)))
        chart.build(recorder, PROBE_EVENTS)
        self.context_sizes = recorder.context_sizes
        self.invariant_count = len(self._pairs) + len(triples) + len(self._resonances) + 1

    @property
    def label(self) -> str:
        masses = sorted(mass for slots in self.chart.topology for mass, _ in self.state.peaks[slots])
        return self.state.label + (f" ({', '.join(f'{mass:.4g}' for mass in masses)} GeV)" if masses else "")

    def restrict(self, selection: Selection) -> Self:
        """A copy whose integrand is zero outside `selection`."""
        channel = copy(self)
        channel.integrand = copy(self.integrand)
        channel.integrand.selection = selection
        return channel

    def build_points(
        self, source: Recorder, count: int, target: np.ndarray | None = None
    ) -> tuple[np.ndarray, Points, np.ndarray]:
        """The indices of the events inside the cuts, their points, and the measure that this channel gives each."""
        momenta, jacobian = self.chart.build(source, count, target)
        is_valid = (jacobian > 0) & np.isfinite(momenta).all((1, 2)) & (np.abs(source.values) < MAX_LATENT).all(0)
        valid = np.flatnonzero(is_valid)
        rows, points = self.integrand.find_points(momenta[valid])
        return (
            valid[rows],
            points,
            jacobian[valid[rows]] * self.symmetry_factor * self.compute_partition(points.momenta),
        )

    def compute_partition(self, momenta: np.ndarray) -> np.ndarray:
        if self._topology_count == 1:
            return np.ones(len(momenta))
        return softmax(self._compute_log_enhancements(momenta) @ self._membership, 1)[:, self._own_topology]

    def compute_invariants(self, points: Points) -> np.ndarray:
        """(events, features): the logarithms of all propagators' denominators, and of αs."""
        legs, (first, second) = points.legs, np.transpose(self._pairs)
        products = (legs @ (legs * [1, -1, -1, -1]).swapaxes(1, 2))[:, first, second]
        triples = np.abs(products @ self._triples.T) + 1e-4 * products[:, :1]
        logs = np.log(np.hstack([np.abs(products) + 1e-12, triples, points.alpha_s[:, None]], dtype=np.float32))
        return np.hstack([logs, self._compute_log_enhancements(points.momenta)], dtype=np.float32)

    def _compute_log_enhancements(self, momenta: np.ndarray) -> np.ndarray:
        enhancements = np.ones((len(momenta), len(self._resonances)))
        for index, slots in enumerate(self._resonances):
            squared = kinematics.mass_squared(momenta[:, sorted(slots)].sum(1))
            for mass, width in sorted(self.state.peaks[slots]):
                enhancements[:, index] += mass**4 / ((squared - mass**2) ** 2 + (mass * width) ** 2)
        return np.log(enhancements)


def create_channels(theory: Theory) -> list[Channel]:
    settings, channels = theory.settings, []
    max_jet_flavor = settings.create_cuts().parameters.get("maxjetflavor", 4)
    states = find_final_states(theory.elements, max_jet_flavor, settings.sqrt_s, settings.has_partons)
    orbits_by_state = [state.find_orbits() for state in states]
    if (count := sum(map(len, orbits_by_state))) > MAX_CHANNELS:
        raise SurrogateError(
            f"The process has {count} combinations of final state and resonances, and the limit is {MAX_CHANNELS}. "
            "Give each final state a card of its own, or write the resonances as decay chains."
        )
    for state, orbits in zip(states, orbits_by_state, strict=True):
        charts = [Chart(state, orbit[0], settings) for orbit in orbits]
        probes = charts[0].build(Recorder(_create_probe_latent(len(state.kinds))), PROBE_EVENTS)[0]
        integrand, topologies = Integrand(theory, state, probes), [item for orbit in orbits for item in orbit]
        channels += [
            Channel(integrand, chart, len(orbit), topologies) for chart, orbit in zip(charts, orbits, strict=True)
        ]
    return channels


def _create_probe_latent(slot_count: int) -> np.ndarray:
    """Fixed, generic coordinates near the centre of the hypercube."""
    return 0.8 * np.sin(np.arange(1, 3 * slot_count * PROBE_EVENTS + 1) ** 2).reshape(-1, PROBE_EVENTS)
