"""Writing a toy's points, which are a plain table and no events."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from surrogate_core.atomic import open_output
from surrogate_core.errors import SurrogateError
from surrogate_core.events import check_output
from surrogate_core.events.formats import PARQUET
from surrogate_core.events.parquet import to_arrow_array
from surrogate_core.events.provenance import create_provenance_columns
from surrogate_core.models.chunks import Points


def check_points_output(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (*PARQUET.suffixes, ".csv"):
        raise SurrogateError(f"A toy's points are not events, so {path.name} cannot hold them. Write .parquet or .csv.")
    check_output(path, overwrite)


def write_points(path: Path, chunks: Iterable[Points], provenance: str, overwrite: bool) -> int:
    """Parquet records `provenance` in its metadata. CSV records its seed, preset and verdict in columns."""
    from pyarrow.csv import CSVWriter

    is_csv = path.suffix.lower() == ".csv"
    if is_csv:
        chunks = (chunk | create_provenance_columns(provenance, len(next(iter(chunk.values())))) for chunk in chunks)
    tables = (pa.Table.from_arrays(list(map(to_arrow_array, chunk.values())), list(chunk)) for chunk in chunks)
    first, count = next(tables), 0
    kind, options = (CSVWriter, {}) if is_csv else (pq.ParquetWriter, {"use_dictionary": False})
    schema = first.schema.with_metadata({"provenance": provenance})
    with open_output(path, overwrite) as partial, kind(str(partial), schema, **options) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            count += len(table)
    return count
