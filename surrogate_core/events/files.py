"""Reading event files, in the format that their suffix names."""

import errno
import glob
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.checks import check_events, check_size
from surrogate_core.events.clustering import find_clustering_columns
from surrogate_core.events.formats import FORMATS, check_content, describe_error, format_of
from surrogate_core.events.merging import Merger
from surrogate_core.events.normalisation import GROUP
from surrogate_core.events.spelling import Layout
from surrogate_core.events.survey import FileSurvey
from surrogate_core.events.table import OUTGOING, Events

Paths = str | Path | Sequence[str | Path]
Progress = Callable[[int, int | None], None]
CHUNK_EVENTS = 25_000


def resolve_event_paths(paths: Paths) -> list[Path]:
    """The files that `paths` names: a path, a pattern such as `run_*/events.lhe.gz`, or a list of either."""
    resolved = []
    for entry in [paths] if isinstance(paths, str | Path) else paths:
        path = Path(entry).expanduser()
        if path.is_dir():
            raise SurrogateError(
                f"{path} is a directory. Name its event files, for instance as '{_suggest_pattern(path)}'."
            )
        # The directories that exist are no pattern, even with brackets in their names.
        root = next(parent for parent in path.parents if parent.exists())
        pattern = str(glob.escape(str(root)) / path.relative_to(root))
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
        if not matches:
            raise SurrogateError(f"There is no event file {path}. Check the path.")
        resolved += matches
    if not resolved:
        raise SurrogateError("No event file was given. Name at least one.")
    return resolved


def _suggest_pattern(directory: Path) -> Path:
    """A pattern for the event files in a directory of shards, or in MadGraph's `Events` with one directory a run."""
    suffixes = [suffix for kind in FORMATS for suffix in kind.suffixes if suffix != ".txt"]  # mostly banners and logs
    for pattern in ("*", "*/*"):
        for file in islice(directory.glob(pattern), 1000):
            if suffix := next(filter(file.name.endswith, suffixes), None):
                return directory / f"{pattern}{suffix}"
    return directory / "*.lhe.gz"


def count_events(paths: Paths) -> int | None:
    """The number of events, if the files state it. Otherwise only reading them tells."""
    total = 0
    for path in resolve_event_paths(paths):
        module = format_of(path).load()
        try:
            total += module.count_events(path)
        except Exception:  # reading the file will say what is wrong with it
            return None
    return total


def iter_events(
    paths: Paths,
    layout: Layout | None = None,
    size: int = CHUNK_EVENTS,
    *,
    limit: int | None = None,
    progress: Progress | None = None,
) -> Iterator[Events]:
    """The first `limit` events of one or more files of one process, in chunks that share their columns and metadata.

    Several files, or one whose cross-section depends on its weights, are surveyed in a first pass. `progress` gets the
    event count of each pass.
    """
    files, layout = _list_distinct_files(paths), layout or Layout()
    sources: list[Iterator[Events]] = [_iter_file(path, layout, size) for path in files]
    surveys = [FileSurvey(files[0], first_chunk := next(sources[0]))]
    sources[0], total = chain([first_chunk], sources[0]), None
    del first_chunk
    # The first chunk may lack the clustering columns of the highest multiplicities.
    if len(files) > 1 or surveys[0].requires_translation or find_clustering_columns(surveys[0].column_types):
        with _suppress_reader_log():  # the second pass reports the same
            surveys = list(_survey_files(files, layout, limit, progress))
        for survey in surveys:
            survey.finish()
        total = sum(survey.event_count for survey in surveys)
    merger, count = Merger(surveys), 0
    merged = (merger.convert_chunk(index, chunk) for index in range(len(surveys)) for chunk in sources[index])
    if progress is not None:
        total = min(filter(None, (total or count_events(files), limit)), default=None)
    for chunk in merged if limit is None else _take_first(merged, limit):
        yield chunk
        count += len(chunk)
        if progress is not None:
            progress(count, total)


def read_events(paths: Paths, layout: Layout | None = None) -> Events:
    """All events of one or more files of one process."""
    files = _list_distinct_files(paths)
    check_size(count_events(files) or 0)
    surveys: list[FileSurvey] = []
    chunks, event_count, particle_count = [], 0, 0
    for index, path in enumerate(files):
        for chunk in _iter_file(path, layout or Layout(), 4 * CHUNK_EVENTS):
            event_count, particle_count = event_count + len(chunk), particle_count + int(chunk.offsets[-1])
            check_size(event_count, particle_count)
            if len(surveys) == index:
                surveys.append(FileSurvey(path, chunk))
            surveys[index].add_columns(chunk.columns, len(chunk))
            if len(files) > 1:
                surveys[index].add_particles(chunk)
            chunks.append((index, chunk))
        surveys[index].finish()
    merger = Merger(surveys)
    events = Events.concatenate([merger.convert_chunk(*item) for item in chunks])
    # Some readers hand out views of their libraries' read-only buffers.
    particles, columns = (
        {k: np.require(v, requirements="W") for k, v in part.items()} for part in (events.particles, events.columns)
    )
    return replace(events, particles=particles, columns=columns)


