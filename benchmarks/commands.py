"""The commands as a user meets them, start-up included, and the scoring of a million events.

python benchmarks/commands.py [RUN] [--long]

RUN is a fit of W + 3 jets. Without one, the bundled sample is fitted first, at the preset `quick`.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import psutil
from flows import PAPER, PEER_BATCHES, create_peers, sample_in_batches
from timing import OURS, measure_rates, report

from surrogate_core.events import bundled_sample, read_events, write_events
from surrogate_core.physics.observables import collider_observables
from surrogate_core.runs.scoring import Scorer

EVENTS, PEER_EVENTS, LONG_EVENTS = 2_000_000, 96_000, 10**8


def build_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "surrogate_core", *map(str, arguments)]


def run_surrogate(*arguments: object) -> None:
    subprocess.run(build_command(*arguments), check=True, capture_output=True)


def print_duration(title: str, work: Callable[[], object], repeats: int = 5) -> None:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    print(f"| {title} | {statistics.median(seconds):.2f} ± {(max(seconds) - min(seconds)) / 2:.2f} s | | |", flush=True)


def benchmark_long_sampling(run: Path, directory: Path) -> None:
    """Peak memory, and the rate in each quarter of the run as the file's growth shows it."""
    directory.mkdir()
    process = psutil.Popen(build_command("sample", run, "-n", LONG_EVENTS, "--out", directory / "long.parquet"))
    started, peak, sizes = time.perf_counter(), 0, []
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        sizes.append((time.perf_counter(), sum(file.stat().st_size for file in directory.iterdir())))
        time.sleep(0.2)
    marks = [sizes[quarter * (len(sizes) - 1) // 4] for quarter in range(5)]
    rates = [LONG_EVENTS * (b[1] - a[1]) / marks[-1][1] / (b[0] - a[0]) for a, b in pairwise(marks)]
    steady = ", ".join(f"{rate:,.0f}" for rate in rates)
    print(f"| 10⁸ events | {time.perf_counter() - started:.0f} s, {peak / 1e9:.2f} GB; by quarter {steady} | | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", type=Path)
    parser.add_argument("--long", action="store_true", help="also sample 10⁸ events, which takes minutes and 30 GB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run, out = options.run or directory / "run", directory / "events.parquet"
        if options.run is None:
            run_surrogate("run", "fit", "--preset", "quick", "-p", "events", bundled_sample("w3j"), "--out", run)

        def sample(count: int, path: Path = out, *flags: str) -> int:
            run_surrogate("sample", run, "-n", count, "--out", path, "--overwrite", *flags)
            return count

        peers = {name: peer for name, peer in create_peers(PAPER).items() if name != OURS}
        outputs = {
            "complete events to `.lhe.gz`": (directory / "events.lhe.gz",),
            "complete events to Parquet": (out,),
            "momenta alone to Parquet": (out, "--no-dress"),
        }
        work = {title: partial(sample, EVENTS, *arguments) for title, arguments in outputs.items()}
        for (name, peer), batch in product(peers.items(), PEER_BATCHES):
            work[name, batch] = partial(sample_in_batches, peer, PEER_EVENTS, batch)
        rates = measure_rates(work, 3)
        peer_rates = {name: max(rates[name, batch] for batch in PEER_BATCHES) for name in peers}
        for title in outputs:
            report(f"`surrogate sample` of a fit, {title}", {OURS: rates[title]} | peer_rates)
        events = read_events(out)
        truth, other = events[: EVENTS // 2], events[EVENTS // 2 :]
        print_duration(
            "observables, histograms, χ² and Wasserstein distances, 10⁶ against 10⁶",
            lambda: Scorer(directory / "scores", collider_observables(truth)).add("other", collider_observables(other)),
            repeats=2,
        )
        write_events(out, read_events(bundled_sample("w2j"))[:100_000], overwrite=True)
        print_duration("`surrogate --help`", lambda: run_surrogate("--help"))
        print_duration("`surrogate inspect`, 10⁵ events", lambda: run_surrogate("inspect", out))
        print_duration("the first 1,000 events, in a new process", lambda: sample(1000), repeats=3)
        if options.long:
            benchmark_long_sampling(run, directory / "long")


if __name__ == "__main__":
    main()
