"""Les Houches events into columns, a block of text at a time."""

import io
import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from surrogate_core.errors import SurrogateError
from surrogate_core.events.checks import check_event_text
from surrogate_core.events.clustering import build_clustering_columns
from surrogate_core.events.formats import open_binary
from surrogate_core.events.lhe.header import parse_attributes, read_header
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.normalisation import GROUP, TRIALS
from surrogate_core.events.parquet import to_arrow_array, to_numpy_array
from surrogate_core.events.particle_columns import build_events
from surrogate_core.events.spelling import WEIGHT_PREFIX, Layout
from surrogate_core.events.table import OUTGOING, Events, compute_offsets, expand_ranges

log = logging.getLogger(__name__)
EVENT_FIELDS = ("process_id", "weight", "scale", "alpha_qed", "alpha_s")
PARTICLE_FIELDS = (
    *("pdg_id", "status", "mother1", "mother2", "color", "anticolor"),
    *("px", "py", "pz", "energy", "mass", "lifetime", "spin"),
)
TAG_PREFIXES = {"event": "event_", "scales": "scales_"}
"""Numeric attributes of these tags, such as FxFx's npNLO, are kept as columns with these prefixes."""
MAX_HEADER_BYTES = 32 << 20
_MAX_BLOCK_VALUES = 20_000_000
_UNREAD = rb"<(?!/|(?:event|eventgroup|rwgt|wgt|weights|scales)[\s>])|\n\s*#(?![ \t]+[\d.])"
_SCALE_COMMENT = r"^#(\s+[+-]?(\d+\.?\d*|\.\d+)([eEdD][+-]?\d+)?)+$"
_CLOSING = b"</LesHouchesEvents>"


def read_chunks(path: Path, size: int, layout: Layout) -> Iterator[Events]:
    for block, metadata in _read_blocks(path, min(max(size * 160, 1 << 16), 1 << 22)):
        if not block.before and log.isEnabledFor(logging.INFO) and block.has_unread():
            log.info("Not read from %s: comments and generator-specific blocks inside events.", path)
        yield block.events(metadata)


def read_event_columns(path: Path) -> Iterator[dict[str, np.ndarray]]:
    """The columns without the further weights. Particles are not parsed."""
    return (block.read_event_columns()[1] for block, _ in _read_blocks(path, 1 << 20))


