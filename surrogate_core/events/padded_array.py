"""One array of unnamed, zero-padded four-momenta, as the public Z + jets and tt̄ data sets are stored."""

from typing import Any

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.collection_writing import compute_quantity
from surrogate_core.events.metadata import RECONSTRUCTED
from surrogate_core.events.schema import ArraySchema, FileSchema, get_schema
from surrogate_core.events.spelling import ENERGIES, GEV_PER_UNIT, Layout, interpret_name
from surrogate_core.events.table import Events, expand_ranges

_QUANTITIES = {"px", "py", "pz", "pt", "eta", "phi", "energy", "mass"}


def create_array_schema(array: Any, layout: Layout) -> FileSchema | None:
    """None unless the layout describes nothing but momenta."""
    meanings = [interpret_name(name) for name in layout.columns]
    has_only_momenta = all(
        quantity in _QUANTITIES and (owner, unit) == ("", None) for quantity, owner, unit in meanings
    )
    if not meanings or not has_only_momenta or not layout.pdg_ids or array.dtype.kind != "f" or len(array.shape) < 2:
        return None
    width = array.shape[1] // (len(meanings) if len(array.shape) == 2 else 1)
    pdg_ids = list(layout.expand_ids(max(width, len(layout.pdg_ids) - (... in layout.pdg_ids))))
    quantities, factor = [meaning.quantity for meaning in meanings], GEV_PER_UNIT[layout.unit.lower()]
    return FileSchema(array=ArraySchema(quantities, pdg_ids, array.dtype.name, factor, len(array.shape)))


def has_array_layout(events: Events) -> bool:
    """Whether these are a model's reconstructed events, of which the input's array can hold everything."""
    metadata = events.metadata
    return metadata.event_level == RECONSTRUCTED and get_schema(metadata).array is not None and not events.columns


def convert_to_array(events: Events) -> np.ndarray:
    """Objects take the positions of their id in order of falling pT. Other positions are 0."""
    schema = get_schema(events.metadata).array
    assert schema is not None
    pdg_id, event_index = events.particles["pdg_id"], events.event_index
    position_ids = np.array(schema.pdg_ids + schema.pdg_ids[-1:] * int(events.counts.max(initial=0)))
    positions, pt = np.zeros(len(pdg_id), np.intp), compute_quantity(events, "pt")
    for value in np.unique(pdg_id):
        rows = np.flatnonzero(pdg_id == value)
        rows = rows[np.lexsort((-pt[rows], event_index[rows]))]
        ranks = expand_ranges(0, np.bincount(event_index[rows]))
        if ranks.max() >= len(available := np.flatnonzero(position_ids == value)):
            raise SurrogateError(f"An event has more objects with the id {value} than the input's array. Write .npz.")
        positions[rows] = available[ranks]
    width = max(len(schema.pdg_ids), positions.max(initial=0) + 1)
    array = np.zeros((len(events), width, len(schema.quantities)), schema.dtype)
    for index, quantity in enumerate(schema.quantities):
        factor = schema.factor if quantity in ENERGIES else 1
        array[event_index, positions, index] = compute_quantity(events, quantity) / factor
    return array if schema.dimension_count == 3 else array.reshape(len(events), -1)
