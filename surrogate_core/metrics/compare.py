"""`surrogate_core.compare`: any events scored against a simulator's, in memory."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Layout, Paths, split_events
from surrogate_core.events.duplicates import compute_fingerprints, find_overlap
from surrogate_core.events.inputs import load_events
from surrogate_core.metrics.comparator import KEPT_EVENTS, Comparator
from surrogate_core.metrics.comparison import FLOOR, TRUTH, Comparison
from surrogate_core.metrics.measuring import (
    Energies,
    Samples,
    adopt_features,
    check_comparable,
    is_fixed_target,
    measure_collider,
)
from surrogate_core.metrics.two_sample import MIN_EVENTS
from surrogate_core.physics.event_kind import is_reconstructed
from surrogate_core.progress import progress_bar
from surrogate_core.seeds import derive_seed, resolve_seed

Progress = Callable[[float, float, str], None]


def compare(
    truth: Events | Paths,
    events: Events | Paths | Mapping[str, Events | Paths],
    *,
    seed: int = 0,
    layout: Layout | None = None,
    progress: bool = True,
) -> Comparison:
    """Score `events` against one half of `truth`. The other half, scored alike, is the floor.

    A mapping gives several samples by name. A single sample is the variant "events". `seed` fixes the halves and the
    classifier, and `layout` describes the columns of a bare table. Events that the scored half has too are left out.
    """
    sources = events if isinstance(events, Mapping) else {"events": events}
    if not sources or sources.keys() & {TRUTH, FLOOR}:
        raise SurrogateError(f"`events` must hold at least one sample, and none named '{TRUTH}' or '{FLOOR}'.")
    loaders = {str(name): partial(load_events, source, layout) for name, source in sources.items()}
    with progress_bar("compare") if progress else nullcontext() as report:
        return compare_lazily(partial(load_events, truth, layout), loaders, resolve_seed(seed), report)


def compare_lazily(
    load_truth: Callable[[], Events], loaders: Mapping[str, Callable[[], Events]], seed: int, progress: Progress | None
) -> Comparison:
    """`compare` with a function that loads each sample, so that only one is in memory beside the truth."""
    report_progress, step_count = progress or (lambda *_: None), len(loaders) + 1
    report_progress(0, step_count, "read the truth")
    floor, _, truth = split_events(_check_size(load_truth(), "The truth", 2), seed, validation=0, test=0.5)

    truth_fingerprints, shared_counts = compute_fingerprints(truth), {FLOOR: 0}

    def load_sample(name: str) -> Events:
        events = floor if name == FLOOR else _check_size(loaders[name](), f"Sample '{name}'", 1)
        if name != FLOOR:
            is_shared = _find_shared_events(truth_fingerprints, events)
            shared_counts[name] = int(is_shared.sum())
            if is_shared.any():
                events = _check_size(events[~is_shared], f"Without the events it shares with the truth, '{name}'", 1)
        check_comparable(truth[:1000], events[:1000], "the truth" if name == FLOOR else name)
        return events

    names = [FLOOR, *loaders]
    measure: Callable[[Events, str], Samples] = measure_collider
    if is_fixed_target(truth):
        energies = Energies.of(Events.concatenate([truth, floor])).shared_with(truth, "The truth")
        for name in names:
            energies = energies.shared_with(load_sample(name), name)
        measure = energies.measure
    elif is_reconstructed(truth):
        for name in loaders:
            truth = adopt_features(truth, load_sample(name))
    comparators = {
        energy: Comparator(sample, energy=energy, kept_events=KEPT_EVENTS // (10 if energy else 1))
        for energy, sample in measure(truth, "Half of the truth").items()
    }
    for number, name in enumerate(names):
        samples = measure(load_sample(name), "" if name == FLOOR else name)
        for index, (energy, comparator) in enumerate(comparators.items()):
            report_progress(number + index / len(comparators), step_count, f"score {name}")
            comparator.score(name, samples[energy], derive_seed(seed, f"sample {number}" if number else "events"))
        comparators[None].record.variants[name].shared_events = shared_counts[name]
    pooled = comparators[None].comparison
    pooled.by_energy = {energy: item.comparison for energy, item in comparators.items() if energy is not None}
    return pooled


def _find_shared_events(truth_fingerprints: np.ndarray, events: Events) -> np.ndarray:
    """The mask of the `events` that are copies of truth events. They would bias every score."""
    is_shared, is_empty = np.zeros(len(events), bool), events.outgoing().counts == 0
    fingerprints = compute_fingerprints(events)[~is_empty]
    if len(fingerprints) and (overlap := find_overlap([truth_fingerprints, fingerprints])) is not None:
        finest_first = map(np.isin, fingerprints["hashes"].T[::-1], truth_fingerprints["hashes"].T[::-1])
        is_shared[~is_empty] = matches = next(mask for mask in finest_first if mask.sum() >= overlap.event_count)
        # Events without particles cannot be told apart, so they lose the same fraction as the others.
        is_shared[np.flatnonzero(is_empty)[: round(matches.mean() * is_empty.sum())]] = True
    return is_shared


def _check_size(events: Events, subject: str, part_count: int) -> Events:
    if len(events) < part_count * MIN_EVENTS or events.weight.sum() <= 0:
        raise SurrogateError(
            f"{subject} has {len(events):,} events of total weight {events.weight.sum():g}. "
            f"At least {part_count * MIN_EVENTS} events with a positive total are required."
        )
    return events
