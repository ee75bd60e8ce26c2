"""HDF5 through h5py: the layout of `arrays`, tables of named datasets, pandas' data frames and LHEH5."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import h5py
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.arrays import Array, iter_array_tables
from surrogate_core.events.assemble import assemble
from surrogate_core.events.collection_names import apply_stored_layout
from surrogate_core.events.collection_reading import Container
from surrogate_core.events.collection_writing import has_collections, iter_named_tables
from surrogate_core.events.columns import get_stored_columns
from surrogate_core.events.hdf5_datasets import decode_text, find_datasets, get_column_names, holds_numbers
from surrogate_core.events.lheh5 import is_lheh5, read_lheh5
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.pandas_hdf5 import find_frame, iter_frame_tables
from surrogate_core.events.spelling import Layout, escape_name, interpret_name
from surrogate_core.events.table import Events

_MOMENTUM_KEYS = (("px", ""), ("pt", ""))


class _Fields:
    """Some fields of a dataset of records."""

    def __init__(self, dataset: h5py.Dataset, names: list[str]) -> None:
        self.view, self.shape = dataset.fields(names), dataset.shape
        self.dtype = np.dtype([(name, dataset.dtype[name]) for name in names])

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.view[rows]


def read_chunks(path: Path, size: int, layout: Layout) -> Iterator[Events]:
    with h5py.File(path, "r", rdcc_nbytes=1 << 20) as file:
        group_names = [name for name in layout.collection_names if isinstance(file.get(name), h5py.Group)]
        group = file[group_names[0]] if len(group_names) == 1 else file  # several groups are collections
        layout = layout if group is file else layout.without_collection(group_names[0])
        try:
            datasets = find_datasets(group)
        except ModuleNotFoundError as error:
            raise SurrogateError(f"its compression needs the package {error.name}. Install it with pip.") from None
        if is_lheh5(group):
            yield from read_lheh5(group, size)
            return
        stored = {key: decode_text(file.attrs[key]) for key in Metadata.__dataclass_fields__ if key in file.attrs}
        frame, metadata = find_frame(datasets), Metadata.from_text(stored)
        layout = apply_stored_layout(layout, metadata)
        tables = (
            iter_frame_tables(frame, size, layout) if frame else iter_array_tables(_name_arrays(datasets), size, layout)
        )
        yield from assemble(tables, metadata, layout, Container(is_padded=True))


def write_chunks(path: Path, chunks: Iterable[Events]) -> None:
    try:
        _write(path, chunks)
    except (OSError, RuntimeError) as error:  # HDF5 reports a full disk as either, in several lines
        if match := re.search(r"errno = (\d+)", str(error)):
            raise OSError(int(match[1]), os.strerror(int(match[1]))) from error
        raise


def _write(path: Path, chunks: Iterable[Events]) -> None:
    with h5py.File(path, "w", track_order=True, rdcc_nbytes=0) as file:  # a cache would only copy the chunks
        chunks = iter(chunks)
        first = next(chunks)
        file.attrs.update(first.metadata.to_text())
        if has_collections(first):
            for named_table in iter_named_tables(chain([first], chunks)):
                for name, values, padding in named_table.iter_padded_arrays():
                    _append(file, escape_name(name, ""), values, padding)
            return
        particles, columns = (file.create_group(name, track_order=True) for name in ("particles", "events"))
        rows = 0
        for index, events in enumerate(chain([first], chunks)):
            _append(file, "offsets", events.offsets[index > 0 :].astype(np.int64, copy=False) + rows)
            rows += int(events.offsets[-1])
            for group, table in ((particles, events.particles), (columns, get_stored_columns(events))):
                for name, values in table.items():
                    _append(group, escape_name(name, "/", ["offsets"]), values)


def _append(group: h5py.Group, name: str, values: np.ndarray, padding: float = 0.0) -> None:
    """The rows of a matrix grow to the longest so far."""
    if name in group:
        dataset = group[name]
        start = len(dataset)
        dataset.resize((start + len(values), *map(max, dataset.shape[1:], values.shape[1:])))
        dataset[(slice(start, None), *map(slice, values.shape[1:]))] = values
    else:
        rows = int(np.clip(len(values), 256, 32768))
        options = {"maxshape": (None,) * values.ndim, "chunks": (rows, *values.shape[1:]), "fletcher32": True}
        group.create_dataset(name, data=values, fillvalue=values.dtype.type(padding) if padding else None, **options)


def _name_arrays(datasets: dict[str, h5py.Dataset]) -> list[Array]:
    """The numeric datasets, each named without its group where that is unambiguous."""
    uses = Counter(path.rpartition("/")[2] for path in datasets)
    # Where several groups have momenta, a name without its group would not say whose it is.
    parents = {
        path.rpartition("/")[0] for path in datasets if interpret_name(path.rpartition("/")[2])[:2] in _MOMENTUM_KEYS
    }
    arrays = []
    for path, dataset in datasets.items():
        group, _, name = path.rpartition("/")
        fields = [field for field in dataset.dtype.names or () if holds_numbers(dataset, field)]
        if dataset.shape and (fields or holds_numbers(dataset)):
            data = _Fields(dataset, fields) if fields else dataset
            is_flat = {"particles": True, "events": False}.get(group)
            header = get_column_names(dataset) if dataset.ndim > 1 and not fields else []
            is_unique = uses[name] == 1 and not (group in parents and len(parents) > 1)
            arrays.append(Array(unquote(name if is_unique else path), data, header, is_flat))
    return arrays
