"""Columns into Les Houches events. The <init> block depends on all of them, so it is written last and put first."""

import logging
import shutil
import tempfile
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from surrogate_core.cores import count_threads
from surrogate_core.errors import SurrogateError
from surrogate_core.events.cards import parse_run_card, replace_run_setting
from surrogate_core.events.clustering import find_clustering_columns, get_clustering_scales, is_merged
from surrogate_core.events.completeness import why_not_showerable
from surrogate_core.events.formats import is_gzipped
from surrogate_core.events.lhe.header import quote_attribute, write_header
from surrogate_core.events.lhe.reading import EVENT_FIELDS, PARTICLE_FIELDS, TAG_PREFIXES
from surrogate_core.events.metadata import GENERATOR, Metadata
from surrogate_core.events.normalisation import GROUP, WeightSums
from surrogate_core.events.parquet import to_arrow_array, to_numpy_array
from surrogate_core.events.spelling import WEIGHT_PREFIX, list_extra_weights
from surrogate_core.events.table import OUTGOING, Events, compute_offsets

log = logging.getLogger(__name__)
_UNKNOWN = {"process_id": 1, "weight": 1, "scale": -1, "alpha_qed": -1, "alpha_s": -1, "spin": 9}
_PIECE_EVENTS = 5_000
_MAX_THREADS = 8


def write_chunks(path: Path, chunks: Iterable[Events]) -> None:
    def compress(text: bytes | memoryview) -> bytes | memoryview:
        return igzip.compress(text, 1, mtime=0) if is_gzipped(path) else text  # gzip members may follow one another

    def encode_events(events: Events, open_group: float) -> bytes | memoryview:
        return compress(_format_events(events, open_group))

    sums, first, open_group, thread_count = WeightSums(), None, np.nan, min(count_threads(), _MAX_THREADS)
    pending: deque[Future[bytes | memoryview]] = deque()
    with tempfile.TemporaryFile(dir=path.parent) as body, ThreadPoolExecutor(thread_count) as pool:
        for chunk in chunks:
            if first is None:
                first = chunk[:_PIECE_EVENTS]
                _report_losses(first)
            sums.add(chunk.columns, len(chunk))
            for start in range(0, len(chunk), _PIECE_EVENTS):
                piece = chunk[start : start + _PIECE_EVENTS]
                pending.append(pool.submit(encode_events, piece, open_group))
                open_group = piece.get_column(GROUP)[-1]
                if len(pending) > 2 * thread_count:
                    body.write(pending.popleft().result())
        body.writelines(future.result() for future in pending)
        assert first is not None
        body.seek(0)
        with path.open("wb") as file:
            file.write(compress(write_header(_derive_header(first, sums)).encode()))
            shutil.copyfileobj(body, file)
            file.write(compress(b"</eventgroup>\n" * int(not np.isnan(open_group)) + b"</LesHouchesEvents>\n"))


def _derive_header(events: Events, sums: WeightSums) -> Metadata:
    """The metadata with an IDWTUP, process lines and `event_norm` that fit the weights.

    `write_events` has put weights other than 1 into pb where it could. Pythia multiplies the header's cross-section by
    the mean weight under IDWTUP = ±3, so those need ±4.
    """
    metadata = events.metadata
    cross_section, in_pb = metadata.cross_section_pb, metadata.normalisation.weights_in_pb
    weighting = 4 if in_pb or (cross_section is None and not sums.is_unweighted) else 3
    is_unit_unknown = cross_section is None and not in_pb
    if is_unit_unknown:
        log.warning("The cross-section is unknown, and a shower needs it. Give it with `convert --cross-section`.")
    if sums.minimum < 0 or (weighting == 4 and metadata.weighting == -4):  # a positive one rules out negative weights
        weighting = -weighting
    lines, max_weight = metadata.subprocesses, max(sums.maximum, -sums.minimum)
    if not lines or not sums.by_process.keys() <= {line[3] for line in lines} or _is_stale(lines, cross_section):
        error = metadata.cross_section_error_pb or 0
        shares = {
            process: float(total / sums.total if sums.total else count / sums.count)
            for process, (count, total, _) in sums.by_process.items()
        }
        lines = [
            (cross_section * share if cross_section else -1, error * abs(share) ** 0.5, max_weight, process)
            for process, share in sorted(shares.items())
        ]
    elif abs(weighting) != abs(metadata.weighting or 0):
        lines = [(line[0], line[1], max_weight, line[3]) for line in lines]
    run_card = metadata.run_card
    if run_card and not (in_pb and parse_run_card(run_card).get("event_norm") in ("average", "bias")):
        run_card = replace_run_setting(run_card, "event_norm", "unity" if abs(weighting) == 3 else "average")
    return replace(
        metadata,
        weighting=weighting,
        subprocesses=lines,
        run_card=run_card,
        lhe_version=1 if _requires_version_1(events) else None,
        weight_labels={
            name: (metadata.weight_labels or {}).get(name, "") for name in list_extra_weights(events.columns)
        },
        weight_unit="relative" if is_unit_unknown else None,  # or the mean weight would be read as a cross-section
    )


