"""The events that the networks train on, and the structure that is read off them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import comb

from surrogate_core.events import Events
from surrogate_core.events.missing_momentum import MET_COLUMNS, has_missing_momentum
from surrogate_core.events.schema import COLLECTION
from surrogate_core.models.collider.families import Family
from surrogate_core.models.collider.signs import compute_local_weights, fit_proportionally
from surrogate_core.models.collider.symmetries import Symmetries, find_symmetries
from surrogate_core.models.reconstructed.acceptance import Acceptance
from surrogate_core.models.reconstructed.config import Kind, Structure
from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.inputs import (
    ObjectType,
    count_by_collection,
    create_forest,
    find_types,
)
from surrogate_core.models.reconstructed.limits import find_limits
from surrogate_core.models.reconstructed.momenta import CARTESIAN, ETA, MASS, PT, PX, PY, mask_nonzero
from surrogate_core.models.reconstructed.overlaps import fold_overlaps
from surrogate_core.models.reconstructed.quantiles import QuantileMap
from surrogate_core.models.reconstructed.resonances import MAX_RANK, Resonance, find_resonances
from surrogate_core.physics.species import find_distinct_rows

MAX_SEARCHED_EVENTS, MAX_TRIPLETS = 100_000, 3_000_000
MIN_MAP_VALUES = 200
MAX_ATTRIBUTES = 4
MASS_TOLERANCE = 1e-3
"""In GeV. The masses of a type that spread less than this differ only by rounding."""


class Dataset:
    """`events` hold only outgoing objects. `purity_steps` is the training length of each resonance's purity model.

    The last `test_count` events shape neither the resonances nor the coordinates, so that they can score the model.
    """

    def __init__(self, events: Events, purity_steps: int, seed: int, test_count: int = 0) -> None:
        rng = np.random.default_rng(seed)
        counts = count_by_collection(events, int(np.max(events.particles.get(COLLECTION, 0))) + 1)
        self.count_ranges = list(zip(counts.min(0).tolist(), counts.max(0).tolist(), strict=True))
        events, self.overlaps = fold_overlaps(events)
        self.events, self.fitted_count = events, len(events) - test_count
        types, kinds = find_types(events)
        self.leaves, recoil_factor = create_forest(events, kinds, len(types))
        self.weight = _compute_positive_weights(self.leaves, len(types), events.weight.astype(float), seed)
        self._attributes = _rank_attributes(events, len(self.leaves.kind))
        symmetries = _find_symmetries(self.leaves, self.weight, len(types))

        first_kind = len(types) + has_missing_momentum(events)
        triplet_count = max(comb(events.counts.clip(max=MAX_RANK), 3).mean(), 1)
        chunk_size = min(round(MAX_TRIPLETS / triplet_count), MAX_SEARCHED_EVENTS)
        searched = self._select(np.arange(min(self.fitted_count, chunk_size)))
        is_missing_early = first_kind > len(types) and not recoil_factor
        self.resonances = find_resonances(*searched, len(types), first_kind, purity_steps, seed)
        children = [()] * first_kind + [pair for resonance in self.resonances for pair in resonance.systems]
        chunks = np.split(np.arange(len(events)), range(chunk_size, len(events), chunk_size))
        parts = [replace(part := self.assign(rows, rng), event=rows[part.event]) for rows in chunks]
        forest = Forest.merge(parts, len(events)).reflect(symmetries, rng)
        self.counts = forest.count_roots(len(children))
        """(kinds, events): the roots of each event in one assignment."""

        group = np.array([item.group for item in types] + [-1]).take(forest.kind, mode="clip")
        acceptance = Acceptance.fit(forest, group, symmetries)
        missing_pt = np.hypot(*(events.columns[name] for name in MET_COLUMNS)) if first_kind > len(types) else None
        order = _order_kinds(types, np.bincount(kinds), self.resonances, first_kind > len(types), is_missing_early)
        self.structure = Structure(
            types=types,
            kinds=[
                _fit_kind(forest, self.fitted_count, index, pair, len(types)) for index, pair in enumerate(children)
            ],
            order=order,
            symmetries=symmetries,
            acceptance=acceptance,
            limits=find_limits(forest, group, missing_pt, acceptance),
            max_light_cone=_find_max_light_cone(events),
            recoil_factor=recoil_factor,
            transverse_mass=_fit_transverse_mass(self.leaves, types, self.fitted_count) if is_missing_early else None,
        )

    def assign(self, events: np.ndarray, rng: np.random.Generator) -> Forest:
        """`events` with a fresh sample of their resonances' daughters. Objects keep the order of the input."""
        forest, attributes = self._select(events)
        for resonance in self.resonances:
            forest = resonance.assign(forest, attributes, rng)
        return forest

    def tabulate_compositions(self, event_count: int | None = None) -> tuple[list[list[int]], list[float]]:
        """The compositions of the first `event_count` events, and their shares of the weight."""
        (compositions, index), weight = find_distinct_rows(self.counts.T[:event_count]), self.weight[:event_count]
        return compositions.tolist(), (np.bincount(index, weight) / weight.sum()).tolist()

    def _select(self, events: np.ndarray) -> tuple[Forest, np.ndarray]:
        return self.leaves.select_events(events), self._attributes[np.isin(self.leaves.event, events)]


