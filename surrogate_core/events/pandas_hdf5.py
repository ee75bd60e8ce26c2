"""The data frames that `DataFrame.to_hdf` stores, in its formats `fixed` and `table`.

pandas pickles some attributes, so `read_hdf` can run code from the file. Here, only the names in them are extracted.
"""

import pickletools
from collections.abc import Callable, Iterator

import h5py
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.columns import MAX_CHUNK_VALUES, Table
from surrogate_core.events.hdf5_datasets import decode_text, holds_numbers
from surrogate_core.events.spelling import Layout, has_momenta, interpret_name, name_columns

Block = tuple[list[str], Callable[[slice], np.ndarray]]
"""The names of some columns, and a function that reads a range of their rows."""


def find_frame(datasets: dict[str, h5py.Dataset]) -> h5py.Group | None:
    """The group of the data frame with events, if the file has data frames."""
    groups = {dataset.parent.name: dataset.parent for dataset in datasets.values()}
    frames = [g for g in groups.values() if decode_text(g.attrs.get("pandas_type", "")) in ("frame", "frame_table")]
    frames = [frame for frame in frames if has_momenta(_read_names(frame))] or frames
    if len(frames) > 1:
        names = ", ".join(frame.name.lstrip("/") for frame in frames)
        raise SurrogateError(f"it has several data frames: {names}. Choose one with `surrogate convert --collection`.")
    return frames[0] if frames else None


def iter_frame_tables(frame: h5py.Group, size: int, layout: Layout) -> Iterator[Table]:
    names = _read_names(frame)
    renamed = dict(zip(names, names if has_momenta(names) else name_columns(len(names), layout), strict=True))
    row_count, blocks, (index_name, read_index) = _find_table_blocks(frame) if "table" in frame else _find_blocks(frame)
    size = min(size, 8 * MAX_CHUNK_VALUES // len(names) + 1)
    for start in range(0, row_count, size):
        rows, columns = slice(start, start + size), dict[str, np.ndarray]()
        for items, read in blocks:
            values = read(rows)
            columns |= dict(zip(items, np.ascontiguousarray(values.reshape(len(values), -1).T), strict=True))
        if text := [renamed[name] for name in names if name not in columns and _is_required(renamed[name])]:
            raise SurrogateError(f"its column {text[0]} holds text or categories. Store it as numbers.")
        table: Table = {renamed[name]: columns[name] for name in names if name in columns}
        if interpret_name(index_name).quantity == "event" and all(interpret_name(k).quantity != "event" for k in table):
            table["event"] = read_index(rows)
        yield table


def _is_required(name: str) -> bool:
    return interpret_name(name).quantity == "weight" or interpret_name(name).owner == ""


def _read_names(frame: h5py.Group) -> list[str]:
    if "table" in frame:
        return _extract_names(frame.attrs["non_index_axes"])[1:]  # [(axis, [name, ...])]
    if "axis0" not in frame:
        raise SurrogateError("its data frame has several levels of column names. Join them, as in `jet1_px`.")
    return [decode_text(name) for name in frame["axis0"][()]]


def _find_blocks(frame: h5py.Group) -> tuple[int, list[Block], tuple[str, Callable[[slice], np.ndarray]]]:
    """The format `fixed` has a matrix for each type of column. One of Python objects is a pickle, and is skipped."""
    matrices = [(frame[f"block{i}_items"], frame[f"block{i}_values"]) for i in range(frame.attrs["nblocks"])]
    blocks = [
        (list(map(decode_text, k[()])), v.__getitem__) for k, v in matrices if v.dtype != object and holds_numbers(v)
    ]
    if "axis1" in frame:
        index = frame["axis1"]
        return len(index), blocks, (decode_text(index.attrs.get("name", "")), index.__getitem__)
    codes = frame["axis1_label0"]  # a MultiIndex, whose first level may be the event
    return len(codes), blocks, (decode_text(frame["axis1_level0"].attrs.get("name", "")), codes.__getitem__)


def _find_table_blocks(frame: h5py.Group) -> tuple[int, list[Block], tuple[str, Callable[[slice], np.ndarray]]]:
    """The format `table` has one record a row, with a field for the index and for each block of columns."""
    table = frame["table"]
    read_index = table.fields("index").__getitem__
    blocks = [
        (_extract_names(table.attrs[f"{field}_kind"]), table.fields(field).__getitem__)
        for field in table.dtype.names[1:]
        if holds_numbers(table, field) and decode_text(table.attrs.get(f"{field}_meta", "")) != "category"
    ]
    info = _extract_names(frame.attrs["info"])
    return len(table), blocks, (info[info.index("index_name") + 1] if "index_name" in info[:-1] else "", read_index)


def _extract_names(pickled: bytes) -> list[str]:
    """The strings and integers in a pickle, in order. Its opcodes are listed, and none is executed."""
    opcodes = pickletools.genops(bytes(pickled))
    return [str(value) for opcode, value, _ in opcodes if opcode.name in ("UNICODE", "STRING", "INT", "LONG")]
