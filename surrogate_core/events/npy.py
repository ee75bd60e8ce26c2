"""NumPy files, read and written a piece at a time. Nothing is unpickled.

.npz has the layout of `arrays`. .npy holds one array, so it gets named fields and one row a particle.
"""

import json
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import numpy as np
from numpy.lib import format as npy_format

from surrogate_core.errors import SurrogateError
from surrogate_core.events.arrays import Array, check_row_length, get_row_bytes, iter_array_tables
from surrogate_core.events.collection_names import apply_stored_layout
from surrogate_core.events.collection_writing import has_collections, iter_named_tables
from surrogate_core.events.columns import get_stored_columns
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.metadata_columns import add_metadata_columns, assemble_with_metadata
from surrogate_core.events.padded_array import convert_to_array, create_array_schema, has_array_layout
from surrogate_core.events.rows import build_particle_rows
from surrogate_core.events.spelling import Layout, escape_name
from surrogate_core.events.table import Events

_LONGEST_HEADER = 1 << 20
_MAX_FORTRAN_BYTES = 1 << 32
_MAX_METADATA_BYTES = 1 << 26
_PARTICLE_COLUMNS = "particle_columns"
"""The member that names the flat arrays, which their lengths may leave open."""
_PIECE_BYTES = 1 << 18  # stays in the cache between reading, checksum and copy
_Piece = tuple[str | None, np.ndarray, float]
"""A column's name, its next rows and its padding. None names the offsets, or the only array."""


class _StoredArray:
    """An array in an open .npy stream. Unlike a memory map, it keeps nothing that it has read."""

    def __init__(self, name: str, stream: IO[bytes], length: int) -> None:
        version = npy_format.read_magic(stream)
        read_header = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
        self.shape, self.fortran, self.dtype = read_header(stream, max_header_size=_LONGEST_HEADER)
        self.stream, self.start = stream, stream.tell()
        if self.dtype.hasobject:
            raise SurrogateError(f"{name} is a pickle, which could run code. Save it as a plain array of numbers.")
        if self.dtype.names:
            self.dtype.names = tuple(map(unquote, self.dtype.names))
        check_row_length(name, self)
        if self.fortran and length > _MAX_FORTRAN_BYTES:
            raise SurrogateError(f"{name} is in Fortran order and over 4 GiB. Save `np.ascontiguousarray` of it.")
        self.row_bytes = get_row_bytes(self)
        if length - self.start < math.prod(self.shape) * self.dtype.itemsize:
            rows = (length - self.start) // max(self.row_bytes, 1)
            raise SurrogateError(f"it is truncated after row {rows:,} of {name}. Copy or write it again.")
        self.whole: np.ndarray | None = None

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self.fortran or not self.shape:  # the rows are not contiguous
            if self.whole is None:
                data = self.stream.read(math.prod(self.shape) * self.dtype.itemsize)
                self.whole = np.frombuffer(data, self.dtype).reshape(self.shape or 1, order="F")
            return self.whole[rows]
        start, stop, _ = rows.indices(self.shape[0])
        self.stream.seek(self.start + start * self.row_bytes)
        raw = np.empty((stop - start) * self.row_bytes, np.uint8)
        for offset in range(0, len(raw), _PIECE_BYTES):  # a short read fails on its shape
            piece = raw.data[offset : offset + _PIECE_BYTES]
            piece[:] = self.stream.read(len(piece))
        return np.frombuffer(raw, self.dtype).reshape(stop - start, *self.shape[1:])


class _Spool:
    """An array that grows in a temporary file, since a .npy header needs its final length."""

    def __init__(self, file: IO[bytes], dtype: np.dtype) -> None:
        self.file, self.dtype, self.length = file, dtype, 0
        self.latest = memoryview(b"")  # the last piece need not go through the file

    def append(self, values: np.ndarray) -> None:
        self.file.write(self.latest)
        self.latest = np.ascontiguousarray(values, self.dtype).view(np.uint8).data
        self.length += len(values)

    def copy_to(self, stream: IO[bytes]) -> None:
        _write_header(stream, self.dtype, (self.length,))
        self.file.seek(0)
        shutil.copyfileobj(self.file, stream, _PIECE_BYTES)
        stream.write(self.latest)


class _PaddedSpool:
    """The same for a matrix whose rows grow to the longest of any piece."""

    def __init__(self, file: IO[bytes], dtype: np.dtype, padding: float) -> None:
        self.file, self.dtype, self.padding = file, dtype, padding
        self.shapes: list[tuple[int, ...]] = []

    def append(self, values: np.ndarray) -> None:
        self.shapes.append(values.shape)
        np.save(self.file, values.astype(self.dtype, copy=False))

    def copy_to(self, stream: IO[bytes]) -> None:
        width = max(shape[1] for shape in self.shapes)
        _write_header(stream, self.dtype, (sum(shape[0] for shape in self.shapes), width, *self.shapes[0][2:]))
        self.file.seek(0)
        for shape in self.shapes:
            padded = np.full((shape[0], width, *shape[2:]), self.padding, self.dtype)
            padded[:, : shape[1]] = np.load(self.file)
            stream.write(padded.tobytes())


