"""A bijection from the unit hypercube onto a final state's whole phase space, with its Jacobian.

In a hadron collision each light particle has a pT, a rapidity and an azimuth, and one system of all other particles
takes the recoil. In a lepton collision that system is the whole event. Systems decay in two-body steps, through the
resonances of one topology. Events are built one coordinate at a time, and a source of coordinates first gets the
physical features that follow from the earlier ones. The rotation about the beam is integrated out.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from surrogate_core.models.exact import priors
from surrogate_core.models.exact.final_states import FinalState, Slots, Topology
from surrogate_core.physics import kinematics
from surrogate_core.physics.cuts import DETECTED, group_of
from surrogate_core.physics.cuts.region import is_mass_veto
from surrogate_core.simulators.leading_order.run_settings import RunSettings


class CoordinateSource(Protocol):
    def add_features(self, *features: np.ndarray) -> None: ...

    def get_uniform(self, measure: Callable[[], np.ndarray]) -> np.ndarray:
        """The next coordinate. `measure()` gives that of the target events, if `Chart.build` has any."""


class Node(NamedTuple):
    slots: tuple[int, ...]
    children: tuple["Node", ...] = ()


class Chart:
    """Its measure is dx₁ dx₂ dΦ, or dΦ without partons, with Φ the Lorentz-invariant phase space."""

    def __init__(self, state: FinalState, topology: Topology, settings: RunSettings) -> None:
        self.state, self.settings, self.cuts = state, settings, settings.create_cuts()
        self.topology, sqrt_s = topology, settings.sqrt_s
        everything = frozenset(range(len(state.kinds)))
        objects = [self._build_node(everything)] if everything in topology else self._list_parts(everything)
        light = [node for node in objects if self.is_light(node) and settings.has_partons]
        heavy = [node for node in objects if node not in light]
        self.recoil = _chain_nodes(heavy) if heavy else light.pop(0)
        self.placed = [node.slots[0] for node in light]
        self.ordered = [slot for slot in self.placed if slot in state.jets]
        """Jets in order of falling pT."""
        self.is_recoil_hardest = len(self.ordered) > 1 and len(self.ordered) + 1 == len(state.kinds) == state.jet_count
        self.order_count = math.factorial(len(self.ordered) + self.is_recoil_hardest)
        self.pt_priors = {
            slot: priors.create_falling_prior(max(self.cuts.min_pt(state.kinds[slot]), 5), sqrt_s / 2, 1.6)
            for slot in self.placed
        }
        self.peak_priors = {slots: priors.create_peak_prior(state.peaks[slots], sqrt_s) for slots in topology}
        self.continuum_prior = priors.create_falling_prior(
            *((100, sqrt_s, 1.6) if settings.has_partons else (sqrt_s / 20, sqrt_s, 0.3))
        )

    def build(self, source: CoordinateSource, count: int, target: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """(events, slots, 4) momenta in the lab, and the measure per unit volume of the hypercube."""
        with np.errstate(all="ignore"):
            builder = _Builder(self, source, count, target)
        momenta = np.stack([builder.momenta[(slot,)] for slot in range(len(self.state.kinds))]).transpose(2, 0, 1)
        return np.ascontiguousarray(momenta), builder.jacobian

    def order_jets(self, momenta: np.ndarray) -> np.ndarray:
        """The same events with their interchangeable jets in the order that `build` gives."""
        slots = np.array([*self.recoil.slots[: self.is_recoil_hardest], *self.ordered], int)
        order = np.tile(np.arange(momenta.shape[1]), (len(momenta), 1))
        order[:, slots] = slots[np.argsort(-kinematics.transverse_momentum(momenta[:, slots]), 1)]
        return np.take_along_axis(momenta, order[..., None], 1)

    def is_light(self, node: Node) -> bool:
        return not node.children and group_of(self.state.kinds[node.slots[0]]) in DETECTED

    def get_min_mass(self, node: Node) -> float:
        """The run card's lower cut on the mass of a pair, or 0."""
        kinds = [self.state.kinds[slot] for slot in node.slots]
        name = "mm" + "".join(sorted(map(group_of, kinds)))
        limits = self.settings.create_cuts(self.state.decay_slots).limits
        is_cut = name in limits and not is_mass_veto(name, limits) and (name != "mmll" or sum(kinds) == 0)
        return limits[name] if is_cut else 0

    def _list_parts(self, slots: Slots) -> list[Node]:
        """The largest resonances within `slots`, and the particles in none. Radiated particles come last."""
        inner = [item for item in self.topology if item < slots]
        parts = [item for item in inner if not any(item < other for other in inner)]
        parts += [frozenset([slot]) for slot in slots.difference(*parts)]
        nodes = map(self._build_node, parts)
        return sorted(nodes, key=lambda n: (not n.children and self.state.kinds[n.slots[0]] in (21, 22), min(n.slots)))

    def _build_node(self, slots: Slots) -> Node:
        return Node(tuple(slots)) if len(slots) == 1 else _chain_nodes(self._list_parts(slots))


