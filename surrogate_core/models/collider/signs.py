"""Negative weights. A likelihood with them is unbounded, so each weight is replaced by its local mean first.

A classifier learns the probability p that an event's weight is positive; |w|·(2p − 1) then has the same sum as w in
every region (Nachman and Thaler, arXiv:2007.11586). Trees suit this: the sign often changes at a sharp matching scale.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from surrogate_core.models.collider.parts import Part
from surrogate_core.physics import kinematics
from surrogate_core.physics.species import JET, find_distinct_rows

MIN_LEAF_EVENTS = 40
MIN_BIN_EVENTS, MAX_BINS = 150, 60


def compute_positive_weights(parts: Sequence[Part], seed: int) -> tuple[list[np.ndarray], float]:
    """Weights for each part that are never negative, and the share of the total that lay where the density is."""
    signed = np.concatenate([part.family.weight for part in parts])
    if (signed >= 0).all():
        return [part.family.weight for part in parts], 0.0
    local = np.concatenate([compute_local_weights(part.family.weight, part.compute_features, seed) for part in parts])
    weight = fit_proportionally(np.maximum(local, 1e-3 * np.abs(signed)), signed, _build_inclusive_binnings(parts))
    lost = np.maximum(-local, 0).sum() / signed.sum()
    return np.split(weight, np.cumsum([len(part.family) for part in parts])[:-1]), float(lost)


def fit_proportionally(weight: np.ndarray, signed: np.ndarray, binnings: list[np.ndarray]) -> np.ndarray:
    """Scale `weight` until its sums are the signed ones in every binning, by iterative proportional fitting."""
    for _ in range(30):
        for index in binnings:
            factor = np.bincount(index, signed) / np.maximum(np.bincount(index, weight), 1e-300)
            weight = weight * factor.clip(0.8, 1.25)[index]
    return weight


def _build_inclusive_binnings(parts: Sequence[Part]) -> list[np.ndarray]:
    """What an NLO sample predicts: the pT, rapidity and mass of all but the jets together, and the final state.

    Its density is negative only in more exclusive regions, and that weight must come off these same bins.
    """
    systems, states = [], np.zeros((0, max(len(part.family.roles) for part in parts)), np.int64)
    for family in (part.family for part in parts):
        others = np.array(family.roles) != JET
        systems.append(family.momenta[:, others if others.any() else slice(None)].sum(1))
        padding = (0, 0), (0, states.shape[1] - len(others))
        states = np.concatenate([states, np.pad(np.sort(family.kinds, 1), padding)])
    system = np.concatenate(systems)
    binnings: list[np.ndarray] = []
    for values in (
        kinematics.rapidity(system),
        kinematics.invariant_mass(system),
        kinematics.transverse_momentum(system),
    ):
        values = values.round(2)  # what conservation fixes falls in one bin
        bins = min(len(values) // MIN_BIN_EVENTS, MAX_BINS)
        binnings.append(np.digitize(values, np.unique(np.quantile(values, np.arange(1, bins) / bins)), right=True))
    return [*binnings, find_distinct_rows(states)[1]]


def compute_local_weights(weight: np.ndarray, compute_features: Callable[[], Any], seed: int) -> np.ndarray:
    """The weights as they are if none is negative. Otherwise negative only where the summed density is."""
    size, negative = np.abs(weight), (weight < 0).sum()
    if min(negative, len(weight) - negative) < MIN_LEAF_EVENTS / 4:
        return size * (weight.sum() / size.sum())
    from sklearn.ensemble import HistGradientBoostingClassifier  # a second to import

    trees = HistGradientBoostingClassifier(
        max_iter=400,
        max_depth=3,
        min_samples_leaf=max(MIN_LEAF_EVENTS, round(len(weight) ** 0.5)),
        early_stopping=True,
        validation_fraction=0.2,
        n_iter_no_change=15,
        random_state=seed % 2**32,
    )
    features = np.asarray(compute_features())
    trees.fit(features, weight > 0, sample_weight=size / size.mean())
    return size * np.tanh(trees.decision_function(features) / 2)