def _requires_version_1(events: Events) -> bool:
    """Whether the events came from a file of version 1, and Pythia would lose less of them in another such file.

    In version 3, Beams:setProductionScalesFromLHEF makes Pythia replace the event's scale by its largest clustering
    scale, or discard it if there is none. In version 1, Pythia reads no further weights.
    """
    is_matched = is_merged(events.metadata) or bool(find_clustering_columns(events.columns))
    return events.metadata.lhe_version == 1 and (is_matched or not list_extra_weights(events.columns))


def _is_stale(lines: Iterable, cross_section: float | None) -> bool:
    return cross_section is not None and abs(sum(line[0] for line in lines) / cross_section - 1) > 1e-6


def _report_losses(events: Events) -> None:
    held = {*EVENT_FIELDS, *list_extra_weights(events.columns)}
    lost = [name for name in events.columns if name not in held and not name.startswith(tuple(TAG_PREFIXES.values()))]
    lost += [name for name in events.particles if name not in PARTICLE_FIELDS]
    if lost:
        log.warning("Les Houches cannot hold, so left out: %s.", ", ".join(lost))
    if reason := why_not_showerable(events):
        if events.metadata.generator == GENERATOR:
            raise SurrogateError(
                f"These sampled events cannot be showered, so they are not written as Les Houches: {reason}. "
                "Sample directly to a .lhe file, which completes them or says why it cannot, or write .parquet."
            )
        log.warning("This file cannot be showered: %s.", reason)


def _get_event_column(events: Events, name: str) -> np.ndarray:
    if name not in events.columns:
        return np.full(len(events), _UNKNOWN[name])
    values = np.where(np.isnan(events.columns[name]), _UNKNOWN[name], events.columns[name])
    return values.astype(np.int64) if name == "process_id" else values


def _format_events(events: Events, open_group: float) -> memoryview:
    mother1, mother2 = events.mothers()
    particles = events.particles | {"mother1": mother1, "mother2": mother2}
    names, start, stop = list(PARTICLE_FIELDS), PARTICLE_FIELDS.index("px"), PARTICLE_FIELDS.index("mass")
    fields = [
        _format_repeated(particles, names[:start]),
        _format_floats(np.stack([particles[name] for name in ("px", "py", "pz")], 1)),
        _format_floats(events.four_momenta()[:, :1]),
        " ",
        _format_repeated(particles, names[stop:]),
    ]
    lines = pa.ListArray.from_arrays(to_arrow_array(events.offsets.astype(np.int32)), _join(fields))
    head = _join(
        [_format_numbers(events.counts), *(_format_numbers(_get_event_column(events, name)) for name in EVENT_FIELDS)],
        " ",
    )
    parts = [
        "<event",
        *_format_attributes(events, "event"),
        ">\n",
        head,
        "\n",
        pc.binary_join(lines, _create_scalar("\n")),
        "\n",
    ]
    if events.metadata.lhe_version == 1 and find_clustering_columns(events.columns):
        parts.append(_format_scale_comments(events))
    if GROUP in events.columns:
        parts = [*_format_group_tags(events.columns[GROUP], open_group), *parts]
    if weights := list_extra_weights(events.columns):
        tags = {name: f"<wgt id={quote_attribute(name.removeprefix(WEIGHT_PREFIX))}>" for name in weights}
        parts += [
            "<rwgt>\n",
            *(_format_optional(tag, events.columns[k], "</wgt>\n") for k, tag in tags.items()),
            "</rwgt>\n",
        ]
    if scales := _format_attributes(events, "scales"):
        parts.append(pc.replace_substring(_join(["<scales", *scales, "></scales>\n"]), "<scales></scales>\n", ""))
    text = _join([*parts, "</event>\n"])
    _, offsets, data = text.buffers()
    return memoryview(data)[: np.frombuffer(offsets, np.int32)[len(text)]]


