"""HepMC events into columns. pyhepmc parses each event, and all else is done for a batch at once."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyhepmc
from pyhepmc.io import ReaderAscii, ReaderAsciiHepMC2, pyiostream

from surrogate_core.errors import SurrogateError
from surrogate_core.events.checks import MAX_PARTICLES_AN_EVENT, check_event_text
from surrogate_core.events.formats import open_binary
from surrogate_core.events.hepmc.graph import from_graph, get_beam_metadata
from surrogate_core.events.hepmc.weights import find_nominal_index, name_weight_columns
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.normalisation import is_consistent
from surrogate_core.events.particle_columns import build_events
from surrogate_core.events.spelling import Layout
from surrogate_core.events.table import Events, compute_offsets

OWN_ATTRIBUTE = "surrogate_lab"
EVENT_ATTRIBUTES = {
    "scale": "event_scale",
    "alpha_s": "alphaQCD",
    "alpha_qed": "alphaQED",
    "process_id": "signal_process_id",
}
PARTICLE_ATTRIBUTES = {
    "color": ("flow1", 0),
    "anticolor": ("flow2", 0),
    "spin": ("spin", 9),
    "lifetime": ("lifetime", 0),
}
_STRUCTURED = ("GenCrossSection", "GenPdfInfo", "GenHeavyIon")
_CHUNK_PARTICLES = 100_000


class _Survey(NamedTuple):
    events: int
    cross_section_fields: list[str]
    """Those of the last cross-section line."""
    hepmc2: bool


def count_events(path: Path) -> int:
    return _survey(path, path.stat().st_mtime_ns).events


def read_chunks(path: Path, size: int, layout: Layout) -> Iterator[Events]:
    survey, count = _survey(path, path.stat().st_mtime_ns), 0
    pyhepmc.Setup.print_errors = pyhepmc.Setup.print_warnings = False
    with (
        open_binary(path) as file,
        (ReaderAsciiHepMC2 if survey.hepmc2 else ReaderAscii)(pyiostream(file, 1 << 16)) as reader,
    ):
        record = pyhepmc.GenEvent()
        records = _iter_events(reader, record)
        first = next(records, None)
        if first is not None:
            own, names = _read_run(record)
            for events in build_chunks(chain([first], records), own, names, survey.cross_section_fields, size):
                count += len(events)
                yield events
    if count != survey.events:
        raise SurrogateError(f"event {count + 1:,} of {survey.events:,} is corrupt. Copy or write the file again.")


def build_chunks(
    records: Iterator[pyhepmc.GenEventData],
    own: dict[str, str],
    names: list[str],
    cross_section_fields: list[str],
    size: int,
) -> Iterator[Events]:
    """`own` is the result of `parse_run_info`, and `names` are those of the weights."""
    stated = _get_cross_section(cross_section_fields, names)
    metadata, normalisation = Metadata.from_text(stated | own), Metadata.from_text(stated).normalisation
    # Our attribute has more digits, but a program that rewrites the events updates only HepMC's own line.
    if normalisation.cross_section_pb and not is_consistent(
        normalisation.cross_section_pb, metadata.cross_section_pb or 0, 0
    ):
        metadata = metadata.with_normalisation(normalisation)
    requested = set(json.loads(own.get("particle_columns", "[]")))
    count = 0
    for batch in map(_Batch, iter(lambda: _take_batch(records, size), [])):
        if not count:
            requested |= {name for name, (key, _) in PARTICLE_ATTRIBUTES.items() if batch.marks(key).size}
        particles = batch.particles(requested)
        if not count and "particle_columns" not in own:
            metadata = Metadata.from_text(metadata.to_text() | get_beam_metadata(batch.counts, particles))
        counts, particles = from_graph(batch.counts, particles, *batch.links())
        columns = batch.weight_columns(names, count)
        batch.add_attributes(columns)
        if own.get("weighted") == "false":
            del columns["weight"]
        count += len(counts)
        del batch  # or it would stay in memory beside the next
        yield build_events(counts, particles, columns, metadata, Layout())


def _take_batch(records: Iterator[pyhepmc.GenEventData], size: int) -> list[pyhepmc.GenEventData]:
    batch, particle_count = [], 0
    for record in records:
        batch.append(record)
        particle_count += len(record.particles)
        if len(batch) == size or particle_count >= _CHUNK_PARTICLES:
            break
    return batch


def _get_cross_section(fields: list[str], weight_names: list[str]) -> dict[str, str]:
    """HepMC3 gives the first weight's value and error, two event counts, and then perhaps a pair for each other."""
    pairs = fields[:2] + fields[4:]
    index = find_nominal_index(weight_names) if weight_names and len(pairs) == 2 * len(weight_names) else 0
    return dict(zip(("cross_section_pb", "cross_section_error_pb"), pairs[2 * index :], strict=False))


