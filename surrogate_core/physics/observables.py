"""Observables: their axes, their values in a sample, and the standard set for collider events."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Self

import numpy as np

from surrogate_core.events import Events
from surrogate_core.physics import kinematics
from surrogate_core.physics.axis import Axis as Axis
from surrogate_core.physics.event_kind import is_reconstructed
from surrogate_core.physics.object_table import MAX_OBJECTS, LazyObservable, ObjectTable
from surrogate_core.physics.particle_table import ANY_KIND, ParticleTable, Slot, get_kind_symbol
from surrogate_core.physics.species import JET

RESOLVED_BITS = 20
"""About six digits: float32 momenta leave the seventh of a mass or a rapidity to chance."""
MAX_OBSERVABLES, REDUCED_OBSERVABLES = 400, 250
"""Final states that have more observables than the first number between them keep only the second of them."""
MAX_SLOTS, MAX_RANK = 32, 12
MAX_SLOTS_BY_GROUP_SIZE = {1: MAX_OBJECTS, 2: 8, 3: 5}
"""Of reconstructed events, this many of the commonest objects are scored singly, in pairs and in triples."""
MIN_GROUP_FRACTION = 0.005
_PLAIN = str.maketrans("⁺⁻₀₁₂₃₄₅₆₇₈₉\N{COMBINING MACRON}", "+-0123456789~")
_GREEK = {"μ": "mu", "τ": "tau", "ν": "nu", "γ": "a"}


@dataclass(frozen=True, eq=False)
class Sample:
    """The observables of some events. A value is NaN in an event that lacks its particles."""

    values: dict[str, np.ndarray]
    axes: dict[str, Axis]
    weight: np.ndarray
    chain: np.ndarray | None = None
    """Which Markov chain made each event; errors then come from the spread between chains."""
    replica: np.ndarray | None = None
    """Which member of an ensemble made each event; histograms then carry the spread between members."""
    measure: Callable[[Collection[str]], "Sample"] | None = None
    """Computes further observables of the same events by name."""

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        chain, replica = (None if index is None else index[rows] for index in (self.chain, self.replica))
        values = {name: column[rows] for name, column in self.values.items()}
        measure_all = self.measure
        measure = None if measure_all is None else lambda names: measure_all(names)[rows]
        return replace(self, values=values, weight=self.weight[rows], chain=chain, replica=replica, measure=measure)

    def get_columns(self, names: Collection[str]) -> dict[str, np.ndarray]:
        """The values of `names`, measured now if need be. One that no event has is all NaN."""
        missing = set(names) - self.values.keys()
        known = self.values | (self.measure(missing).values if missing and self.measure else {})
        absent = np.full(len(self), np.nan, np.float32)
        return {name: known.get(name, absent) for name in names}

    def select_observables(self, axes: Mapping[str, Axis]) -> Self:
        """The same events in exactly the observables of `axes`, which are typically another sample's."""
        return replace(self, values=self.get_columns(axes), axes=dict(axes), measure=None)


def collider_observables(events: Events, names: Collection[str] | None = None) -> Sample:
    """Each particle's pT, η and φ, each pair's separations and mass, the triples' masses, and the event's totals.

    Names read as `pt_W+`, `eta_j1` and `dr_j1_j2`, with jets ranked by pT. Ranges follow ELSA where it has them.
    With `names`, only those are computed. Without, their number is bounded however many final states there are.
    Reconstructed events also have those of `ObjectTable`: jet masses, net and missing pT, counts and features.
    """
    table = ObjectTable(events, names is not None) if is_reconstructed(events) else ParticleTable(events)
    values: dict[str, np.ndarray] = {}
    axes: dict[str, Axis] = {}
    if names is not None:
        groups, count_kinds = _find_named_groups(table, names), _get_kinds(table)
    elif isinstance(table, ObjectTable):
        groups, count_kinds = _choose_object_groups(table), _get_kinds(table)[:MAX_SLOTS]
    else:
        groups, count_kinds = _choose_particle_groups(table)
    indices = {slot: table.find_slot(slot) for slot in {slot for group in groups for slot in group}}

    def add_columns(rows: np.ndarray | slice, columns: Iterable[tuple[str, Axis, np.ndarray]]) -> None:
        for name, axis, column in columns:
            if names is None or name in names:
                axes[name], values[name] = axis, np.full(len(events), np.nan, np.float32)
                values[name][rows] = column

    def compute_columns(observables: Iterable[LazyObservable]) -> Iterator[tuple[str, Axis, np.ndarray]]:
        return ((name, axis, compute()) for name, axis, compute in observables if names is None or name in names)

    with np.errstate(divide="ignore", invalid="ignore"):
        for group in groups:
            present = np.logical_and.reduce([indices[slot] >= 0 for slot in group])
            present &= (table.counts > 3) | (len(group) < 3) | isinstance(table, ObjectTable)
            rows = slice(None) if present.all() else np.flatnonzero(present)
            members = [indices[slot][rows] for slot in group]
            add_columns(rows, _measure_group(table, group, rows, members))
            if isinstance(table, ObjectTable) and len(group) == 1:
                observables = table.iter_object_observables(group[0], _get_suffix(group), members[0])
                add_columns(rows, compute_columns(observables))
        add_columns(slice(None), _measure_totals(table, count_kinds, names is not None))
        if isinstance(table, ObjectTable):
            add_columns(slice(None), compute_columns(table.iter_event_observables()))
    chain, replica = events.columns.get("chain"), events.columns.get("replica")
    return Sample(values, axes, events.weight, chain, replica, partial(collider_observables, events))


