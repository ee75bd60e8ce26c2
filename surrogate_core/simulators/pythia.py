"""A trial shower with Pythia 8, to see whether it takes a Les Houches file and what jets it makes of it."""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import resolve_event_paths
from surrogate_core.seeds import derive_seed
from surrogate_core.simulators.installation import build_environment, find_program, running

LARGEST_SEED = 900_000_000


class Shower(NamedTuple):
    """Jets are anti-kT with R = 0.4, pT > 30 GeV and |η| < 5, of all visible particles."""

    jet_count: np.ndarray
    leading_pt: np.ndarray
    """0 where an event has no jet."""
    weight: np.ndarray
    cross_section_pb: float
    failed: int
    """The events that Pythia gave up on."""
    messages: dict[str, int]
    """Pythia's errors and warnings, and how often each came."""


def shower(
    path: str | Path,
    count: int = 10_000,
    seed: int = 0,
    settings: Sequence[str] = ("PartonLevel:MPI = off",),
    progress: Callable[[int, int], None] | None = None,
) -> Shower:
    """Shower and hadronise the first `count` events. Multiple interactions take most of the time, so they are off."""
    prefix, source = find_program("pythia"), resolve_event_paths(path)[0].absolute()
    seeding = ["Random:setSeed = on", f"Random:seed = {derive_seed(seed, 'pythia') % LARGEST_SEED + 1}"]
    with tempfile.TemporaryDirectory() as scratch:
        results, log = Path(scratch) / "results.json", []
        script = Path(__file__).with_name("pythia_script.py")
        command: list[str | Path] = [
            prefix / "bin" / "python",
            "-P",
            script,
            source,
            str(count),
            results,
            *seeding,
            *settings,
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
        with running(command, env=build_environment(prefix), **pipes) as process:
            for line in process.stdout or ():
                log.append(line)
                if progress is not None and line.startswith("showered "):
                    progress(int(line.split()[1]), count)
        if not results.exists():
            cause = next((line.strip() for line in log if re.search("Error|Abort", line)), "it gave no reason")
            raise SurrogateError(f"Pythia stopped on {path}: {cause}. Check the file with `surrogate inspect`.")
        summary = json.loads(results.read_text())
    listed = re.findall(r"(?m)^ \|\s+(\d+)\s+((?:Abort|Error|Warning) .*?)[ |]*$", "".join(log))
    return Shower(
        np.array([len(jets) for jets in summary["jet_pt"]]),
        np.array([max(jets, default=0.0) for jets in summary["jet_pt"]]),
        np.array(summary["weights"]),
        summary["cross_section_pb"],
        summary["failed"],
        {message: int(times) for times, message in listed if "reached end of" not in message},
    )
