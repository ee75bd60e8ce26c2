"""Which of a simulator's models made each event.

In a handover the simulator picks one of two unlike models at random. Given that label, the networks learn each model
from all of its energies, and the channel table learns the odds. Like a resonance's tag it is only a latent variable, so
a handover that is misplaced, or absent from the events, costs precision and biases nothing.
"""

import numpy as np
from scipy.special import expit, logit
from scipy.stats import ks_2samp, ttest_ind
from sklearn.ensemble import HistGradientBoostingClassifier

from surrogate_core.physics.hadron_collisions import Collisions, find_nearest_energy
from surrogate_core.physics.hadron_observables import measure_momentum_transfer
from surrogate_core.physics.hadrons import get_quantum_numbers
from surrogate_core.physics.kinematics import transverse_momentum

MAX_EXAMPLES, MIN_EXAMPLES = 24_000, 50
MAX_DISCONTINUITY_GAP, DISCONTINUITY_P_VALUE = 0.01, 1e-5
"""The relative distance of two energies that can bracket a discontinuity, and the significance that it needs."""


def tag_regimes(collisions: Collisions, counts: np.ndarray, handover: tuple[float, float], seed: int) -> np.ndarray:
    """0 below the handover and 1 above it. Inside, a draw from the odds of a classifier trained on either side.

    `counts` is (events, kinds). Without events on both sides there is one regime.
    """
    energy, (start, end) = collisions.nominal_energy, handover
    below, above = np.flatnonzero(energy <= start), np.flatnonzero(energy >= end)
    example_count = min(len(below), len(above), MAX_EXAMPLES)
    if example_count < MIN_EXAMPLES:
        return np.zeros(len(collisions), np.uint8)
    regime, inside = (energy >= end).astype(np.uint8), np.flatnonzero((energy > start) & (energy < end))
    if len(inside):
        nearest = [rows[np.argsort(np.abs(energy[rows] - start), kind="stable")] for rows in (below, above)]
        example_count = max(min(example_count, len(inside)), MIN_EXAMPLES)
        rows = np.concatenate([side[:example_count] for side in nearest])
        features = np.column_stack([counts, *_compute_features(collisions)])
        classifier = HistGradientBoostingClassifier(max_iter=60, learning_rate=0.15, random_state=seed % 2**32)
        log_odds = classifier.fit(features[rows], regime[rows]).decision_function(features[inside])
        probability = expit(log_odds + logit((energy[inside] - start) / (end - start)))
        regime[inside] = np.random.default_rng(seed).random(len(inside)) < probability
    return regime


def tag_continuous_ranges(collisions: Collisions) -> np.ndarray:
    """For elastic events, the number of discontinuities in their momentum transfer below each event's energy.

    No network is steep enough in the energy to learn one. It is found only between two nearly equal energies.
    """
    grid = collisions.energy_grid()
    index, transfer = find_nearest_energy(grid, collisions.energy), measure_momentum_transfer(collisions).values["t"]
    starts_range = np.zeros(len(grid), np.uint8)
    for upper in np.flatnonzero(np.diff(grid) < MAX_DISCONTINUITY_GAP * grid[1:]) + 1:
        samples = transfer[index == upper - 1], transfer[index == upper]
        # The means detect a rare backward peak, which hardly moves the cumulative distribution.
        p_value = min(ks_2samp(*samples).pvalue, ttest_ind(*samples, equal_var=False).pvalue)
        starts_range[upper] = p_value < DISCONTINUITY_P_VALUE
    return starts_range.cumsum(dtype=np.uint8)[index]


def _compute_features(collisions: Collisions) -> list[np.ndarray]:
    """Features that change little with the energy, so that the classifier cannot use the energy itself."""
    momenta = collisions.centre_of_mass_momenta()
    half = collisions.beam.total_mass(collisions.energy)[collisions.event] / 2
    pt, feynman_x = transverse_momentum(momenta), momenta[:, 3] / half
    features = [collisions.counts, collisions.total(pt) / collisions.counts, collisions.total(np.abs(feynman_x))]
    for key in (collisions.mass, feynman_x, -feynman_x, pt):
        row = collisions.leading(key)
        features += [feynman_x[row], pt[row], get_quantum_numbers(collisions.pdg_id[row])[0]]
    return features
