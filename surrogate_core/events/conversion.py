"""From any event files to one of any format, a chunk at a time."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from surrogate_core.errors import SurrogateError
from surrogate_core.events.files import Paths, Progress, iter_events, resolve_event_paths
from surrogate_core.events.output import write_events
from surrogate_core.events.spelling import Layout
from surrogate_core.events.table import Events


def convert_events(
    inputs: Paths,
    out: str | Path,
    *,
    layout: Layout | None = None,
    known: dict[str, Any] | None = None,
    limit: int | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> int:
    """Write the first `limit` events of `inputs` to `out`, and return their number.

    `known` sets fields of the metadata, such as a flat table's `sqrt_s_gev`. What `out` cannot hold is logged.
    """
    files, out, fields = resolve_event_paths(inputs), Path(out).expanduser(), dict(known or {})
    if out.exists() and any(out.samefile(file) for file in files):
        raise SurrogateError(f"{out} is also an input. Choose another name for the output.")
    cross_section = fields.pop("cross_section_pb", None)

    def convert_chunks() -> Iterator[Events]:
        for chunk in iter_events(files, layout, limit=limit, progress=progress):
            chunk = chunk if cross_section is None else chunk.with_cross_section(cross_section)
            if limit is not None and chunk.metadata.cross_section_pb:  # a subsample's mean weight fluctuates
                chunk = chunk.with_normalisation(replace(chunk.metadata.normalisation, weights_in_pb=False))
            yield replace(chunk, metadata=replace(chunk.metadata, **fields))

    return write_events(out, convert_chunks(), overwrite, progress)
