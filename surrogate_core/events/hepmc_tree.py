"""The TTree of HepMC3's `WriterRootTree`, which holds each event's `GenEventData` split into branches."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.hepmc.reading import build_chunks, parse_run_info
from surrogate_core.events.root import iter_entry_ranges
from surrogate_core.events.table import Events, compute_offsets

_PARTICLE_BRANCHES = {
    "pid": "particles.pid",
    "status": "particles.status",
    "mass": "particles.mass",
    "px": "particles.momentum.m_v1",
    "py": "particles.momentum.m_v2",
    "pz": "particles.momentum.m_v3",
    "e": "particles.momentum.m_v4",
}
_GEV = 1
_ENTRIES_A_READ = 2000


class _EventData(NamedTuple):
    """The members of pyhepmc's `GenEventData` that are read."""

    particles: np.ndarray
    links1: np.ndarray
    links2: np.ndarray
    weights: np.ndarray
    attribute_id: list[int]
    attribute_name: list[str]
    attribute_string: list[str]
    momentum_unit: int


def read_hepmc_tree(tree: Any, size: int) -> Iterator[Events]:
    """The last event states the best cross-section, as in HepMC's text."""
    if not tree.num_entries:
        return
    event, run = dict[str, Any](), dict[str, Any]()
    for path, branch in tree.iteritems():  # both have branches named `attribute_name` and `attribute_string`
        name = re.sub(r"^(hepmc3_event|GenRunInfo)[./]", "", branch.name)
        (run if path.startswith("GenRunInfo") else event)[name] = branch
    if missing := [name for name in _PARTICLE_BRANCHES.values() if name not in event]:
        raise SurrogateError(f"its HepMC3 tree lacks the branch {missing[0]}. Write it again with all branches.")

    def read_last(branches: dict[str, Any], name: str) -> list:
        return branches[name].array(entry_start=tree.num_entries - 1)[0].tolist() if name in branches else []

    attributes, run_attributes = (
        dict(zip(read_last(branches, "attribute_name"), read_last(branches, "attribute_string"), strict=True))
        for branches in (event, run)
    )
    tools = zip(read_last(run, "tool_name"), read_last(run, "tool_version"), strict=True)
    yield from build_chunks(
        _iter_records(tree, event, min(size, _ENTRIES_A_READ)),
        parse_run_info(tools, run_attributes),
        read_last(run, "weight_names"),
        attributes.get("GenCrossSection", "").split(),
        size,
    )


def _iter_records(tree: Any, branches: dict[str, Any], size: int) -> Iterator[_EventData]:
    for entries in iter_entry_ranges(tree, [branches[_PARTICLE_BRANCHES["px"]]], size):
        particles = ak.zip({field: branches[name].array(**entries) for field, name in _PARTICLE_BRANCHES.items()})
        empty = ak.unflatten(np.empty(0, np.int32), np.zeros(len(particles), int))
        lists = {k: branches[k].array(**entries) if k in branches else empty for k in _EventData._fields[1:-1]}
        units = branches["momentum_unit"].array(**entries).tolist() if "momentum_unit" in branches else None
        yield from map(
            _EventData,
            _split_events(particles),
            *(_split_events(lists[name], np.int32) for name in ("links1", "links2")),
            _split_events(lists["weights"], np.float64),
            *(lists[name].tolist() for name in ("attribute_id", "attribute_name", "attribute_string")),
            units or [_GEV] * len(particles),
        )


def _split_events(lists: ak.Array, dtype: type | None = None) -> Iterator[np.ndarray]:
    values = np.asarray(ak.to_numpy(ak.flatten(lists)), dtype)
    return (values[start:stop] for start, stop in pairwise(compute_offsets(ak.to_numpy(ak.num(lists))).tolist()))