def _list_distinct_files(paths: Paths) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in resolve_event_paths(paths):
        if path.resolve() in files:
            raise SurrogateError(
                f"{files[path.resolve()]} and {path} are the same file, so its events would repeat. Name it once."
            )
        files[path.resolve()] = path
    return list(files.values())


@contextmanager
def _suppress_reader_log() -> Iterator[None]:
    log = logging.getLogger("surrogate_core.events")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _survey_files(
    files: list[Path], layout: Layout, limit: int | None, progress: Progress | None
) -> Iterator[FileSurvey]:
    """Reading stops soon after `limit` events, unless the normalisation needs the whole file."""
    count = 0
    for path in files:
        chunks = _iter_file(path, layout, CHUNK_EVENTS)
        survey = FileSurvey(path, first_chunk := next(chunks))
        for columns, event_count in _iter_survey_columns(survey, chain([first_chunk], chunks), len(files) > 1):
            survey.add_columns(columns, event_count)
            count += event_count
            if progress is not None:
                progress(count, None)
            if limit is not None and count >= limit and survey.is_conclusive():
                break
        yield survey
        if limit is not None and count >= limit:
            return


def _iter_survey_columns(
    survey: FileSurvey, chunks: Iterable[Events], is_merged: bool
) -> Iterator[tuple[Mapping[str, np.ndarray], int]]:
    module = format_of(survey.path).load()
    if not is_merged and hasattr(module, "read_event_columns"):
        with _explain_read_errors(survey.path, lambda: survey.event_count):
            for columns in module.read_event_columns(survey.path):
                yield columns, len(columns["weight"])
        return
    for chunk in chunks:
        if is_merged:
            survey.add_particles(chunk)
        yield chunk.columns, len(chunk)


def _take_first(chunks: Iterable[Events], limit: int) -> Iterator[Events]:
    """An event group that the limit falls into is completed, since its weights cancel."""
    last_group = np.nan
    for chunk in chunks:
        count, groups = min(limit, len(chunk)), chunk.get_column(GROUP)
        limit -= count
        last_group = groups[count - 1] if count else last_group
        count += int(np.r_[groups[count:] == last_group, False].argmin())
        if count:
            yield chunk if count == len(chunk) else chunk[:count]
        if not limit and (count < len(chunk) or np.isnan(last_group)):
            return


def _iter_file(path: Path, layout: Layout, size: int) -> Iterator[Events]:
    module, count, has_outgoing = format_of(path).load(), 0, False
    with _explain_read_errors(path, lambda: count):
        if path.stat().st_size:
            check_content(path)
            for chunk in module.read_chunks(path, size, layout):
                if len(chunk):
                    check_events(chunk, count)
                    if layout.weight and (chunk.metadata.weighting or format_of(path).name == "HepMC"):
                        raise SurrogateError(
                            "it names its own nominal weight. Leave out --weight, which is for tables."
                        )
                    has_outgoing = has_outgoing or bool((chunk.particles["status"] == OUTGOING).any())
                    if not has_outgoing and chunk.offsets[-1]:
                        raise SurrogateError("none of its particles is outgoing. Mark those that are with status 1.")
                    count += len(chunk)
                    yield chunk
    if not count:
        raise SurrogateError(f"{path} holds no events. Check that the job that wrote it finished.")


@contextmanager
def _explain_read_errors(path: Path, get_event_count: Callable[[], int]) -> Iterator[None]:
    try:
        yield
    except SurrogateError as error:
        raise SurrogateError(f"Cannot read {path}: {error}") from None
    except MemoryError:
        raise
    except (NotImplementedError, ImportError) as error:
        raise SurrogateError(
            f"Cannot read {path}: it uses a feature that is not supported or not installed ({describe_error(error)})."
        ) from error
    except Exception as error:  # each library has errors of its own for a damaged file
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # EINVAL: a seek to a bad offset
            raise SurrogateError(
                f"Cannot read {path}: {os.strerror(error.errno or 0).lower()}. Check its permissions and its storage."
            ) from None
        position = f"after event {get_event_count():,}" if get_event_count() else "at its start"
        raise SurrogateError(
            f"Cannot read {path}: it is truncated, corrupt or no {format_of(path).name} file; reading failed "
            f"{position} ({describe_error(error)}). Copy or write it again."
        ) from error
