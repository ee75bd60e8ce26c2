"""Showered, hadronised and clustered events from Pythia 8, with the settings of a card."""

import json
import math
import re
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import OUTGOING, Events, Metadata
from surrogate_core.events.checks import check_size
from surrogate_core.events.metadata import RECONSTRUCTED, compute_collision_energy
from surrogate_core.events.missing_momentum import MET_COLUMNS
from surrogate_core.events.table import compute_offsets
from surrogate_core.seeds import derive_seed
from surrogate_core.simulators.installation import build_environment, running
from surrogate_core.simulators.madgraph_card import MAX_CARD_BYTES
from surrogate_core.simulators.pythia import LARGEST_SEED

BUNDLED_CARDS = ("z-jets", "ttbar")
EVENTS_PER_JOB = 5_000
_POLL_INTERVAL_S = 0.5
_SCRIPT = Path(__file__).with_name("pythia_jets_script.py")


class PythiaCard(NamedTuple):
    name: str
    text: str


class _JobResult(NamedTuple):
    objects: np.ndarray
    """Rows of id, px, py, pz, mass and b-tag."""
    events: np.ndarray
    """Rows of object count, weight and the missing px and py."""
    summary: dict[str, Any]


def find_pythia_card(name: str | Path) -> PythiaCard | None:
    """A bundled card, or a file with settings such as `Top:all = on`. None for anything else."""
    path = Path(__file__).with_name("cards") / f"{name}.cmnd" if name in BUNDLED_CARDS else Path(name)
    if not path.is_file() or path.stat().st_size > MAX_CARD_BYTES:
        return None
    text = path.read_text("utf-8-sig", "replace")
    has_settings = re.search(r"(?m)^\s*\w+:\w+\s*=", text) and not re.search(r"(?m)^\s*generate\s", text)
    return PythiaCard(path.stem, text) if has_settings or path.suffix == ".cmnd" else None


def generate_pythia_events(
    prefix: Path, card: PythiaCard, event_count: int, seed: int, core_count: int, progress: Callable[..., None]
) -> Generator[Events, None, None]:
    """One chunk with all events, since the cross-section depends on all. They do not depend on `core_count`."""
    check_size(event_count)
    # Each job would shower the same events of a Les Houches file.
    job_size = event_count if re.search(r"(?im)^\s*Beams:LHEF\b", card.text) else EVENTS_PER_JOB
    job_sizes = [min(job_size, event_count - start) for start in range(0, event_count, job_size)]
    first_seed, environment = derive_seed(seed, "pythia jets"), build_environment(prefix)
    results: list[_JobResult] = []
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        card_path = Path(temporary) / "card.cmnd"
        card_path.write_text(card.text + "\n", "utf-8")
        active: deque[tuple[subprocess.Popen, Path, ExitStack]] = deque()
        while len(results) < len(job_sizes):
            for index in range(len(results) + len(active), min(len(results) + core_count, len(job_sizes))):
                (directory := Path(temporary) / str(index)).mkdir()
                job_seed = (first_seed + index) % LARGEST_SEED + 1
                arguments = [str(value) for value in (card_path, job_sizes[index], job_seed, directory)]
                job_stack = stack.enter_context(ExitStack())
                with (directory / "log").open("wb") as log:
                    command = [str(prefix / "bin" / "python"), "-P", str(_SCRIPT), *arguments]
                    process = job_stack.enter_context(running(command, env=environment, stdout=log, stderr=log))
                active.append((process, directory, job_stack))
            reported_count = sum(100 * _read_log(directory).count("accepted 100") for _, directory, _ in active)
            progress(sum(job_sizes[: len(results)]) + reported_count, event_count, "Pythia")
            try:
                active[0][0].wait(_POLL_INTERVAL_S)
            except subprocess.TimeoutExpired:
                continue
            _, directory, job_stack = active.popleft()
            job_stack.close()
            results.append(_read_result(directory, card))
    yield _build_events(results, card, seed)


def _read_log(directory: Path) -> str:
    return (directory / "log").read_text(errors="replace")


def _read_result(directory: Path, card: PythiaCard) -> _JobResult:
    if not (directory / "summary.json").exists():
        log = _read_log(directory)
        # An invalid setting is quoted on the line after its error.
        errors = re.findall(r"(?m)^ PYTHIA Error: .*\n.*|^.*(?:Error|Abort).*", log)
        cause = "; ".join(dict.fromkeys(" ".join(error.split()) for error in errors[:1] + errors[-1:]))
        raise SurrogateError(
            f"Pythia stopped on the card {card.name}: {cause or 'no error message'}. Correct the card."
        )
    objects, events = (
        np.fromfile(directory / "objects").reshape(-1, 6),
        np.fromfile(directory / "events").reshape(-1, 4),
    )
    return _JobResult(objects, events, json.loads((directory / "summary.json").read_text()))


def _build_events(results: list[_JobResult], card: PythiaCard, seed: int) -> Events:
    pdg_id, *momenta, is_tagged = np.concatenate([result.objects for result in results]).T
    counts, weight, *missing = np.concatenate([result.events for result in results]).T
    summary = results[0].summary
    particles = {"pdg_id": pdg_id.astype(np.int32), "status": np.full(len(pdg_id), OUTGOING, np.int8)}
    particles |= {k: v.astype(np.float32) for k, v in zip(("px", "py", "pz", "mass"), momenta, strict=True)}
    columns = {"weight": weight} if (weight != 1).any() else {}
    if "Output:bTag" in summary["flags"]:
        particles["btag"] = is_tagged.astype(np.int8)
    if "Output:missingMomentum" in summary["flags"]:
        columns |= {name: values.astype(np.float32) for name, values in zip(MET_COLUMNS, missing, strict=True)}
    cross_section, error = _estimate_cross_section(results, weight)
    beam_ids, beam_energies = tuple(summary["beam_ids"]), tuple(round(e, 6) for e in summary["beam_energies_gev"])
    metadata = Metadata(
        generator=f"Pythia {summary['version']}",
        process=card.name,
        sqrt_s_gev=compute_collision_energy(beam_ids, beam_energies),
        cross_section_pb=cross_section,
        cross_section_error_pb=error,
        beam_ids=beam_ids,
        beam_energies_gev=beam_energies,
        provenance=json.dumps({"seed": seed, "events": len(counts), "card": card.text}),
        event_level=RECONSTRUCTED,
    )
    return Events(compute_offsets(counts.astype(np.int64)), particles, columns, metadata)


def _estimate_cross_section(results: list[_JobResult], weight: np.ndarray) -> tuple[float, float]:
    """Pythia's cross-section, averaged over the jobs, times the accepted fraction of the weight. Both are in pb."""
    trials, totals, errors, weight_sums = (
        np.array([result.summary[key] for result in results])
        for key in ("trial_count", "cross_section_pb", "cross_section_error_pb", "weight_sum")
    )
    fractions, acceptance = trials / trials.sum(), float(weight.sum() / weight_sums.sum())
    total, total_error = float(fractions @ totals), float(np.linalg.norm(fractions * errors))
    acceptance_variance = max(acceptance * (1 - acceptance), 0) * acceptance * (weight @ weight) / weight.sum() ** 2
    return total * acceptance, math.hypot(total_error * acceptance, total * math.sqrt(acceptance_variance))