def _chain_nodes(nodes: Sequence[Node]) -> Node:
    return reduce(lambda system, node: Node(system.slots + node.slots, (node, system)), nodes)


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, 1e-6, dtype=np.float32))


class _Builder:
    """Four-momenta have shape (4, events) here."""

    def __init__(self, chart: Chart, source: CoordinateSource, count: int, target: Any) -> None:
        self.chart, self.source, self.target = chart, source, target
        self.zero, self.jacobian = np.zeros(count), np.ones(count)
        self.masses: dict[tuple[int, ...], np.ndarray] = {
            (slot,): self.zero + mass for slot, mass in enumerate(chart.state.masses)
        }
        self.momenta: dict[tuple[int, ...], np.ndarray] = {}
        self.available_mass = self.zero + chart.settings.sqrt_s - sum(chart.state.masses)
        source.add_features(self.zero)
        self._draw_masses(chart.recoil)
        if chart.settings.has_partons:
            self._place_objects()
        else:
            first, second = chart.settings.energies
            self.momenta[chart.recoil.slots] = np.array([[first + second], [0], [0], [first - second]]) + self.zero
        if chart.recoil.children:
            slots, azimuth = chart.recoil.slots, None if chart.placed else self.zero
            systems = [self.momenta[slots], *([] if target is None else [target[:, slots].sum(1).T])]
            frames = [kinematics.RestFrame(system, self.masses[slots], azimuth) for system in systems]
            self._map_decay(chart.recoil, frames, [(slot,) for slot in chart.placed])

    def _draw(
        self, prior: priors.Prior, low: Any, high: Any, measure: Callable[[], Any], origin: Any = 0
    ) -> np.ndarray:
        """A value between `low` and `high`, whose distance from `origin` follows `prior`."""
        start = prior.integrate(low - origin)
        size = np.maximum(prior.integrate(high - origin) - start, 0)
        uniform = self.source.get_uniform(lambda: (prior.integrate(measure() - origin) - start) / size)
        value, density = prior.invert(start + size * uniform)
        self.jacobian *= size / density
        return origin + value

    def _measure(self, function: Callable[[np.ndarray], np.ndarray], *slots: int) -> Callable[[], np.ndarray]:
        return lambda: function(self.target[:, slots].sum(1))

    def _draw_masses(self, node: Node) -> None:
        """From the leaves up, each within what the collision energy leaves."""
        for child in node.children:
            self._draw_masses(child)
        chart, slots = self.chart, frozenset(node.slots)
        if node is chart.recoil and not chart.settings.has_partons:
            self.masses[node.slots] = self.zero + chart.settings.sqrt_s
        elif node.children:
            threshold = self.masses[node.children[0].slots] + self.masses[node.children[1].slots]
            low, high = np.maximum(threshold, chart.get_min_mass(node)), threshold + self.available_mass
            if particle := chart.state.forced.get(slots):
                window = chart.settings.width_cutoff * particle.width
                low, high = np.maximum(low, particle.mass - window), np.minimum(high, particle.mass + window)
            prior, origin = (chart.peak_priors[slots], 0) if slots in chart.topology else (chart.continuum_prior, low)
            mass = self._draw(prior, low, high, self._measure(kinematics.invariant_mass, *slots), origin)
            self.masses[node.slots], self.available_mass = mass, self.available_mass - (mass - threshold)
            self.jacobian *= mass / math.pi
            self.source.add_features(_log(mass))

    def _draw_transverse_momenta(self) -> dict[int, np.ndarray]:
        """Softest first, so that the cut on pT and the order in pT are both ends of a range."""
        chart, pts = self.chart, {}
        softer = None
        for slot in reversed(chart.placed):
            low = softer if softer is not None and slot in chart.ordered else chart.cuts.min_pt(chart.state.kinds[slot])
            measure = self._measure(kinematics.transverse_momentum, slot)
            softer = pts[slot] = self._draw(chart.pt_priors[slot], low, chart.settings.sqrt_s / 2, measure, low)
            self.jacobian *= softer / (16 * math.pi**3)
            self.source.add_features(_log(softer))
        return pts

    def _draw_rapidity(self, node: Node, origin: Any) -> np.ndarray:
        name = f"eta{group_of(self.chart.state.kinds[node.slots[0]])}" if self.chart.is_light(node) else ""
        limit = self.chart.cuts.limits.get(name, priors.MAX_RAPIDITY / 2)
        y = self._draw(priors.RAPIDITY, -limit, limit, self._measure(kinematics.rapidity, *node.slots), origin)
        self.source.add_features(y, np.hypot(y, 0.5))
        return y

    def _draw_azimuth(self, slot: int, reference: int, delta_y: np.ndarray) -> np.ndarray:
        """Relative to the particle `reference`, and outside the cut on ΔR between the two."""
        radius = self.chart.cuts.min_separation(self.chart.state.kinds[slot], self.chart.state.kinds[reference])
        gap = np.sqrt(np.maximum(radius**2 - delta_y**2, 0))
        own, other = (self._measure(kinematics.azimuth, item) for item in (slot, reference))
        return self._draw(priors.UNIFORM, gap, 2 * math.pi - gap, lambda: (own() - other()) % (2 * math.pi))

    def _place_objects(self) -> None:
        chart, source, pts = self.chart, self.source, self._draw_transverse_momenta()
        recoil_y, recoil_mass = self._draw_rapidity(chart.recoil, 0), self.masses[chart.recoil.slots]
        total = np.zeros((4, len(self.zero)))
        directions: list[tuple[np.ndarray, np.ndarray]] = []
        y, phi = recoil_y, self.zero
        for index, slot in enumerate(chart.placed):
            previous_y, y = y, self._draw_rapidity(Node((slot,)), y if index else 0)
            source.add_features(y - recoil_y, *(_log((y - other) ** 2 + 0.05) for other, _ in directions))
            if index:
                source.add_features(*(f(other - phi) for _, other in directions[:-1] for f in (np.cos, np.sin)))
                phi = phi + self._draw_azimuth(slot, chart.placed[index - 1], y - previous_y)
                for other_y, other_phi in directions:
                    cos = np.cos(phi - other_phi)
                    source.add_features(cos, _log(np.cosh(y - other_y) - cos))
            else:
                self.jacobian *= 2 * math.pi
            directions.append((y, phi))
            total = total + self._place((slot,), pts[slot] * np.cos(phi), pts[slot] * np.sin(phi), y)
            # The momentum fractions if no further particle followed.
            recoil_pt = np.hypot(total[1], total[2])
            forward, backward = np.hypot(recoil_pt, recoil_mass) * np.exp([recoil_y, -recoil_y])
            source.add_features(
                _log(recoil_pt + 1), _log(total[0] + total[3] + forward), _log(total[0] - total[3] + backward)
            )
        self._place(chart.recoil.slots, -total[1], -total[2], recoil_y)
        self.jacobian *= 2 * math.pi / chart.settings.sqrt_s**2
        if chart.is_recoil_hardest:
            self.jacobian *= np.hypot(total[1], total[2]) > pts[chart.ordered[0]]

    def _place(self, slots: tuple[int, ...], px: np.ndarray, py: np.ndarray, y: np.ndarray) -> np.ndarray:
        transverse_mass = np.sqrt(px * px + py * py + self.masses[slots] ** 2)
        self.momenta[slots] = np.stack([transverse_mass * np.cosh(y), px, py, transverse_mass * np.sinh(y)])
        return self.momenta[slots]

    def _map_decay(self, node: Node, frames: list[kinematics.RestFrame], spectators: list[tuple[int, ...]]) -> None:
        """`frames` are the node's rest frame in the events that are built and, if there is one, in the target."""
        chart, source, (first, second), mass = self.chart, self.source, node.children, self.masses[node.slots]
        for slots in spectators:
            _, x, y, z = frames[0].from_lab(self.momenta[slots])
            source.add_features(*(np.array([x, y, z]) / np.sqrt(x * x + y * y + z * z)))

        def measure_angles() -> tuple[np.ndarray, np.ndarray]:
            return frames[1].compute_angles(self.target[:, first.slots].sum(1).T)

        is_resonance = frozenset(node.slots) in chart.topology and chart.settings.has_partons
        cos = self._draw(priors.UNIFORM if is_resonance else priors.FORWARD_COSINE, -1, 1, lambda: measure_angles()[0])
        source.add_features(cos, np.sqrt(1 - cos**2))
        phi = self._draw(priors.UNIFORM, -math.pi, math.pi, lambda: measure_angles()[1])
        source.add_features(np.cos(phi), np.sin(phi))
        momentum = kinematics.breakup_momentum(mass, self.masses[first.slots], self.masses[second.slots])
        self.jacobian *= momentum / (16 * math.pi**2 * mass)
        frames, products = [frame.rotate_to(cos, phi) for frame in frames], ((first, momentum), (second, -momentum))
        for child, axial_momentum in products:
            p = self.momenta[child.slots] = frames[0].emit_product(axial_momentum, self.masses[child.slots])
            source.add_features(_log(np.hypot(p[1], p[2])), _log(p[0] + p[3]) - _log(p[0] - p[3]))
        for child, axial_momentum in products:
            if child.children:
                helicity_frames = [frame.boost_to_product(axial_momentum, self.masses[child.slots]) for frame in frames]
                self._map_decay(child, helicity_frames, spectators)
