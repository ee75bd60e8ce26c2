"""Writing event files, in the format that their suffix names."""

import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path
from queue import Queue

import numpy as np

from surrogate_core.atomic import check_absent, open_output
from surrogate_core.cores import count_threads
from surrogate_core.errors import SurrogateError
from surrogate_core.events.checks import describe_weight_change
from surrogate_core.events.conventions import requires_translation, translate_convention
from surrogate_core.events.files import Progress
from surrogate_core.events.formats import LES_HOUCHES, RECORD_FORMATS, describe_error, format_of
from surrogate_core.events.lineage import Combination
from surrogate_core.events.merging import check_whole_numbers, conform
from surrogate_core.events.metadata import RECONSTRUCTED
from surrogate_core.events.normalisation import TRIALS, WeightSums, convert_to_picobarns
from surrogate_core.events.schema import COLLECTION
from surrogate_core.events.spelling import list_extra_weights
from surrogate_core.events.spool import Spool
from surrogate_core.events.table import Events

log = logging.getLogger(__name__)
_PIECE_EVENTS = 100_000


def check_output(path: str | Path, overwrite: bool = False) -> None:
    """Refuse now what `write_events` would refuse, so that no work is lost."""
    path = Path(path).expanduser()
    format_of(path).load()
    if path.name.lower().removesuffix(".gz").endswith(".hepmc2"):
        raise SurrogateError("HepMC2 is read, but not written. Name the output .hepmc, which is HepMC3.")
    if path.is_dir():
        raise SurrogateError(f"{path} is a directory. Name a file.")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK | os.X_OK):
        raise SurrogateError(f"Cannot write {path}: {directory} is not a writable directory. Choose another path.")
    check_absent(path, overwrite)


def check_reconstructed_output(path: str | Path) -> None:
    """Refuse the formats of generators' records for reconstructed objects."""
    if (kind := format_of(path)) in RECORD_FORMATS:
        raise SurrogateError(
            f"Cannot write {path}: these are jets and leptons after the shower. {kind.name} records the particles "
            "of a collision, with their incoming particles and conserved momentum. "
            "Write .root, .parquet, .h5, .npz or .csv."
        )


def write_events(
    path: str | Path, events: Events | Iterable[Events], overwrite: bool = False, progress: Progress | None = None
) -> int:
    """Write a whole file or none, and return the number of events. What the format cannot hold is logged.

    Chunks are normalised as `Events.concatenate` would. The output is reserved before the first is requested. A thread
    writes each chunk while the caller makes the next, so a chunk must not change once it is yielded. `progress` is
    called only where the output depends on all chunks, and is therefore written after the last.
    """
    if isinstance(events, dict):
        raise SurrogateError("A toy's points are not events. Write them with `surrogate sample`, or through pandas.")
    if isinstance(path, Events):
        raise SurrogateError("The first argument is the output path. Call write_events(path, events).")
    path = Path(path).expanduser()
    check_output(path, overwrite)
    try:
        with open_output(path, overwrite) as partial:
            chunks = _normalise_chunks([events] if isinstance(events, Events) else events, path, progress)
            return _write_in_background(chunks, path, partial)
    except OSError as error:
        raise SurrogateError(
            f"Cannot write {path}: {error.strerror or error}. Free space or choose another path."
        ) from None


def _normalise_chunks(chunks: Iterable[Events], path: Path, progress: Progress | None) -> Iterator[Events]:
    """The chunks with the normalisation of the whole file, and with weights in the unit that its format needs."""
    is_lhe = format_of(path) == LES_HOUCHES
    iterator = _check_weights(_check_types(chunks), is_lhe)
    if isinstance(chunks, Sequence):
        yield from _normalise_stored(iterator, chunks, is_lhe, progress)
        return
    first = next((chunk for chunk in iterator if len(chunk) or chunk.lineage.acceptance), None)
    if first is None:
        return
    if first.lineage.acceptance or requires_translation(first) or _requires_weight_pass(first, is_lhe):
        with tempfile.TemporaryFile(dir=path.parent) as file:
            spool = Spool(file)
            yield from _normalise_stored(map(spool.append, chain([first], iterator)), spool, is_lhe, progress)
    else:
        reference, source = first.metadata.normalisation, first.lineage.source
        unit_weights = WeightSums().add({}, 1)
        in_pb = is_lhe and _requires_picobarns(first, unit_weights)
        normalisation, factor = convert_to_picobarns(reference, unit_weights) if in_pb else (reference, 1)
        for chunk in chain([first], iterator):
            has_other_unit = chunk.lineage.source != source and not reference.weights_in_pb
            if chunk.metadata.normalisation != reference or (has_other_unit and (np.abs(chunk.weight) != 1).any()):
                raise SurrogateError(
                    f"Cannot write {path}: its chunks differ in normalisation, which a stream cannot reconcile. "
                    "Pass them as a list, or give all files to one call of iter_events."
                )
            if in_pb and (chunk.weight != 1).any():
                raise SurrogateError("Only some of the events have weight. Give it to all or none.")
            yield chunk.scale_weights(factor).with_normalisation(normalisation)