def _order_kinds(
    types: list[ObjectType],
    multiplicities: np.ndarray,
    resonances: list[Resonance],
    has_missing: bool,
    is_missing_early: bool,
) -> list[int]:
    """The kinds of root. Systems precede single objects, and leptons stand for all objects but jets.

    A neutrino ties its lepton to the missing momentum, so an early one follows the leptons, and the jets balance both.
    Otherwise it ties the lepton to the net pT, which is in the lepton's own coordinates if that is the last root.
    """
    is_with_jets = {kind: item.is_jet for kind, item in enumerate(types)}
    lepton_stage = 0 if is_missing_early else 3
    keys = {kind: (2 if item.is_jet else lepton_stage, 1, multiplicities[kind]) for kind, item in enumerate(types)}
    for resonance in resonances:
        kind = resonance.kind + len(resonance.systems) - 1
        is_dominant = resonance.purity is None and not is_missing_early
        is_with_jets[kind] = is_dominant or all(is_with_jets[own] for own in resonance.daughters)
        keys[kind] = 2 if is_with_jets[kind] else lepton_stage, 0, kind
    if has_missing:
        keys[len(types)] = 1 if is_missing_early else 4, 0, 0
    return sorted(keys, key=keys.__getitem__)


def _fit_transverse_mass(leaves: Forest, types: list[ObjectType], fitted_count: int) -> QuantileMap | None:
    """None if too few events have an object that is not a jet."""
    is_lepton = np.isin(leaves.kind, [kind for kind, item in enumerate(types) if not item.is_jet])
    leptons, missing = (
        np.array([leaves.sum_by_event(leaves.momenta[row], mask)[:fitted_count] for row in (PX, PY)])
        for mask in (is_lepton, leaves.kind == len(types))
    )
    squared = 2 * (np.hypot(*leptons) * np.hypot(*missing) - (leptons * missing).sum(0))
    masses = np.sqrt(squared[(squared > 0) & mask_nonzero(np.hypot(*missing))])
    return QuantileMap.fit(masses, is_logarithmic=True) if len(masses) >= MIN_MAP_VALUES else None


def _fit_kind(forest: Forest, fitted_count: int, index: int, children: tuple[int, ...], type_count: int) -> Kind:
    """A map with few values of its own takes those of all nodes of the kind, even in test events."""
    is_own = forest.kind == index
    every = forest.momenta[:, is_own] if is_own.any() else np.ones((8, 1))
    is_fitted = is_own & (forest.event < fitted_count)
    roots, ranks = forest.rank_nodes(is_fitted & forest.is_root)
    leading, subleading, free, fitted = (
        forest.momenta[:, nodes] if len(nodes) >= MIN_MAP_VALUES else every
        for nodes in (roots[ranks == 0], roots[ranks > 0], roots, np.flatnonzero(is_fitted))
    )
    mass = fitted[MASS]
    if not children and np.ptp(np.quantile(mass, [1e-4, 1 - 1e-4])) < MASS_TOLERANCE:
        mass = np.quantile(mass, [0.5], method="lower")
    has_zeros = index == type_count and not children and not mask_nonzero(leading[PT]).all()
    return Kind(
        role="system" if children else "object" if index < type_count else "missing",
        children=children,
        leading_pt=QuantileMap.fit(leading[PT], is_logarithmic=True, has_atoms=has_zeros),
        subleading_pt=QuantileMap.fit(subleading[PT] if index < type_count else leading[PT, :1], is_logarithmic=True),
        eta=QuantileMap.fit(free[ETA]),
        mass=QuantileMap.fit(mass, is_logarithmic=bool(children), has_atoms=not children),
    )


