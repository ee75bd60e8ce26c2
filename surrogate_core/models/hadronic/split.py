"""Which events train a model, and which score it at each energy."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.events.split import index_distinct_events, split_rows
from surrogate_core.models.hadronic.hyperparameters import HadronicConfig
from surrogate_core.physics.hadron_calorimetry import is_nuclear
from surrogate_core.physics.hadron_collisions import Collisions, find_nearest_energy
from surrogate_core.seeds import derive_seed

TOLERANCE, MAX_UNUSABLE_FRACTION = 0.01, 0.01
"""GeV by which a simulator may miss conservation, and the fraction of its events that may miss it by more."""
MIN_TRAINING_EVENTS, MIN_SCORED_EVENTS = 50, 10
NUCLEAR_INPUT_TOLERANCES = 0.02, 0.4
"""Of energy and momentum in GeV, for events that train the nuclear model, which balances them itself.

On targets of two or three nucleons, 8% of Geant4's string-model events are off by 10 MeV and by a Fermi momentum.
"""
VALIDATION_FRACTION = 0.05
MAX_DUPLICATE_FRACTION = 0.01
"""Leaving out more of a test file could bias it, since events that are equal by chance lie where it is densest."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EnergySplit:
    training: Events
    held_out: dict[float, Events]
    """By energy, in random order, but with the copies of an event side by side."""
    trained: frozenset[float]
    """Those of the held-out energies at which there are training events too."""

    def pool_halves(self) -> tuple[Events, Events]:
        """The truth and the floor of all held-out energies together."""
        truths, floors = zip(*map(split_in_halves, self.held_out.values()), strict=True)
        return Events.concatenate(truths), Events.concatenate(floors)


