"""Objects that stand in two collections, as a muon does that is also clustered into a jet.

The duplicate, called the companion, is folded into further columns of its host before the fit, and unfolded after
sampling. Its momentum is then modelled relative to the host's, and it takes no part in resonances or the pT balance.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Self

import numpy as np
from pydantic import BaseModel

from surrogate_core.events import Events
from surrogate_core.events.features import sort_objects
from surrogate_core.events.schema import COLLECTION
from surrogate_core.events.table import compute_offsets
from surrogate_core.models.reconstructed.acceptance import GroupAcceptance
from surrogate_core.models.reconstructed.feature_columns import FeatureColumn
from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.inputs import ObjectType, create_leaves, find_types
from surrogate_core.models.reconstructed.momenta import (
    ETA,
    MASS,
    PHI,
    PT,
    PX,
    PY,
    PZ,
    from_cylindrical,
)
from surrogate_core.physics.kinematics import wrap_angle

MATCH_RADIUS, CORE_RADIUS = 0.3, 0.1
MIN_HOST_FRACTION, MIN_MATCHES = 0.1, 100
"""Two groups overlap if this many hosts, and this fraction of them, have a companion within `CORE_RADIUS`."""
MIN_REGION_AGREEMENT = 0.98
_COORDINATES = "log pT ratio", "Δη", "Δφ", "mass over pT"


class Overlap(BaseModel, frozen=True):
    index: int
    description: str
    companions: list[ObjectType]
    acceptance: GroupAcceptance
    features: tuple[str, ...]
    """The further columns of the companion."""
    region_features: tuple[str, ...] = ()
    """Those of `features` that are constant in the same regions of pT and η as for the other objects."""

    @property
    def gate(self) -> str:
        """The column that is 0 without a companion, and otherwise 1 + its index in `companions`."""
        return f"companion {self.index}"

    @property
    def columns(self) -> list[str]:
        """Those that have a value only where `gate` is positive."""
        return [f"{self.gate}: {name}" for name in (*_COORDINATES, *self.features)]

    def count_hosts(self, events: Events) -> np.ndarray:
        """An upper bound on each event's number of companions: its objects of any other type."""
        is_companion_type = np.isin(events.particles["pdg_id"], [item.pdg_id for item in self.companions])
        is_companion_type &= events.particles.get(COLLECTION, 0) == self.companions[0].collection
        return np.bincount(events.event_index[~is_companion_type], minlength=len(events))

    def find_constant_regions(self, events: Events, feature_columns: Sequence[FeatureColumn]) -> Self:
        """With `region_features` from the true `events`."""
        hosts, momenta = self._compute_momenta(events)
        names = []
        for column in (column for column in feature_columns if column.name in self.features):
            expected = column.get_region_codes(momenta)
            actual = column.to_codes(events.particles[f"{self.gate}: {column.name}"][hosts])
            if np.count_nonzero(actual == expected) > MIN_REGION_AGREEMENT * np.count_nonzero(~np.isnan(expected)):
                names.append(column.name)
        return self.model_copy(update={"region_features": tuple(names)})

    def create_companions(
        self, events: Events, feature_columns: Sequence[FeatureColumn]
    ) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        """The index of each companion's host, the companions' columns, and whether each is inside the acceptance."""
        hosts, momenta = self._compute_momenta(events)
        keys = np.array([(item.pdg_id, item.collection) for item in self.companions])
        pdg_id, collection = keys[events.particles[self.gate][hosts] - 1].T
        columns = {"pdg_id": pdg_id, "status": events.particles["status"][hosts], COLLECTION: collection}
        columns |= {"px": momenta[PX], "py": momenta[PY], "pz": momenta[PZ], "mass": momenta[MASS]}
        columns |= {name: events.particles[f"{self.gate}: {name}"][hosts] for name in self.features}
        for column in (column for column in feature_columns if column.name in self.region_features):
            codes = column.get_region_codes(momenta)
            rows = np.flatnonzero(~np.isnan(codes))
            columns[column.name][rows] = column.from_codes(codes[rows])
        return hosts, columns, self.acceptance.compute_probability(momenta) > 0

    def _compute_momenta(self, events: Events) -> tuple[np.ndarray, np.ndarray]:
        """The index of each companion's host, and the companion's momentum."""
        hosts = np.flatnonzero(events.particles[self.gate])
        log_ratio, delta_eta, delta_phi, mass_ratio = (
            events.particles[f"{self.gate}: {name}"][hosts] for name in _COORDINATES
        )
        host = create_leaves(events, events.particles["pdg_id"]).momenta[:, hosts]
        pt = host[PT] * np.exp(log_ratio)
        return hosts, from_cylindrical(pt, host[ETA] + delta_eta, host[PHI] + delta_phi, pt * mass_ratio, False)


