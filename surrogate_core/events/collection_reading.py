"""Events from several collections of one table, such as NanoAOD's `Muon` and `Jet`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import collection_names as naming
from surrogate_core.events import ntuples
from surrogate_core.events.columns import Lists, Table, find_complete_owners, get_owner, name_event_columns
from surrogate_core.events.event_columns import get_event_columns, set_nominal_weight
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.missing_momentum import choose_vector, convert_to_components
from surrogate_core.events.particle_columns import build_events, find_padding, keep_particles
from surrogate_core.events.rows import Columns
from surrogate_core.events.schema import COLLECTION, CollectionSchema, ColumnSchema, FileSchema, get_schema
from surrogate_core.events.spelling import Layout, get_unit_factor, interpret_name, normalise_name
from surrogate_core.events.table import REQUIRED_COLUMNS, Events, compute_offsets, expand_ranges

log = logging.getLogger(__name__)
_MOMENTUM_QUANTITIES = ("px", "py", "pz", "pt", "eta", "phi", "energy", "mass")


class Container(NamedTuple):
    """What a reader knows of a table beyond its columns."""

    tree_name: str | None = None
    is_rntuple: bool = False
    is_nested: bool = False
    is_padded: bool = False
    unread_columns: tuple[str, ...] = ()


class CollectionReader:
    """Derives the schema from the first piece of a table, and converts every piece by it."""

    def __init__(
        self, table: Table, owners: Sequence[str], metadata: Metadata, layout: Layout, container: Container
    ) -> None:
        self._layout, self._stored, self._table = layout, get_schema(metadata), table
        self._stored_columns = {column.name: column for column in self._stored.iter_columns()}
        names, pdg_ids = list(table), layout.expand_ids(len(owners))
        if pdg_ids and len(pdg_ids) != len(owners):
            raise SurrogateError(
                f"{len(owners)} collections are read, and --pdg-ids names {len(pdg_ids)}. Give one each."
            )
        self._fields = naming.assign_fields(names, find_complete_owners([*names, *container.unread_columns]))
        self._features = naming.find_feature_columns(names, owners, layout.feature_names)
        self._features += [name for name in metadata.event_features or () if name in table]
        collections = tuple(
            self._create_collection(owner, pdg_id, container)
            for owner, pdg_id in zip(owners, pdg_ids or [None] * len(owners), strict=True)
        )
        vector = choose_vector(
            [name for name in names if _has_one_value(table[name])], [*layout.collection_names, *layout.feature_names]
        )
        stored_vector = {k: column.name for k, column in self._stored.missing_momentum.items() if column.name in table}
        missing_momentum = {k: self._create_column(name, k) for k, name in (stored_vector or vector).items()}
        origin = self._stored if self._stored.collections else container
        schema = FileSchema(collections, missing_momentum, {}, origin.tree_name, origin.is_nested, origin.is_rntuple)
        self._schema, unread = self._add_event_columns(schema)
        unread_columns = tuple(dict.fromkeys([*unread, *container.unread_columns]))
        self.metadata = replace(metadata, file_schema=self._schema.to_json(), unread_columns=unread_columns or None)
        del self._table

    def convert_table(self, table: Table) -> Events:
        parts = [_read_collection(table, collection) for collection in self._schema.collections]
        offsets = compute_offsets(np.sum([part.counts for part in parts], axis=0))
        particles = {
            name: np.zeros(offsets[-1], np.result_type(*(part.particles[name] for part in parts)))
            for name in REQUIRED_COLUMNS
        }
        particles[COLLECTION], starts = np.zeros(offsets[-1], np.int8), offsets[:-1]
        for index, part in enumerate(parts):
            rows, starts = expand_ranges(starts, part.counts), starts + part.counts
            particles[COLLECTION][rows] = index
            for name, values in part.particles.items():
                particles.setdefault(name, np.zeros(offsets[-1], values.dtype))[rows] = values
        columns = self._read_event_columns(table, set())
        return Events(offsets, particles, convert_to_components(columns, self._schema.missing_momentum), self.metadata)

    def _create_column(self, name: str, quantity: str = "") -> ColumnSchema:
        """A stored schema knows the unit in which the column was written."""
        column = self._table[name]
        factor = get_unit_factor(quantity, name, self._layout.unit)
        created = ColumnSchema(name, str(_to_lists(column).values.dtype), factor, isinstance(column, Lists))
        return self._stored_columns.get(name, created)

    def _create_collection(self, owner: str, pdg_id: int | None, container: Container) -> CollectionSchema:
        table, kind, label = self._table, naming.get_kind(owner), naming.get_collection_label(self._table, owner)
        momenta = table[next(name for name in table if interpret_name(name)[:2] in (("px", owner), ("pt", owner)))]
        quantities: dict[str, ColumnSchema] = {}
        further_columns: dict[str, ColumnSchema] = {}
        for name, column in table.items():
            column_owner, field = self._fields.get(name, (interpret_name(name).owner, name))
            is_own = column_owner == owner or (name in self._features and name not in self._fields)
            if not is_own or not _is_aligned(column, momenta) or not (column_owner or isinstance(column, Lists)):
                if interpret_name(name).owner == owner and interpret_name(name).quantity in _MOMENTUM_QUANTITIES[:6]:
                    raise SurrogateError(f"its lists of {name} and of momenta differ in length. Give each object one.")
                continue
            if (quantity := _get_quantity(name, field, owner, column)) in quantities:
                raise SurrogateError(
                    f"its columns {quantities[quantity].name!r} and {name!r} both mean {quantity}. Rename one."
                )
            if quantity is None:
                further_columns[field] = self._create_column(name)
            else:
                quantities[quantity] = self._create_column(name, quantity)
        if kind is None and "status" in map(normalise_name, further_columns):
            raise SurrogateError(f"its collection {label} is a generator's record with a status. Read it on its own.")
        stored = next((item for item in self._stored.collections if get_owner(item.name) == owner), None)
        pdg_id = pdg_id or (stored.pdg_id if stored else kind or None)
        if pdg_id is None and not quantities.keys() & {"pdg_id", "abs_pdg_id"}:
            raise SurrogateError(
                f"its collection {label} has no column pdgId. Add one, or give one id for each collection, as in "
                f"`surrogate convert FILE events.parquet --collection {label},Jet --pdg-ids 13,21`."
            )
        if {"pdg_id", "charge"} <= quantities.keys() and _is_unsigned(table, quantities):
            quantities["abs_pdg_id"] = quantities.pop("pdg_id")
        width = int(momenta.counts.max(initial=0)) if container.is_padded and isinstance(momenta, Lists) else 0
        collection = CollectionSchema(
            label, pdg_id, quantities, further_columns, None, stored.width if stored else width
        )
        counts = _read_collection(table, collection).counts
        counters = [name for name in table if naming.is_counter(name, owner) and np.array_equal(table[name], counts)]
        return replace(_record_padding(table, collection), counter=next(iter(counters), None))

    def _add_event_columns(self, schema: FileSchema) -> tuple[FileSchema, list[str]]:
        """The schema with the event columns whose names or shapes change, and the names of the unread columns."""
        table = self._table
        claimed = {column.name for item in schema.collections for column in item.iter_columns()}
        claimed |= {item.counter for item in schema.collections if item.counter}
        others = [name for name in table if name not in claimed]
        unread = [name for name in others if name in self._fields and isinstance(table[name], Lists)]
        self._event_names = [name for name in others if name not in unread]
        self._single_entry_names = [column.name for column in schema.missing_momentum.values()]
        self._single_entry_names += [name for name in self._features if name not in claimed]
        for name in self._single_entry_names:
            if name in unread or not _has_one_value(table[name]):
                raise SurrogateError(
                    f"its column {name} has neither one value an event nor one for each object of "
                    f"{', '.join(item.name for item in schema.collections)}. Read its collection too, or omit it."
                )
        skipped: set[str] = set()
        columns = self._read_event_columns(table, skipped, is_first=True)
        sources = {id(_to_lists(table[name]).values): name for name in self._event_names}
        event_columns = {
            key: self._create_column(name)
            for key, values in columns.items()
            if (name := sources.get(id(values), ""))
            and (
                key != name or isinstance(table[name], Lists) or key in ("weight", "event", *naming.IDENTIFIER_COLUMNS)
            )
            and all(name != column.name for column in schema.missing_momentum.values())
        }
        return replace(schema, event_columns=event_columns), [*unread, *sorted(skipped)]

    def _read_event_columns(self, table: Table, unread: set[str], is_first: bool = False) -> Columns:
        rest = ntuples.unwrap_event_branches({name: table[name] for name in self._event_names if name in table})
        for name in self._single_entry_names:
            if name in rest and not _has_one_value(rest[name]):
                raise SurrogateError(f"its column {name} must have one value an event. Correct or remove those events.")
            if name in rest:
                rest[name] = _to_lists(rest[name]).values
        columns = get_event_columns(name_event_columns(rest, list(rest)), unread)
        event_count = len(_to_lists(next(iter(table.values()))).counts)
        return set_nominal_weight(columns, event_count, self._layout, is_first)


def _get_quantity(name: str, field: str, owner: str, column: np.ndarray | Lists) -> str | None:
    """What a collection's column means, or None for a further column. A jet's `id` is a quality flag."""
    quantity, column_owner, _ = interpret_name(name)
    kind, field = naming.get_kind(owner), normalise_name(field)
    if column_owner == owner and quantity in _MOMENTUM_QUANTITIES:
        return quantity
    if column_owner == owner and quantity == "pdg_id" and (field != "id" or not kind):
        return quantity
    if kind in naming.LEPTON_KINDS and field in naming.CHARGE_FIELDS:
        return "charge"
    if kind == naming.ANY_LEPTON and field in naming.FLAVOUR_FIELDS:
        values = _to_lists(column).values
        return "abs_pdg_id" if np.isin(values[values > 0], (11, 13, 15)).all() else None
    return None


def _is_unsigned(table: Table, quantities: dict[str, ColumnSchema]) -> bool:
    """Whether a positive lepton has a positive id, which the particle's id convention excludes."""
    pdg_id, charge = (_to_lists(table[quantities[key].name]).values for key in ("pdg_id", "charge"))
    return bool(((pdg_id > 0) & (charge > 0)).any())


