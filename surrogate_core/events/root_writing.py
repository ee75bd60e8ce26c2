"""Writing ROOT files: the TTree `events`, or the tree and the branches of the input's collections."""

import json
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import awkward as ak
import uproot

from surrogate_core.events.collection_writing import NamedTable, has_collections, iter_named_tables
from surrogate_core.events.columns import get_stored_columns
from surrogate_core.events.jagged import convert_to_records
from surrogate_core.events.schema import get_schema
from surrogate_core.events.spelling import escape_name
from surrogate_core.events.table import Events

_RESERVED = "/[]:"  # uproot's paths and ROOT's leaf lists
Branches = dict[str, Any]
"""Lists of records go by `%` and the name of their counter."""


def write_chunks(path: Path, chunks: Iterable[Events]) -> None:
    remaining = iter(chunks)
    first = next(remaining)
    chunks, schema = chain([first], remaining), get_schema(first.metadata)
    with path.open("w+b") as stream, uproot.recreate(stream, compression=uproot.LZ4(1)) as file:
        file["metadata"] = json.dumps(first.metadata.to_text())
        if not has_collections(first):
            _write_tree(file, "events", map(_get_particle_branches, chunks))
        elif schema.is_rntuple:
            arrays = (convert_to_records(table, schema.is_nested) for table in iter_named_tables(chunks))
            ntuple = file.mkrntuple(schema.tree_name, next(arrays))
            for array in arrays:
                ntuple.extend(array)
        else:
            _write_tree(file, schema.tree_name or "Events", map(_get_collection_branches, iter_named_tables(chunks)))


def _write_tree(file: Any, name: str, pieces: Iterable[Branches]) -> None:
    tree = None
    for branches in pieces:
        if tree is None:
            types = {key: ak.type(values).content for key, values in branches.items()}
            tree = file.mktree(name, types, counter_name=lambda key: key[1:], field_name=lambda _, field: field)
        tree.extend(branches)


def _escape_names(columns: dict[str, Any]) -> dict[str, Any]:
    return {escape_name(name, _RESERVED): values for name, values in columns.items()}


def _get_particle_branches(events: Events) -> Branches:
    columns = _escape_names({k: v for k, v in get_stored_columns(events).items() if k != "n_particles"})
    return {"%n_particles": ak.unflatten(ak.zip(_escape_names(events.particles)), events.counts)} | columns


def _get_collection_branches(table: NamedTable) -> Branches:
    branches = {}
    for group in table.groups:
        records = ak.zip(_escape_names({column.name: values for column, values in group.columns}))
        branches[f"%{escape_name(group.counter, _RESERVED)}"] = ak.unflatten(records, group.counts)
    return branches | _escape_names(table.columns)