def _find_symmetries(leaves: Forest, weight: np.ndarray, type_count: int) -> Symmetries:
    """Those that hold for each type by itself, and for the hardest three objects together."""

    def list_families() -> Iterator[np.ndarray]:
        for kind in np.unique(leaves.kind):
            yield np.flatnonzero(leaves.kind == kind)[:, None]
        nodes, ranks = leaves.rank_nodes(leaves.kind < type_count)
        for size in (2, 3):
            yield nodes[np.flatnonzero(ranks == size - 1)[:, None] - np.arange(size)]

    symmetries = []
    for nodes in filter(len, list_families()):
        momenta, kinds, own = leaves.momenta[CARTESIAN].T[nodes], leaves.kind[nodes], weight[leaves.event[nodes[:, 0]]]
        symmetries.append(find_symmetries(Family((0,) * nodes.shape[1], momenta, kinds, kinds, own, own < 0)))
    reversals = {item.reversal for item in symmetries}
    return Symmetries(
        rotation=all(item.rotation for item in symmetries),
        mirror=all(item.mirror for item in symmetries),
        reversal=reversals.pop() if len(reversals) == 1 else None,
    )


def _find_max_light_cone(events: Events) -> tuple[float, float] | None:
    """Resolution and overlapping collections can take an event past the beams' energies, which then set no limit."""
    if (energies := events.metadata.beams()[1]) is None:
        return None
    energy, _, _, pz = events.four_momenta().T
    largest = [np.bincount(events.event_index, energy + sign * pz).max() for sign in (1, -1)]
    return (2 * energies[0], 2 * energies[1]) if (np.array(largest) < 2 * np.array(energies)).all() else None


def _rank_attributes(events: Events, node_count: int) -> np.ndarray:
    """(nodes, columns): the first features of each object as quantiles. A tag helps to tell the daughters apart."""
    names = (events.metadata.object_features or ())[:MAX_ATTRIBUTES]
    attributes = np.zeros((node_count, len(names)), np.float32)
    for index, values in enumerate(events.particles[name] for name in names):
        attributes[: len(values), index] = np.searchsorted(np.sort(values), values) / len(values)
    return attributes


def _compute_positive_weights(leaves: Forest, type_count: int, signed: np.ndarray, seed: int) -> np.ndarray:
    """Negative weights are replaced by the local mean, and the shares of the compositions are kept."""
    if (signed > 0).all():
        return signed
    counts, is_object = leaves.count_roots(type_count + 1), leaves.kind < type_count
    columns = [*counts, np.hypot(*(leaves.sum_by_event(leaves.momenta[row], is_object) for row in (PX, PY)))]
    for kind in range(type_count + 1):
        nodes, ranks = leaves.rank_nodes(leaves.kind == kind)
        padded = np.zeros((2, 4, leaves.event_count))
        nodes, ranks = nodes[ranks < 4], ranks[ranks < 4]
        padded[:, ranks, leaves.event[nodes]] = np.abs(leaves.momenta[PT : ETA + 1, nodes])
        total = (leaves.sum_by_event(leaves.momenta[row], leaves.kind == kind) for row in (PX, PY))
        columns += [*padded.reshape(8, -1), np.hypot(*total)]
    local = compute_local_weights(signed, lambda: np.column_stack(columns), seed)
    return fit_proportionally(np.maximum(local, 1e-3 * np.abs(signed)), signed, [find_distinct_rows(counts.T)[1]])
