"""Parquet, the native format: one row an event, one list column a particle property."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from surrogate_core.errors import SurrogateError
from surrogate_core.events.assemble import assemble
from surrogate_core.events.checks import MAX_PARTICLES_AN_EVENT
from surrogate_core.events.collection_names import get_kind
from surrogate_core.events.collection_reading import Container
from surrogate_core.events.collection_writing import has_collections, iter_named_tables
from surrogate_core.events.columns import Lists, Table, get_stored_columns
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.missing_momentum import is_missing_momentum
from surrogate_core.events.schema import get_schema
from surrogate_core.events.spelling import Layout, interpret_name, normalise_name
from surrogate_core.events.table import Events

log = logging.getLogger(__name__)
_BATCH_VALUES = 2_000_000
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def count_events(path: Path) -> int | None:
    return pq.read_metadata(path).num_rows


def read_chunks(path: Path, size: int, layout: Layout) -> Iterator[Events]:
    with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False, buffer_size=1 << 20) as file:
        for index in range(file.num_row_groups):
            size = min(size, _limit_batch_size(file.metadata.row_group(index)))
        stored = file.metadata.metadata or {}
        metadata = Metadata.from_text(
            {k.decode(errors="replace"): v.decode(errors="replace") for k, v in stored.items()}
        )
        if words := [column.name for column in file.schema if column.physical_type == "BYTE_ARRAY"]:
            log.info("Not read, since they are not numbers: %s.", ", ".join(words))
        container = Container(is_nested=not any("." in name for name in file.schema_arrow.names))
        yield from assemble(map(from_arrow, file.iter_batches(size, use_threads=False)), metadata, layout, container)


def _limit_batch_size(group: pq.RowGroupMetaData) -> int:
    """The number of rows that hold `_BATCH_VALUES` on average. A row's length is known only once it is in memory."""
    columns = [group.column(index) for index in range(group.num_columns)]
    value_count = max((column.num_values for column in columns), default=0)
    if value_count > group.num_rows * MAX_PARTICLES_AN_EVENT:
        raise SurrogateError(f"it has over {MAX_PARTICLES_AN_EVENT:,} particles an event, which is the limit.")
    # Real momenta take several bytes a particle, so memory stays in proportion to the file's size.
    byte_count = sum(column.total_compressed_size for column in columns)
    if value_count > max(20 * group.num_rows, 2 * byte_count, 10 * MAX_PARTICLES_AN_EVENT):
        raise SurrogateError(
            f"a row group expands {byte_count:,} bytes to {value_count:,} particles, and the limit is two a byte. "
            "Remove oversized events and padding, or write it without compression and dictionary encoding."
        )
    return max(_BATCH_VALUES * group.num_rows // max(value_count, 1), 1) if group.num_rows else _BATCH_VALUES


def write_chunks(path: Path, chunks: Iterable[Events]) -> None:
    tables = _iter_arrow_tables(iter(chunks))
    first = next(tables)
    # Dictionaries and statistics take two thirds of the time, and gain nothing on momenta.
    options = {"use_dictionary": False, "write_statistics": False, "compression": "snappy"}
    with pq.ParquetWriter(path, first.schema, write_page_checksum=True, write_batch_size=16384, **options) as writer:
        for table in chain([first], tables):
            writer.write_table(table if table.schema == first.schema else table.cast(first.schema))


def _iter_arrow_tables(remaining: Iterator[Events]) -> Iterator[pa.Table]:
    first = next(remaining)
    chunks = chain([first], remaining)
    if not has_collections(first):
        yield from map(_to_arrow, chunks)
        return
    import awkward as ak

    from surrogate_core.events.jagged import convert_to_records

    for table in iter_named_tables(chunks):
        records = convert_to_records(table, get_schema(first.metadata).is_nested)
        arrow_table = ak.to_arrow_table(records, list_to32=True, extensionarray=False)
        yield arrow_table.replace_schema_metadata(first.metadata.to_text())


def from_arrow(batch: pa.RecordBatch) -> Table:
    table: Table = {}
    counts = np.empty(0, int)
    waiting = list(zip(batch.schema.names, batch.columns, strict=True))
    for name, column in waiting:
        listed = isinstance(column.type, _LIST_TYPES)
        values = _list_values(column) if listed else column
        if pa.types.is_struct(values.type):  # as awkward writes records
            is_object = get_kind(normalise_name(name)) is not None or is_missing_momentum(name)
            for field, member in zip(values.type, values.flatten(), strict=True):
                inner = (
                    pa.LargeListArray.from_arrays(np.r_[0, _get_list_lengths(column).cumsum()], member)
                    if listed
                    else member
                )
                has_prefix = is_object or interpret_name(field.name).owner == ""
                waiting.append((f"{name}.{field.name}" if has_prefix else field.name, inner))
        elif pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or _is_flag(name, values):
            numbers = to_numpy_array(values)
            if listed and not np.array_equal(lengths := _get_list_lengths(column), counts):  # most lists share theirs
                counts = lengths
            table[name] = Lists(counts, numbers) if listed else numbers
        elif interpret_name(name).quantity == "weight":
            raise SurrogateError(f"its column {name} holds {values.type}. Store the weights as numbers.")
        elif interpret_name(name)[:2] == ("status", ""):
            raise SurrogateError(f"its column {name} holds {values.type}. Store −1 for incoming and 1 for outgoing.")
    return table


def _is_flag(name: str, values: pa.Array) -> bool:
    return (
        pa.types.is_boolean(values.type)
        and not values.null_count
        and interpret_name(name).quantity not in ("weight", "status")
    )


def _list_values(column: pa.Array) -> pa.Array:
    if column.null_count or isinstance(column.type, pa.FixedSizeListType):
        return column.flatten()
    return column.values[column.offsets[0].as_py() : column.offsets[-1].as_py()]  # spares importing pyarrow.compute


def _get_list_lengths(column: pa.Array) -> np.ndarray:
    if column.null_count or isinstance(column.type, pa.FixedSizeListType):
        return to_numpy_array(column.value_lengths().fill_null(0))
    return np.diff(to_numpy_array(column.offsets))


def to_numpy_array(values: pa.Array) -> np.ndarray:
    """Nulls become NaN. Arrow's own `to_numpy` imports pandas, which takes longer than reading a small file."""
    if values.null_count or pa.types.is_boolean(values.type):
        return values.to_numpy(zero_copy_only=False)
    view = np.from_dlpack(values)  # always read-only, which would cost `read_events` a copy
    return (
        np.frombuffer(values.buffers()[1], view.dtype, len(view), values.offset * view.itemsize) if len(view) else view
    )


def to_arrow_array(values: np.ndarray) -> pa.Array:
    """As `pa.array`, which also imports pandas."""
    if values.dtype == bool:
        values = values.view(np.int8)
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def _to_arrow(events: Events) -> pa.Table:
    offsets = to_arrow_array(events.offsets.astype(np.int32))
    arrays = {name: pa.ListArray.from_arrays(offsets, to_arrow_array(v)) for name, v in events.particles.items()}
    arrays |= {name: to_arrow_array(values) for name, values in get_stored_columns(events).items()}
    schema = pa.schema({name: array.type for name, array in arrays.items()}, events.metadata.to_text())
    return pa.Table.from_arrays(list(arrays.values()), schema=schema)
