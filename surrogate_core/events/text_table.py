"""CSV and other delimited text, as programs and spreadsheets save it. It is written with one row a particle."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from surrogate_core.errors import SurrogateError
from surrogate_core.events.formats import open_binary
from surrogate_core.events.metadata_columns import add_metadata_columns, assemble_with_metadata
from surrogate_core.events.parquet import to_arrow_array
from surrogate_core.events.rows import build_particle_rows
from surrogate_core.events.spelling import Layout
from surrogate_core.events.table import Events
from surrogate_core.events.text_parsing import TableParser

MAX_LINE_LENGTH = 1 << 22
_HEAD_LENGTH = 1 << 17
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_chunks(path: Path, size: int, layout: Layout) -> Iterator[Events]:
    with open_binary(path) as stream:
        encoding = chardet.detect(stream.read(_HEAD_LENGTH), include_encodings=_ENCODINGS, no_match_encoding="utf-8")
        stream.seek(0)
        file = io.TextIOWrapper(stream, encoding["encoding"] or "utf-8", "replace")
        lines = _read_block(file, _HEAD_LENGTH).split("\n")
        parser = TableParser(lines, layout)
        blocks = iter(lambda: _read_block(file, min(size * 100, 1 << 21)), "")
        tables = map(parser.parse_block, chain(["\n".join(lines[parser.line_count :])], blocks))
        yield from assemble_with_metadata(tables, parser.metadata, replace(layout, unit=parser.unit))


def write_chunks(path: Path, chunks: Iterable[Events]) -> None:
    delimiter, count = "\t" if path.suffix.lower() == ".tsv" else ",", 0
    with open_binary(path, "wb") as file:
        for events in add_metadata_columns(chunks, "CSV"):
            rows = build_particle_rows(events, count, _format_and_repeat)
            if not count:
                header = io.StringIO()
                csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(rows)
                file.write(header.getvalue().encode())
            arrays = [to_arrow_array(values) if isinstance(values, np.ndarray) else values for values in rows.values()]
            options = arrow_csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style="none")
            arrow_csv.write_csv(pa.Table.from_arrays(arrays, list(rows)), file, options)
            count += len(events)


def _format_and_repeat(values: np.ndarray, index: np.ndarray) -> pa.Array:
    """What the rows of an event repeat is formatted once."""
    return to_arrow_array(values).cast(pa.string()).take(to_arrow_array(index))


def _read_block(file: IO[str], length: int) -> str:
    """`length` characters and the rest of their row, which may continue in a quoted cell."""
    block = file.read(length) + file.readline(MAX_LINE_LENGTH)
    if len(block) >= length + MAX_LINE_LENGTH:
        raise SurrogateError(f"it has a line of over {MAX_LINE_LENGTH:,} characters, which is the limit.")
    for _ in range(20):
        if '"' in block and block.count('"') % 2:
            block += file.readline(MAX_LINE_LENGTH)
    return block