def _write_header(stream: IO[bytes], dtype: np.dtype, shape: tuple[int, ...]) -> None:
    header = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_2_0(stream, header)


def read_chunks(path: Path, size: int, layout: Layout) -> Iterator[Events]:
    with ExitStack() as stack:
        if path.suffix.lower() == ".npy":
            arrays = {"array": _StoredArray("the array", stack.enter_context(path.open("rb")), path.stat().st_size)}
        else:
            archive = stack.enter_context(zipfile.ZipFile(path))
            arrays = {
                item.filename[:-4]: _StoredArray(item.filename, stack.enter_context(archive.open(item)), item.file_size)
                for item in archive.infolist()
                if item.filename.endswith(".npy")
            }
        stored = {}
        for name in arrays.keys() & {*Metadata.__dataclass_fields__, _PARTICLE_COLUMNS}:
            if math.prod(arrays[name].shape) * arrays[name].dtype.itemsize > _MAX_METADATA_BYTES:
                raise SurrogateError(f"its metadata {name} has over {_MAX_METADATA_BYTES:,} bytes, which is the limit.")
            values = arrays.pop(name)[:].tolist()
            stored[name] = str(values[0]) if len(values) == 1 else json.dumps(values)
        flat = stored.pop(_PARTICLE_COLUMNS, "").split("/")
        layout = apply_stored_layout(layout, Metadata.from_text(stored))
        if path.suffix.lower() == ".npy" and (schema := create_array_schema(arrays["array"], layout)):
            stored["file_schema"] = schema.to_json()
        named = [Array(unquote(k), v, (), k in flat if any(flat) else None) for k, v in arrays.items() if v.shape]
        yield from assemble_with_metadata(iter_array_tables(named, size, layout), stored, layout)


def write_chunks(path: Path, chunks: Iterable[Events]) -> None:
    remaining, is_single = iter(chunks), path.suffix.lower() == ".npy"
    first = next(remaining)
    chunks, stored = chain([first], remaining), first.metadata.to_text()
    if is_single:
        pieces = _iter_single_array(chunks, has_array_layout(first))
    elif has_collections(first):
        pieces = (piece for table in iter_named_tables(chunks) for piece in table.iter_padded_arrays())
    else:
        pieces = _iter_flat_arrays(chunks)
        stored[_PARTICLE_COLUMNS] = "/".join(map(_escape, first.particles))
    spools: dict[str | None, _Spool | _PaddedSpool] = {}
    with ExitStack() as stack:
        for name, values, padding in pieces:
            if name not in spools:
                file = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
                spools[name] = (
                    _Spool(file, values.dtype) if values.ndim == 1 else _PaddedSpool(file, values.dtype, padding)
                )
            spools[name].append(values)
        if is_single:
            spools[None].copy_to(stack.enter_context(path.open("wb")))
            return
        archive = stack.enter_context(zipfile.ZipFile(path, "w"))
        for name, spool in spools.items():
            with archive.open(f"{'offsets' if name is None else _escape(name)}.npy", "w", force_zip64=True) as member:
                spool.copy_to(member)
        for key, text in stored.items():
            with archive.open(key + ".npy", "w") as member:
                npy_format.write_array(member, np.array(text))


def _iter_single_array(chunks: Iterable[Events], is_padded: bool) -> Iterator[_Piece]:
    if is_padded:
        yield from ((None, convert_to_array(events), 0.0) for events in chunks)
        return
    event_count = 0
    for events in add_metadata_columns(chunks, ".npy"):
        yield None, _to_structured_array(build_particle_rows(events, event_count)), 0.0
        event_count += len(events)


def _iter_flat_arrays(chunks: Iterable[Events]) -> Iterator[_Piece]:
    particle_count = 0
    for index, events in enumerate(chunks):
        yield None, events.offsets[index > 0 :] + particle_count, 0.0
        yield from ((name, values, 0.0) for name, values in (events.particles | get_stored_columns(events)).items())
        particle_count += int(events.offsets[-1])


def _escape(name: str) -> str:
    """A member's name that is no path, and differs from those of the offsets and the metadata."""
    return escape_name(name, "/\\", ("offsets", _PARTICLE_COLUMNS, *Metadata.__dataclass_fields__))


def _to_structured_array(columns: dict[str, np.ndarray]) -> np.ndarray:
    columns = {escape_name(name, ""): values for name, values in columns.items()}  # the header holds only Latin-1
    table = np.empty(len(columns["event"]), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        table[name] = values
    return table
