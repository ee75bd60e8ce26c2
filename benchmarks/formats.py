"""Each reader and writer beside its library used alone, and the memory that a conversion takes.

python benchmarks/formats.py [--events 10000] [--repeats 3] [--memory]
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pyhepmc
import pylhe
import uproot
from timing import OURS, measure_rates, report

from surrogate_core.events import Events, bundled_sample, read_events, write_events
from surrogate_core.events.hepmc.graph import to_graph

Work = Callable[[], object]
SUFFIXES = ("parquet", "lhe", "lhe.gz", "hepmc", "root", "h5", "npz", "csv")
HEPEVT = ("px", "py", "pz", "energy", "mass", "pdg_id", "status", "parents")


def create_library_workloads(suffix: str, input_path: Path, out: Path) -> tuple[str, Work, Work]:
    """The library, its reading of our file into its own objects, and its writing of those with its defaults.

    Where that would be another job, it does ours: pyhepmc starts from arrays, and h5py writes checksums.
    """
    if suffix == "parquet":
        table = pq.read_table(input_path)
        return "pyarrow", lambda: pq.read_table(input_path), lambda: pq.write_table(table, out)
    if suffix.startswith("lhe"):
        file = pylhe.LHEFile.fromfile(input_path, generator=False)
        return "pylhe", lambda: pylhe.LHEFile.fromfile(input_path, generator=False), lambda: file.tofile(out)
    if suffix == "csv":
        rows = pyarrow.csv.read_csv(input_path)
        return "pyarrow", lambda: pyarrow.csv.read_csv(input_path), lambda: pyarrow.csv.write_csv(rows, out)
    if suffix == "npz":
        arrays = dict(np.load(input_path))
        return "numpy", lambda: dict(np.load(input_path)), lambda: np.savez(out, **arrays)

    def read() -> object:
        if suffix == "hepmc":
            with pyhepmc.open(input_path) as file:
                return list(file)
        if suffix == "root":
            with uproot.open(input_path) as file:
                return file["events"].arrays()
        with h5py.File(input_path) as file:
            groups = [file["particles"], file["events"]]
            return {"offsets": file["offsets"][:]} | {item.name: item[:] for group in groups for item in group.values()}

    def write() -> None:
        if suffix == "hepmc":
            with pyhepmc.open(out, "w") as file:
                for number, (start, stop) in enumerate(pairwise(offsets.tolist())):
                    event = pyhepmc.GenEvent()
                    event.from_hepevt(number, *(graph[name][start:stop] for name in HEPEVT))
                    event.weights = [1.0]
                    file.write(event)
        elif suffix == "root":
            with uproot.recreate(out) as file:
                file.mktree("events", {name: held[name] for name in ak.fields(held)})
        else:
            with h5py.File(out, "w") as file:
                for name, values in held.items():
                    file.create_dataset(name, data=values, chunks=(min(len(values), 32768),), fletcher32=True)

    held = read()
    if suffix == "hepmc":
        offsets, graph = to_graph(read_events(input_path))
    return {"hepmc": "pyhepmc", "root": "uproot", "h5": "h5py"}[suffix], read, write


def time_format(suffix: str, events: Events, directory: Path, repeats: int) -> None:
    def counted(work: Work) -> Callable[[], float]:
        return lambda: (work(), len(events))[1]

    input_path = directory / f"ours.{suffix}"
    write_events(input_path, events)
    name, read, write = create_library_workloads(suffix, input_path, directory / f"theirs.{suffix}")
    read_uncached = counted(
        lambda: (input_path.touch(), read_events(input_path))
    )  # a HepMC file is checked only when it has changed
    report(f"reading .{suffix}", measure_rates({OURS: read_uncached, name: counted(read)}, repeats))
    report(
        f"writing .{suffix}",
        measure_rates({OURS: lambda: write_events(input_path, events, True), name: counted(write)}, repeats),
    )


def time_formats(directory: Path, count: int, repeats: int) -> None:
    sample = read_events(bundled_sample("w2j"))
    print("| W+2 jet events a second, one core | ours | the library alone | ratio |\n|---|---|---|---|")
    for suffix in SUFFIXES:
        size = count if suffix.startswith(("lhe", "hepmc")) else 10 * count
        time_format(suffix, sample[np.arange(size) % len(sample)], directory, repeats)


def measure_peak_megabytes(*arguments: object) -> float:
    # A child of this large process would inherit its peak, so a small one stands between them.
    measure = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    command = [sys.executable, "-c", measure, sys.executable, "-m", "surrogate_core", "convert", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[0].startswith("Wrote"), lines
    return int(lines[-1]) / (2**20 if os.uname().sysname == "Darwin" else 2**10)


def measure_memory(directory: Path, suffixes: list[str]) -> None:
    sample = read_events(bundled_sample("w2j"))[:100_000]
    for name, copies in (("small", 1), ("large", 10)):
        write_events(directory / f"{name}.parquet", [sample] * copies)
    print("\nPeak MB of `surrogate convert`, for 10⁵ and 10⁶ events\n")
    print("| format | from Parquet | to Parquet |\n|---|---|---|")
    for suffix in suffixes:
        peaks = []
        for name in ("small", "large"):
            middle, back = directory / f"middle.{suffix}", directory / "back.parquet"
            peaks.append(
                (measure_peak_megabytes(directory / f"{name}.parquet", middle), measure_peak_megabytes(middle, back))
            )
            middle.unlink()
            back.unlink()
        cells = (f"{small:.0f}, {large:.0f} (×{large / small:.2f})" for small, large in zip(*peaks, strict=True))
        print(f"| {suffix} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000, help="for the text records; ten times that for tables")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", nargs="*", metavar="SUFFIX", help="measure memory instead, for these or all")
    options = parser.parse_args()
    logging.disable()
    pa.set_cpu_count(1)
    with tempfile.TemporaryDirectory() as directory:
        if options.memory is None:
            time_formats(Path(directory), options.events, options.repeats)
        else:
            measure_memory(Path(directory), options.memory or [*SUFFIXES, "npy"])


if __name__ == "__main__":
    main()