def _read_blocks(path: Path, step: int) -> Iterator[tuple["_Block", Metadata]]:
    """The text of an unfinished event is kept until its end comes, or until it exceeds a limit."""
    text, metadata, count, line_count, open_group = bytearray(), None, 0, 0, np.nan
    with open_binary(path) as file:
        while more := _read(file, step, count):
            start = max(len(text) - 8, 0)
            text += more
            if metadata is None:
                if b"<LesHouchesEvents" not in text[: 1 << 16]:
                    raise SurrogateError(
                        "it does not open with <LesHouchesEvents>. Check its suffix against its content."
                    )
                if (end := text.find(b"</init>", start)) < 0:
                    if len(text) > MAX_HEADER_BYTES:
                        raise SurrogateError(f"its header has over {MAX_HEADER_BYTES:,} bytes, which is the limit.")
                    continue
                metadata, text, start = read_header(text[: end + 7].decode(errors="replace")), text[end + 7 :], 0
                more = bytes(text)
            if (end := text.rfind(b"</event>", start)) < 0:
                line_count += max(more.count(b"\n"), more.count(b"\r"), more.count(b"<") // 2, more.count(b">") // 2)
                check_event_text(count + 1, line_count=line_count, byte_count=len(text))
                continue
            complete, text, line_count = bytes(text[: end + 8]), text[end + 8 :], 0
            if _CLOSING in complete:
                raise SurrogateError("it has events after its closing tag. Give joined files one by one.")
            block = _Block(complete, count, open_group, metadata.lhe_version == 1)
            count, open_group = count + len(block.starts), block.open_group
            yield block, metadata
    if metadata is None or _CLOSING not in text or re.search(rb"<event[\s>]", text):
        _raise_truncated(count)


def _read(file: io.BufferedIOBase, size: int, count: int) -> bytes:
    """In pieces, since one read that meets a break loses the events before it, and with them the break's place."""
    pieces = []
    try:
        while size and (piece := file.read1(min(size, 1 << 16))):
            pieces.append(piece)
            size -= len(piece)
    except (EOFError, zlib.error):
        _raise_truncated(count + b"".join(pieces).count(b"</event>"))
    return b"".join(pieces)


def _raise_truncated(count: int) -> NoReturn:
    raise SurrogateError(f"it is truncated or corrupt: it breaks off after event {count:,}. Copy or write it again.")


def _find_scale_comments(lines: pa.Array, is_content: pa.Array) -> tuple[np.ndarray, pa.Array] | None:
    """The comments that hold only numbers: the index of the content line before each, and its words."""
    is_match = pc.match_substring_regex(lines.view(pa.binary()), _SCALE_COMMENT)
    if not (indices := np.flatnonzero(to_numpy_array(is_match.cast(pa.int8())))).size:
        return None
    words = pc.ascii_split_whitespace(pc.ascii_ltrim(lines.filter(is_match), "# \t"))
    return to_numpy_array(is_content.cast(pa.int8())).cumsum()[indices] - 1, words


class _Block:
    """Whole events as an array of lines, with each tag on a line of its own and no comments."""

    def __init__(self, text: bytes, before: int, open_group: float, is_version_1: bool) -> None:
        """`before` counts the earlier events, and `open_group` is the <eventgroup> that they left open, or NaN."""
        self.before, self.text = before, text
        if b"<!--" in text:
            text = re.sub(rb"(?s)<!--.*?-->", b"", text)
        raw = np.frombuffer(text, np.uint8)
        cuts = np.flatnonzero((raw == ord("\n")) | (raw == ord("\r")) | (raw == ord("<")) | (raw == ord(">")))
        offsets = np.r_[0, cuts + (raw[cuts] != ord("<")), len(raw)].astype(np.int32)
        lines = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))
        lines = pc.ascii_trim_whitespace(lines)
        is_content = pc.and_not(pc.cast(pc.binary_length(lines), pa.bool_()), pc.starts_with(lines, "#"))
        self.lines = lines.filter(is_content)
        self.scale_comments = _find_scale_comments(lines, is_content) if is_version_1 and b"#" in text else None
        # Few tags are distinct, so each is looked at once.
        self.is_tag = to_numpy_array(pc.starts_with(self.lines, "<").cast(pa.int8())).view(bool)
        self.tag_rows = np.flatnonzero(self.is_tag)
        tags = self._take(self.tag_rows).dictionary_encode()
        self.tag_codes = to_numpy_array(tags.indices)
        self.tags = [tag.decode(errors="replace") for tag in tags.dictionary.view(pa.binary()).to_pylist()]
        self.tag_names = np.array([re.split(r"[\s>]", tag[1:], maxsplit=1)[0][:20] for tag in self.tags])
        self.starts, self.ends = self._find("event")[0], self._find("/event")[0]
        # A group is numbered by the index of its first event.
        opening, closing = self._find("eventgroup")[0], self._find("/eventgroup")[0]
        rows = np.r_[-1, opening, closing]
        groups = np.r_[open_group, before + np.searchsorted(self.starts, opening), np.full(len(closing), np.nan)]
        order = rows.argsort()
        self.groups = groups[order][np.searchsorted(rows[order], self.starts) - 1]
        self.open_group = groups[order[-1]]

    def has_unread(self) -> bool:
        return re.search(_UNREAD, self.text) is not None

    def read_event_columns(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each event's number of particles, and its columns without the further weights."""
        starts, ends = self.starts, self.ends
        paired = min(len(starts), len(ends))
        sound = (starts[:paired] < ends[:paired]) & (ends[:paired] < np.r_[starts[1:], len(self.lines)][:paired])
        if len(starts) != len(ends) or not sound.all():
            self._refuse(int(np.r_[sound, False].argmin()), "its opening or closing tag is missing")
        heads = self._parse_table(starts + 1, 6)
        line_counts = self.tag_rows[np.searchsorted(self.tag_rows, starts, "right")] - starts - 2
        fits = (heads[0] >= 0) & (heads[0] <= line_counts)
        if not fits.all():
            self._refuse(int(fits.argmin()), "it has fewer particle lines than it announces")
        counts = heads[0].astype(np.int64)
        check_event_text(self.before + int(counts.argmax()) + 1, counts.max())
        spare = np.flatnonzero(counts < line_counts)  # generators may add lines of their own
        too_many = self._split_words((starts + 2 + counts)[spare])[0] == len(PARTICLE_FIELDS)
        if too_many.any():
            self._refuse(int(spare[too_many.argmax()]), "it has more particle lines than it announces")
        columns = dict(zip(EVENT_FIELDS, heads[1:], strict=True))
        columns["process_id"] = columns["process_id"].astype(np.int32)
        columns |= self._parse_attributes() | self._read_scale_comments(counts)
        if "event_ntries" in columns:  # the name in version 3 of the standard
            columns.setdefault(TRIALS, columns.pop("event_ntries"))
        if not np.isnan(self.groups).all():
            columns[GROUP] = self.groups
        return counts, columns

    def events(self, metadata: Metadata) -> Events:
        counts, columns = self.read_event_columns()
        columns |= self._parse_weights(list(metadata.weight_labels or ()))
        return build_events(counts, self._read_particles(counts), columns, metadata, Layout())

    def _read_particles(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        rows = expand_ranges(self.starts + 2, counts)
        return dict(zip(PARTICLE_FIELDS, self._parse_table(rows, len(PARTICLE_FIELDS)), strict=True))

    def _read_scale_comments(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        """Version 1 gives clustering scales in a comment with one number for each outgoing particle."""
        if self.scale_comments is None:
            return {}
        rows, words = self.scale_comments
        lengths, owners, offsets = (
            np.diff(to_numpy_array(words.offsets)),
            self._get_event_index(rows),
            compute_offsets(counts),
        )
        is_outgoing = self._read_particles(counts)["status"] == OUTGOING
        outgoing_counts = np.diff(compute_offsets(is_outgoing)[offsets])
        candidates = np.flatnonzero((lengths == outgoing_counts[owners]) & (rows < self.ends[owners]))
        used = np.isin(np.arange(len(rows)), candidates[np.unique(owners[candidates], return_index=True)[1]])
        if not used.any():
            return {}
        self._check_column_count(counts.max())
        scales = np.full(offsets[-1], np.nan)
        has_comment = np.repeat(np.isin(np.arange(len(counts)), owners[used]), counts)
        scales[is_outgoing & has_comment] = self._parse_numbers(words.values, rows.repeat(lengths))[
            used.repeat(lengths)
        ]
        columns = build_clustering_columns(offsets, scales, counts.max())
        return {name: values for name, values in columns.items() if not np.isnan(values).all()}

    def _parse_weights(self, declared: list[str]) -> dict[str, np.ndarray]:
        columns: dict[str, np.ndarray] = {}
        rows = self._find("weights")[0]
        if len(rows):
            lengths = self.tag_rows[np.searchsorted(self.tag_rows, rows, "right")] - rows - 1
            lines = expand_ranges(rows + 1, lengths)
            counts, words = self._split_words(lines)
            owners = np.repeat(self._get_event_index(lines), counts)
            index = np.arange(len(owners)) - np.searchsorted(owners, owners)
            names = declared + [f"{WEIGHT_PREFIX}{i + 1}" for i in range(len(declared), index.max(initial=-1) + 1)]
            self._scatter(columns, names, index, owners, self._parse_numbers(words, np.repeat(lines, counts)))
        rows, codes = self._find("wgt")
        if len(rows):
            used, index = np.unique(codes, return_inverse=True)
            names = [WEIGHT_PREFIX + parse_attributes(self.tags[code]).get("id", "") for code in used]
            self._scatter(
                columns, names, index, self._get_event_index(rows), self._parse_numbers(self._take(rows + 1), rows)
            )
        return columns

    def _scatter(
        self, columns: dict, names: list[str], index: np.ndarray, owners: np.ndarray, values: np.ndarray
    ) -> None:
        self._check_column_count(len(names))
        table = np.full((len(names), len(self.starts)), np.nan)
        table[index, owners] = values
        for name, column in zip(names, table, strict=True):
            columns[name] = np.where(np.isnan(column), columns[name], column) if name in columns else column

    def _parse_attributes(self) -> dict[str, np.ndarray]:
        columns: dict[str, np.ndarray] = {}
        for tag, prefix in TAG_PREFIXES.items():
            rows, codes = self._find(tag)
            by_code: dict[str, np.ndarray] = {}
            for code in np.unique(codes).tolist():
                for name, text in parse_attributes(self.tags[code]).items():
                    with suppress(ValueError):
                        value = float(text)
                        if name not in by_code:
                            self._check_column_count(len(by_code) + 1, len(self.tags))
                            by_code[name] = np.full(len(self.tags), np.nan)
                        by_code[name][code] = value
            for name, values in by_code.items():
                columns[prefix + name] = np.full(len(self.starts), np.nan)
                columns[prefix + name][self._get_event_index(rows)] = values[codes]
        return columns

    def _check_column_count(self, column_count: int, tag_count: int = 0) -> None:
        """Events that each name other weights or attributes would make a table of quadratic size."""
        if column_count * max(len(self.starts), tag_count) > _MAX_BLOCK_VALUES:
            raise SurrogateError(
                f"the events after event {self.before:,} name {column_count:,} different weights or attributes, "
                "and most lack most of them. Give all events the same ones."
            )

    def _find(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The lines that hold the tag `name`, and which of the distinct tags each is."""
        chosen = (self.tag_names == name)[self.tag_codes]
        return self.tag_rows[chosen], self.tag_codes[chosen]

    def _get_event_index(self, rows: np.ndarray) -> np.ndarray:
        return np.maximum(np.searchsorted(self.starts, rows, "right") - 1, 0)

    def _take(self, rows: np.ndarray) -> pa.Array:
        return self.lines.take(to_arrow_array(rows))

    def _split_words(self, rows: np.ndarray) -> tuple[np.ndarray, pa.Array]:
        words = pc.ascii_split_whitespace(self._take(rows))
        return np.diff(to_numpy_array(words.offsets)), words.values

    def _parse_table(self, rows: np.ndarray, width: int) -> np.ndarray:
        """The numbers on the given lines, with shape (width, lines)."""
        counts, words = self._split_words(rows)
        if (counts != width).any():
            line = int((counts != width).argmax())
            self._refuse(
                int(self._get_event_index(rows)[line]), f"a line has {counts[line]} numbers in place of {width}"
            )
        return self._parse_numbers(words, rows, width).reshape(-1, width).T.copy()

    def _parse_numbers(self, words: pa.Array, rows: np.ndarray, a_row: int = 1) -> np.ndarray:
        with suppress(pa.ArrowInvalid):
            return to_numpy_array(words.cast(pa.float64()))
        numbers = np.empty(len(words))
        for index, word in enumerate(words.view(pa.binary()).to_pylist()):
            try:  # Fortran writes 1.0D+02, and 1.0-100 where the exponent takes the letter's place
                numbers[index] = float(re.sub(rb"(?<=[\d.])(?:[dD]|(?=[+-]\d{3}$))", b"e", word))
            except ValueError:
                excerpt = word[:30].decode(errors="replace")
                self._refuse(int(self._get_event_index(rows)[index // a_row]), f"{excerpt!r} is not a number")
        return numbers

    def _refuse(self, event: int, problem: str) -> NoReturn:
        raise SurrogateError(f"event {self.before + event + 1:,} is corrupt: {problem}. Copy or write the file again.")