def _get_slots(table: ParticleTable) -> list[Slot]:
    return [slot for slot, _ in table.slot_counts.most_common()]


def _get_kinds(table: ParticleTable) -> list[int]:
    return list(dict.fromkeys(slot.kind for slot in _get_slots(table)))


def _get_ranked_slots(table: ParticleTable) -> list[Slot]:
    return [Slot(ANY_KIND, rank + 1) for rank in range(min(int(table.counts.max(initial=0)), MAX_RANK))]


def _find_named_groups(table: ParticleTable, names: Collection[str]) -> list[tuple[Slot, ...]]:
    slots = _get_slots(table) + _get_ranked_slots(table)
    has_objects = isinstance(table, ObjectTable)
    if has_objects:  # `mu-1` is another name of `mu-`
        slots += [Slot(slot.kind, 1) for slot in slots if not slot.rank]
    tokens = {token for name in names for token in name.split("_")[1:]}
    groups = _find_groups(table, [slot for slot in slots if to_ascii_name(slot.label) in tokens])
    return [group for group in groups if (has_objects and len(group) == 1) or not _get_names(group).isdisjoint(names)]


def _choose_particle_groups(table: ParticleTable) -> tuple[list[tuple[Slot, ...]], list[int]]:
    """The groups of a hard process, and the kinds whose number is an observable."""
    slots = _get_slots(table)
    groups = _find_groups(table, slots[:MAX_SLOTS])
    sizes = np.cumsum([len(_get_names(group)) for group in groups])
    if table.state_count <= 1 or (len(slots) <= MAX_SLOTS and (sizes <= MAX_OBSERVABLES).all()):
        return groups, []
    # The commonest observables miss most events, so particles are also compared regardless of their kind.
    groups = groups[: np.searchsorted(sizes, REDUCED_OBSERVABLES, "right")]
    groups += [group for group in _find_groups(table, _get_ranked_slots(table)) if len(group) < 3]
    return groups, _get_kinds(table)[:MAX_SLOTS]


def _choose_object_groups(table: ObjectTable) -> list[tuple[Slot, ...]]:
    slots, min_count = _get_slots(table), MIN_GROUP_FRACTION * len(table.counts)
    groups = _find_groups(table, slots[: MAX_SLOTS_BY_GROUP_SIZE[1]], min_count)
    return [group for group in groups if set(group) <= set(slots[: MAX_SLOTS_BY_GROUP_SIZE[len(group)]])]


def to_ascii_name(label: str) -> str:
    """A particle's label as it is typed: `W+`, `mu-`, `b~`, `j1`."""
    return label.translate(_PLAIN).translate(str.maketrans(_GREEK))


def _find_groups(table: ParticleTable, slots: list[Slot], min_count: float = 0) -> list[tuple[Slot, ...]]:
    """The particles and pairs that occur in over `min_count` events, commonest first, and then the triples."""
    slots = sorted(slots, key=lambda slot: (slot.kind == JET, slot))
    _, examples, event_counts = np.unique(table.state_index, return_index=True, return_counts=True)
    present = np.array([table.find_slot(slot)[examples] >= 0 for slot in slots], float)
    counts: dict[tuple[Slot, ...], float] = {}
    has_triples = (table.counts[examples] > 3) | isinstance(table, ObjectTable)
    for i, slot in enumerate(slots):
        with_slot = present * (present[i] * event_counts)
        pair_counts, triple_counts = with_slot.sum(1), (with_slot * has_triples) @ present.T
        counts[slot,] = pair_counts[i]
        counts |= {(slot, slots[j]): pair_counts[j] for j in range(i + 1, len(slots))}
        counts |= {
            (slot, slots[j], slots[k]): triple_counts[j, k] for j, k in combinations(range(i + 1, len(slots)), 2)
        }
    groups = [group for group in counts if counts[group] > min_count]
    groups = [group for group in groups if len({slot.kind == ANY_KIND for slot in group}) == 1]
    return sorted(groups, key=lambda group: (len(group) == 3, -counts[group], len(group)))


def _get_suffix(group: tuple[Slot, ...]) -> str:
    return "_".join(to_ascii_name(slot.label) for slot in group)


