"""Single hadron-nucleus collisions from Geant4, through a small C++ program that is compiled on first use."""

import hashlib
import json
import logging
import os
import shlex
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from platformdirs import user_cache_path

from surrogate_core.atomic import replace_atomically
from surrogate_core.errors import SurrogateError
from surrogate_core.events import INCOMING, Events, Metadata
from surrogate_core.physics.hadron_cross_sections import CrossSectionTable
from surrogate_core.seeds import derive_seed
from surrogate_core.simulators.geant4_reaction import DEFAULT_ENERGIES, PROJECTILES, Reaction
from surrogate_core.simulators.installation import build_environment, running

log = logging.getLogger(__name__)

_SOURCE = Path(__file__).with_name("geant4_collisions.cc")
_PARTICLE = np.dtype([("pdg_id", "i4"), ("status", "i4"), ("px", "f4"), ("py", "f4"), ("pz", "f4"), ("mass", "f4")])


class _Worker(NamedTuple):
    input_fd: int
    output: IO[bytes]
    log: IO[bytes]


def get_job_size(reaction: Reaction) -> int:
    """Events in each job, and so in each yielded chunk. An inelastic collision on a nucleus takes up to 10 ms."""
    return 1000 if reaction.mass_number > 1 and reaction.mode != "elastic" else 5000


