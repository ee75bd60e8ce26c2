"""The memorisation check for collisions on nuclei, where hardly any two events share a final state."""

import numpy as np
from scipy.spatial import KDTree

from surrogate_core.events import Events
from surrogate_core.metrics.memorization import MAX_QUERY_EVENTS, MAX_TRAINING_EVENTS, MemorizationCheck
from surrogate_core.metrics.two_sample import compute_auc
from surrogate_core.physics.hadron_calorimetry import measure_events
from surrogate_core.physics.hadron_collisions import Collisions

FEATURES = "multiplicity", "E_lead", "pt_lead", "sum_pt", "E_neutrons", "residual_pt", "residual_pz"
"""Invariant under rotations about the beam, and few enough for a k-d tree."""


def check_nuclear_memorization(training: Events, test: Events, generated: Events) -> MemorizationCheck:
    """Distances to the nearest training event in standardised event observables."""
    points = _compute_features(training, MAX_TRAINING_EVENTS)
    scale = np.maximum(points.std(0), 1e-3)
    tree = KDTree(points / scale, balanced_tree=False)
    test_distances, generated_distances = (
        np.asarray(tree.query(_compute_features(events, MAX_QUERY_EVENTS) / scale)[0]) for events in (test, generated)
    )
    distances = test_distances, generated_distances
    weights = np.ones(len(test_distances)), np.ones(len(generated_distances))
    return MemorizationCheck(distances, weights, *compute_auc(distances, weights))


def _compute_features(events: Events, max_count: int) -> np.ndarray:
    columns = measure_events(Collisions.from_events(events[:: 1 + len(events) // max_count]))
    return np.arcsinh(np.column_stack([columns[name][1] for name in FEATURES]))
