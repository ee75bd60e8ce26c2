"""Files that are a bag of named arrays: HDF5 and NumPy.

They are written with each particle column flat, beside `offsets`: event i owns rows offsets[i] to offsets[i + 1].
"""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.checks import MAX_PARTICLES_AN_EVENT
from surrogate_core.events.columns import MAX_CHUNK_VALUES, Lists, Table, choose_owners, split_by_particles
from surrogate_core.events.missing_momentum import is_missing_momentum
from surrogate_core.events.spelling import Layout, has_momenta, interpret_name, is_known, name_columns
from surrogate_core.events.table import compute_offsets

log = logging.getLogger(__name__)
MAX_ROW_BYTES = 256 * MAX_PARTICLES_AN_EVENT


class Array(NamedTuple):
    name: str
    data: Any
    """Anything with `shape`, `dtype` and slicing along its first axis."""
    header: Sequence[str] = ()
    """The names along its last axis, if it has them. A column named "" is not read."""
    is_flat: bool | None = None
    """Whether it has a row for each particle rather than for each event, if the file says so."""

    @property
    def rows(self) -> int:
        return self.data.shape[0]

    @property
    def names(self) -> Sequence[str]:
        return self.header or self.data.dtype.names or [self.name]

    def holds(self, *quantities: str) -> bool:
        return any(interpret_name(name).quantity in quantities for name in self.names)

    def belongs_to(self, owners: Sequence[str]) -> bool:
        return any(interpret_name(name).owner in owners for name in self.names)

    def columns(self, start: int, stop: int) -> dict[str, np.ndarray]:
        values = self.data[start:stop]
        if values.dtype.names:
            parts = [values[field] for field in values.dtype.names]
        else:
            parts = list(np.moveaxis(values, -1, 0)) if self.header else [values]
        return {
            name: np.ascontiguousarray(part, part.dtype.newbyteorder("="))
            for name, part in zip(self.names, parts, strict=True)
            if name and part.dtype.kind in "biufO" and part.ndim < 3
        }


def check_row_length(name: str, data: Any) -> None:
    if get_row_bytes(data) > MAX_ROW_BYTES:
        raise SurrogateError(
            f"its array {name} has the shape {data.shape}, and the limit is {MAX_ROW_BYTES:,} bytes a row. "
            "Store one event a row, along the first axis."
        )


