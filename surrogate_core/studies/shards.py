"""Sampling on Dask. The shards depend on the request alone, never on the workers."""

import math
import os
import re
import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from surrogate_core.atomic import check_absent, lock_output
from surrogate_core.errors import SurrogateError
from surrogate_core.events.formats import format_of
from surrogate_core.execution.clusters import connect, iter_results
from surrogate_core.failures import format_error_line
from surrogate_core.models.chunks import Chunk
from surrogate_core.runs import Run, layout
from surrogate_core.seeds import resolve_seed
from surrogate_core.studies.sampling import SampleRequest

MAX_SHARDS = 500
_torch_in_use = threading.Lock()


@dataclass(frozen=True)
class Shard:
    job: SampleRequest
    chunks: list[Chunk]
    file: Path


def sample_shards(
    run: Run | str | Path,
    count: int,
    out: str | Path,
    scheduler: str,
    *,
    seed: int | None = None,
    variant: str | None = None,
    energies: Sequence[float] = (),
    where: str | Sequence[str] = (),
    device: str = "cpu",
    dress: bool | None = None,
    overwrite: bool = False,
    progress: Callable[[float, float], None] | None = None,
) -> list[Path]:
    """As `sample_to_file`, but `out` becomes a directory of files `part-00000` and so on, which appears whole.

    Until then the shards lie in a hidden directory beside it, whose name records the seed. After an interruption, the
    same call resumes from it.
    """
    out = Path(out).expanduser()
    seed = resolve_seed(find_interrupted_seed(out) if seed is None else seed)
    job = SampleRequest.create(run, count, seed, variant, energies, device, where, dress)
    check_absent(out, overwrite)
    if not out.is_dir():
        job.check_output(out, overwrite)
    elif any(not item.name.startswith("part-") for item in out.iterdir()):
        raise SurrogateError(f"{out} holds other files than shards, so it is not replaced. Choose another name.")
    suffix = max((s for s in format_of(out).suffixes if out.name.lower().endswith(s)), key=len)
    version = Run(job.run).record.started if job.run.is_dir() else job.run.stat().st_mtime
    hidden = out.absolute().with_name(f".{out.name}.{layout.hash_name(repr((job, version)))}.seed{seed}")
    chunks = job.plan_chunks()
    size = math.ceil(len(chunks) / MAX_SHARDS)
    shards = [
        Shard(job, chunks[start : start + size], hidden / f"part-{start // size:05d}{suffix}")
        for start in range(0, len(chunks), size)
    ]
    out.parent.mkdir(parents=True, exist_ok=True)
    with lock_output(out):
        with connect(scheduler) as client:
            hidden.mkdir(exist_ok=True)
            try:
                missing = [shard for shard in shards if not shard.file.exists()]
                for done, (_, error) in enumerate(iter_results(client, write_shard, missing), 1):
                    if error is not None:
                        raise SurrogateError(format_error_line(error))
                    if progress:
                        progress(len(shards) - len(missing) + done, len(shards))
            finally:
                with suppress(OSError):
                    hidden.rmdir()  # only if it is empty
        for partial in hidden.glob(".partial-*"):  # of a worker that was killed
            partial.unlink()
        check_absent(out, overwrite)
        if out.is_dir():
            shutil.rmtree(out)
        out.unlink(missing_ok=True)
        hidden.rename(out)
        for stale in _find_interrupted_samples(out):  # or a later sample would repeat their seed
            shutil.rmtree(stale)
    return [out / shard.file.name for shard in shards]


def find_interrupted_seed(out: Path) -> int | None:
    """The seed of the latest sharded sample for `out` that was interrupted."""
    directories = _find_interrupted_samples(out.expanduser())
    return int(max(directories, key=os.path.getmtime).suffix.removeprefix(".seed")) if directories else None


def _find_interrupted_samples(out: Path) -> list[Path]:
    pattern = re.compile(rf"\.{re.escape(out.name)}\.\w+\.seed\d+")
    return [path for path in out.parent.glob(".*") if pattern.fullmatch(path.name)]


def write_shard(shard: Shard) -> None:
    """On a worker. torch has one random state a process, and its rounding may depend on the number of threads."""
    from surrogate_core.parallel.threads import use_one_thread

    if not shard.file.parent.is_dir():
        raise SurrogateError(f"A worker does not see {shard.file.parents[1]}. Write to a file system that all share.")
    with _torch_in_use, use_one_thread():
        shard.job.write(shard.file, shard.chunks, overwrite=True)
