"""LHEH5, the Les Houches events in HDF5 that Sherpa, Pepper and pylhe write (arXiv:1905.05120, arXiv:2309.13154).

Versions 0.1 to 1.0 have the groups `event`, `particle`, `init` and `procInfo`, with a dataset for each column.
Version 2 has the matrices `events`, `particles`, `init` and `procInfo`.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace

import h5py
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.columns import MAX_CHUNK_VALUES, split_by_particles
from surrogate_core.events.hdf5_datasets import decode_text, get_column_names
from surrogate_core.events.lhe.header import read_header
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.normalisation import TRIALS
from surrogate_core.events.particle_columns import build_events, keep_particles
from surrogate_core.events.rows import Columns
from surrogate_core.events.spelling import WEIGHT_PREFIX, Layout, interpret_name
from surrogate_core.events.table import Events, expand_ranges

log = logging.getLogger(__name__)
_COLUMNS = {
    "init": "beamA beamB energyA energyB PDFgroupA PDFgroupB PDFsetA PDFsetB weightingStrategy numProcesses",
    "procInfo": "procId npLO npNLO xSection error unitWeight",
    "events": "pid nparticles start trials scale fscale rscale aqed aqcd",
    "particles": "id status mother1 mother2 color1 color2 px py pz e m lifetime spin",
}
_EVENT_COLUMNS = {
    "pid": "process_id",
    "scale": "scale",
    "aqed": "alpha_qed",
    "aqcd": "alpha_s",
    "fscale": "scales_muf",
    "rscale": "scales_mur",
    "npLO": "event_npLO",
    "npNLO": "event_npNLO",
}


def is_lheh5(file: h5py.Group) -> bool:
    return any({"init", "procInfo", f"event{s}", f"particle{s}"} <= file.keys() for s in ("", "s"))


def read_lheh5(file: h5py.Group, size: int) -> Iterator[Events]:
    """An event whose weights are all 0 is a failed attempt. Its trials go to the next event, or else to the last."""
    processes = {name: np.ravel(values) for name, values in _read_table(file, "procInfo", ()).items()}
    metadata, previous, pending_trials = _read_metadata(file, processes), None, 0.0
    if "ctevents" in file:
        log.warning("The MC@NLO counter-terms in `ctevents` are not read. Only Sherpa's shower uses them.")
    lengths = file["events"] if "events" in file else file["event/nparticles"]
    size = min(size, MAX_CHUNK_VALUES // (lengths.shape[1:] or (1,))[0] + 1)
    for start in range(0, len(lengths), size):
        table, weights = _read_events(file, slice(start, start + size))
        rows = np.flatnonzero(np.any([values != 0 for values in weights.values()], axis=0))
        trials = np.nan_to_num(table["trials"], nan=1) if "trials" in table else np.ones(len(table["start"]))
        cumulative = np.r_[0, pending_trials + np.cumsum(trials, dtype=np.float64)[rows]]
        pending_trials += trials.sum(dtype=np.float64) - cumulative[-1]
        table |= _get_multiplicities(table, processes)
        columns = {name: table[key][rows] for key, name in _EVENT_COLUMNS.items() if key in table}
        columns |= {name: values[rows] for name, values in weights.items()} | {TRIALS: np.diff(cumulative)}
        starts, counts = (table[name][rows].astype(np.int64) for name in ("start", "nparticles"))
        for part in _split_by_extent(starts, counts):
            if previous is not None:
                yield previous
            particles = _read_particles(file, starts[part], counts[part])
            previous = build_events(*particles, {k: v[part] for k, v in columns.items()}, metadata, Layout())
    if previous is not None:
        previous.columns[TRIALS][-1] += pending_trials
        yield previous


def _read_table(file: h5py.Group, key: str, rows: slice | tuple) -> Columns:
    """The columns of a matrix, by its attribute or in the standard order, or those of a group of datasets."""
    item = file[key] if key in file else file[key.removesuffix("s")]
    if isinstance(item, h5py.Group):
        return {name: dataset[rows] for name, dataset in item.items() if isinstance(dataset, h5py.Dataset)}
    values, standard = item[rows], _COLUMNS[key].split()
    if values.shape[-1] < len(standard):
        raise SurrogateError(f"its LHEH5 dataset {key} has {values.shape[-1]} columns, and needs {len(standard)}.")
    names = get_column_names(item) or standard + [str(index) for index in range(values.shape[-1] - len(standard))]
    return dict(zip(names, np.moveaxis(values, -1, 0), strict=True))


def _read_events(file: h5py.Group, rows: slice) -> tuple[Columns, Columns]:
    """The standard columns under LHEH5's names, and the weights under ours."""
    table = _read_table(file, "events", rows)
    if "start" not in table:
        table["start"] = file["index/start"][rows]
    if "events" in file:
        named = {k: v for k, v in table.items() if k not in (*_COLUMNS["events"].split(), *_EVENT_COLUMNS)}
    else:
        matrix = table["weight"].reshape(len(table["weight"]), -1)
        named = dict(
            zip(get_column_names(file["event/weight"]) or map(str, range(matrix.shape[1])), matrix.T, strict=True)
        )
    nominal = "NOMINAL" if "NOMINAL" in named else next(iter(named))
    return table, {"weight": named.pop(nominal)} | {WEIGHT_PREFIX + name: values for name, values in named.items()}


