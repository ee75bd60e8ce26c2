"""Running MadGraph5_aMC@NLO on a card."""

import json
import math
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Generator
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata, iter_events
from surrogate_core.events.cards import parse_run_card
from surrogate_core.seeds import derive_seed
from surrogate_core.simulators.installation import build_environment, running
from surrogate_core.simulators.madgraph_card import PROCESS_DIRECTORY, Card, build_launch_script, build_output_script
from surrogate_core.simulators.madgraph_checks import LogMonitor

MAX_LAUNCH_EVENTS = 250_000
MAX_SEED = 30081**2
_STAGES = {
    "Generating Helas": "code",
    "compile directory": "compiling",
    "Running Survey": "survey",
    "Refine results": "events",
    "Combining Events": "unweighting",
    "Running MadSpin": "decays",
}


def iter_madgraph_events(
    prefix: Path, card: Card, count: int, seed: int, core_count: int, progress: Callable[..., None]
) -> Generator[Events, None, None]:
    """Exactly `count` events, from as many runs as that takes."""
    generated_count = 0

    def report(stage: str, done: int = 0, total: int | None = None) -> None:
        progress(done, total, f"MadGraph, {generated_count:,} of {count:,} events generated: {stage}")

    with tempfile.TemporaryDirectory(prefix="surrogate-madgraph-") as directory:
        session = _Session(prefix, Path(directory), card, report)
        files: list[Path] = []
        run_seeds: list[int] = []
        event_count_errors: list[float] = []
        while generated_count < count:
            requested_count = min(count - generated_count, MAX_LAUNCH_EVENTS)
            run_seeds.append(derive_seed(seed, "madgraph", len(files)) % MAX_SEED + 1)
            file, relative_error = session.launch(requested_count, run_seeds[-1], core_count)
            files.append(file)
            actual_count = sum(map(len, iter_events(file)))
            event_count_errors.append(relative_error * actual_count)
            if actual_count < requested_count / 10:
                raise SurrogateError(
                    f"MadGraph generated only {actual_count:,} of {requested_count:,} events. "
                    "Check the card for a missing cut."
                )
            generated_count += actual_count

        provenance = json.dumps({"seed": seed, "iseed": run_seeds, "card": card.get_commands()})
        relative_error = math.hypot(*event_count_errors) / generated_count
        for chunk in iter_events(files, limit=count):
            metadata = _fill_missing_error(chunk.metadata, relative_error)
            yield replace(chunk, metadata=replace(metadata, provenance=provenance))


def _fill_missing_error(metadata: Metadata, relative_error: float) -> Metadata:
    """From 80 integration channels on, MadGraph's event file states an error of 0, and only its log has the error."""
    total = metadata.cross_section_pb
    if metadata.cross_section_error_pb or not (total and relative_error):
        return metadata
    subprocesses = [
        (part, relative_error * math.sqrt(abs(part) * total), max_weight, process_id)
        for part, _, max_weight, process_id in metadata.subprocesses or ()
    ]
    return replace(metadata, cross_section_error_pb=relative_error * total, subprocesses=subprocesses or None)


class _Session:
    """One process's code in a directory, and the runs of it."""

    def __init__(self, prefix: Path, directory: Path, card: Card, report: Callable[..., None]) -> None:
        self.executable, self.environment = prefix / "bin" / "mg5_aMC", build_environment(prefix)
        self.directory, self.card, self.report = directory, card, report
        self.cards, self.default_cards = directory / PROCESS_DIRECTORY / "Cards", directory / "default_cards"
        log = self._run_script(build_output_script(card), "diagrams")
        run_card = self.cards / "run_card.dat"
        if log.find_aborted_command() or not run_card.exists():
            _raise_failure(log, log.find_exception() or "it wrote no code for the process")
        # The process line does not tell: a loop-induced process, for one, has a leading-order card.
        self.is_leading_order = "use_syst" in parse_run_card(run_card.read_text())
        shutil.copytree(self.cards, self.default_cards)

    def launch(self, event_count: int, seed: int, core_count: int) -> tuple[Path, float]:
        """The event file of a new run, whose banner matches the request, and its cross-section's relative error."""
        shutil.rmtree(self.cards)  # lines such as `decay --add` would apply twice
        shutil.copytree(self.default_cards, self.cards, copy_function=shutil.copy)
        previous_files = self._list_event_files()
        script = build_launch_script(self.card, event_count, seed, core_count, self.is_leading_order)
        log = self._run_script(script, "starting")
        files = sorted(self._list_event_files() - previous_files)
        decayed = [file for file in files if "_decayed" in file.parent.name]
        if not files:
            _raise_failure(log, log.find_exception() or "it wrote no events")
        if (self.cards / "madspin_card.dat").exists() and not decayed:
            _raise_failure(log, log.find_exception() or "MadSpin wrote no decayed events")
        if len(files) - len(decayed) > 1 or len(decayed) > 1:
            _raise_failure(log, f"one launch wrote {len(files)} event files, as a scan of a parameter does")
        banner = next(iter_events(files[0], limit=1)).metadata
        if cause := log.find_aborted_command() or log.find_banner_mismatch(banner, event_count, seed):
            _raise_failure(log, cause)
        return (decayed or files)[0], log.find_relative_error()

    def _list_event_files(self) -> set[Path]:
        return set(self.directory.glob(f"{PROCESS_DIRECTORY}/Events/*/*events.lhe.gz"))

    def _run_script(self, script: str, stage: str) -> LogMonitor:
        (self.directory / "commands").write_text(script)
        log = LogMonitor()
        self.report(stage)
        with running(
            [self.executable, "commands"],
            cwd=self.directory,
            env=self.environment | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                if cause := log.add_line(line):
                    _raise_failure(log, cause)
                if jobs := re.search(r"Idle: (\d+),\s+Running: (\d+),\s+Completed: (\d+)", line):
                    self.report(stage, int(jobs[3]), sum(map(int, jobs.groups())))
                elif next_stage := next((name for text, name in _STAGES.items() if text in line), None):
                    self.report(stage := next_stage)
        return log


def _raise_failure(log: LogMonitor, cause: str) -> NoReturn:
    with tempfile.NamedTemporaryFile("w", prefix="madgraph-", suffix=".log", delete=False) as file:
        file.write("\n".join(log.lines))
    raise SurrogateError(f"MadGraph failed: {cause[:300].rstrip('.')}. Correct the card; the log is {file.name}.")