def _to_lists(column: np.ndarray | Lists) -> Lists:
    return column if isinstance(column, Lists) else Lists(np.ones(len(column), np.int64), column)


def _has_one_value(column: np.ndarray | Lists) -> bool:
    return not isinstance(column, Lists) or bool((column.counts == 1).all())


def _is_aligned(column: np.ndarray | Lists, momenta: np.ndarray | Lists) -> bool:
    if isinstance(column, Lists) and isinstance(momenta, Lists):
        return column.counts is momenta.counts or np.array_equal(column.counts, momenta.counts)
    return isinstance(column, Lists) == isinstance(momenta, Lists)


def _get_values(table: Table, collection: CollectionSchema) -> tuple[np.ndarray, Columns]:
    """The counts, and the columns by quantity or, for a further column, by name. Units are the file's."""
    named = collection.quantities | {column.name: column for column in collection.further_columns.values()}
    momenta = table[named["px" if "px" in named else "pt"].name]
    for column in named.values():
        if not _is_aligned(table[column.name], momenta):
            raise SurrogateError(f"its lists of {column.name} and of momenta differ in length. Give each object one.")
    return _to_lists(momenta).counts, {key: _to_lists(table[column.name]).values for key, column in named.items()}


def _record_padding(table: Table, collection: CollectionSchema) -> CollectionSchema:
    counts, values = _get_values(table, collection)
    if (is_padding := find_padding(counts, values)) is None:
        return collection
    row = is_padding.argmax()
    return replace(
        collection,
        quantities={k: v._replace(padding=float(values[k][row])) for k, v in collection.quantities.items()},
        further_columns={
            k: v._replace(padding=float(values[v.name][row])) for k, v in collection.further_columns.items()
        },
    )


def _read_collection(table: Table, collection: CollectionSchema) -> Events:
    counts, values = _get_values(table, collection)
    if (is_padding := find_padding(counts, values)) is not None:
        counts, values = keep_particles(counts, values, ~is_padding)
    values |= {k: values[k] * column.factor for k, column in collection.quantities.items() if column.factor != 1}
    pdg_id = values.pop("abs_pdg_id", np.full(counts.sum(), collection.pdg_id or 0, np.int32))
    pdg_id = values.get("pdg_id", pdg_id)
    if (charge := values.pop("charge", None)) is not None:
        if (is_invalid := np.abs(charge) != 1).any():
            raise SurrogateError(
                f"its column {collection.quantities['charge'].name} holds {charge[is_invalid][0]}, and a lepton's "
                "charge is 1 or −1. Remove those objects, or rename the column and give it as a feature."
            )
        pdg_id = np.abs(pdg_id).astype(np.int64) * np.where(charge > 0, -1, 1)
    return build_events(counts, values | {"pdg_id": pdg_id}, {}, Metadata(), Layout())