def fold_overlaps(events: Events) -> tuple[Events, list[Overlap]]:
    """`events` without the companions, and with the columns of each overlap."""
    types, kinds = find_types(events)
    leaves, group = create_leaves(events, kinds), np.array([item.group for item in types])[kinds]
    members = {index: [item for item in types if item.group == index] for index in np.unique(group).tolist()}
    # A host is the better measured of the two, and usually the rarer.
    priority = {index: (own[0].is_jet, np.count_nonzero(group == index)) for index, own in members.items()}
    is_companion, is_host = np.zeros((2, len(kinds)), bool)
    particles, momenta = dict(events.particles), leaves.momenta
    overlaps: list[Overlap] = []
    for first, second in combinations(sorted(members, key=priority.__getitem__), 2):
        is_free = (group == first) & ~is_companion
        hosts, companions, delta_r = _match_objects(leaves, is_free, (group == second) & ~is_companion & ~is_host)
        if np.count_nonzero(delta_r < CORE_RADIUS) < max(MIN_MATCHES, MIN_HOST_FRACTION * is_free.sum()):
            continue
        is_host[hosts] = is_companion[companions] = True
        labels = ["/".join(item.label for item in members[index]) for index in (first, second)]
        overlap = Overlap(
            index=len(overlaps) + 1,
            description=f"{len(hosts) / (group == first).sum():.0%} of {labels[0]} coincide with a {labels[1]}",
            companions=members[second],
            acceptance=GroupAcceptance.fit(momenta[:, group == second]),
            features=events.metadata.object_features or (),
        )
        host, companion = momenta[:, hosts], momenta[:, companions]
        values = [np.log(companion[PT] / host[PT]), companion[ETA] - host[ETA], wrap_angle(companion[PHI] - host[PHI])]
        values += [companion[MASS] / companion[PT], *(events.particles[key][companions] for key in overlap.features)]
        codes = 1 + np.searchsorted([types.index(item) for item in members[second]], kinds[companions])
        for name, own in zip([overlap.gate, *overlap.columns], [codes, *values], strict=True):
            particles[name] = np.zeros(len(kinds), own.dtype)
            particles[name][hosts] = own
        overlaps.append(overlap)
    if not overlaps:
        return events, []
    offsets = compute_offsets(np.bincount(leaves.event[~is_companion], minlength=len(events)))
    particles = {name: values[~is_companion] for name, values in particles.items()}
    return replace(events, offsets=offsets, particles=particles), overlaps


def unfold_overlaps(
    events: Events, overlaps: list[Overlap], feature_columns: Sequence[FeatureColumn]
) -> tuple[Events, np.ndarray]:
    """The inverse of `fold_overlaps`, and whether all companions of each event are inside the acceptance."""
    hidden = {name for overlap in overlaps for name in (overlap.gate, *overlap.columns)}
    parts = {name: [values] for name, values in events.particles.items() if name not in hidden}
    indices, is_valid = [events.event_index], np.ones(len(events), bool)
    for overlap in overlaps:
        hosts, columns, is_inside = overlap.create_companions(events, feature_columns)
        indices.append(indices[0][hosts])
        is_valid[indices[-1][~is_inside]] = False
        for name, own in parts.items():
            own.append(columns[name].astype(own[0].dtype))
    index = np.concatenate(indices)
    order = np.argsort(index, kind="stable")
    particles = {name: np.concatenate(own)[order] for name, own in parts.items()}
    offsets = compute_offsets(np.bincount(index, minlength=len(events)))
    return sort_objects(replace(events, offsets=offsets, particles=particles)), is_valid


def _match_objects(
    leaves: Forest, is_first: np.ndarray, is_second: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs within `MATCH_RADIUS` that are each other's nearest, and their ΔR."""
    firsts, seconds = np.flatnonzero(is_first), np.flatnonzero(is_second)
    starts, stops = (np.searchsorted(leaves.event[seconds], leaves.event[firsts], side) for side in ("left", "right"))
    counts = stops - starts
    first = np.repeat(firsts, counts)
    second = seconds[np.arange(len(first)) + np.repeat(stops - counts.cumsum(), counts)]
    delta_r = leaves.compute_delta_r(first, second)
    rows = np.flatnonzero(delta_r < MATCH_RADIUS)
    for nodes in (first, second):
        rows = rows[np.argsort(delta_r[rows], kind="stable")]
        rows = rows[np.unique(nodes[rows], return_index=True)[1]]
    return first[rows], second[rows], delta_r[rows]