def _format_repeated(particles: dict[str, np.ndarray], names: list[str]) -> pa.Array:
    """The fields `names` of each particle. Few rows differ in them, so each distinct row is formatted once."""
    rows = np.rec.fromarrays([particles[name] for name in names if name in particles])
    keys = pa.Array.from_buffers(pa.binary(rows.itemsize), len(rows), [None, pa.py_buffer(rows.view(np.uint8))])
    encoded = keys.dictionary_encode()
    examples = np.empty(len(encoded.dictionary), np.int64)
    examples[to_numpy_array(encoded.indices)] = np.arange(len(rows))
    fields = [_format_numbers(particles[k][examples]) if k in particles else str(_UNKNOWN.get(k, 0)) for k in names]
    return _join(fields, " ").take(encoded.indices)


def _format_floats(table: np.ndarray) -> pa.Array:
    """Each row of momenta, with a space before each. orjson is three times as fast as `_format_numbers`."""
    if not np.isfinite(table).all():
        raise SurrogateError("A momentum or mass is not finite, which Les Houches cannot hold. Remove those events.")
    text = b" " + orjson.dumps(table.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b",", b" ")
    starts = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(" "))[:: table.shape[1]]
    offsets = np.append(starts, len(text)).astype(np.int32)
    return pa.StringArray.from_buffers(len(table), pa.py_buffer(offsets), pa.py_buffer(text))


def _format_scale_comments(events: Events) -> pa.Array:
    """Version 1's line with the clustering scale of each outgoing particle. Pythia takes −1 for none."""
    is_outgoing = events.particles["status"] == OUTGOING
    scales, offsets = get_clustering_scales(events)[is_outgoing], compute_offsets(is_outgoing)[events.offsets]
    words = pa.ListArray.from_arrays(
        to_arrow_array(offsets.astype(np.int32)), _format_numbers(np.nan_to_num(scales, nan=-1))
    )
    has_scales = to_arrow_array(np.diff(compute_offsets(~np.isnan(scales))[offsets]) > 0).cast(pa.bool_())
    return pc.if_else(has_scales, _join(["# ", pc.binary_join(words, _create_scalar(" ")), "\n"]), _create_scalar(""))


def _format_group_tags(groups: np.ndarray, open_group: float) -> list[pa.Array]:
    """The tags before each event: one that closes the previous event's group, and one that opens its own."""
    previous = np.r_[open_group, groups[:-1]]
    return [
        pc.if_else(
            to_arrow_array((groups != previous) & ~np.isnan(ids)).cast(pa.bool_()),
            _create_scalar(tag),
            _create_scalar(""),
        )
        for tag, ids in (("</eventgroup>\n", previous), ("<eventgroup>\n", groups))
    ]


def _format_attributes(events: Events, tag: str) -> list[pa.Array]:
    prefix = TAG_PREFIXES[tag]
    names = [name for name in events.columns if name.startswith(prefix) and name.isidentifier() and name != GROUP]
    return [_format_optional(f' {name.removeprefix(prefix)}="', events.columns[name], '"') for name in names]


def _format_optional(before: str, values: np.ndarray, after: str) -> pa.Array:
    """Nothing for the events where the value is NaN."""
    return pc.if_else(
        pc.is_nan(to_arrow_array(values)), _create_scalar(""), _join([before, _format_numbers(values), after])
    )


def _format_numbers(values: np.ndarray) -> pa.Array:
    """The shortest digits that read back to the same number."""
    return to_arrow_array(values).cast(pa.string())


def _join(parts: list, separator: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*(_create_scalar(p) if isinstance(p, str) else p for p in [*parts, separator]))


def _create_scalar(text: str) -> pa.Scalar:
    """As `pa.scalar`, which imports pandas."""
    data = text.encode()
    return pa.StringArray.from_buffers(1, pa.py_buffer(np.array([0, len(data)], np.int32)), pa.py_buffer(data))[0]