def split_in_halves(events: Any) -> tuple[Any, Any]:
    return events[: len(events) // 2], events[len(events) // 2 :]


def split_validation(collisions: Collisions, order: np.ndarray, max_count: int) -> list[np.ndarray]:
    """The validation rows, from the start of `order`, and the training rows. Copies of an event stay together."""
    count = min(int(VALIDATION_FRACTION * len(order)) + 1, max_count)
    return split_rows(order, collisions.fingerprints, [count / len(order)])


def select_usable(events: Events, setting: str, max_events: int | None = None, seed: int = 0) -> Events:
    """Up to `max_events`, without the few that no conserving model can make. More than a few are an input error."""
    if max_events is not None and len(events) > max_events:
        order = np.random.default_rng(derive_seed(seed, setting)).permutation(len(events))
        events = events.subsample(np.sort(order[:max_events]))
    collisions = Collisions.from_events(events)
    if np.ptp(events.weight) > 0:
        raise SurrogateError(f"The events of `{setting}` are weighted, but the hadronic model needs unweighted ones.")
    tolerances = NUCLEAR_INPUT_TOLERANCES if requires_nuclear_model(events) else (TOLERANCE,)
    problems = {f"do not conserve {law}": broken for law, broken in find_violations(collisions, *tolerances).items()}
    problems["have fewer than two outgoing particles"] = collisions.counts < 2
    unusable = np.any(list(problems.values()), axis=0)
    if not unusable.any():
        return events
    message = f"{unusable.sum():,} of the {len(events):,} events of `{setting}` "
    message += " or ".join(problem for problem, broken in problems.items() if broken.any())
    if unusable.mean() > MAX_UNUSABLE_FRACTION:
        raise SurrogateError(f"{message}. List every outgoing particle, with momenta and masses in GeV.")
    log.warning("%s, and are left out.", message)
    return events[~unusable]


def find_violations(collisions: Collisions, *tolerances: float) -> dict[str, np.ndarray]:
    """Strangeness is not required on a nucleus, where Geant4's cascade absorbs some hyperons and kaons."""
    violations = collisions.violations(*tolerances)
    if is_nuclear(collisions.beam):
        del violations["strangeness"]
    return violations


def requires_nuclear_model(events: Events) -> bool:
    """Whether the target is a nucleus that breaks up. Two-body collisions on any target suit the chain of splits."""
    return is_nuclear(Collisions.from_events(events[:1]).beam) and bool(events.counts.max() > 4)


def check_elastic(collisions: Collisions, setting: str, expected: bool) -> None:
    """Require that all collisions are elastic or, if not `expected`, that at most a few are."""
    has_kind = [collisions.total(collisions.pdg_id == kind) > 0 for kind in collisions.beam[:2]]
    is_elastic = (collisions.counts == 2) & has_kind[0] & has_kind[1]
    if collisions.beam.projectile == collisions.beam.target:
        is_elastic &= collisions.total(collisions.pdg_id == collisions.beam.target) == 2
    if expected and not is_elastic.all():
        raise SurrogateError(
            f"{(~is_elastic).sum():,} events of `{setting}` are not elastic: their outgoing particles differ from the "
            "incoming ones. Simulate them with --elastic."
        )
    if not expected and is_elastic.mean() > MAX_UNUSABLE_FRACTION:
        raise SurrogateError(
            f"{is_elastic.mean():.0%} of the events of `{setting}` are elastic, so adding `elastic_events` would count "
            f"that process twice. Give only inelastic events as `{setting}`, or leave out `elastic_events`."
        )


def get_beam_energies(events: Events) -> np.ndarray:
    return Collisions.from_events(events.incoming()).nominal_energy if len(events) else np.zeros(0)


def select_two_body(events: Events, max_energy: float = np.inf) -> Events:
    return events[(events.outgoing().counts == 2) & (get_beam_energies(events) <= max_energy)]


def select_evenly(values: list[float], count: int) -> list[float]:
    """Up to `count` of `values`, evenly through the list."""
    count = min(count, len(values))
    return [values[(2 * index + 1) * len(values) // (2 * count)] for index in range(count)]


def split_whole_events(events: Events, test: Events | None, config: HadronicConfig, seed: int) -> EnergySplit:
    split = split_by_energy(events, test, config, derive_seed(seed, "divide", "whole"), unseen=False)
    if len(split.training) < MIN_TRAINING_EVENTS or not split.held_out:
        raise SurrogateError(f"{len(events):,} events are too few to train and score on. Give 200 or more per energy.")
    return split


def split_by_energy(
    events: Events, test: Events | None, config: HadronicConfig, seed: int, unseen: bool
) -> EnergySplit:
    """Hold out `test_share` of the events at up to `scored_energies` energies, beside as many energies of `test`.

    Without `test`, and if `unseen` is set, every fourth inner energy is held out whole. Copies of an event stay
    together, or it would test itself.
    """
    collisions = Collisions.from_events(events)
    rng, energy_count = np.random.default_rng(seed), config.scored_energies
    groups = _group_by_energy(collisions, rng)
    is_training = np.ones(len(events), bool)
    held_out = {}
    if test is not None:
        test = _select_scorable(test, collisions)
        tested = _group_by_energy(Collisions.from_events(test), rng) if len(test) else {}
        tested = {energy: rows for energy, rows in tested.items() if len(rows) >= MIN_SCORED_EVENTS}
        held_out = {energy: test[tested[energy]] for energy in select_evenly(list(tested), energy_count)}
    elif unseen:
        inner = [energy for energy in list(groups)[3:-1:4] if len(groups[energy]) >= MIN_SCORED_EVENTS]
        for energy in select_evenly(inner, energy_count):
            is_training[groups[energy]] = False
            held_out[energy] = events[groups.pop(energy)]

    indices = {energy: index_distinct_events(collisions.fingerprints[rows]) for energy, rows in groups.items()}
    test_counts = {energy: config.test_share * (index.max(initial=-1) + 1) for energy, index in indices.items()}
    scorable = [key for key, count in test_counts.items() if count >= MIN_SCORED_EVENTS and key not in held_out]
    for energy in select_evenly(scorable, energy_count):
        rows = groups[energy][indices[energy] < round(test_counts[energy])]
        is_training[rows], held_out[energy] = False, events[rows]
    training = events[is_training]
    # Where every event has its own energy, the training events may end a little before the held-out ones.
    trained = get_beam_energies(training)
    for energy, subset in held_out.items():
        energies = get_beam_energies(subset)
        held_out[energy] = subset[(energies >= trained.min()) & (energies <= trained.max())]
    return EnergySplit(training, dict(sorted(held_out.items())), frozenset(held_out.keys() & groups.keys()))


def select_high_energies(split: EnergySplit, min_energy: float, *, unseen: bool) -> EnergySplit | None:
    """The part above an energy. With `unseen`, every other inner held-out energy loses its training events."""
    energy = get_beam_energies(split.training)
    held_out = {key: events for key, events in split.held_out.items() if key > min_energy}
    dropped = list(held_out)[1:-1:2] if unseen else []
    dropped = [key for key in dropped if (energy == key).sum() >= MIN_SCORED_EVENTS]
    training = split.training[(energy > min_energy) & ~np.isin(energy, dropped)]
    if len(training) < MIN_TRAINING_EVENTS or not held_out:
        return None
    return EnergySplit(training, held_out, split.trained.intersection(held_out).difference(dropped))


def _select_scorable(test: Events, training: Collisions) -> Events:
    if not len(test):
        return test
    collisions, trained = Collisions.from_events(test), training.nominal_energy
    energy, is_duplicate = collisions.nominal_energy, np.isin(collisions.fingerprints, training.fingerprints)
    if is_duplicate.mean() > MAX_DUPLICATE_FRACTION:
        raise SurrogateError(
            f"{is_duplicate.sum():,} of the {len(test):,} test events are also training events. Simulate them with "
            "another seed or, if rounding made them equal, store more digits."
        )
    problems = {
        "lie outside the trained energies": (energy < trained.min()) | (energy > trained.max()),
        "are copies of training events": is_duplicate,
    }
    for problem, mask in problems.items():
        if mask.any():
            log.warning("%s test events %s, and are not scored.", f"{mask.sum():,}", problem)
    return test[~np.any(list(problems.values()), axis=0)]


def _group_by_energy(collisions: Collisions, rng: np.random.Generator) -> dict[float, np.ndarray]:
    """The rows of each energy, shuffled. Continuously distributed energies are grouped around a few.

    Copies lie side by side, so that the halves of a sample, its truth and its floor, are independent.
    """
    grid, groups = collisions.energy_grid(), {}
    nearest = find_nearest_energy(grid, collisions.nominal_energy)
    for index, energy in enumerate(grid.tolist()):
        rows = rng.permutation(np.flatnonzero(nearest == index))
        groups[energy] = rows[index_distinct_events(collisions.fingerprints[rows]).argsort(kind="stable")]
    return groups