def _requires_weight_pass(events: Events, is_lhe: bool) -> bool:
    """Les Houches rescales the weights, and further weights need a nominal one beside them to be read back."""
    return is_lhe if "weight" in events.columns else bool(list_extra_weights(events.columns))


def _check_types(chunks: object) -> Iterator[Events]:
    """A DataFrame or an awkward array is iterable too, but its items are not tables."""
    for chunk in chunks if isinstance(chunks, Iterable) else [chunks]:
        if not isinstance(chunk, Events):
            raise SurrogateError(
                f"`events` (a {type(chunks).__name__}) is neither an Events table nor an iterable of them. "
                "Make a table with Events.from_awkward, Events.from_pandas, Events.from_momenta or model.sample."
            )
        yield chunk


def _check_weights(chunks: Iterable[Events], is_lhe: bool) -> Iterator[Events]:
    """Les Houches output would rescale replaced weights to a stale cross-section. Other formats store both as given."""
    is_reported = False
    for chunk in chunks:
        if not is_reported and (message := describe_weight_change(chunk)):
            if is_lhe:
                raise SurrogateError(message)
            log.warning("%s", message)
            is_reported = True
        yield chunk


def _normalise_stored(
    first_pass: Iterable[Events], second_pass: Iterable[Events], is_lhe: bool, progress: Progress | None
) -> Iterator[Events]:
    combination, template, total = Combination(), None, 0
    for chunk in first_pass:
        combination.add(chunk.metadata.normalisation, chunk.lineage, chunk.columns, chunk.weight)
        template, total = template or chunk[:1], total + len(chunk)
    if not template:
        return
    normalisation, _, factors = combination.resolve()
    sums = combination.sum_weights(factors)
    metadata = template.metadata
    if metadata.cross_section_pb is None and requires_translation(template):  # events that were not read from a file
        normalisation = translate_convention(metadata, sums).metadata.normalisation
    factor = 1.0
    if is_lhe and _requires_picobarns(template, sums):
        normalisation, factor = convert_to_picobarns(normalisation, sums)
    # Programs that divide by the trials would apply them a second time.
    dropped = TRIALS if is_lhe and normalisation.weights_in_pb and sums.mean > 0 and sums.trials != sums.count else None
    if normalisation != metadata.normalisation or abs(metadata.weighting or 0) in (1, 2, 4):
        metadata = metadata.with_normalisation(normalisation)
    is_weighted, count = not sums.is_unweighted or bool(list_extra_weights(template.columns)), 0
    for chunk, chunk_factor in zip(second_pass, factors, strict=True):
        for piece in _split_chunk(chunk.scale_weights(chunk_factor * factor)):
            columns = {name: values for name, values in piece.columns.items() if name != dropped}
            if is_weighted:
                columns["weight"] = piece.get_column("weight")
            yield replace(piece, columns=columns, metadata=metadata)
            count += len(piece)
            if progress is not None:
                progress(count, total)


def _requires_picobarns(events: Events, sums: WeightSums) -> bool:
    """Showers take any weights but 1 as pb, and MadGraph's tools expect `event_norm = average` beside a run card."""
    return bool(events.metadata.run_card) or not sums.is_unweighted


def _split_chunk(events: Events) -> Iterator[Events]:
    return (events.view(start, start + _PIECE_EVENTS) for start in range(0, len(events), _PIECE_EVENTS))


def _write_in_background(chunks: Iterator[Events], path: Path, partial: Path) -> int:
    first = next(chunks, None)
    if first is None:
        raise SurrogateError(f"There are no events to write to {path}.")
    if first.metadata.event_level == RECONSTRUCTED or COLLECTION in first.particles:
        check_reconstructed_output(path)
    output_format, template, reported, count = format_of(path), first[:0], set[str](), 0
    queue: Queue[Events | None] = Queue(1)
    failures: list[BaseException] = []
    is_serial = count_threads() == 1

    def write_queued_chunks() -> None:
        queued = iter(queue.get, None)
        try:
            output_format.load().write_chunks(partial, chain.from_iterable(map(_split_chunk, queued)))
        except BaseException as error:
            failures.append(error)
            for _ in queued:  # the caller must never wait on a full queue
                pass

    with ThreadPoolExecutor(1) as writer:
        writer.submit(write_queued_chunks)
        try:
            for chunk in chain([first], chunks):
                if failures:
                    break
                if output_format.name in ("Les Houches", "HepMC") and not chunk.counts.all():
                    raise SurrogateError(
                        f"Cannot write {path}: event {count + int(chunk.counts.argmin()) + 1:,} has no particles, "
                        f"which {output_format.name} cannot hold. Write .parquet, or select events[events.counts > 0]."
                    )
                check_whole_numbers(conformed := conform(chunk, template, reported), template)
                queue.put(conformed)
                count += len(chunk)
                if is_serial:  # the second empty chunk enters the queue once the writer has finished this one
                    queue.put(template)
                    queue.put(template)
        finally:
            queue.put(None)
    if failures and isinstance(failures[0], OSError | MemoryError | SurrogateError):
        raise failures[0]
    if failures:  # each library has errors of its own for what its format cannot express
        raise SurrogateError(
            f"Cannot write {path} ({describe_error(failures[0])}). Correct the events, or write .parquet."
        ) from failures[0]
    return count
