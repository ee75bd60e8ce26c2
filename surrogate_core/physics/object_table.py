"""The objects of reconstructed events, and the observables that a hard process does not have."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from surrogate_core.events import Events
from surrogate_core.events.features import get_object_fields
from surrogate_core.events.missing_momentum import MET_COLUMNS, has_missing_momentum
from surrogate_core.events.schema import COLLECTION, get_schema
from surrogate_core.physics import kinematics
from surrogate_core.physics.axis import Axis
from surrogate_core.physics.particle_table import OTHER_JET, ParticleTable, Slot
from surrogate_core.physics.species import JET

MAX_OBJECTS = 20
MAX_INTEGER_BINS = 60
LEADING_SLOTS = 6
"""Features and angles to the net pT are scored for this many of the commonest objects."""
_POINTLIKE_IDS = (11, 12, 13, 14, 16, 22)
_RESERVED_NAMES = re.compile(r"ht|multiplicity|min_dr_jets|net_pt.*|(?:pt|eta|phi|m|y|n|dr|dphi|deta|mt|sum)_.*")
LazyObservable = tuple[str, Axis, Callable[[], np.ndarray]]


class ObjectTable(ParticleTable):
    """A kind's leading object has one label whatever follows it: `mu-`, then `mu-2`. Jets count from `j1`.

    With `has_all_columns`, every further column gives observables, and otherwise only the metadata's features do.
    """

    def __init__(self, events: Events, has_all_columns: bool) -> None:
        super().__init__(_relabel_other_jets(events))
        self._events, self._has_all_columns = events, has_all_columns
        self._ranks = np.maximum(self._ranks, 1)
        slot_counts, self.slot_counts = self.slot_counts, Counter()
        for (kind, rank), count in slot_counts.items():
            self.slot_counts[Slot(kind, max(rank, 1) if kind in (JET, OTHER_JET) else rank * (rank > 1))] += count
        self._leading_slots = [slot for slot, _ in self.slot_counts.most_common(LEADING_SLOTS)]

    def find_slot(self, slot: Slot) -> np.ndarray:
        return super().find_slot(Slot(slot.kind, max(slot.rank, 1)))

    def iter_object_observables(self, slot: Slot, name: str, indices: np.ndarray) -> Iterator[LazyObservable]:
        """`name` is the slot's typed label, and `indices` its objects in the events that have one."""
        label, rows = slot.label, self.event_index[indices]
        if abs(slot.kind) not in _POINTLIKE_IDS:
            mass = self._events.particles["mass"][self.positions[indices]]
            yield f"m_{name}", Axis(f"m({label})", "GeV", log=True), lambda: mass
            yield f"m_over_pt_{name}", Axis(f"m/pT({label})"), lambda: mass / self.pt[indices]
        if not self._has_all_columns and slot not in self._leading_slots:
            return
        axis = Axis(f"Δφ(net pT, {label})", "rad", 0, math.pi)
        yield f"dphi_net_{name}", axis, partial(self._compute_delta_phi, self._net_pt, indices)
        if has_missing_momentum(self._events):
            compute_delta_phi = partial(self._compute_delta_phi, self._met, indices)
            yield f"dphi_met_{name}", Axis(f"Δφ(missing pT, {label})", "rad", 0, math.pi), compute_delta_phi
            if abs(slot.kind) in (11, 13, 15):
                scale = 2 * np.sqrt(np.abs(self._met[rows]) * self.pt[indices])
                axis = Axis(f"mT(missing pT, {label})", "GeV", 0)
                yield f"mt_met_{name}", axis, lambda: scale * np.sin(compute_delta_phi() / 2)
        for field, values in self._object_features.items():
            own = values[indices]
            if self._has_all_columns or (own[np.isfinite(own)] != own[np.isfinite(own)][:1]).any():
                yield f"{_to_identifier(field)}_{name}", _create_axis(f"{field}({label})", own), own.copy

    def iter_event_observables(self) -> Iterator[LazyObservable]:
        events = self._events
        yield "net_pt", Axis("net pT", "GeV", 0, log=True), lambda: np.abs(self._net_pt)
        if (self.kinds == JET).any():
            yield "min_dr_jets", Axis("smallest ΔR between jets", "", 0, 4), self._compute_min_jet_separation
        if has_missing_momentum(events):
            yield "met", Axis("missing pT", "GeV", 0, log=True), lambda: np.abs(self._met)
            yield "phi_met", Axis("φ(missing pT)", "rad", -math.pi, math.pi), lambda: np.angle(self._met)
            axis = Axis("net pT with the missing pT", "GeV", 0, log=True)
            yield "net_pt_with_met", axis, lambda: np.abs(self._net_pt + self._met)
        for field, values in self._object_features.items():
            if self._has_all_columns or values.dtype.kind in "biu":
                total = self.sum_by_event(np.nan_to_num(values)).astype(np.result_type(values, np.int64))
                yield f"sum_{_to_identifier(field)}", _create_axis(f"sum of {field}", total), total.copy
        for column in events.columns if self._has_all_columns else events.metadata.event_features or ():
            name = _to_identifier(column)
            is_reserved = _RESERVED_NAMES.fullmatch(name) or (name == "met" and has_missing_momentum(events))
            if (feature := events.columns.get(column)) is not None:
                yield f"event_{name}" if is_reserved else name, _create_axis(column, feature), feature.copy

    @cached_property
    def _object_features(self) -> dict[str, np.ndarray]:
        """By field. Columns of several collections with one field are each 0 outside their own, so they add up."""
        features: dict[str, np.ndarray] = {}
        for column, field in get_object_fields(self._events).items():
            if self._has_all_columns or column in (self._events.metadata.object_features or ()):
                values = self._events.particles[column][self.positions]
                features[field] = features[field] + values if field in features else values
        return features

    @cached_property
    def _net_pt(self) -> np.ndarray:
        """As px + i py, like `_met`."""
        return self.total_momentum[:, 1] + 1j * self.total_momentum[:, 2]

    @cached_property
    def _met(self) -> np.ndarray:
        px, py = (self._events.columns[name].astype(np.float64) for name in MET_COLUMNS)
        return px + 1j * py

    def _compute_delta_phi(self, vector: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """NaN for the net pT of a single object, where the angle is only rounding."""
        rows = self.event_index[indices]
        delta_phi = np.abs(kinematics.wrap_angle(np.angle(vector[rows]) - self.phi[indices]))
        return np.where(self.counts[rows] > 1, delta_phi, np.nan) if vector is self._net_pt else delta_phi

    def _compute_min_jet_separation(self) -> np.ndarray:
        jets = np.flatnonzero((self.kinds == JET) & (self._ranks <= MAX_OBJECTS))
        smallest = np.full(len(self.counts), np.nan)
        for distance in range(1, int(self._ranks[jets].max())):
            jets = jets[self._ranks[jets] > distance]  # an event's jets are adjacent
            delta_phi = kinematics.wrap_angle(self.phi[jets] - self.phi[jets - distance])
            delta_r = np.hypot(delta_phi, self.eta[jets] - self.eta[jets - distance])
            np.fmin.at(smallest, self.event_index[jets], delta_r)
        return smallest


def _relabel_other_jets(events: Events) -> Events:
    """Of several collections of jets, the one with the shortest name keeps the kind j: `Jet` beside `FatJet`."""
    collections = get_schema(events.metadata).collections
    jet_indices = [index for index, collection in enumerate(collections) if collection.pdg_id == JET]
    if len(jet_indices) < 2 or COLLECTION not in events.particles:
        return events
    jet_indices.remove(min(jet_indices, key=lambda index: len(collections[index].name)))
    pdg_id = np.where(np.isin(events.particles[COLLECTION], jet_indices), OTHER_JET, events.particles["pdg_id"])
    return replace(events, particles=events.particles | {"pdg_id": pdg_id})


def _to_identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")


def _create_axis(label: str, values: np.ndarray) -> Axis:
    is_discrete = values.dtype.kind in "biu" and len(values) > 0 and np.ptp(values.astype(float)) < MAX_INTEGER_BINS
    return Axis(label, integer=bool(is_discrete))