def _get_names(group: tuple[Slot, ...]) -> set[str]:
    prefixes = ["pt eta phi", "dphi deta dr m" + " pt" * _is_conjugate_pair(group), "m"][len(group) - 1]
    return {f"{prefix}_{_get_suffix(group)}" for prefix in prefixes.split()}


def _is_conjugate_pair(group: tuple[Slot, ...]) -> bool:
    return len(group) == 2 and group[0].kind == -group[1].kind


def _measure_group(
    table: ParticleTable, group: tuple[Slot, ...], rows: np.ndarray | slice, indices: list[np.ndarray]
) -> Iterator[tuple[str, Axis, np.ndarray]]:
    """`rows` are the events that have all of `group`, and `indices` its particles in them."""
    name, label = _get_suffix(group), ", ".join(slot.label for slot in group)
    if len(group) == 1:
        pt = table.pt[indices[0]]
        yield f"pt_{name}", Axis(f"pT({label})", "GeV", *_get_pt_range(group[0].kind, pt), log=True), pt
        yield f"eta_{name}", Axis(f"η({label})"), table.eta[indices[0]]
        yield f"phi_{name}", Axis(f"φ({label})", "rad", -math.pi, math.pi), table.phi[indices[0]]
        return
    total, round_fixed = table.sum_momenta(*indices), partial(_round_fixed_values, table.state_index[rows])
    mass = kinematics.invariant_mass(total)
    if len(group) == 2:
        first, second = indices
        delta_phi = np.abs(kinematics.wrap_angle(table.phi[first] - table.phi[second]))
        delta_eta = np.abs(table.eta[first] - table.eta[second])
        yield f"dphi_{name}", Axis(f"Δφ({label})", "rad", 0, math.pi), round_fixed(delta_phi)
        yield f"deta_{name}", Axis(f"Δη({label})", "", 0, 5), delta_eta
        yield f"dr_{name}", Axis(f"ΔR({label})", "", 0, 8), np.sqrt(delta_phi**2 + delta_eta**2)
        is_whole_event = table.counts[rows] == 2
        mass[is_whole_event] = _drop_low_bits(mass[is_whole_event])
        mass = round_fixed(mass)
    yield f"m_{name}", Axis(f"m({label})", "GeV", log=True), mass
    if _is_conjugate_pair(group):
        yield f"pt_{name}", Axis(f"pT({label})", "GeV", 0, log=True), round_fixed(kinematics.transverse_momentum(total))


def _measure_totals(
    table: ParticleTable, count_kinds: list[int], with_multiplicity: bool
) -> Iterator[tuple[str, Axis, np.ndarray]]:
    total, round_fixed = table.total_momentum, partial(_round_fixed_values, table.state_index)
    yield "ht", Axis("scalar sum of pT", "GeV", log=True), table.sum_by_event(table.pt)
    yield (
        "m_all",
        Axis("m(final state)", "GeV", log=True),
        round_fixed(_drop_low_bits(kinematics.invariant_mass(total))),
    )
    yield "y_all", Axis("y(final state)"), round_fixed(_drop_low_bits(kinematics.rapidity(total)))
    if with_multiplicity or (table.counts != table.counts[:1]).any():
        yield "multiplicity", Axis("outgoing particles", integer=True), table.counts
    for kind in count_kinds:
        axis = Axis(f"number of {get_kind_symbol(kind)}", integer=True)
        yield f"n_{to_ascii_name(get_kind_symbol(kind))}", axis, table.sum_by_event(table.kinds == kind)


def _round_fixed_values(state_index: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where conservation fixes a value in a final state, its last digits hold only the rounding of the file."""
    counts = np.bincount(state_index)
    mean: np.ndarray = np.bincount(state_index, values) / counts
    low, high = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
    np.minimum.at(low, state_index, values)
    np.maximum.at(high, state_index, values)
    is_fixed = (counts > 1) & (high - low < 1e-4 * np.maximum(1, np.abs(mean)) + 1e-3)
    if not is_fixed.any():
        return values
    scale = 10 ** (3 - np.floor(np.log10(np.abs(mean))))  # four significant digits
    rounded = np.where(np.abs(mean) > 2e-3, np.rint(mean * scale) / scale, 0)
    return np.where(is_fixed[state_index], rounded[state_index], values)


def _drop_low_bits(values: np.ndarray) -> np.ndarray:
    """The same for a total that is fixed in only some events, such as those in which no lepton beam radiates."""
    fraction, exponent = np.frexp(values + 1)
    return np.ldexp(np.rint(fraction * 2**RESOLVED_BITS), exponent - RESOLVED_BITS) - 1


def _get_pt_range(kind: int, pt: np.ndarray) -> tuple[float, float | None]:
    high = 180 if kind == JET else 300 if abs(kind) == 24 else None
    return 0, high if high and high / 8 < np.median(pt[:10_000]) < high / 2 else None