def iter_array_tables(arrays: list[Array], size: int, layout: Layout) -> Iterator[Table]:
    """Consecutive pieces of the table that `arrays` make together."""
    arrays = _with_momenta_named(arrays, layout)
    owners = choose_owners((name for array in arrays for name in array.names), layout)
    momenta = next(array for array in arrays if array.holds("px", "pt") and array.belongs_to(owners))
    divider = max(
        (array for array in arrays if _is_offset_array(array, momenta)), key=lambda array: array.rows, default=None
    )
    if divider is not None and divider.name == "offsets" and divider.data[:1].tolist() != [0]:
        raise SurrogateError("its offsets do not start at 0. Give one more offset than there are events.")
    count = momenta.rows if divider is None else divider.rows - (divider.name == "offsets")
    flat, by_event, shared = [], [], dict[str, np.ndarray]()
    for array in arrays:
        of_particles = array.belongs_to([*owners, ""])
        is_flat = array.rows != count or (of_particles if array.is_flat is None else array.is_flat)
        if array is divider:
            continue
        if divider is not None and array.rows == momenta.rows and is_flat:
            flat.append(array)
        elif divider is None and of_particles and array.data.shape == momenta.data.shape[1:2]:
            shared |= array.columns(0, array.rows)  # such as one list of ids for all events
        elif array.rows == count:
            by_event.append(array)
        elif of_particles or array.holds("weight"):
            raise SurrogateError(
                f"its array {array.name} has {array.rows:,} rows for {count:,} events. Make them agree."
            )
        else:
            log.info("Not read, since its length fits neither events nor particles: %s.", array.name)
    if divider is not None and len(divider.names) > 1:
        by_event.append(divider)

    size = min(size, 64 * MAX_CHUNK_VALUES // (sum(get_row_bytes(array.data) for array in by_event) or 1) + 1)
    for start, stop, offsets in _iter_ranges(divider, momenta, count, size):
        table = {name: _convert_column(np.tile(values, (stop - start, 1))) for name, values in shared.items()}
        counts = np.diff(offsets)
        for array in flat:
            columns = array.columns(offsets[0], offsets[-1])
            table |= {name: Lists(counts, values) for name, values in columns.items() if values.ndim == 1}
        for array in by_event:
            table |= {name: _convert_column(values) for name, values in array.columns(start, stop).items()}
        yield table


def get_row_bytes(data: Any) -> int:
    return math.prod(data.shape[1:]) * data.dtype.itemsize


def _with_momenta_named(arrays: list[Array], layout: Layout) -> list[Array]:
    """Where momenta come as one block of numbers, the layout names its columns, and other such blocks are left out."""
    chosen = [a for a in arrays if a.name in layout.collection_names and not is_missing_momentum(a.name)]
    if not chosen and has_momenta(name for array in arrays for name in array.names):
        return _add_prefixes(arrays)
    blocks = [array for array in arrays if len(array.data.shape) > 1 and not is_known(array.name)]
    if not chosen and len(blocks) > 1:
        names = ", ".join(array.name for array in blocks)
        raise SurrogateError(
            f"it has several arrays: {names}. Choose among them with `surrogate convert --collection`."
        )
    chosen = chosen or blocks
    named = [a if has_momenta(a.names) else a._replace(header=name_columns(a.data.shape[-1], layout)) for a in chosen]
    taken = {array.name for array in (*blocks, *chosen)}
    return _add_prefixes(named) + [a for a in arrays if a.name not in taken and not has_momenta(a.names)]


def _add_prefixes(arrays: list[Array]) -> list[Array]:
    """Several arrays with momenta are collections, so each column is named after its array."""
    if sum(has_momenta(array.names) for array in arrays) < 2:
        return arrays
    return [
        a._replace(header=[name and f"{a.name}.{name}" for name in a.names]) if has_momenta(a.names) else a
        for a in arrays
    ]


def _is_offset_array(array: Array, momenta: Array) -> bool:
    """Whether `array` says where the events start in flat particle arrays."""
    return array.name == "offsets" or (array.holds("n_particles") and array.rows != momenta.rows)


def _iter_ranges(divider: Array | None, momenta: Array, count: int, size: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Ranges of events, with their offsets in the flat particle arrays if there are any."""
    end = 0
    for start in range(0, count, size):
        stop = min(start + size, count)
        if divider is None:
            yield start, stop, np.zeros(1, int)
            continue
        if divider.name == "offsets":
            offsets = divider.data[start + 1 : stop + 1].astype(np.int64)
        else:
            (lengths,) = (
                v for k, v in divider.columns(start, stop).items() if interpret_name(k).quantity == "n_particles"
            )
            offsets = end + compute_offsets(lengths.astype(np.int64))[1:]
        offsets, end = np.r_[end, offsets], offsets[-1]
        if (np.diff(offsets) < 0).any() or end > momenta.rows or (stop == count and end != momenta.rows):
            raise SurrogateError(
                f"its {divider.name} do not divide its {momenta.rows:,} particles into events. Copy or write it again."
            )
        for part in split_by_particles(np.diff(offsets)):
            yield start + part.start, start + part.stop, offsets[part.start : part.stop + 1]


def _convert_column(values: np.ndarray) -> np.ndarray | Lists:
    if values.dtype == object:  # HDF5's variable-length rows
        return Lists(np.array([len(row) for row in values]), np.concatenate(list(values)))
    return values if values.ndim == 1 else Lists(np.full(len(values), values.shape[1]), values.ravel())
