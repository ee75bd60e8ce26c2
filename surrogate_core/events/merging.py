"""Making several files, or the chunks of one, into one sample."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.cards import find_command_difference, find_param_card_difference, find_run_card_difference
from surrogate_core.events.duplicates import find_overlap
from surrogate_core.events.lineage import Lineage, Source, create_id
from surrogate_core.events.metadata import Metadata
from surrogate_core.events.normalisation import GROUP, find_normalisation_difference, merge_normalisations
from surrogate_core.events.schema import get_collection_names
from surrogate_core.events.support import Support
from surrogate_core.events.survey import FileSurvey
from surrogate_core.events.table import Events

log = logging.getLogger(__name__)


class Merger:
    """Gives the chunks of surveyed files the same metadata, columns and weight unit."""

    def __init__(self, surveys: Sequence[FileSurvey]) -> None:
        self._surveys = surveys
        metadata, self._factors = surveys[0].metadata, [1.0]
        if len(surveys) > 1:
            _check_physics(surveys)
            _check_independence(surveys)
            normalisation, self._factors = merge_normalisations([(s.metadata.normalisation, s.sums) for s in surveys])
            metadata = _merge_metadata([survey.metadata for survey in surveys]).with_normalisation(normalisation)
        self._template = _create_template(surveys, metadata, is_weighted=any(f != 1 for f in self._factors))
        self._group_offsets = list(accumulate((survey.event_count for survey in surveys), initial=0))
        self._source, self._reported = Source(create_id(), self._group_offsets[-1]), set[str]()

    def convert_chunk(self, file_index: int, chunk: Events) -> Events:
        chunk = self._surveys[file_index].translation.scale_weights(chunk).scale_weights(self._factors[file_index])
        if file_index and GROUP in chunk.columns:
            chunk = replace(
                chunk, columns=chunk.columns | {GROUP: chunk.columns[GROUP] + self._group_offsets[file_index]}
            )
        return replace(conform(chunk, self._template, self._reported), lineage=Lineage(self._source)).record_weights()


def _merge_metadata(parts: Sequence[Metadata]) -> Metadata:
    merged: dict[str, Any] = {
        item.name: next((getattr(part, item.name) for part in parts if getattr(part, item.name) is not None), None)
        for item in fields(Metadata)
    }
    merged["weight_labels"] = {k: v for part in parts for k, v in (part.weight_labels or {}).items()} or None
    if len({part.provenance for part in parts}) > 1:
        merged["provenance"] = f"Merged from {len(parts):,} files, of which one has this origin: {merged['provenance']}"
    if any(part.subprocesses != merged["subprocesses"] for part in parts):
        merged["subprocesses"] = None
    return Metadata(**merged)


def _create_template(surveys: Sequence[FileSurvey], metadata: Metadata, is_weighted: bool) -> Events:
    """No events, with the columns of every file in types that hold them all. A missing value needs a float."""

    def create_column(name: str, tables: list[dict[str, np.dtype]]) -> np.ndarray:
        return np.empty(0, np.result_type(*(table.get(name, np.float64) for table in tables)))

    particles, columns = [s.particle_types for s in surveys], [s.column_types for s in surveys]
    names = dict.fromkeys([*(name for table in columns for name in table), *["weight"] * is_weighted])
    return Events(
        np.zeros(1, np.int64),
        {name: create_column(name, particles) for name in particles[0] if all(name in table for table in particles)},
        {name: create_column(name, columns) for name in names},
        metadata,
    )


def conform(chunk: Events, template: Events, reported: set[str]) -> Events:
    """`chunk` with the columns and metadata of `template`. A value that an event lacks becomes NaN."""
    missing = template.particles.keys() - chunk.particles.keys()
    if missing or ("weight" not in template.columns and np.any(chunk.columns.get("weight", 1) != 1)):
        raise SurrogateError(f"Only some of the events have {min(missing, default='weight')}. Give it to all or none.")
    if "weight" in template.columns and "weight" not in chunk.columns:
        chunk = replace(chunk, columns=chunk.columns | {"weight": chunk.weight})
    extra = (chunk.particles.keys() - template.particles.keys()) | (
        chunk.columns.keys() - {"weight", *template.columns}
    )
    if extra - reported:
        log.warning("Left out, since only some of the events have them: %s.", ", ".join(sorted(extra - reported)))
        reported |= extra
    columns = {k: chunk.columns[k] if k in chunk.columns else np.full(len(chunk), np.nan) for k in template.columns}
    return replace(
        chunk,
        particles={name: _widen_dtype(chunk.particles[name], like) for name, like in template.particles.items()},
        columns={name: _widen_dtype(columns[name], like) for name, like in template.columns.items()},
        metadata=template.metadata,
    )


def check_whole_numbers(chunk: Events, template: Events) -> None:
    """A file keeps the types of its first events, and its integers would cut off a later fraction in silence."""
    for table, types in ((chunk.particles, template.particles), (chunk.columns, template.columns)):
        for name, like in types.items():
            if like.dtype.kind in "iu" and table[name].dtype != like.dtype:
                with np.errstate(invalid="ignore"):
                    if (table[name].astype(like.dtype) != table[name]).any():
                        raise SurrogateError(f"{name} starts as {like.dtype} and outgrows it. Give it one wider type.")


def _widen_dtype(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    return values.astype(np.result_type(values, like), copy=False)


def _check_independence(surveys: Sequence[FileSurvey]) -> None:
    if overlap := find_overlap([np.concatenate(survey.fingerprints) for survey in surveys]):
        raise SurrogateError(
            f"{surveys[overlap.first_file].path} and {surveys[overlap.second_file].path} share events "
            f"({overlap.event_count:,} match, allowing for rotations and reflections), as copies and jobs with one "
            "seed do. Leave out one of them, or generate it again with another seed."
        )


def _check_physics(surveys: Sequence[FileSurvey]) -> None:
    """Each property is compared with that of the largest file that states it, where a test has the most power."""

    def refuse(first: Path, second: Path, difference: str) -> NoReturn:
        raise SurrogateError(
            f"{first} and {second} differ in their {difference}. "
            "Only files of the same physics can be merged, so give these separately."
        )

    has_cross_section = any(survey.metadata.cross_section_pb for survey in surveys)
    properties: list[tuple[str, Callable[[FileSurvey], Any], Callable[[Any, Any], str | None]]] = [
        ("beams", lambda survey: survey.metadata.beams()[0], _compare_exactly),
        ("beam energies", lambda survey: survey.metadata.beams()[1], _compare_numbers),
        ("process", lambda survey: " ".join((survey.metadata.process or "").split()), _compare_exactly),
        ("run card", lambda survey: survey.metadata.run_card, find_run_card_difference),
        ("parameter card", lambda survey: survey.metadata.param_card, find_param_card_difference),
        ("process card", lambda survey: survey.metadata.process_card, find_command_difference),
        ("MadSpin card", lambda survey: survey.metadata.madspin_card, find_command_difference),
        ("PDF sets", lambda survey: survey.metadata.pdf_ids, _compare_exactly),
        ("collections", lambda survey: get_collection_names(survey.metadata), _compare_exactly),
        ("further weights", lambda survey: survey.metadata.weight_labels, _compare_labels),
        # Without a cross-section nothing is averaged, and hadronic files at different energies belong together.
        ("events", lambda survey: has_cross_section and survey.support, Support.find_difference),
    ]
    by_size = sorted(surveys, key=lambda survey: -survey.event_count)
    for name, get_value, find_difference in properties:
        stated = [(survey.path, value) for survey in by_size if (value := get_value(survey))]
        for path, value in stated[1:]:
            if difference := find_difference(stated[0][1], value):
                refuse(stated[0][0], path, f"{name}: {difference}")
    if mismatch := find_normalisation_difference([(survey.metadata.normalisation, survey.sums) for survey in surveys]):
        refuse(surveys[mismatch[0]].path, surveys[mismatch[1]].path, mismatch[2])


def _compare_exactly(first: Any, second: Any) -> str | None:
    return None if np.array_equal(first, second) else f"{first!r} and {second!r}"


def _compare_numbers(first: Sequence[float], second: Sequence[float]) -> str | None:
    return None if np.allclose(first, second, rtol=1e-5) else f"{first} and {second}"


def _compare_labels(first: dict[str, str], second: dict[str, str]) -> str | None:
    for name, label in first.items():
        if label and second.get(name) and label.split() != second[name].split():
            return f"{name} stands for {label[:60]!r} and {second[name][:60]!r}"
    return None
