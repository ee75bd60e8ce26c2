"""The search for resonances, nested or overlapping, in the invariant masses of a family."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from surrogate_core.models.collider.families import Family
from surrogate_core.models.collider.layout import find_end_points
from surrogate_core.models.collider.peaks import Peak, find_peak
from surrogate_core.models.collider.topology import Groups, assign_identical_particles, compute_group_mass

MAX_SEARCHED_EVENTS = 40_000
MIN_SHARE = 0.01
MIN_CHANNEL_EVENTS = 1000
MAX_CHANNELS = 4
MIN_CONTINUUM = 0.2
"""More than the far tails of a peak hold."""
TAIL_LOG_WIDTH = 0.25
"""In log mass. Any nearer, and what is left of the peak is a bump in the continuum, where it is no coordinate."""


class Channel(NamedTuple):
    family: Family
    groups: Groups
    parent_groups: Groups
    """The groups by which identical particles are assigned before `compute_probability`."""
    compute_probability: Callable[[Family], np.ndarray] | None
    """That an event which no earlier split took goes to this channel. None for the channel that takes the rest."""


def route_events(channels: list[Channel], family: Family, rng: np.random.Generator) -> list[Family]:
    """Divide further events among `channels` by the rules that `split_channels` found."""
    routed = []
    for channel in channels:
        if channel.compute_probability is not None:
            if len(family):
                family = assign_identical_particles(family, channel.parent_groups, rng)
            is_split_off = rng.random(len(family)) < channel.compute_probability(family)
            routed.append(family[is_split_off])
            family = family[~is_split_off]
    return [family, *routed]


def find_resonances(family: Family, rng: np.random.Generator, known: Groups | None = None) -> Groups:
    """Add the most significant peak that fits into one decay tree with those found so far, until none is left."""
    sample, groups = _subsample_for_search(family, rng), dict(known or {})
    while True:
        sample = assign_identical_particles(sample, groups, rng)
        candidates = (
            slots for slots in _iter_subsets(family) if slots not in groups and not _find_overlapping(slots, groups)
        )
        best_peak = _find_best_peak(sample, candidates, groups)
        if best_peak is None:
            return groups
        slots, peak = best_peak
        # A second W is the same resonance as the first, so that the two can be exchanged.
        equivalent_peaks = (
            other
            for group, other in groups.items()
            if other
            and _get_roles(family, group) == _get_roles(family, slots)
            and other.shape(np.array(peak.mass)) > 0.5
        )
        groups[slots] = next(equivalent_peaks, peak)


def split_channels(family: Family, rng: np.random.Generator) -> list[Channel]:
    """The family in parts that each have one decay tree.

    Overlapping resonances, such as WW and ZZ in e⁺e⁻νν, share particles and cannot both be coordinates. Each event goes
    to one of them at random, by how much each enhances it, which leaves both parts smooth.
    """
    family, groups, channels = _split_off_cascades(family, find_resonances(family, rng), rng)
    while len(channels) + 1 < MAX_CHANNELS:
        family = assign_identical_particles(family, groups, rng)
        sample = _subsample_for_search(family, rng)
        candidates = _find_best_peak(
            sample, (slots for slots in _iter_subsets(family) if _find_overlapping(slots, groups)), groups
        )
        if candidates is None or candidates[1].events * len(family) < MIN_CHANNEL_EVENTS * len(sample):
            break
        slots, peak = candidates
        equivalent = [
            other
            for other in _iter_subsets(family)
            if _get_equivalence_key(family, other, groups) == _get_equivalence_key(family, slots, groups)
        ]
        compute_probability = partial(_compute_overlap_probability, slots, equivalent, peak, groups)
        is_split_off = rng.random(len(family)) < compute_probability(family)
        if min(is_split_off.sum(), (~is_split_off).sum()) < MIN_CHANNEL_EVENTS:
            break
        found_groups = find_resonances(family[is_split_off], rng, {slots: peak})
        channels.append(Channel(family[is_split_off], found_groups, groups, compute_probability))
        family = family[~is_split_off]
    return [Channel(family, groups, {}, None), *channels]


def _compute_overlap_probability(
    slots: frozenset[int], equivalent: list[frozenset[int]], peak: Peak, groups: Groups, family: Family
) -> np.ndarray:
    """The enhancement by `peak` in any of the `equivalent` slots, against that by the `groups` that overlap them."""
    overlapping = sum(peak.height * peak.shape(compute_group_mass(family, other)) for other in equivalent)
    own = np.ones(len(family))
    for other in _find_overlapping(slots, groups):
        if own_peak := groups[other]:
            own *= 1 + own_peak.height * own_peak.shape(compute_group_mass(family, other))
    return overlapping / (own + overlapping)


def _compute_cascade_probability(slots: frozenset[int], peak: Peak, family: Family) -> np.ndarray:
    """A soft border around `peak`, which leaves both parts smooth."""
    distance = np.log(compute_group_mass(family, slots).clip(1e-6) / peak.mass) / TAIL_LOG_WIDTH
    return 1 / (1 + distance**6)


def _split_off_cascades(
    family: Family, groups: Groups, rng: np.random.Generator
) -> tuple[Family, Groups, list[Channel]]:
    """Separate each resonance that holds other resonances from the continuum in which those are made directly.

    Z → 4ℓ beside ZZ is one. In a single tree, the continuum's threshold would move through the outer mass's peak.
    """
    groups, cascades = dict(groups), list[Channel]()
    for slots in _find_outermost(family, groups):
        while (peak := groups.get(slots)) and len(cascades) + 1 < MAX_CHANNELS:
            ordered = assign_identical_particles(family, groups, rng)
            compute_probability = partial(_compute_cascade_probability, slots, peak)
            masses, probability = compute_group_mass(ordered, slots), compute_probability(ordered)
            if not MIN_CHANNEL_EVENTS < probability.sum() < (1 - MIN_CONTINUUM) * len(family) - MIN_CHANNEL_EVENTS:
                break
            is_split_off = rng.random(len(family)) < probability
            found_groups = find_resonances(ordered[is_split_off], rng, {slots: peak})
            cascades.append(Channel(ordered[is_split_off], found_groups, dict(groups), compute_probability))
            # Another peak in this mass, such as H → 4ℓ, stays sharp only while the mass is a coordinate.
            family, groups[slots] = ordered[~is_split_off], find_peak(masses[~is_split_off])
            if groups[slots] is None:
                del groups[slots]
    return family, groups, cascades


def _find_outermost(family: Family, groups: Groups) -> list[frozenset[int]]:
    """The groups that hold others and lie in none. The spike of radiating beams at their full energy is not one."""
    candidates = [slots for slots in groups if any(o < slots for o in groups) and not any(slots < o for o in groups)]
    return [
        slots for slots in candidates if len(slots) < len(family.roles) or not find_end_points(family.momenta.sum(1))
    ]


def _subsample_for_search(family: Family, rng: np.random.Generator) -> Family:
    """A part of the events, thinned so that a peak in their weights is a peak in their number."""
    rows, size = rng.permutation(len(family)), np.abs(family.weight)
    if np.ptp(size) > 0:
        rows = rows[rng.random(len(rows)) * np.quantile(size, 0.99) < size[rows]]
    return family[rows[:MAX_SEARCHED_EVENTS]]


def _iter_subsets(family: Family) -> Iterator[frozenset[int]]:
    slots = range(len(family.roles))
    return (frozenset(subset) for size in range(2, len(slots) + 1) for subset in combinations(slots, size))


def _find_overlapping(slots: frozenset[int], groups: Groups) -> list[frozenset[int]]:
    return [group for group in groups if group & slots and not (group <= slots or slots <= group)]


def _get_roles(family: Family, slots: Iterable[int]) -> list[int]:
    return sorted(family.roles[slot] for slot in slots)


def _get_equivalence_key(family: Family, slots: frozenset[int], groups: Groups) -> Hashable:
    """Equal for sets of slots that differ only by an exchange of identical particles within their groups."""
    return tuple(sorted((family.identities[slot], *(slot in group for group in groups)) for slot in slots))


def _find_best_peak(
    family: Family, subsets: Iterable[frozenset[int]], groups: Groups
) -> tuple[frozenset[int], Peak] | None:
    equivalent = defaultdict(list)
    for slots in subsets:
        equivalent[_get_equivalence_key(family, slots, groups)].append(slots)
    peaks = [
        (pool[0], find_peak(np.concatenate([compute_group_mass(family, slots) for slots in pool])))
        for pool in equivalent.values()
    ]
    candidates = [(slots, peak) for slots, peak in peaks if peak and peak.events >= MIN_SHARE * len(family)]
    return max(candidates, key=lambda item: item[1].significance, default=None)
