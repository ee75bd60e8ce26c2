"""Conversion between `Events` and awkward arrays or pandas data frames.

Both hold one record or row a particle, on which the columns of its event are repeated, so that they follow any
selection. `attrs` carries the metadata, and the names of the fields that belong to the event.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.assemble import assemble
from surrogate_core.events.checks import check_events
from surrogate_core.events.collection_reading import Container
from surrogate_core.events.columns import Lists, Table
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.normalisation import Normalisation, mark_group_starts
from surrogate_core.events.particle_columns import keep_particles
from surrogate_core.events.rows import check_unique_labels, pad_empty_events
from surrogate_core.events.spelling import Layout, has_momenta, interpret_name, is_known, name_columns
from surrogate_core.events.table import Events, compute_offsets, expand_ranges, is_cut

if TYPE_CHECKING:
    import awkward as ak
    import pandas as pd

log = logging.getLogger(__name__)
ATTRS_KEY = "surrogate_core"
PARTICLE_INDEX = "particle_index"
"""A particle's index within its event, which shows whether mother indices are still valid after a selection."""
_SOURCE_INDEX = "source index"
_EVENT_VALUES_KEY = "@surrogate_core"  # awkward does not serialise a key that starts with "@"
_SPATIAL_COORDINATES = ("x", "y", "z", "px", "py", "pz", "rho", "pt", "phi", "theta", "eta")
_TEMPORAL_COORDINATES = {"t": "energy", "tau": "mass"}


def convert_to_awkward(events: Events) -> "ak.Array":
    import awkward as ak
    from vector.backends.awkward import behavior

    particle_values, event_values, attrs = _split_fields(events)
    index = ak.index.Index64(events.event_index)
    contents = {name: ak.contents.NumpyArray(values) for name, values in particle_values.items()}
    contents |= {k: ak.contents.IndexedArray(index, ak.contents.NumpyArray(v)) for k, v in event_values.items()}
    records = ak.contents.RecordArray(list(contents.values()), list(contents), parameters={"__record__": "Momentum4D"})
    lists = ak.contents.ListOffsetArray(ak.index.Index64(events.offsets), records)
    return ak.Array(lists, behavior=behavior, attrs={ATTRS_KEY: attrs, _EVENT_VALUES_KEY: event_values})


def convert_to_pandas(events: Events) -> "pd.DataFrame":
    import pandas as pd

    padded = pad_empty_events(events)
    particle_values, event_values, attrs = _split_fields(padded)
    index = padded.event_index
    frame = pd.DataFrame({"event": index} | particle_values | {k: v[index] for k, v in event_values.items()})
    frame.attrs[ATTRS_KEY] = attrs
    return frame


def convert_from_awkward(array: Any, layout: Layout | None = None, metadata: Metadata | None = None) -> Events:
    import awkward as ak

    from surrogate_core.events.jagged import convert_to_table

    if not isinstance(array, ak.Array) or not array.fields or array.ndim > 2:
        actual_type = array.type if isinstance(array, ak.Array) else type(array).__name__
        raise SurrogateError(
            f"Expected an awkward array with one list of particle records an event, but got {actual_type}."
        )
    attrs, original_values = array.attrs.get(ATTRS_KEY, {}), array.attrs.get(_EVENT_VALUES_KEY, {})
    array = _convert_coordinates(array)
    scalars = [name for name in array.fields if array[name].ndim == 1 and interpret_name(name).owner == ""]
    if has_momenta(scalars) and not _has_event_column(array.fields):
        array = array[:, np.newaxis]  # one particle an event
    table = convert_to_table(array)
    columns = _pop_event_fields(table, attrs, original_values) if array.ndim == 2 else {}
    return _build_events(table, columns, attrs, layout, metadata, original_values.get("weight"))


