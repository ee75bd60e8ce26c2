"""Events as the leaves of a forest, and the input that the fit refuses. Nothing here imports torch."""

import numpy as np
from pydantic import BaseModel

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.events.missing_momentum import MET_COLUMNS, has_missing_momentum
from surrogate_core.events.schema import COLLECTION, get_collection_names
from surrogate_core.models.collider.config import ColliderConfig
from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.momenta import (
    MIN_PT,
    PT,
    PX,
    PY,
    from_cartesian,
    from_cylindrical,
    mask_nonzero,
)
from surrogate_core.physics.species import JET, find_distinct_rows, get_symbol

MAX_OBJECTS, MAX_TYPES = 64, 40
MAX_QUARK_ID = 5
MAX_RESIDUAL_RATIO = 0.4
"""A missing momentum that balances the objects to this fraction of its size is modelled as its residual."""


class ObjectType(BaseModel, frozen=True):
    collection: int
    pdg_id: int
    group: int
    """Types that differ only in charge or jet flavour form a group, which has one acceptance."""
    label: str

    @property
    def is_jet(self) -> bool:
        return abs(self.pdg_id) <= MAX_QUARK_ID or self.pdg_id == JET


def check_reconstructed_input(events: Events, config: ColliderConfig) -> None:
    if config.cuts:
        raise SurrogateError(
            "The setting `cuts` applies only to parton-level events, and these are reconstructed. "
            "Leave it out, and restrict the sampled events with --where."
        )
    if config.ensemble > 1:
        raise SurrogateError(
            "The setting `ensemble` applies only to parton-level events, and these are reconstructed. "
            "Leave it out, and repeat the fit with other seeds."
        )
    events = events.outgoing()
    if (count := events.counts.max()) > MAX_OBJECTS:
        raise SurrogateError(
            f"Event {events.counts.argmax() + 1:,} has {count:,} objects, and the limit is {MAX_OBJECTS}. "
            "Choose fewer collections, or cluster the particles into jets."
        )
    if (count := len(find_distinct_rows(_get_type_keys(events))[0])) > MAX_TYPES:
        raise SurrogateError(
            f"The events have {count} types of object (pairs of collection and PDG id), and the limit is {MAX_TYPES}. "
            "Choose fewer collections, or cluster the particles into jets."
        )


def find_types(events: Events) -> tuple[list[ObjectType], np.ndarray]:
    """The types of the objects, and the index of each object's type."""
    keys, index = find_distinct_rows(_get_type_keys(events))
    magnitudes = np.abs(keys[:, 1])
    group_keys = np.column_stack([keys[:, 0], np.where(magnitudes <= MAX_QUARK_ID, JET, magnitudes)])
    names, groups, types = get_collection_names(events.metadata), find_distinct_rows(group_keys)[1].tolist(), []
    for (collection, pdg_id), group in zip(keys.tolist(), groups, strict=True):
        label = get_symbol(pdg_id) if pdg_id else "object"
        if collection < len(names) and (keys[:, 1] == pdg_id).sum() > 1:
            label = f"{label}({names[collection]})"
        types.append(ObjectType(collection=collection, pdg_id=pdg_id, group=group, label=label))
    return types, index


def create_leaves(events: Events, kinds: np.ndarray) -> Forest:
    px, py, pz, mass = (events.particles[name].astype(float) for name in ("px", "py", "pz", "mass"))
    return Forest.from_leaves(len(events), events.event_index, kinds, from_cartesian(px, py, pz, mass, False))


def count_by_collection(events: Events, collection_count: int) -> np.ndarray:
    """(events, collections)"""
    index = events.event_index * collection_count + events.particles.get(COLLECTION, 0)
    return np.bincount(index, minlength=len(events) * collection_count).reshape(len(events), -1)


def create_forest(events: Events, kinds: np.ndarray, type_count: int) -> tuple[Forest, float]:
    """The objects, then any missing momentum as nodes of the kind `type_count`; and `Structure.recoil_factor`."""
    forest = create_leaves(events, kinds)
    if not has_missing_momentum(events):
        return forest, 0.0
    missing = np.stack([events.columns[name] for name in MET_COLUMNS]).astype(float)
    net = np.stack([np.bincount(forest.event, values, len(events)) for values in forest.momenta[[PX, PY]]])
    factor = float(np.median(np.hypot(*(missing + net))) < MAX_RESIDUAL_RATIO * np.median(np.hypot(*missing)))
    zero, indices = np.zeros(len(events)), np.arange(len(events))
    residual_x, residual_y = missing + factor * net
    momenta = from_cartesian(residual_x, residual_y, zero, zero, False)
    # A zero vector gets a random azimuth, or the events would seem to prefer one.
    phi = np.random.default_rng(0).uniform(-np.pi, np.pi, len(events))
    momenta = np.where(mask_nonzero(momenta[PT]), momenta, from_cylindrical(zero + MIN_PT, zero, phi, zero, False))
    nodes = Forest.from_leaves(len(events), indices, np.full(len(events), type_count), momenta)
    return Forest.merge([forest, nodes], len(events)), factor


def _get_type_keys(events: Events) -> np.ndarray:
    pdg_id = events.particles["pdg_id"]
    return np.column_stack([events.particles.get(COLLECTION, np.zeros_like(pdg_id)), pdg_id])
