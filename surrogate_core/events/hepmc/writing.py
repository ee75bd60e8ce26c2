"""Columns into HepMC3 events.

Building an event's vertices and attributes takes pyhepmc longer than writing it. Few events differ in those, so each
distinct skeleton is built once and filled with the particles and weights of one event after another.
"""

import json
import logging
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyhepmc
from isal import igzip

from surrogate_core.events.formats import is_gzipped
from surrogate_core.events.hepmc.graph import to_graph
from surrogate_core.events.hepmc.reading import EVENT_ATTRIBUTES, OWN_ATTRIBUTE, PARTICLE_ATTRIBUTES
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.normalisation import GROUP
from surrogate_core.events.spelling import WEIGHT_PREFIX, list_extra_weights
from surrogate_core.events.table import Events

log = logging.getLogger(__name__)
_LONGEST_ATTRIBUTE = 200_000  # HepMC3 reads lines into a fixed buffer
_MAX_TEMPLATES = 2048
_FIELDS = {"px": "px", "py": "py", "pz": "pz", "e": "energy", "mass": "mass", "pid": "pdg_id", "status": "status"}
"""HepMC's names for our columns."""


def write_chunks(path: Path, chunks: Iterable[Events]) -> None:
    chunks, last_number, last_group, blanks = iter(chunks), -1, np.nan, 0
    first = next(chunks)
    run = _run_info(first)
    held = {"pdg_id", "status", "px", "py", "pz", "mass", "mother1", "mother2", *PARTICLE_ATTRIBUTES}
    if lost := first.particles.keys() - held:
        log.warning("HepMC cannot hold, so left out: %s.", ", ".join(sorted(lost)))
    with (
        igzip.open(path, "wb", 1) if is_gzipped(path) else path.open("w+b") as stream,
        pyhepmc.open(stream, "w") as file,
    ):
        for events in chain([first], chunks):
            weights = np.column_stack([events.weight, *(events.columns[k] for k in list_extra_weights(events.columns))])
            missing = ~np.isfinite(weights)
            missing[:, 0] = False
            # HepMC3 cannot read back `nan`, and 0 would lower the cross-section of the variation.
            weights, blanks = np.where(missing, weights[:, :1], weights), blanks + missing.sum()
            groups = events.get_column(GROUP)  # Rivet takes events with one number as counter-events
            numbers = last_number + np.cumsum(groups != np.r_[last_group, groups[:-1]])
            for record in _iter_records(events, weights, run, numbers.tolist()):
                file.write(record)
            last_number, last_group = numbers[-1], groups[-1]
    if blanks:
        log.warning("HepMC cannot hold missing or infinite further weights, so the nominal is written: %d.", blanks)


def _iter_records(
    events: Events, weights: np.ndarray, run: pyhepmc.GenRunInfo, numbers: list[int]
) -> Iterator[pyhepmc.GenEvent]:
    """One object, which holds each event in turn."""
    offsets, graph = to_graph(events)
    parts = {name: graph[name] for name in ("parents", *PARTICLE_ATTRIBUTES) if name in graph}
    shapes = np.empty(offsets[-1], [(name, values.dtype, values.shape[1:]) for name, values in parts.items()])
    for name, values in parts.items():
        shapes[name] = values
    particles = np.zeros(offsets[-1], pyhepmc.GenEventData().particles.dtype)
    particles["is_mass_set"] = True
    for field, name in _FIELDS.items():
        particles[field] = graph[name]
    weighing = {"weight", *list_extra_weights(events.columns)}
    others = {
        EVENT_ATTRIBUTES.get(name, _sanitise_name(name)): values.tolist()
        for name, values in events.columns.items()
        if name not in weighing
    }
    whole = np.dtype((np.void, particles.itemsize))  # copied as bytes, which is ten times faster than by field

    @lru_cache(_MAX_TEMPLATES)
    def skeleton(shape: bytes) -> tuple[pyhepmc.GenEventData, np.ndarray, np.ndarray]:
        data = _build_event_template(np.frombuffer(shape, shapes.dtype), run, events.metadata)
        return data, data.particles.view(whole), data.weights

    rows, record = particles.view(whole), pyhepmc.GenEvent(run)
    attributes = record.attributes
    for index, (start, stop) in enumerate(pairwise(offsets.tolist())):
        data, its_particles, its_weights = skeleton(shapes[start:stop].tobytes())
        data.event_number, its_particles[:], its_weights[:] = numbers[index], rows[start:stop], weights[index]
        record.read_data(data)
        for name, values in others.items():
            if values[index] == values[index]:  # as text, since HepMC would round a float to six digits
                attributes[name] = repr(values[index])
        yield record


def _build_event_template(shape: np.ndarray, run: pyhepmc.GenRunInfo, metadata: Metadata) -> pyhepmc.GenEventData:
    """An event with the parents and particle attributes of `shape`, and with room for its particles and weights."""
    record, data = pyhepmc.GenEvent(run), pyhepmc.GenEventData()
    reals, integers = np.zeros(len(shape)), np.zeros(len(shape), np.int32)
    record.from_hepevt(0, *[reals] * 5, integers, integers, shape["parents"].copy())
    record.weights = [1.0] * len(run.weight_names)
    if metadata.cross_section_pb:
        record.cross_section = pyhepmc.GenCrossSection()
        record.cross_section.set_cross_section(metadata.cross_section_pb, metadata.cross_section_error_pb or 0)
    names = (shape.dtype.names or ())[1:]
    members = record.particles if names else ()
    for name in names:
        key, default = PARTICLE_ATTRIBUTES[name]
        for member, value in zip(members, shape[name].tolist(), strict=True):
            if value != default:
                member.attributes[key] = repr(value)
    record.write_data(data)
    return data


def _run_info(events: Events) -> pyhepmc.GenRunInfo:
    own = events.metadata.to_text() | {
        "particle_columns": json.dumps([name for name in PARTICLE_ATTRIBUTES if name in events.particles]),
        "weighted": json.dumps("weight" in events.columns),
    }
    cards = "param_card", "process_card", "madspin_card", "run_card"
    for key in ("weight_labels", *cards, "cross_section_table", "provenance"):
        if len(json.dumps(json.dumps(own))) > _LONGEST_ATTRIBUTE and key in own:
            del own[key]
            log.warning("Too long for HepMC, so left out: %s.", key)
    run = pyhepmc.GenRunInfo()
    run.weight_names = [
        "Default",
        *(_sanitise_name(k.removeprefix(WEIGHT_PREFIX)) for k in list_extra_weights(events.columns)),
    ]
    run.attributes[OWN_ATTRIBUTE] = json.dumps(own)
    return run


def _sanitise_name(name: str) -> str:
    return "_".join(name.split())