def convert_from_pandas(frame: Any, layout: Layout | None = None, metadata: Metadata | None = None) -> Events:
    import pandas as pd
    import pyarrow as pa

    from surrogate_core.events.parquet import from_arrow

    if not isinstance(frame, pd.DataFrame):
        raise SurrogateError(f"Expected a pandas DataFrame, but got {type(frame).__name__}.")
    attrs, names = frame.attrs.get(ATTRS_KEY, {}), list(map(str, frame.columns))
    if layout and layout.columns and not has_momenta(names):
        names = name_columns(len(names), layout)
    frame = frame.set_axis(names, axis=1)
    if not _has_event_column(names) and _has_event_column(frame.index.names[:1]):
        frame = frame.assign(event=frame.index.get_level_values(0))  # as `ak.to_dataframe` indexes its rows
    if not attrs or "event" not in frame:
        batch = pa.RecordBatch.from_arrays([pa.array(column.to_numpy()) for _, column in frame.items()], list(frame))
        return _build_events(from_arrow(batch), {}, attrs, layout, metadata)
    rows, labels = frame.select_dtypes(["number", "bool"]), frame["event"].to_numpy()
    starts = np.flatnonzero(mark_group_starts(labels))
    with _explain_errors():
        check_unique_labels(labels[starts])
    counts = np.diff(starts, append=len(labels))
    table: Table = {name: Lists(counts, column.to_numpy()) for name, column in rows.items()}
    columns = _pop_event_fields(table, attrs, {})
    is_particle = rows.reindex(columns=["px", "py", "pz", "pt"]).notna().any(axis=1).to_numpy()
    counts, particles = keep_particles(counts, {name: rows[name].to_numpy() for name in table}, is_particle)
    table = {name: Lists(counts, values) for name, values in particles.items()}
    return _build_events(table, columns, attrs, layout, metadata)


@contextmanager
def _explain_errors() -> Iterator[None]:
    try:
        yield
    except SurrogateError as error:
        raise SurrogateError(f"Cannot convert the table to events: {error}") from None


def _has_event_column(names: Iterable[object]) -> bool:
    return any(interpret_name(str(name)).quantity == "event" for name in names)


def _split_fields(events: Events) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], dict[str, Any]]:
    """The particles' fields, the events' fields, and the JSON that restores the events from them."""
    particles = dict(events.particles)
    if "mother1" in particles:
        particles[PARTICLE_INDEX] = expand_ranges(0, events.counts).astype(np.int32)
    reserved = {*particles, *_SPATIAL_COORDINATES, *_TEMPORAL_COORDINATES, "event"}
    names = {f"event_{k}" if k in reserved or interpret_name(k).owner == "" else k: k for k in events.columns}
    attrs = {
        "metadata": events.metadata.to_text(),
        "event_fields": names | {"event": _SOURCE_INDEX},
        "particle_fields": list(events.particles),
        "event_count": len(events),
        "weight_sum": float(events.weight.sum()),
    }
    values = {field: events.columns[name] for field, name in names.items()}
    return particles, {"event": np.arange(len(events))} | values, attrs


def _convert_coordinates(array: "ak.Array") -> "ak.Array":
    """Replace vector's generic and mixed coordinates, such as (rho, phi, theta, tau), by px, py, pz and mass."""
    import awkward as ak
    import vector

    fields = {name: array[name] for name in array.fields}
    fields = {name: _convert_coordinates(field) if field.fields else field for name, field in fields.items()}
    spatial = [name for name in _SPATIAL_COORDINATES if name in fields]
    if len(spatial) == 3 and not has_momenta(spatial):
        try:
            momenta = vector.zip({name: fields.pop(name) for name in spatial})
            fields |= {"px": momenta.x, "py": momenta.y, "pz": momenta.z}
        except (TypeError, AttributeError):
            raise SurrogateError(f"The fields {', '.join(spatial)} are no coordinate system of vector's.") from None
    if spatial and not any(interpret_name(name)[:2] in (("energy", ""), ("mass", "")) for name in fields):
        fields = {_TEMPORAL_COORDINATES.get(name, name): field for name, field in fields.items()}
    return ak.zip(fields, depth_limit=array.ndim)


