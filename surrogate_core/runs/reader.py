"""Reading a run directory. Nothing here writes to it or executes any of it."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from safetensors import SafetensorError
from safetensors.numpy import load_file

from surrogate_core.errors import SurrogateError
from surrogate_core.metrics import comparison
from surrogate_core.metrics.comparison import MAIN_COMPARISON, ComparisonRecord
from surrogate_core.metrics.verdict import Verdict, judge_variant
from surrogate_core.physics.observables import Sample
from surrogate_core.runs import layout
from surrogate_core.runs.lock import is_locked
from surrogate_core.runs.migration import migrate_format_1
from surrogate_core.runs.record import FORMAT, Record, Status, Step

KILLED = "Its process was killed. Rerun with the same --out to resume."


class Run:
    """A run as it stood when opened. Open it again to see later progress."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.record = read_record(self.path)
        if self.record.status == "running" and not is_locked(self.path):
            self.record = read_record(self.path)  # it may have finished since the first look
            if self.record.status == "running":
                self.record.status, self.record.error = "killed", KILLED
        if self.record.format == 1:
            with _translate_read_errors(self.path / layout.RECORD):
                migrate_format_1(self)

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def status(self) -> Status:
        return self.record.status

    @cached_property
    def comparisons(self) -> dict[str, "Comparison"]:
        items = map(Comparison, self.path.glob(f"comparisons/*/{layout.COMPARISON_RECORD}"))
        return {item.record.name: item for item in sorted(items, key=lambda c: (c.record.group, c.record.energy or 0))}

    def comparison(self, name: str = MAIN_COMPARISON) -> "Comparison":
        file = layout.get_comparison_directory(self.path, name) / layout.COMPARISON_RECORD
        if not file.is_file():
            raise SurrogateError(
                f"{self.name} has no comparison '{name}'. It has: {', '.join(self.comparisons) or 'none yet'}."
            )
        return Comparison(file)

    def get_verdict(self, variant: str | None = None) -> Verdict | None:
        """The verdict on `variant`, by default the best. None until the main comparison has scored it."""
        name = variant or self.record.best or ""
        item = self.record.variants.get(name)
        if item is not None and item.verdict is not None:
            return item.verdict
        file = layout.get_comparison_directory(self.path, MAIN_COMPARISON) / layout.COMPARISON_RECORD
        if not file.is_file() or name not in (record := Comparison(file).record).variants:
            return None
        with _translate_read_errors(file):
            return judge_variant(record, name, failure=item.failure if item else None)

    def get_cross_section(self, variant: str | None = None) -> float | None:
        """The cross-section in pb of what `variant` samples, by default the best. None if it is unknown."""
        item = self.record.variants.get(variant or self.record.best or "")
        return item.normalisation.cross_section_pb if item and item.normalisation else None

    def has_table(self, name: str) -> bool:
        return layout.get_table_path(self.path, name).is_file()

    def table(self, name: str) -> dict[str, np.ndarray]:
        """One of the study's own results, by column. `name` may also be the stem of a file in `tables/`."""
        if self.has_table(name):
            return _read_columns(layout.get_table_path(self.path, name))
        files = {file.stem: file for file in sorted((self.path / layout.TABLES).glob("[!.]*.parquet"))}
        if name not in files:
            remedy = f"Choose from: {', '.join(files)}." if files else "It has no tables."
            raise SurrogateError(f"{self.name} has no table '{name}'. {remedy}")
        return _read_columns(files[name])

    def progress(self) -> list[dict[str, Any]]:
        """Entries with `time`, `stage`, `done` and `total`, and at the end of a round the two losses."""
        file = self.path / layout.PROGRESS
        lines = file.read_bytes().splitlines() if file.is_file() else []
        return list(_parse_entries(lines))

    def step(self) -> Step | None:
        """Where the run is, or was when it stopped."""
        return get_latest_step(self.path)


class Comparison(comparison.Comparison):
    """A stored comparison. A variant's files are read when they are needed."""

    def __init__(self, file: Path) -> None:
        self.directory = file.parent
        with _translate_read_errors(file):
            super().__init__(ComparisonRecord.model_validate_json(file.read_bytes()))

    def sample(self, variant: str) -> Sample:
        columns = _read_columns(layout.sample_file(self.directory, variant))
        weight, chain = columns.pop("@weight"), columns.pop("@chain", None)
        return Sample(columns, self.record.axes, weight, chain)

    def get_arrays(self, variant: str) -> dict[str, np.ndarray]:
        if variant in self.record.variants and variant not in self._arrays:
            with _translate_read_errors(file := layout.get_histograms_path(self.directory, variant)):
                self._arrays[variant] = load_file(file)
        return super().get_arrays(variant)


def find_runs(directory: str | Path) -> list[Path]:
    """`directory` if it is a run, and otherwise the runs in it and in its sweeps."""
    directory = Path(directory).expanduser()
    if (directory / layout.RECORD).exists():
        return [directory]
    return sorted(file.parent for depth in ("*", "*/*") for file in directory.glob(f"{depth}/{layout.RECORD}"))


def read_record(run: Path) -> Record:
    """run.json as it is stored."""
    file = run / layout.RECORD
    if not file.is_file():
        problem = f"it has no {layout.RECORD}" if run.is_dir() else "there is no such directory"
        raise SurrogateError(f"{run} is not a run: {problem}. Give a directory made by `surrogate run`.")
    with _translate_read_errors(file):
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT:
            raise SurrogateError(
                f"{run} has run format {stored['format']}, and this release reads up to {FORMAT}. "
                "Upgrade surrogate-core."
            )
        return Record.model_validate(stored)


def get_latest_step(run: Path) -> Step | None:
    try:
        with (run / layout.PROGRESS).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 4096, 0))
            return next(map(Step.model_validate, _parse_entries(reversed(file.readlines()))), None)
    except (OSError, ValueError):
        return None


def _parse_entries(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        with suppress(ValueError):  # a line is unfinished if it is being written, or was when the run was killed
            if isinstance(entry := json.loads(line), dict):
                yield entry


@contextmanager
def _translate_read_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise SurrogateError(f"Cannot read {file}: permission denied. Ask its owner for access.") from None
    except (OSError, ValueError, KeyError, TypeError, RecursionError, SafetensorError) as error:
        raise SurrogateError(
            f"{file} is missing or damaged. Restore it from a copy, or run the study again."
        ) from error


def _read_columns(file: Path) -> dict[str, np.ndarray]:
    with _translate_read_errors(file), pq.ParquetFile(file) as stored:
        table = stored.read()
    return {name: table[name].to_numpy() for name in table.column_names}
