"""The names, types and units of a file's collections, from which writers restore the layout of the input."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import NamedTuple

from surrogate_core.errors import SurrogateError
from surrogate_core.events.metadata import Metadata

COLLECTION = "collection"
"""The particle column with each object's index in `FileSchema.collections`."""


class ColumnSchema(NamedTuple):
    name: str
    dtype: str
    factor: float = 1.0
    """Converts the file's unit to GeV or radians."""
    is_list: bool = False
    """Whether it has a list for each event. That of an event's value has one entry, as in Delphes' trees."""
    padding: float = 0.0


@dataclass(frozen=True)
class CollectionSchema:
    name: str
    pdg_id: int | None
    """The id of the objects where no column gives it. A `charge` column sets its sign."""
    quantities: dict[str, ColumnSchema]
    """The columns that follow from momenta and ids, by quantity: `pt`, `mass`, `charge` and so on."""
    further_columns: dict[str, ColumnSchema]
    """The other columns, by their name without the collection's."""
    counter: str | None = None
    """The column with the number of objects."""
    width: int = 0
    """The length of a row, if the input was padded."""

    def iter_columns(self) -> Iterator[ColumnSchema]:
        yield from (*self.quantities.values(), *self.further_columns.values())


class ArraySchema(NamedTuple):
    """One array of unnamed four-momenta, with one row an event."""

    quantities: list[str]
    pdg_ids: list[int]
    """The id at each position in a row. The last applies to all further positions."""
    dtype: str
    factor: float
    dimension_count: int


@dataclass(frozen=True)
class FileSchema:
    collections: tuple[CollectionSchema, ...] = ()
    missing_momentum: dict[str, ColumnSchema] = field(default_factory=dict)
    """Either `pt` and `phi`, or `px` and `py`."""
    event_columns: dict[str, ColumnSchema] = field(default_factory=dict)
    """By their name in `Events.columns`."""
    tree_name: str | None = None
    is_nested: bool = False
    """Whether `Jet.pt` is the field `pt` of a record `Jet`."""
    is_rntuple: bool = False
    array: ArraySchema | None = None

    def iter_columns(self) -> Iterator[ColumnSchema]:
        yield from (column for collection in self.collections for column in collection.iter_columns())
        yield from (*self.missing_momentum.values(), *self.event_columns.values())

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def get_schema(metadata: Metadata) -> FileSchema:
    return _parse_schema(metadata.file_schema) if metadata.file_schema else FileSchema()


def get_collection_names(metadata: Metadata) -> list[str]:
    return [collection.name for collection in get_schema(metadata).collections]


@lru_cache(maxsize=64)
def _parse_schema(text: str) -> FileSchema:
    def parse_columns(record: dict, *keys: str) -> dict:
        return record | {key: {name: ColumnSchema(*column) for name, column in record[key].items()} for key in keys}

    try:
        record = parse_columns(json.loads(text), "missing_momentum", "event_columns")
        collections = [parse_columns(item, "quantities", "further_columns") for item in record.pop("collections")]
        record["array"] = record["array"] and ArraySchema(*record["array"])
        return FileSchema(tuple(CollectionSchema(**item) for item in collections), **record)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise SurrogateError(f"Invalid metadata file_schema = {text[:40]!r}. Remove that key from the file.") from None
