"""Events from named arrays, however a table lays them out: a list, a row or a group of columns a particle."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import ntuples
from surrogate_core.events.collection_names import apply_stored_layout, assign_fields, choose_collections
from surrogate_core.events.collection_reading import CollectionReader, Container
from surrogate_core.events.columns import Lists, Table, sort_columns
from surrogate_core.events.event_columns import get_event_columns, set_nominal_weight
from surrogate_core.events.features import declare_features, list_columns
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.missing_momentum import attach_missing_momentum
from surrogate_core.events.particle_columns import add_ids, build_events, keep_particles, remove_padding
from surrogate_core.events.rows import Columns, Grouped, RowGatherer
from surrogate_core.events.spelling import Layout, normalise_name
from surrogate_core.events.table import INCOMING, Events, compute_offsets

log = logging.getLogger(__name__)


def assemble(
    tables: Iterable[Table], metadata: Metadata, layout: Layout, container: Container | None = None
) -> Iterator[Events]:
    """Turn consecutive pieces of one table into events."""
    remaining, layout = iter(tables), apply_stored_layout(layout, metadata)
    if (first := next(remaining, None)) is None:
        return
    list_names = [name for name, column in first.items() if isinstance(column, Lists)]
    tables = chain([first], remaining)
    if owners := choose_collections(list(first), list_names, layout, metadata):
        reader = CollectionReader(first, owners, metadata, layout, container or Container())
        if reader.metadata.unread_columns:
            log.info(
                "Not read: %s. --collection and --features add columns.", list_columns(reader.metadata.unread_columns)
            )
        chunks: Iterator[Events] = map(reader.convert_table, tables)
    else:
        chunks = _assemble_particles(tables, metadata, layout)
    for events in chunks:
        yield declare_features(events, layout.feature_names) if layout.features else events


def _assemble_particles(tables: Iterable[Table], metadata: Metadata, layout: Layout) -> Iterator[Events]:
    for index, (owner, (counts, particles, columns)) in enumerate(_group_particles(tables, layout)):
        if not index and not particles.keys() & {"mass", "energy"}:
            log.warning("No column holds a mass or an energy, so each particle has the mass of its PDG id.")
        is_kept, particles = ntuples.select_known_particles(owner, add_ids(counts, particles, layout))
        if is_kept is not None:
            counts, particles = keep_particles(counts, particles, is_kept)
        columns = set_nominal_weight(columns, len(counts), layout, is_first=not index)
        events = build_events(counts, ntuples.renumber_mothers(particles), columns, metadata, layout)
        # The missing momentum beside a generator's record belongs to other objects.
        is_record = "status" in particles and (bool(owner) or bool((particles["status"] == INCOMING).any()))
        yield events if is_record else attach_missing_momentum(events, layout.feature_names, layout.unit)


def _group_particles(tables: Iterable[Table], layout: Layout) -> Iterator[tuple[str, Grouped]]:
    rows, unread, owner = RowGatherer(), set[str](), ""
    for table in tables:
        owners, rest = sort_columns(ntuples.unwrap_event_branches(table), layout)
        owner = next(iter(owners))
        if any(isinstance(group.get("px", group.get("pt")), Lists) for group in owners.values()):
            yield owner, _from_lists(owners, rest, layout, unread)
        elif len(owners) > 1 or (owner and layout.collection and "event" not in rest):
            yield owner, _from_column_groups(owners, get_event_columns(rest, unread), layout)
        else:
            yield from ((owner, grouped) for grouped in rows.add(owners[owner], get_event_columns(rest, unread)))
    yield from ((owner, grouped) for grouped in rows.finish())
    if unread:
        log.info("Not read, since they do not describe these particles: %s.", ", ".join(sorted(unread)))


def _from_lists(owners: dict[str, dict], rest: dict, layout: Layout, unread: set[str]) -> Grouped:
    ((owner, lists),) = owners.items()
    counts = lists["px" if "px" in lists else "pt"].counts
    particles = {}
    for name, column in lists.items():
        if not isinstance(column, Lists):
            rest[f"event_{name}"] = column  # such as an event's `energy`
            continue
        if column.counts is not counts and not np.array_equal(column.counts, counts):
            raise SurrogateError(
                f"its lists of {name} and of momenta differ in length. Give each one entry a particle."
            )
        particles[name] = column.values
    rest.pop("n_particles", None)
    for name, column in list(rest.items()):
        if not isinstance(column, Lists) or not np.array_equal(column.counts, counts):
            continue
        if name == "weight":  # repeated on each particle, as `to_awkward` does, or else a list of weights
            first = column.values[compute_offsets(counts)[:-1]] if counts.all() else None
            if first is not None and np.array_equal(np.repeat(first, counts), column.values):
                rest[name] = first
        elif not owner:
            particles[name] = rest.pop(name).values
        elif normalise_name(name).startswith(f"{owner}_"):  # even `Jet_weight` is no list of the event's weights
            unread.add(name)
            del rest[name]
    particles = add_ids(counts, particles, layout)  # before the padding is removed, which may be at any index
    return *remove_padding(counts, particles), get_event_columns(rest, unread)


def _from_column_groups(owners: dict[str, dict], columns: Columns, layout: Layout) -> Grouped:
    groups = list(owners.values())
    if layout.pdg_ids and not all("pdg_id" in group for group in groups):
        pdg_ids = layout.expand_ids(len(groups))
        if len(pdg_ids) != len(groups):
            raise SurrogateError(
                f"it has momenta for {', '.join(owners)}, and --pdg-ids names {len(pdg_ids)}. "
                "Give one id each, or repeat the last, as in 13,-13,21..."
            )
        groups = [{"pdg_id": np.array(pdg_id)} | group for pdg_id, group in zip(pdg_ids, groups, strict=True)]
    if any(group.keys() != groups[0].keys() for group in groups):
        odd = next(owner for owner, group in zip(owners, groups, strict=True) if group.keys() != groups[0].keys())
        raise SurrogateError(f"{odd} has other columns than {next(iter(owners))}. Give every particle the same ones.")
    length = len(groups[0]["px" if "px" in groups[0] else "pt"])
    particles = {
        name: np.stack([np.broadcast_to(group[name], length) for group in groups], 1).ravel() for name in groups[0]
    }
    fields = assign_fields(columns, owners)
    for feature in layout.feature_names:  # `btag` for `j1_btag`, `j2_btag` and so on, with 0 for a lepton
        names = {
            owner: name for name, (owner, field) in fields.items() if normalise_name(field) == normalise_name(feature)
        }
        if names:
            zeros = np.zeros(length, columns[next(iter(names.values()))].dtype)
            particles[feature] = np.stack([columns.pop(names[k]) if k in names else zeros for k in owners], 1).ravel()
    # A row without any momenta is invalid, unless it states that it has no particles. `check_events` names it.
    is_blank = np.isnan(particles["px" if "px" in particles else "pt"]).reshape(length, len(groups)).all(1)
    is_invalid = np.repeat(is_blank & (columns.get("n_particles", 1) != 0), len(groups))
    counts, particles = remove_padding(np.full(length, len(groups)), particles, is_invalid)
    return counts, particles, {name: values for name, values in columns.items() if name not in ("event", "n_particles")}
