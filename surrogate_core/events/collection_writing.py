"""Events under the names, types and units of the collections that they were read from."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.collection_names import IDENTIFIER_COLUMNS
from surrogate_core.events.missing_momentum import restore_missing_momentum
from surrogate_core.events.schema import COLLECTION, CollectionSchema, ColumnSchema, get_schema
from surrogate_core.events.table import REQUIRED_COLUMNS, Events, expand_ranges

_MAX_ETA = 1e5


class ListGroup(NamedTuple):
    """Columns whose lists have the same lengths."""

    counter: str
    counts: np.ndarray
    columns: list[tuple[ColumnSchema, np.ndarray]]
    width: int = 0
    has_counter: bool = False
    """Whether the input had the column `counter`."""

    def pad_columns(self) -> Iterator[tuple[ColumnSchema, np.ndarray]]:
        """Each column with one row an event."""
        width = max(self.width, int(self.counts.max(initial=1)))
        rows = expand_ranges(np.arange(len(self.counts)) * width, self.counts)
        for column, values in self.columns:
            padded = np.full((len(self.counts), width), column.padding, values.dtype)
            padded.ravel()[rows] = values
            yield column, padded


class NamedTable(NamedTuple):
    groups: list[ListGroup]
    columns: dict[str, np.ndarray]
    """One value an event, without the counters."""

    def get_counters(self) -> dict[str, np.ndarray]:
        return {group.counter: group.counts.astype(np.int32) for group in self.groups if group.has_counter}

    def iter_padded_arrays(self) -> Iterator[tuple[str, np.ndarray, float]]:
        """The name, the values with one row an event, and the padding of every column."""
        for group in self.groups:
            yield from ((column.name, values, column.padding) for column, values in group.pad_columns())
        yield from ((name, values, 0.0) for name, values in (self.get_counters() | self.columns).items())


def has_collections(events: Events) -> bool:
    return COLLECTION in events.particles and bool(get_schema(events.metadata).collections)


def iter_named_tables(chunks: Iterable[Events]) -> Iterator[NamedTable]:
    event_count = 0
    for events in chunks:
        yield _create_named_table(events, event_count)
        event_count += len(events)


def _create_named_table(events: Events, first_index: int) -> NamedTable:
    schema, groups, scalars = get_schema(events.metadata), [], dict[str, np.ndarray]()
    if len(unknown := np.setdiff1d(events.particles[COLLECTION], np.arange(len(schema.collections)))):
        raise SurrogateError(f"The column `collection` holds {unknown[0]}, which is the index of no collection.")
    known = {*REQUIRED_COLUMNS, COLLECTION, *(column.name for column in schema.iter_columns())}
    for index, collection in enumerate(schema.collections):
        objects = events.keep_particles(events.particles[COLLECTION] == index)
        group = _create_group(objects, collection, [name for name in events.particles if name not in known])
        if group.columns[0][0].is_list:
            groups.append(group)
        elif group.counts.max(initial=0) > 1:
            raise SurrogateError(f"An event has several objects in {collection.name}, which stores one an event.")
        else:
            scalars |= {column.name: values[:, 0] for column, values in group.pad_columns()}
    # Analysis code expects weights and event numbers, which a model does not generate.
    defaults = {"event": np.arange(len(events)) + first_index + 1}
    defaults |= dict.fromkeys(("weight", *IDENTIFIER_COLUMNS), np.ones(len(events)))
    columns = {k: v.astype(schema.event_columns[k].dtype) for k, v in defaults.items() if k in schema.event_columns}
    column_schemas = schema.event_columns | {column.name: column for column in schema.missing_momentum.values()}
    single_entries: dict[str, list[tuple[ColumnSchema, np.ndarray]]] = {}
    for key, values in (columns | restore_missing_momentum(events, in_gev=False)).items():
        column = column_schemas.get(key, ColumnSchema(key, str(values.dtype)))
        if column.is_list:
            single_entries.setdefault(column.name.rpartition(".")[0] or column.name, []).append((column, values))
        else:
            scalars[column.name] = values
    groups += [ListGroup(f"{name}_size", np.ones(len(events), int), part) for name, part in single_entries.items()]
    groups = [group._replace(has_counter=group.has_counter or group.counter in scalars) for group in groups]
    counters = {group.counter for group in groups}
    return NamedTable(groups, {name: values for name, values in scalars.items() if name not in counters})


def _create_group(objects: Events, collection: CollectionSchema, added_names: list[str]) -> ListGroup:
    """`added_names` are particle columns that the input did not have. Each collection gets them."""
    columns = [
        (column, _convert_type(compute_quantity(objects, quantity) / column.factor, quantity, column))
        for quantity, column in collection.quantities.items()
    ]
    further_columns = [column for column in collection.further_columns.values() if column.name in objects.particles]
    columns += [(column, objects.particles[column.name]) for column in further_columns]
    separator = "." if columns[0][0].name.startswith(f"{collection.name}.") else "_"
    for name in added_names:
        values = objects.particles[name]
        columns.append((ColumnSchema(f"{collection.name}{separator}{name}", str(values.dtype)), values))
    counter = collection.counter or (f"{collection.name}_size" if separator == "." else f"n{collection.name}")
    return ListGroup(counter, objects.counts, columns, collection.width, collection.counter is not None)


def _convert_type(values: np.ndarray, quantity: str, column: ColumnSchema) -> np.ndarray:
    """Momenta that the input stored as integers would be truncated."""
    is_label = quantity in ("pdg_id", "abs_pdg_id", "charge")
    return values.astype(column.dtype if is_label else np.result_type(column.dtype, np.float32))


def compute_quantity(objects: Events, quantity: str) -> np.ndarray:
    particles = objects.particles
    px, py = particles["px"].astype(np.float64), particles["py"].astype(np.float64)
    match quantity:
        case "pt":
            return np.hypot(px, py)
        case "eta":
            with np.errstate(divide="ignore", invalid="ignore"):
                return np.nan_to_num(np.arcsinh(particles["pz"] / np.hypot(px, py)), posinf=_MAX_ETA, neginf=-_MAX_ETA)
        case "phi":
            return np.arctan2(py, px)
        case "energy":
            return objects.four_momenta()[:, 0]
        case "abs_pdg_id":
            return np.abs(particles["pdg_id"])
        case "charge":
            return -np.sign(particles["pdg_id"])
    return particles[quantity]
