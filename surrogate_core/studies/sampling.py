"""Sampling a run or a saved model, into memory or a file. torch is imported only once the request is checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, check_output, write_events
from surrogate_core.events.formats import LES_HOUCHES
from surrogate_core.models.chunks import Chunk, Points, plan_chunks
from surrogate_core.runs import Run
from surrogate_core.seeds import draw_fresh_seed, resolve_seed
from surrogate_core.studies.loading import get_model_record, load_model, open_model_source
from surrogate_core.studies.points import check_points_output, write_points
from surrogate_core.studies.settings import Settings


def sample(
    run: Run | str | Path,
    count: float,
    *,
    seed: int | None = None,
    variant: str | None = None,
    energies: Sequence[float] = (),
    where: str | Sequence[str] = (),
    device: str = "cpu",
) -> Events | Points:
    """`count` events (at each energy) in memory: those that `sample_to_file` writes, before any dressing."""
    return load_model(run, variant, device).sample(count, seed=seed, energy=energies, dress=False, where=where)


def sample_to_file(
    run: Run | str | Path,
    count: float,
    out: str | Path,
    *,
    seed: int | None = None,
    variant: str | None = None,
    energies: Sequence[float] = (),
    where: str | Sequence[str] = (),
    device: str = "cpu",
    dress: bool | None = None,
    overwrite: bool = False,
    progress: Callable[[float, float], None] | None = None,
) -> int:
    """Stream `count` events (at each energy) into `out`, whose suffix names the format. Returns the number written.

    As in `Model.sample`, the events are completed for a shower if the model can do so, unless `dress` is False.
    """
    job = SampleRequest.create(run, count, resolve_seed(seed), variant, energies, device, where, dress)
    out = Path(out).expanduser()
    job.check_output(out, overwrite)
    return job.write(out, job.plan_chunks(), overwrite, progress)


@dataclass(frozen=True)
class SampleRequest:
    """A checked request. Any of its chunks can be drawn anywhere, in any order, with the same result."""

    run: Path
    """A run directory or a saved model."""
    variant: str
    count: float
    seed: int
    energies: tuple[float, ...]
    device: str
    points: bool
    training_seed: int
    where: tuple[str, ...]
    """The conditions of a region, which the model checks."""
    dress: bool | None

    @classmethod
    def create(
        cls,
        run: Run | str | Path,
        count: float,
        seed: int | None,
        variant: str | None,
        energies: Sequence[float],
        device: str,
        where: str | Sequence[str] = (),
        dress: bool | None = None,
    ) -> Self:
        """Without `seed`, the request gets a fresh one, which the caller must show."""
        Settings.resolve(device=device)
        seed, source = draw_fresh_seed() if seed is None else resolve_seed(seed), open_model_source(run)
        record, path = get_model_record(source, variant), source.path if isinstance(source, Run) else source
        total = sum(chunk.events for chunk in plan_chunks(count, seed, record.seed, energies))
        count, is_toy = total // max(len(energies), 1), record.metadata is None
        where = (where,) if isinstance(where, str) else tuple(where)
        return cls(
            path.resolve(), record.variant, count, seed, tuple(energies), device, is_toy, record.seed, where, dress
        )

    def plan_chunks(self) -> list[Chunk]:
        return plan_chunks(self.count, self.seed, self.training_seed, self.energies)

    def check_output(self, out: Path, overwrite: bool) -> None:
        if out.resolve().is_relative_to(self.run) and out.exists():
            raise SurrogateError(f"{out} is part of {self.run}, which is never overwritten. Choose another name.")
        if self.dress is False and _is_les_houches(out):
            raise SurrogateError("Les Houches output needs complete events. Leave out --no-dress, or write .parquet.")
        (check_points_output if self.points else check_output)(out, overwrite)

    def write(
        self,
        out: Path,
        chunks: Sequence[Chunk],
        overwrite: bool = False,
        progress: Callable[[float, float], None] | None = None,
    ) -> int:
        model = load_model(self.run, self.variant, self.device)
        dress = self.dress
        if dress is None:
            dress = _is_les_houches(out) or model.dressing_refusal is None
        parts: Any = model.sample_chunks(chunks, dress, progress, self.where)
        if self.points:
            return write_points(out, parts, model.get_provenance(self.seed), overwrite)
        return write_events(out, parts, overwrite)


def _is_les_houches(path: Path) -> bool:
    return path.name.lower().endswith(LES_HOUCHES.suffixes)