def simulate_collisions(
    prefix: Path,
    count: int,
    energies: Sequence[float],
    seed: int,
    reaction: Reaction,
    cores: int,
    progress: Callable[..., None],
) -> Generator[Events, None, None]:
    """`count` collisions at each kinetic energy in turn, or at the defaults. They do not depend on `cores`."""
    environment = build_environment(prefix)
    progress(0, None, "Geant4: starting")
    version = _query_config(environment, "--version")[0]
    program = _compile_program(prefix, version, environment)
    job_size = get_job_size(reaction)
    jobs_per_energy = -(-count // job_size)
    with ExitStack() as stack:
        worker_count = min(cores, len(energies or DEFAULT_ENERGIES) * jobs_per_energy)
        workers = [stack.enter_context(_start_worker(program, reaction, environment)) for _ in range(worker_count)]
        tables = [_read_preamble(worker, reaction) for worker in workers]
        table = CrossSectionTable.from_dense_grid(*tables[0].T)
        uses_defaults, energies = not energies, reaction.resolve_energies(energies, table)
        metadata = Metadata(
            generator=f"Geant4 {version} FTFP_BERT_ATL",
            process=reaction.description,
            provenance=json.dumps({"seed": seed, "kinetic_energies_gev": energies, "events_each": count}),
            cross_section_table=table.model_dump_json(),
        )
        jobs = (
            f"{derive_seed(seed, 'geant4', float(energy), energies[:index].count(energy), start)} "
            f"{float(energy)!r} {min(job_size, count - start)} {reaction.mode}\n"
            for index, energy in enumerate(energies)
            for start in range(0, count, job_size)
        )
        for job_index, worker in enumerate(_dispatch_jobs(jobs, workers)):
            events = _read_events(worker, metadata)
            energy_index, part = divmod(job_index, jobs_per_energy)
            progress(energy_index * count + min((part + 1) * job_size, count), count * len(energies), "Geant4")
            problem = f"Geant4 gives no {reaction.description} collision at {energies[energy_index]:g} GeV"
            if len(events):
                yield events
            elif not uses_defaults:
                raise SurrogateError(f"{problem}. Choose another --energy.")
            elif not part:
                log.warning("%s, so that default energy is skipped.", problem)


def _dispatch_jobs(jobs: Iterator[str], workers: list[_Worker]) -> Iterator[_Worker]:
    """Submit the jobs round-robin, two for each worker at a time, and yield the worker whose result is next."""
    pending: deque[_Worker] = deque()
    for job, worker in zip(jobs, cycle(workers)):
        with suppress(BrokenPipeError):  # reading the result reports why the worker exited
            os.write(worker.input_fd, job.encode())
        pending.append(worker)
        if len(pending) >= 2 * len(workers):
            yield pending.popleft()
    yield from pending


@contextmanager
def _start_worker(program: Path, reaction: Reaction, environment: dict[str, str]) -> Iterator[_Worker]:
    read_fd, write_fd = os.pipe()
    arguments = write_fd, PROJECTILES[reaction.projectile], reaction.element, reaction.mass_number
    with os.fdopen(read_fd, "rb") as output, tempfile.TemporaryFile() as log_file:
        options = {"stdin": subprocess.PIPE, "stdout": log_file, "stderr": log_file, "pass_fds": [write_fd]}
        with running([program, *map(str, arguments)], env=environment, **options) as process:
            os.close(write_fd)
            assert process.stdin is not None
            yield _Worker(process.stdin.fileno(), output, log_file)


def _read_message(worker: _Worker) -> bytes:
    header = worker.output.read(8)
    size = int.from_bytes(header, "little", signed=True)
    data = worker.output.read(max(size, 0))
    if len(header) < 8 or len(data) != size:
        worker.log.seek(0)
        log_tail = " ".join(worker.log.read().decode(errors="replace").replace("*", "").split())[-200:]
        raise SurrogateError(
            f"Geant4 stopped without events ({log_tail}). Check its installation, or try another energy."
        )
    return data


def _read_preamble(worker: _Worker, reaction: Reaction) -> np.ndarray:
    """Validate the target, and return rows of kinetic energy, elastic and inelastic cross-section."""
    element, mass_numbers = reaction.element, np.frombuffer(_read_message(worker), np.int32).tolist()
    if not mass_numbers:
        raise SurrogateError(f"Unknown element {element!r}. Give a target from H1 to U238, such as Fe56.")
    if reaction.mass_number not in mass_numbers:
        problem = "is not a natural isotope" if reaction.mass_number else "has no mass number"
        choices = ", ".join(f"{element}{mass_number}" for mass_number in mass_numbers)
        raise SurrogateError(f"The target {element}{reaction.mass_number or ''} {problem}. Choose from: {choices}.")
    return np.frombuffer(_read_message(worker), np.float64).reshape(-1, 3)


def _read_events(worker: _Worker, metadata: Metadata) -> Events:
    table = np.frombuffer(_read_message(worker), _PARTICLE)
    particles = {name: table[name].copy() for name in _PARTICLE.names or ()} | {
        "status": table["status"].astype(np.int8)
    }
    return Events(np.r_[np.flatnonzero(table["status"] == INCOMING)[::2], len(table)], particles, {}, metadata)


def _query_config(environment: dict[str, str], *options: str) -> list[str]:
    result = subprocess.run(["geant4-config", *options], env=environment, capture_output=True, text=True, check=False)
    if result.returncode or not result.stdout.strip():
        raise SurrogateError("geant4-config failed. Reinstall Geant4: surrogate simulate --install geant4")
    return shlex.split(result.stdout)


def _compile_program(prefix: Path, version: str, environment: dict[str, str]) -> Path:
    key = hashlib.sha256(repr((prefix, version, _SOURCE.read_bytes())).encode()).hexdigest()[:16]
    program = user_cache_path("surrogate-lab") / f"geant4-collisions-{key}"
    if not program.exists():
        flags = [*_query_config(environment, "--cflags", "--libs"), f"-Wl,-rpath,{prefix / 'lib'}"]
        with replace_atomically(program) as partial:
            command = [environment.get("CXX", "c++"), "-O2", str(_SOURCE), "-o", str(partial), *flags]
            result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
            if result.returncode:
                cause = next((line for line in result.stderr.splitlines() if "error" in line), result.stderr[-200:])
                raise SurrogateError(
                    f"Cannot compile against Geant4 {version}: {cause.strip()}. "
                    "Install the supported one: surrogate simulate --install geant4"
                )
    return program