def _get_multiplicities(table: Columns, processes: Columns) -> Columns:
    """Each event's npLO and npNLO, which a merged shower needs. An unlisted `pid` counts the processes from 1."""
    ids, order = processes["procId"], np.argsort(processes["procId"])
    match = order[np.searchsorted(ids, table["pid"], sorter=order).clip(max=len(ids) - 1)]
    index = np.where(ids[match] == table["pid"], match, table["pid"].astype(int) - 1).clip(0)
    names = [name for name in ("npLO", "npNLO") if name not in table and np.isfinite(processes.get(name, np.nan)).all()]
    return {name: processes[name].take(index, mode="clip").astype(np.int32) for name in names}


def _split_by_extent(starts: np.ndarray, counts: np.ndarray) -> Iterator[slice]:
    """Runs of events whose particles lie close together. Writers leave gaps, and parallel ones any order."""
    bounds = np.flatnonzero(np.diff(starts // MAX_CHUNK_VALUES, prepend=np.nan)).tolist()
    for start, stop in zip(bounds, [*bounds[1:], len(starts)], strict=False):
        yield from (slice(start + part.start, start + part.stop) for part in split_by_particles(counts[start:stop]))


def _read_particles(file: h5py.Group, starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, Columns]:
    first, last = starts.min(), (starts + counts).max()
    table = _read_table(file, "particles", slice(max(first, 0), last))
    if first < 0 or counts.min() < 0 or len(table["id"]) < last - first:
        raise SurrogateError("it is corrupt: an event's `start` and `nparticles` lie outside its particles.")
    rows = expand_ranges(starts - first, counts)
    particles = {interpret_name(name).quantity: values[rows] for name, values in table.items()}
    return keep_particles(counts, particles, particles["pdg_id"] != 0)


def _read_metadata(file: h5py.Group, processes: Columns) -> Metadata:
    """`init` and `procInfo` are Les Houches' <init> block. pylhe stores the rest of the header as text."""
    init = {name: np.ravel(values)[0] for name, values in _read_table(file, "init", ()).items()}
    init["numProcesses"] = len(processes["procId"])
    lines = [[init[name] for name in _COLUMNS["init"].split()]]
    lines += np.column_stack([processes[name] for name in ("xSection", "error", "unitWeight", "procId")]).tolist()
    block = "\n".join(" ".join(f"{number:.17g}" for number in np.nan_to_num(line)) for line in lines)
    header = decode_text(file["xml/header"][()]) if "xml/header" in file else ""
    metadata = read_header(f"{header}\n<init>\n{block}\n</init>")
    generator = [file["init"].attrs.get(key, "") for key in ("generatorName", "generatorVersion")]
    if len(file.get("generators", ())):
        generator = file["generators"][0, :2]
    return replace(metadata, generator=" ".join(map(decode_text, generator)).strip() or metadata.generator)