def _iter_events(reader: ReaderAscii | ReaderAsciiHepMC2, record: pyhepmc.GenEvent) -> Iterator[pyhepmc.GenEventData]:
    """Iterating over `reader` would make a Python object of every particle."""
    while not reader.failed() and reader.read_event(record):
        data = pyhepmc.GenEventData()
        record.write_data(data)
        record.set_units(pyhepmc.Units.GEV, pyhepmc.Units.MM)  # or an event that states none would inherit these
        if not len(data.particles):  # HepMC3 reports success where no event is left
            return
        yield data


@lru_cache(maxsize=1024)
def _survey(path: Path, modified: int) -> _Survey:
    """One pass over the text. pyhepmc stops in silence at damage, and the best cross-section is the last one."""
    count, ended, matches, hepmc2 = 0, False, list[str](), False
    open_event_size = np.zeros(3, int)
    with open_binary(path) as file, suppress(EOFError):
        while block := file.read(1 << 22):
            block = b"\n" + block + file.readline(1 << 22)
            open_event_size = _check_event_sizes(block, count, open_event_size)
            if not count and b"HepMC::" not in block[:4096]:
                raise SurrogateError("it does not open with HepMC's version. Check its suffix against its content.")
            if not count and b"\rE " in block:
                raise SurrogateError("its lines end in CR alone, which HepMC does not read. Convert them to LF.")
            hepmc2 |= not count and b"HepMC::IO_GenEvent" in block[:4096]
            if not count and (names := re.search(rb'\nN \d+ "[^\n]*', block)) and names[0].count(b'"') % 2:
                name = names[0].rpartition(b'"')[2].decode(errors="replace").strip()
                raise SurrogateError(
                    f"the name of its weight {name[:60]!r} contains a line break, which HepMC2 does not allow. "
                    "Remove it from the N line of every event, or from the names that the generator is given."
                )
            suspect = re.search(rb"\nP[^\r\n]", block.translate(None, b"-+.0123456789eE "))  # the quicker test
            if suspect and (odd := re.search(rb"\nP [-+.\deE ]*+[^\r\n]", block)):
                event_number = count + block.count(b"\nE ", 0, odd.start())
                raise SurrogateError(
                    f"event {event_number:,} is corrupt: a particle has other than numbers. Copy the file again."
                )
            count += block.count(b"\nE ")
            closing, opening = block.rfind(b"END_EVENT_LISTING"), block.rfind(b"\nE ")
            ended = closing > opening or (ended and opening < 0)
            last = max(block.rfind(b"\nA 0 GenCrossSection "), block.rfind(b"\nC "))
            if last >= 0 and (match := re.compile(rb"\n(?:A 0 \w+|C) (.*)").match(block, last)):
                matches = match[1].decode().split()
    if not ended:
        raise SurrogateError(f"it is truncated: it breaks off in or after event {count:,}. Copy or write it again.")
    return _Survey(count, matches, hepmc2)


def _check_event_sizes(block: bytes, before: int, open_event_size: np.ndarray) -> np.ndarray:
    """Refuse an event beyond the limits. Sizes are (particles, lines, bytes); that of the last event is returned."""
    pieces = block.split(b"\nE ")
    for index, piece in enumerate(pieces):
        if index in (0, len(pieces) - 1) or len(piece) > MAX_PARTICLES_AN_EVENT:
            size = np.array([piece.count(b"\nP "), piece.count(b"\n"), len(piece)]) + open_event_size * (index == 0)
            check_event_text(max(before + index, 1), *size)
    # HepMC3 reserves memory for the vertices and particles that an event announces.
    if announced := re.search(rb"\nE \S+ (?:\d+ )?(\d{7,})(?: \d+)?(?: @.*)?\r?\n", block):
        check_event_text(before + block.count(b"\nE ", 0, announced.end()), int(announced[1]))
    return size


