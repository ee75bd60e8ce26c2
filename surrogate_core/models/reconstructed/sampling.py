"""Drawing the kinematics of events: the composition first, so that no rejection can change its shares."""

from dataclasses import replace

import numpy as np
import torch

from surrogate_core.errors import SurrogateError
from surrogate_core.models.reconstructed.config import Structure
from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.momenta import ENERGY, PZ
from surrogate_core.models.reconstructed.network import KinematicsNetwork
from surrogate_core.models.reconstructed.outcomes import sample_outcomes
from surrogate_core.models.reconstructed.refiner import Refiner
from surrogate_core.models.reconstructed.relations import compute_missing_momentum
from surrogate_core.models.reconstructed.steps import Step
from surrogate_core.models.reconstructed.traversal import traverse
from surrogate_core.refine.attempts import choose_attempts, repeat_events

MAX_STEP_ROUNDS, MAX_EVENT_ROUNDS = 12, 60
MIN_BATCH_ROWS = 300
"""Fewer pending rows are each drawn several times at once, since a call's overhead exceeds its work."""


@torch.inference_mode()
def sample_forest(
    network: KinematicsNetwork, counts: np.ndarray, rng: np.random.Generator, refiner: Refiner | None = None
) -> Forest:
    """One event for each column of `counts`, which is (kinds, events)."""
    structure, parts, pending = network.kinematics.structure, [], np.arange(counts.shape[1])
    for index in range(MAX_EVENT_ROUNDS):
        attempts = repeat_events(pending, index)
        forest, is_valid = _sample_attempts(network, counts[:, attempts], rng)
        is_valid &= _passes_limits(structure, forest)
        if refiner is not None:
            is_valid &= refiner.accept(structure, forest, rng)
        chosen, pending = choose_attempts(pending, is_valid)
        part = forest.select_events(chosen)
        parts.append(replace(part, event=attempts[chosen][part.event]))
        if not len(pending):
            return Forest.merge(parts, counts.shape[1]).reflect(structure.symmetries, rng)
    raise SurrogateError(describe_failure(len(pending)))


def describe_failure(event_count: int) -> str:
    return (
        f"For {event_count:,} events, the model produced nothing inside its cuts in {MAX_EVENT_ROUNDS} attempts. "
        "Train it with a larger preset, or on more events."
    )


def _sample_attempts(
    network: KinematicsNetwork, counts: np.ndarray, rng: np.random.Generator
) -> tuple[Forest, np.ndarray]:
    """The events, and whether every step of each found an accepted outcome."""
    is_valid, node_count = np.ones(counts.shape[1], bool), 0
    events, kinds, momenta = [np.zeros(0, int)], [np.zeros(0, int)], [np.zeros((8, 0), np.float32)]
    links: list[tuple[np.ndarray, np.ndarray]] = []

    def resolve(step: Step, systems: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        nonlocal node_count
        outcome = np.ones((len(step.node_kinds), 8, len(step.events)), np.float32)
        pending, drawn = np.flatnonzero(is_valid[step.events]), None
        previous_rows = pending
        for index in range(MAX_STEP_ROUNDS):
            if not len(pending):
                break
            attempts = np.tile(pending, max(MIN_BATCH_ROWS // len(pending), 1 << index // 2))
            hidden = None if drawn is None else drawn.get_hidden(previous_rows.searchsorted(attempts))
            drawn, previous_rows = sample_outcomes(step, attempts, network, rng, hidden), pending
            chosen, pending = choose_attempts(pending, drawn.is_accepted)
            if len(attempts) == len(step.events) == len(chosen) + len(pending) and index == 0:
                outcome = drawn.momenta  # the commonest case, without a copy
            else:
                outcome[..., attempts[chosen]] = drawn.momenta.take(chosen, axis=-1)
        is_valid[step.events[pending]] = False
        nodes = node_count + np.arange(len(outcome) * len(step.events)).reshape(len(outcome), -1)
        node_count += nodes.size
        events.extend([step.events] * len(outcome))
        kinds.append(np.repeat(step.node_kinds, len(step.events)))
        momenta.extend(outcome)
        if systems is not None:
            links.append((systems, nodes))
        return outcome, nodes

    traverse(network.kinematics.structure, counts, resolve)
    forest = Forest.from_leaves(len(is_valid), np.concatenate(events), np.concatenate(kinds), np.hstack(momenta))
    for systems, nodes in links:
        forest.children[:, systems], forest.is_root[nodes] = nodes, False
    return forest, is_valid


def _passes_limits(structure: Structure, forest: Forest) -> np.ndarray:
    passes, is_object = np.ones(forest.event_count, bool), forest.kind < len(structure.types)
    if structure.max_light_cone is not None:
        for sign, maximum in zip((1, -1), structure.max_light_cone, strict=True):
            light_cone = forest.sum_by_event(forest.momenta[ENERGY] + sign * forest.momenta[PZ], is_object)
            passes &= light_cone <= maximum
    if structure.limits:
        missing, group = compute_missing_momentum(structure, forest), structure.get_groups(forest.kind)
        for limit in structure.limits:
            passes &= limit.passes(forest, group, None if missing is None else np.hypot(*missing))
    return passes
