"""The memorisation check: do generated events lie nearer to the training events than held-out events do?"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from surrogate_core.events import Events
from surrogate_core.events.table import expand_ranges
from surrogate_core.metrics.comparison import TRUTH
from surrogate_core.metrics.measuring import is_fixed_target
from surrogate_core.metrics.two_sample import compute_auc
from surrogate_core.physics import kinematics
from surrogate_core.physics.event_kind import is_reconstructed
from surrogate_core.physics.species import iter_final_states

MAX_QUERY_EVENTS, MIN_QUERY_EVENTS = 4000, 10
MAX_TRAINING_EVENTS, MIN_TRAINING_EVENTS = 200_000, 30
"""For each final state."""
LEADING_OBJECTS = 4
COPYING_THRESHOLD, SIGNIFICANCE = 0.55, 3.0


@dataclass(frozen=True, eq=False)
class MemorizationCheck:
    distances: tuple[np.ndarray, np.ndarray]
    """Of test events and of generated events, to the nearest training event."""
    weights: tuple[np.ndarray, np.ndarray]
    nearer_fraction: float | None = None
    """The probability that a generated event is nearer than a test event: 0.5 without copying. None if too few."""
    error: float | None = None

    @property
    def is_copying(self) -> bool:
        if self.nearer_fraction is None or self.error is None:
            return False
        return self.nearer_fraction > max(COPYING_THRESHOLD, 0.5 + SIGNIFICANCE * self.error)

    def describe(self) -> str:
        if self.nearer_fraction is None:
            return "Too few test events share a final state to check for copies of training events."
        return (
            f"Generated events lie {'closer' if self.is_copying else 'no closer'} to the training events than test "
            f"events do (nearer in {self.nearer_fraction:.0%} ± {self.error:.0%} of pairs; 50% is ideal)."
        )

    def to_columns(self, variant: str) -> dict[str, np.ndarray]:
        source = np.repeat([TRUTH, variant], [len(distances) for distances in self.distances])
        return {"source": source, "distance": np.concatenate(self.distances), "weight": np.concatenate(self.weights)}


def check_memorization(training: Events, test: Events, generated: Events) -> MemorizationCheck:
    """Distances ignore rotations about the beam, a collider's reflections, and a fixed target's beam energy."""
    samples = [events[:: 1 + len(events) // MAX_QUERY_EVENTS] for events in (test, generated)]
    compute_distances = _compute_object_distances if is_reconstructed(training) else _compute_state_distances
    distances = compute_distances(training, samples)
    test_rows, generated_rows = (np.isfinite(values) for values in distances)
    selected = distances[0][test_rows], distances[1][generated_rows]
    weights = samples[0].weight[test_rows], samples[1].weight[generated_rows]
    if min(map(len, selected)) < MIN_QUERY_EVENTS:
        return MemorizationCheck(selected, weights)
    return MemorizationCheck(selected, weights, *compute_auc(selected, weights))


def _compute_object_distances(training: Events, samples: list[Events]) -> list[np.ndarray]:
    """One tree for all multiplicities, so that copies are found in the rarest too. NaN for an event without objects."""
    points = _compute_object_features(training[:MAX_TRAINING_EVENTS])
    scale = np.maximum(points.std(0), 1e-3)
    tree = KDTree(points / scale, balanced_tree=False)
    distances = [tree.query(_compute_object_features(events) / scale)[0] for events in samples]
    return [np.where(events.outgoing().counts, part, np.nan) for events, part in zip(samples, distances, strict=True)]


def _compute_object_features(events: Events) -> np.ndarray:
    """The multiplicity, and the features of the `LEADING_OBJECTS` objects with the highest pT, padded with zeros."""
    objects = events.outgoing()
    momenta, ranks = objects.four_momenta(), expand_ranges(0, objects.counts)
    order = np.lexsort((-kinematics.transverse_momentum(momenta), objects.event_index))
    is_leading = ranks < LEADING_OBJECTS
    padded = np.zeros((len(objects), LEADING_OBJECTS, 4))
    padded[objects.event_index[is_leading], ranks[is_leading]] = momenta[order[is_leading]]
    features = _compute_collider_features(padded, padded[..., 0])
    features[:, 2 * LEADING_OBJECTS :] *= np.arange(1, LEADING_OBJECTS) < objects.counts[:, None]
    return np.column_stack([objects.counts, features])


def _compute_state_distances(training: Events, samples: list[Events]) -> list[np.ndarray]:
    """To the nearest training event of the same final state. NaN where that has too few."""
    fixed_target = is_fixed_target(training)
    compute_features = _compute_fixed_target_features if fixed_target else _compute_collider_features
    queries = [{state.kinds: state for state in iter_final_states(events)} for events in samples]
    distances = [np.full(len(events), np.nan) for events in samples]
    for state in iter_final_states(training):
        # A two-body final state at a fixed energy has one feature that varies, so every event is near another.
        if len(state.rows) < MIN_TRAINING_EVENTS or (fixed_target and len(state.kinds) < 3):
            continue
        points = compute_features(state.momenta[:MAX_TRAINING_EVENTS], state.masses[:MAX_TRAINING_EVENTS])
        scale = 1.0 if fixed_target else np.maximum(points.std(0), 1e-3)
        tree = KDTree(points / scale, balanced_tree=False)
        for states, result in zip(queries, distances, strict=True):
            if (query := states.get(state.kinds)) is not None:
                result[query.rows] = tree.query(compute_features(query.momenta, query.masses) / scale)[0]
    return distances


def _compute_collider_features(momenta: np.ndarray, masses: np.ndarray) -> np.ndarray:
    pt, phi = kinematics.transverse_momentum(momenta), kinematics.azimuth(momenta)
    delta_phi = np.abs(kinematics.wrap_angle(phi[:, 1:] - phi[:, :1]))
    return np.hstack([np.log1p(pt), np.arcsinh(np.abs(momenta[..., 3]) / (pt + 1)), delta_phi])


def _compute_fixed_target_features(momenta: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """pT and pz in the centre-of-mass frame, in units of the total kinetic energy there."""
    total = momenta.sum(1, keepdims=True)
    total_mass = kinematics.invariant_mass(total)
    pz = kinematics.boost_to_rest(momenta, total, total_mass)[..., 3]
    kinetic_energy = (total_mass - masses.sum(1, keepdims=True)).clip(1e-6)
    return np.hstack([kinematics.transverse_momentum(momenta), pz]) / kinetic_energy
