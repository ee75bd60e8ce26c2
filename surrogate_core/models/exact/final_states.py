"""A process's subprocesses, grouped by the final state whose phase space they share.

The massless jets that no decay chain produces are interchangeable, so a final state's integrand sums over every
assignment of flavours to them, and is symmetric in their momenta.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

from surrogate_core.physics.species import JET, get_symbol
from surrogate_core.simulators.leading_order.process import raise_unsupported
from surrogate_core.simulators.leading_order.subprocess_info import MatrixElements, Species, Subprocess

MIN_RELATIVE_WIDTH = 1e-9
"""Float64 momenta do not resolve a narrower resonance."""

type Slots = frozenset[int]
type Topology = frozenset[Slots]
"""Sets of slots that form resonances. Any two are nested or disjoint."""


class Term(NamedTuple):
    """One matrix element with one assignment of its legs."""

    subprocess: int
    rows: tuple[int, ...]
    """Of the subprocess's `flavors`."""
    legs: tuple[int, ...]
    """For each leg, the beam (0 or 1), or 2 + the slot."""
    multiplicity: int
    """The number of assignments that differ from this one only by exchanging identical jets."""


@dataclass
class FinalState:
    kinds: tuple[int, ...]
    masses: tuple[float, ...]
    jet_count: int
    """The last this many slots are interchangeable jets."""
    forced: dict[Slots, Species]
    """The resonances of decay chains."""
    terms: list[Term] = field(default_factory=list)
    peaks: dict[Slots, set[tuple[float, float]]] = field(default_factory=dict)
    """The mass and width of each resonance that the slots can form."""
    topologies: set[Topology] = field(default_factory=set)

    @property
    def jets(self) -> range:
        return range(len(self.kinds) - self.jet_count, len(self.kinds))

    @property
    def decay_slots(self) -> list[int]:
        return sorted(frozenset().union(*self.forced))

    @property
    def label(self) -> str:
        return " ".join(map(get_symbol, self.kinds))

    def find_orbits(self) -> list[list[Topology]]:
        """The largest topologies, grouped into the images of one under the exchanges of jets, in a fixed order."""
        largest = [item for item in self.topologies if not any(item < other for other in self.topologies)]
        orbits = {frozenset(self._iter_images(item)) for item in largest}
        return sorted((sorted(orbit, key=sort_topology) for orbit in orbits), key=lambda orbit: sort_topology(orbit[0]))

    def _iter_images(self, topology: Topology) -> Iterator[Topology]:
        for order in permutations(self.jets):
            mapping = dict(zip(self.jets, order, strict=True))
            yield frozenset(frozenset(mapping.get(slot, slot) for slot in slots) for slots in topology)


def sort_topology(topology: Topology) -> list[list[int]]:
    return sorted(map(sorted, topology))


def find_final_states(
    elements: MatrixElements, max_jet_flavor: float, sqrt_s: float, has_partons: bool
) -> list[FinalState]:
    """Those that lie below `sqrt_s`. Without partons, the mass of all slots together is fixed and has no peak."""
    states: dict[tuple, FinalState] = {}
    for index, subprocess in enumerate(elements.subprocesses):
        if any(elements.species[pdg_id].mass for pdg_id in subprocess.flavors[0][:2]):
            line = " ".join(map(str, subprocess.flavors[0][:2]))
            raise_unsupported("massive incoming particles", line, "Import a model in which they are massless")
        if len(subprocess.flavors[0]) == 3 and not has_partons:
            line = " ".join(map(str, subprocess.flavors[0]))
            raise_unsupported("2 → 1 processes at a fixed collision energy", line, "Add the decay to the process line")
        forced = [item for item in subprocess.diagrams[0].propagators if item.is_forced]
        decay_legs = {leg for item in forced for leg in item.legs}
        masses = [elements.species[pdg_id].mass for pdg_id in subprocess.flavors[0]]
        rows_by_kinds: dict[tuple[int, ...], list[int]] = {}
        for row, flavors in enumerate(subprocess.flavors):
            kinds = [
                JET if abs(x) <= max_jet_flavor and not mass else x for x, mass in zip(flavors, masses, strict=True)
            ]
            rows_by_kinds.setdefault((0, 0, *kinds[2:]), []).append(row)
        for leg_kinds, rows in rows_by_kinds.items():
            jets = [leg for leg, kind in enumerate(leg_kinds) if kind == JET and leg not in decay_legs]
            order = [leg for leg in range(2, len(masses)) if leg not in jets] + jets
            windows = {frozenset(map(order.index, item.legs)): elements.species[abs(item.pdg_id)] for item in forced}
            key = tuple(leg_kinds[leg] for leg in order), tuple(masses[leg] for leg in order), len(jets)
            if sum(key[1]) < sqrt_s:
                state = states.setdefault((key, frozenset(windows.items())), FinalState(*key, windows))
                _add_terms(state, index, subprocess, tuple(rows), order)
                _add_topologies(state, subprocess, elements.species, order, sqrt_s, has_partons)
    return list(states.values())


def _iter_orders(state: FinalState, order: list[int]) -> Iterator[list[int]]:
    """The leg in each slot, for every exchange of the jets."""
    for jets in permutations(order[state.jets.start :]):
        yield [*order[: state.jets.start], *jets]


def _add_terms(state: FinalState, index: int, subprocess: Subprocess, rows: tuple[int, ...], order: list[int]) -> None:
    # A polarised leg has fewer helicities, and differs from an unpolarised one of its flavour.
    identities = [
        (tuple(subprocess.flavors[row][leg] for row in rows), frozenset(item[leg] for item in subprocess.helicities))
        for leg in range(len(order) + 2)
    ]
    keys = {tuple(legs): tuple(identities[leg] for leg in legs) for legs in _iter_orders(state, order)}
    counts = Counter(keys.values())
    for key, legs in {key: legs for legs, key in keys.items()}.items():
        outgoing = tuple(2 + legs.index(leg) for leg in sorted(legs))
        for beams in [(0, 1), (1, 0)][: 1 + subprocess.has_mirror]:
            state.terms.append(Term(index, rows, beams + outgoing, counts[key]))


def _add_topologies(
    state: FinalState,
    subprocess: Subprocess,
    species: dict[int, Species],
    order: list[int],
    sqrt_s: float,
    has_partons: bool,
) -> None:
    for propagators in {diagram.propagators for diagram in subprocess.diagrams}:
        resonances = []
        for item in propagators:
            particle, threshold = species[item.pdg_id], sum(state.masses[order.index(leg)] for leg in item.legs)
            if item.is_forced or (particle.width and threshold < particle.mass < sqrt_s):
                if particle.width <= MIN_RELATIVE_WIDTH * particle.mass:
                    line = f"set width {abs(item.pdg_id)} {particle.width:g}"
                    raise_unsupported("resonances with Γ/m below 1e-9", line, "Give it a larger width")
                if has_partons or len(item.legs) < len(order):
                    resonances.append((item.legs, (particle.mass, particle.width)))
        for legs in _iter_orders(state, order):
            slot_sets = [frozenset(map(legs.index, own)) for own, _ in resonances]
            state.topologies.add(frozenset(slot_sets))
            for slots, (_, peak) in zip(slot_sets, resonances, strict=True):
                state.peaks.setdefault(slots, set()).add(peak)
