"""The further columns of objects and events that a model learns, and those that it does not."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.feature_names import resolve_features
from surrogate_core.events.missing_momentum import MET_COLUMNS, attach_missing_momentum, has_missing_momentum
from surrogate_core.events.normalisation import GROUP
from surrogate_core.events.schema import COLLECTION, get_schema
from surrogate_core.events.spelling import split_names
from surrogate_core.events.table import REQUIRED_COLUMNS, Events

__all__ = [
    "MET_COLUMNS",
    "declare_features",
    "describe_unmodelled",
    "get_object_fields",
    "list_columns",
    "select_features",
    "sort_objects",
]
MAX_LISTED_COLUMNS = 30


def get_object_fields(events: Events) -> dict[str, str]:
    """The further particle columns, each with its name without that of its collection."""
    collections = get_schema(events.metadata).collections
    fields = {column.name: field for item in collections for field, column in item.further_columns.items()}
    return {name: fields.get(name, name) for name in events.particles if name not in (*REQUIRED_COLUMNS, COLLECTION)}


def declare_features(events: Events, names: Sequence[str]) -> Events:
    """`events` with the columns that `names` means as the features of their metadata."""
    schema, object_fields = get_schema(events.metadata), get_object_fields(events)
    if skipped := [name for name in names if name in (events.metadata.unread_columns or ())]:
        raise SurrogateError(f"The column {skipped[0]} was not read. Name it in Layout(features=...) when reading.")
    implied = [*_get_implied_columns(events), *REQUIRED_COLUMNS]
    implied += [column.name for column in schema.missing_momentum.values()]
    implied += [text for item in schema.collections for k, v in item.quantities.items() for text in (k, v.name)]
    keys = {column.name: key for key, column in schema.event_columns.items()}  # such as `scale` for `Event.Scale`
    fields = object_fields | {name: name for name in events.columns if name not in implied}
    selected = resolve_features([keys.get(name, name) for name in names], fields, implied)
    metadata = replace(
        events.metadata,
        object_features=tuple(name for name in selected if name in object_fields) or None,
        event_features=tuple(name for name in selected if name not in object_fields) or None,
    )
    return replace(events, metadata=metadata)


def select_features(events: Events, names: str | Iterable[str] = ()) -> tuple[Events, list[str]]:
    """`events` with only the further columns in `names`, and the names of the input's other columns.

    Momenta, ids, collections, the nominal weight and the missing momentum always stay. The metadata list the features.
    """
    names = split_names(names)
    events = declare_features(attach_missing_momentum(events, names), names)
    metadata, renamed = events.metadata, get_schema(events.metadata).event_columns
    selected = [*(metadata.object_features or ()), *(metadata.event_features or ())]
    _check_values(events, selected)
    kept = [*selected, *_get_implied_columns(events), *REQUIRED_COLUMNS, COLLECTION]
    unmodelled = [name for name in (*events.particles, *events.columns) if name not in kept]
    particles, columns = ({k: v for k, v in part.items() if k in kept} for part in (events.particles, events.columns))
    file_names = [renamed[name].name if name in renamed else name for name in unmodelled]
    return replace(events, particles=particles, columns=columns), [*file_names, *(metadata.unread_columns or ())]


def _get_implied_columns(events: Events) -> list[str]:
    return ["weight", GROUP, *(MET_COLUMNS if has_missing_momentum(events) else ())]


def _check_values(events: Events, names: Iterable[str]) -> None:
    """An object's feature may be NaN, as for a type of object that lacks it."""
    for name in (*names, *(MET_COLUMNS if has_missing_momentum(events) else ())):
        is_object_feature = name in events.particles
        is_invalid = np.isinf(events.particles[name]) if is_object_feature else ~np.isfinite(events.columns[name])
        if is_invalid.any():
            event = events.event_index[is_invalid.argmax()] if is_object_feature else is_invalid.argmax()
            raise SurrogateError(f"Event {event + 1:,} has a missing or non-finite {name}. Correct or remove it.")


def describe_unmodelled(names: Sequence[str]) -> str:
    """One sentence, or "" for no names."""
    if not names:
        return ""
    return (
        f"Columns that are not modelled ({len(names):,}): {list_columns(names)}. The setting `features` adds columns."
    )


def list_columns(names: Sequence[str]) -> str:
    """In a long list, columns with a common prefix are counted together."""
    items = list(names)
    if len(names) > MAX_LISTED_COLUMNS:
        groups: dict[str, list[str]] = {}
        for name in names:
            groups.setdefault(re.split(r"(?<=[_./])", name)[0], []).append(name)
        items = [f"{prefix}* ({len(group)})" if group[1:] else group[0] for prefix, group in groups.items()]
    return ", ".join(items[: 3 * MAX_LISTED_COLUMNS]) + (", …" if items[3 * MAX_LISTED_COLUMNS :] else "")


def sort_objects(events: Events) -> Events:
    """Order each event's objects by collection and then by falling pT, as analysis code expects them."""
    pt_squared = np.square(events.particles["px"], dtype=float) + np.square(events.particles["py"], dtype=float)
    order = np.lexsort((-pt_squared, events.event_index * 128 + events.particles.get(COLLECTION, 0)))
    return replace(events, particles={name: values[order] for name, values in events.particles.items()})
