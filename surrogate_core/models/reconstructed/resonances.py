"""Finding resonances among the objects, and sampling which objects are their daughters.

The assignment is a latent variable: whatever rule samples it, the joint distribution has the events' distribution as
its marginal. A calibrated rule leaves neither a peak nor a dip among the other objects, which keeps the joint smooth.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.momenta import (
    CARTESIAN,
    ETA,
    MASS,
    PHI,
    PT,
    combine_momenta,
    compute_mass,
    from_cylindrical,
)
from surrogate_core.models.reconstructed.pairing import PAIRINGS, Pairing
from surrogate_core.models.reconstructed.peaks import MassPeak, find_mass_peak
from surrogate_core.models.reconstructed.purity import WINDOW_HALF_WIDTHS, Candidates, PurityModel, fit_purity
from surrogate_core.physics.species import find_distinct_rows, group_rows

MAX_RESONANCES, MAX_RANK = 8, 10
MIN_EVENT_FRACTION, MIN_INNER_CANDIDATES = 0.01, 500
DOMINANT_CONTRAST, DOMINANT_FRACTION = 4.0, 0.4
ODDS_FACTOR = 2.0
"""Mixed events keep each event's pT values and so a part of the peak, which the odds then miss."""


@dataclass(frozen=True)
class Resonance:
    """Two daughters, or three of which the first two form an inner system."""

    daughters: tuple[int, ...]
    """Their kinds. The first two are sorted."""
    kind: int
    """That of the first system that it creates. Three daughters also create `kind + 1`."""
    peak: MassPeak
    inner_peak: MassPeak | None = None
    purity: PurityModel | None = None
    """None if the peak is so dominant that every event with a candidate has the resonance."""
    pairing: Pairing | None = None
    """Calibrated on the assigned triplets, which are paired anew by it."""

    @property
    def systems(self) -> list[tuple[int, int]]:
        """The children of each kind that it creates."""
        first, second, *third = self.daughters
        return [(first, second), *((self.kind, kind) for kind in third)]

    def assign(self, forest: Forest, attributes: np.ndarray, rng: np.random.Generator) -> Forest:
        """Join at most one candidate of each event. `attributes` is (objects, columns)."""
        nodes, masses = self.list_candidates(forest, rng)
        events = forest.event[nodes[0]]
        # In a race of exponential clocks, each wins in proportion to its rate. That of no assignment is 1 or 0.
        if self.purity is None:
            odds, first_times = self.peak.compute_shape(masses) ** 2, np.full(forest.event_count, np.inf)
        else:
            odds = self.purity.compute_odds(
                self.describe_candidates(forest, attributes, nodes, masses).features
            ).numpy()
            first_times = rng.exponential(size=forest.event_count)
        with np.errstate(divide="ignore"):
            times = rng.exponential(size=len(events)) / (ODDS_FACTOR * odds)
        np.minimum.at(first_times, events, times)
        nodes = nodes[:, (times == first_times[events]) & np.isfinite(times)]
        if self.pairing is not None:
            nodes = self._choose_pairs(forest, nodes, self.pairing, rng)
        is_swapped = (rng.random(nodes.shape[1]) < 0.5) & (self.daughters[0] == self.daughters[1])
        first, second = np.where(is_swapped, nodes[1::-1], nodes[:2])
        inner = len(forest.kind) + np.arange(len(first))
        forest = forest.join(first, second, self.kind)
        return forest.join(inner, nodes[2], self.kind + 1) if len(nodes) == 3 else forest

    def list_candidates(
        self, forest: Forest, rng: np.random.Generator, in_window: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (daughters, candidates) nodes, and their masses. With a purity model, only those near the peak."""
        mask = forest.is_root & np.isin(forest.kind, self.daughters)
        nodes, masses = _list_sorted_combinations(forest, mask, len(self.daughters))
        is_valid = (sorted(self.daughters) == forest.kind[nodes].T).all(1)
        if in_window or self.purity is not None:
            is_valid &= np.abs(self.peak.compute_offsets(masses)) < WINDOW_HALF_WIDTHS
        nodes, masses = nodes[:, is_valid], masses[is_valid]
        if len(nodes) == 3:
            pairing = None if self.inner_peak is None else Pairing.from_peak(self.inner_peak)
            nodes = self._choose_pairs(forest, nodes, pairing, rng)
        return nodes, masses

    def calibrate_pairing(self, forest: Forest, attributes: np.ndarray, rng: np.random.Generator) -> Self:
        if self.inner_peak is None:
            return self
        forest = self.assign(forest, attributes, rng)
        inner, third = forest.children[:, forest.kind == self.kind + 1]
        _, masses, is_allowed = self._list_pairings(forest, np.vstack([forest.children[:, inner], third]))
        return replace(self, pairing=Pairing.from_peak(self.inner_peak).calibrate(masses, is_allowed))

    def _choose_pairs(
        self, forest: Forest, nodes: np.ndarray, pairing: Pairing | None, rng: np.random.Generator
    ) -> np.ndarray:
        """The triplets `nodes`, with the inner pair first."""
        options, masses, weight = self._list_pairings(forest, nodes)
        weight = weight if pairing is None else weight * pairing.compute_odds(masses)
        choice = (weight / rng.exponential(size=weight.shape)).argmax(0)
        return options[:, choice, np.arange(len(choice))]

    def _list_pairings(self, forest: Forest, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (daughters, pairings, triplets) nodes, each pair's mass, and 1 where its kinds are the inner ones."""
        options = nodes[PAIRINGS.T]
        return options, _compute_masses(forest, options[:2]), (forest.kind[options[2]] == self.daughters[2]) * 1.0

    def describe_candidates(
        self, forest: Forest, attributes: np.ndarray, nodes: np.ndarray, masses: np.ndarray
    ) -> Candidates:
        """Each candidate's offset from the peak, then its other features."""
        events, system = forest.event[nodes[0]], forest.momenta[:, nodes[0]]
        root_counts = np.bincount(forest.event[forest.is_root], minlength=forest.event_count)
        columns = [self.peak.compute_offsets(masses), root_counts[events]]
        for index, daughter in enumerate(forest.momenta[:, row] for row in nodes[1:]):
            asymmetry = (system[PT] - daughter[PT]) / (system[PT] + daughter[PT])
            columns += [asymmetry, np.abs(system[ETA] - daughter[ETA]), daughter[MASS] / daughter[PT]]
            system = combine_momenta(system, daughter)
            if index == 0 and self.inner_peak is not None:
                offsets = self.inner_peak.compute_offsets(system[MASS])
                columns += [self.inner_peak.compute_shape(system[MASS]), np.tanh(offsets / 4)]
        columns += [np.log(system[PT] / system[MASS] + 0.1), np.abs(system[ETA])]
        padded = np.vstack([attributes, np.zeros((1, attributes.shape[1]))])
        features = np.column_stack([*columns, *(padded[np.minimum(row, len(attributes))] for row in nodes)])
        return Candidates(torch.from_numpy(features).float(), torch.from_numpy(events))


def find_resonances(
    forest: Forest, attributes: np.ndarray, type_count: int, first_kind: int, steps: int, seed: int
) -> list[Resonance]:
    """Each is found among the roots that the earlier ones leave. Its systems get the kinds from `first_kind` on."""
    rng, resonances = np.random.default_rng(seed), []
    inner: Resonance | None = None
    for _ in range(MAX_RESONANCES):
        is_visible = forest.is_root & ((forest.kind < type_count) | (forest.children[0] >= 0))
        if inner is not None and len(inner.list_candidates(forest, rng, in_window=True)[1]) >= MIN_INNER_CANDIDATES:
            resonance = inner
        elif peaks := _find_peaks(forest, is_visible):
            resonance = _choose_resonance(peaks, first_kind)
        else:
            break
        events = np.unique(forest.event[resonance.list_candidates(forest, rng)[0][0]])
        if resonance.peak.contrast < DOMINANT_CONTRAST or resonance.peak.excess < DOMINANT_FRACTION * len(events):
            truth, mixed = (
                resonance.describe_candidates(side, attributes, *resonance.list_candidates(side, rng, in_window=True))
                for side in (forest, _mix_events(forest, is_visible, rng.random(forest.event_count)))
            )
            multiplicity = np.zeros(forest.event_count, int)
            multiplicity[events] = forest.count_roots(first_kind)[list(set(resonance.daughters))].sum(0)[events]
            purity = fit_purity(truth, mixed, torch.from_numpy(multiplicity), steps, int(rng.integers(2**32)))
            resonance = replace(resonance, purity=purity)
        resonances.append(resonance := resonance.calibrate_pairing(forest, attributes, rng))
        forest, first_kind = resonance.assign(forest, attributes, rng), first_kind + len(resonance.systems)
        # Where a third daughter is lost, the inner pair remains, often too rarely for the search to find it.
        peak = resonance.inner_peak
        inner = None if peak is None else Resonance(resonance.daughters[:2], first_kind, peak._replace(excess=0.0))
    return resonances


def _mix_events(forest: Forest, mask: np.ndarray, key: np.ndarray) -> Forest:
    """Give the roots in `mask` the directions of those in an event of the same composition and a similar `key`.

    That destroys mass peaks, and keeps the thresholds and the distributions of pT and of angles.
    """
    nodes, _ = forest.rank_nodes(mask)
    nodes = nodes[np.argsort(forest.event[nodes] * (forest.kind.max() + 1) + forest.kind[nodes], kind="stable")]
    composition = find_distinct_rows(forest.count_roots(forest.kind.max() + 1).T)[1]
    order = np.argsort(key, kind="stable")
    partner = np.arange(forest.event_count)
    for rows in group_rows(composition[order]):
        partner[order[rows]] = np.roll(order[rows], 1)
    events = forest.event[nodes]
    starts = np.searchsorted(events, np.arange(forest.event_count))
    donors = nodes[np.arange(len(nodes)) - starts[events] + starts[partner[events]]]
    momenta = forest.momenta.copy()
    for is_system in (False, True):
        own, other = (side[(forest.children[0, nodes] >= 0) == is_system] for side in (nodes, donors))
        eta, phi = forest.momenta[ETA, other], forest.momenta[PHI, other]
        momenta[:, own] = from_cylindrical(momenta[PT, own], eta, phi, momenta[MASS, own], is_system)
    return replace(forest, momenta=momenta)


def _find_peaks(forest: Forest, mask: np.ndarray) -> dict[tuple[int, ...], MassPeak]:
    """By the sorted kinds of the pair or triplet."""
    # Partners of a similar HT keep the smooth structure of a spectrum, which must not count as a peak.
    peaks, mixed = {}, _mix_events(forest, mask, forest.sum_by_event(forest.momenta[PT], mask))
    for size in (2, 3):
        nodes, masses = _list_sorted_combinations(forest, mask, size)
        kinds, mixed_masses = forest.kind[nodes], _compute_masses(mixed, nodes)
        for rows in group_rows(np.ravel_multi_index(tuple(kinds), (forest.kind.max() + 1,) * size)):
            if peak := find_mass_peak(masses[rows], mixed_masses[rows], MIN_EVENT_FRACTION * forest.event_count):
                peaks[tuple(kinds[:, rows[0]].tolist())] = peak
    return peaks


def _choose_resonance(peaks: dict[tuple[int, ...], MassPeak], kind: int) -> Resonance:
    """A dominant pair comes first. Otherwise a triplet does, since its inner pair makes it purer than that pair."""

    def get_priority(kinds: tuple[int, ...]) -> tuple[float, ...]:
        peak = peaks[kinds]
        return len(kinds) == 2 and peak.contrast >= DOMINANT_CONTRAST, len(kinds), peak.excess

    kinds = max(peaks, key=get_priority)
    if len(kinds) == 2:
        return Resonance(kinds, kind, peaks[kinds])
    options = [tuple(kinds[index] for index in pairing) for pairing in PAIRINGS]
    daughters = max(options, key=lambda option: peaks[option[:2]].excess if option[:2] in peaks else 0)
    return Resonance(daughters, kind, peaks[kinds], peaks.get(daughters[:2]))


def _list_sorted_combinations(forest: Forest, mask: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The (size, combinations) nodes, by kind and then by falling pT, and their masses."""
    nodes = forest.list_combinations(mask, size, MAX_RANK)
    nodes = np.take_along_axis(nodes, np.argsort(forest.kind[nodes], axis=0, kind="stable"), 0)
    return nodes, _compute_masses(forest, nodes)


def _compute_masses(forest: Forest, nodes: np.ndarray) -> np.ndarray:
    """Of the sums over the first axis of `nodes`."""
    cartesian = forest.momenta[CARTESIAN]
    return compute_mass(np.sum([cartesian.take(row, axis=1) for row in nodes], axis=0))