def _read_run(record: pyhepmc.GenEvent) -> tuple[dict[str, str], list[str]]:
    run = record.run_info
    if run is None:
        return {}, []
    attributes = {key: run.attributes[key].astype(str) for key in [OWN_ATTRIBUTE] if key in run.attributes}
    return parse_run_info([(tool.name, tool.version) for tool in run.tools], attributes), list(run.weight_names)


def parse_run_info(tools: Iterable[tuple[str, str]], attributes: dict[str, str]) -> dict[str, str]:
    """The metadata, as text, from each tool's name and version and the run's attributes."""
    generator = "; ".join(f"{name} {version}".strip() for name, version in tools)
    return {"generator": generator} | json.loads(attributes.get(OWN_ATTRIBUTE, "{}"))


class _Batch:
    """The arrays of consecutive events, end to end."""

    def __init__(self, records: list[pyhepmc.GenEventData]) -> None:
        tables, sources, targets, weights, keys, owners, texts, sizes = [], [], [], [], [], [], [], list[int]()
        for data in records:
            table, links, names = data.particles, data.links1, data.attribute_name
            tables.append(table.tobytes())
            sources.append(links.tobytes())
            targets.append(data.links2.tobytes())
            weights.append(data.weights.tobytes())
            keys += names
            owners += data.attribute_id
            texts += data.attribute_string
            sizes += len(table), len(links), len(names), int(data.momentum_unit)
        self.counts, self.link_counts, attribute_counts, self.units = np.reshape(sizes, (-1, 4)).T
        self.table = np.frombuffer(b"".join(tables), table.dtype)
        self.sources, self.targets = (np.frombuffer(b"".join(part), links.dtype) for part in (sources, targets))
        self.weights = weights
        self.code_of = {key: code for code, key in enumerate(dict.fromkeys(keys))}
        self.codes = np.fromiter(map(self.code_of.get, keys), int, len(keys))
        self.owners, self.texts = np.array(owners, int), np.array(texts, object)
        self.event_of = np.repeat(np.arange(len(self.counts)), attribute_counts)

    def marks(self, key: str) -> np.ndarray:
        """Which attributes have this name and belong to a particle."""
        return np.flatnonzero((self.codes == self.code_of.get(key, -1)) & (self.owners > 0))

    def particles(self, requested: set[str]) -> dict[str, np.ndarray]:
        """`requested` names the attributes that become columns."""
        table, starts = self.table, compute_offsets(self.counts)
        unit = np.repeat(np.where(self.units == int(pyhepmc.Units.MEV), 1e-3, 1.0), self.counts)
        particles = {"pdg_id": table["pid"], "status": table["status"], "energy": table["e"] * unit}
        particles |= {name: table[name] * unit for name in ("px", "py", "pz", "mass")}
        for name, (key, default) in PARTICLE_ATTRIBUTES.items():
            marks, column = self.marks(key), np.full(len(table), float(default))
            column[starts[self.event_of[marks]] + self.owners[marks] - 1] = self.texts[marks].astype(float)
            if name in requested:
                particles[name] = column
        return particles

    def links(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.repeat(np.arange(len(self.counts)), self.link_counts), self.sources, self.targets

    def weight_columns(self, names: list[str], before: int) -> dict[str, np.ndarray]:
        weights = self.weights
        if odd := next((index for index, row in enumerate(weights) if len(row) != len(weights[0])), 0):
            raise SurrogateError(
                f"event {before + odd + 1:,} has another number of weights than those before it. Correct it."
            )
        rows = np.frombuffer(b"".join(weights)).reshape(len(weights), -1) if weights[0] else np.ones((len(weights), 1))
        return name_weight_columns(rows.T.copy(), names)

    def add_attributes(self, columns: dict[str, np.ndarray]) -> None:
        """Put the events' attributes that are numbers into `columns`."""
        renamed = {key: name for name, key in EVENT_ATTRIBUTES.items()}
        names = [renamed.get(key, key) for key in self.code_of]
        structured = np.isin(self.codes, [self.code_of.get(key, -1) for key in _STRUCTURED])
        rows = np.flatnonzero((self.owners == 0) & ~structured)
        for event, code, text in zip(*(v[rows].tolist() for v in (self.event_of, self.codes, self.texts)), strict=True):
            try:
                value = float(text)
            except ValueError:
                continue
            if names[code] not in columns:
                columns[names[code]] = np.full(len(self.counts), np.nan)
            columns[names[code]][event] = value