def _pop_event_fields(table: Table, attrs: dict, original_values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Move the fields that the particles of an event share out of `table`, as one value an event."""
    names = {k: interpret_name(k).quantity for k in table if interpret_name(k).owner is None and is_known(k)}
    names = {field: name for field, name in names.items() if field not in attrs.get("particle_fields", ())}
    if "weight" in table:
        names = {field: field if name == "weight" else name for field, name in names.items()}
    names |= attrs.get("event_fields", {})
    columns = {}
    for field in [field for field in table if field in names]:
        counts, values = table.pop(field)
        is_filled = counts > 0
        column = values[compute_offsets(counts)[:-1][is_filled]]
        if not np.array_equal(np.repeat(column, counts[is_filled]), values, equal_nan=True):
            raise SurrogateError(f"The field {field!r} varies within an event. Give each event one value.")
        if not is_filled.all():  # an event without particles has no record to hold the value
            original = original_values.get(field, np.empty(0))
            if len(original) != len(counts) or not np.array_equal(original[is_filled], column, equal_nan=True):
                raise SurrogateError(
                    f"The field {field!r} is unknown for the {(~is_filled).sum():,} events without particles. "
                    "Remove them with array[ak.num(array) > 0]."
                )
            column = original
        columns[names[field]] = column
    return columns


def _build_events(
    table: Table,
    columns: dict[str, np.ndarray],
    attrs: dict,
    layout: Layout | None,
    metadata: Metadata | None,
    original_weight: np.ndarray | None = None,
) -> Events:
    index = table.pop(PARTICLE_INDEX, None)
    if isinstance(index, Lists) and not _has_valid_mothers(table, index):
        table = {name: column for name, column in table.items() if not name.startswith("mother")}
    source_index = columns.pop(_SOURCE_INDEX, None)
    with _explain_errors():
        known = metadata or Metadata.from_text(attrs.get("metadata", {}))
        parts = list(assemble([table], known, layout or Layout(), Container(is_nested=True)))
        if not sum(map(len, parts)):
            raise SurrogateError("it has no events.")
        events = Events.concatenate(parts)
        events = replace(events, columns=events.columns | columns)
        check_events(events, 0)
    if metadata is not None or source_index is None:
        return events.record_weights()
    return _normalise_part(events, source_index, attrs, original_weight)


def _normalise_part(
    events: Events, source_index: np.ndarray, attrs: dict, original_weight: np.ndarray | None
) -> Events:
    """The cross-section of the events at `source_index` among those that were converted."""
    count, total, weight_sum = attrs["event_count"], attrs["weight_sum"], float(events.weight.sum())
    distinct, normalisation = np.unique(source_index), events.metadata.normalisation
    if original_weight is not None and len(original_weight) == count and 0 <= distinct[0] <= distinct[-1] < count:
        original_sum = float(original_weight[source_index].sum(dtype=float))
    elif "weight" not in attrs["event_fields"].values():
        original_sum = float(len(events))
    else:
        original_sum = total if len(distinct) == len(events) == count else weight_sum
    is_slice = not is_cut(distinct) or distinct[-1] == len(distinct) - 1
    if normalisation.cross_section_pb and len(distinct) == len(events) < count and not is_slice:
        # A cut leaves events from all over the table. Fewer than 1 in 10⁶ leave them within so narrow a range.
        is_sliced = ((np.ptp(distinct) + 1) / count) ** (len(distinct) - 1) * len(distinct) < 1e-6
        if is_sliced or not is_cut(source_index):
            outcome, normalisation = "reordered or sliced, so their cross-section is unknown", Normalisation()
        else:
            normalisation = normalisation.scale(original_sum / total if total else 0.0)
            outcome = f"taken as a cut, with {normalisation.cross_section_pb or 0:.6g} pb"
        log.warning(
            "%s of %s events remain, %s. For a random subset, pass metadata=events.metadata.",
            *(f"{len(events):,}", f"{count:,}", outcome),
        )
    return events.with_normalisation(normalisation).record_weights(weight_sum / original_sum if original_sum else 1.0)


def _has_valid_mothers(table: Table, index: Lists) -> bool:
    """Whether every particle still has its index, and its mothers are still there."""
    limit = np.repeat(index.counts, index.counts)
    mothers = [
        column.values for name, column in table.items() if name.startswith("mother") and isinstance(column, Lists)
    ]
    return np.array_equal(index.values, expand_ranges(0, index.counts)) and all((m <= limit).all() for m in mothers)
