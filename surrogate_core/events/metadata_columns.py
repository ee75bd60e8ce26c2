"""The metadata that a table of rows (CSV, .npy) can hold, as columns that repeat one value."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.assemble import assemble
from surrogate_core.events.collection_reading import Container
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.provenance import SEED_COLUMN, create_provenance_columns, parse_provenance_columns
from surrogate_core.events.spelling import Layout, normalise_name
from surrogate_core.events.table import Events

log = logging.getLogger(__name__)
_COLUMNS = {
    "cross_section_pb": ["cross_section_pb"],
    "sqrt_s_gev": ["sqrt_s_gev"],
    "beam_ids": ["beam1_id", "beam2_id"],
    "beam_energies_gev": ["beam1_gev", "beam2_gev"],
    "lhe_version": ["lhe_version"],
}


def add_metadata_columns(chunks: Iterable[Events], format_name: str) -> Iterator[Events]:
    for index, events in enumerate(chunks):
        provenance_columns = create_provenance_columns(events.metadata.provenance, len(events))
        kept = (*_COLUMNS, "weight_unit", *["provenance"] * bool(provenance_columns))
        if not index and (lost := [k for k in events.metadata.to_text() if k not in kept]):
            log.warning("%s cannot hold, so left out: %s.", format_name, ", ".join(lost))
        columns = events.columns | provenance_columns
        for key, names in _COLUMNS.items():
            if (known := getattr(events.metadata, key)) is not None:
                columns |= {k: np.full(len(events), v) for k, v in zip(names, np.ravel(known), strict=True)}
        yield replace(events, columns=columns)


def assemble_with_metadata(tables: Iterator[dict], stored: dict[str, str], layout: Layout) -> Iterator[Events]:
    """As `assemble`, with the metadata `stored` and that of the first row."""
    tables = (table for table in tables if any(map(len, table.values())))
    first = next(tables, {})
    column_names = {normalise_name(name): name for name, column in first.items() if isinstance(column, np.ndarray)}
    for key, names in _COLUMNS.items():
        if all(name in column_names and np.isfinite(first[column_names[name]][0]) for name in names):
            stored = stored | {key: " ".join(str(first[column_names[name]][0]) for name in names)}
    names = [column_names[name] for name in chain.from_iterable(_COLUMNS.values()) if name in column_names]
    provenance, provenance_names = parse_provenance_columns(
        {k: first[k] for k in column_names.values() if first[k].ndim == 1}
    )
    stored = stored | {"provenance": provenance} if provenance else stored
    has_one_seed = provenance is not None

    def remove_metadata(table: dict) -> dict:
        nonlocal has_one_seed
        if has_one_seed and not (has_one_seed := (table[SEED_COLUMN] == first[SEED_COLUMN][0]).all()):
            log.warning("The column %s varies. The provenance describes the first row.", SEED_COLUMN)
        for name in names:
            if len(values := table[name][~np.isclose(table[name], first[name][0], 1e-5, 0, equal_nan=True)]):
                raise SurrogateError(
                    f"its column {name} holds both {first[name][0]:.6g} and {values[0]:.6g}, so it mixes samples. "
                    "Split the table by that column, or give each event its weight in pb and remove the column."
                )
        return {name: column for name, column in table.items() if name not in names + provenance_names}

    return assemble(
        map(remove_metadata, filter(None, chain([first], tables))),
        Metadata.from_text(stored),
        layout,
        Container(is_padded=True),
    )
