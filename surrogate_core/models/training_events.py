"""The simulator events that a fit keeps for its yields, as a table with one row for each outgoing particle."""

from collections.abc import Mapping

import numpy as np

from surrogate_core.events import OUTGOING, Events, Metadata
from surrogate_core.events.metadata import RECONSTRUCTED
from surrogate_core.events.missing_momentum import MET_COLUMNS
from surrogate_core.events.table import compute_offsets
from surrogate_core.physics.observables import Sample, collider_observables

TRAINING_TABLE = "training events"
MAX_TRAINING_EVENTS = 200_000
_PARTICLE_COLUMNS = ("pdg_id", "px", "py", "pz", "mass")
_OBJECT_PREFIX, _EVENT_PREFIX, _IS_OBJECT = "object:", "event:", "is_object"


def tabulate_events(events: Events) -> dict[str, np.ndarray]:
    """Reconstructed events keep their further columns, and one without objects gets a placeholder row."""
    events = events.outgoing()
    if events.metadata.event_level != RECONSTRUCTED:
        index = events.event_index
        columns = {name: events.particles[name] for name in _PARTICLE_COLUMNS}
        return columns | {"event": index.astype(np.int32), "weight": events.weight[index]}
    index = np.repeat(np.arange(len(events)), np.maximum(events.counts, 1))
    is_object = events.counts[index] > 0
    rows = (is_object.cumsum() - 1).clip(0)
    columns = {name: events.particles[name][rows] for name in _PARTICLE_COLUMNS}
    further = events.particles.keys() - {*_PARTICLE_COLUMNS, "status"}
    columns |= {_OBJECT_PREFIX + name: events.particles[name][rows] for name in sorted(further)}
    names = [name for name in (*MET_COLUMNS, *(events.metadata.event_features or ())) if name in events.columns]
    columns |= {_EVENT_PREFIX + name: events.columns[name][index] for name in names}
    return columns | {"event": index.astype(np.int32), "weight": events.weight[index], _IS_OBJECT: is_object}


def measure_table(table: Mapping[str, np.ndarray], metadata: Metadata) -> Sample:
    """The inverse of `tabulate_events`, as a sample that computes its observables on request."""
    rows = table.get(_IS_OBJECT, slice(None))
    starts = compute_offsets(np.bincount(table["event"]))[:-1]
    offsets = compute_offsets(np.bincount(table["event"][rows], minlength=len(starts)))
    particles = {name: table[name][rows] for name in _PARTICLE_COLUMNS}
    particles["status"], columns = np.full(offsets[-1], OUTGOING, np.int8), {"weight": table["weight"][starts]}
    for name, values in table.items():
        if name.startswith(_OBJECT_PREFIX):
            particles[name.removeprefix(_OBJECT_PREFIX)] = values[rows]
        elif name.startswith(_EVENT_PREFIX):
            columns[name.removeprefix(_EVENT_PREFIX)] = values[starts]
    return collider_observables(Events(offsets, particles, columns, metadata), ())
