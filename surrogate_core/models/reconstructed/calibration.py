"""Weights that restore each feature's distribution in bins of pT, and the distribution of the number of tags.

The features are learned given true momenta. Generated momenta have slightly softer edges and peaks, so that fewer jets
look like a resonance's daughter, and tags would be too rare. The network also counts the earlier tags only roughly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from surrogate_core.models.reconstructed.dataset import Dataset
from surrogate_core.models.reconstructed.feature_columns import FeatureColumn, FeatureWeights
from surrogate_core.models.reconstructed.features import FeatureNetwork
from surrogate_core.models.reconstructed.forest import Forest
from surrogate_core.models.reconstructed.momenta import PT

PT_QUANTILES, SCORE_QUANTILES = (0.2, 0.4, 0.6, 0.75, 0.88, 0.96), np.arange(1, 8) / 8
TAG_QUANTILES, MAX_TAGS = np.arange(1, 256) / 256, 5
ITERATIONS, PRIOR_COUNT, PRIOR_EVENTS = 7, 50, 5
MAX_LOG_WEIGHT, MAX_TAG_LOG_WEIGHT = 1.0, 3.0
STEP_SIZE = 1.8
"""Above 1, since an object whose value is nearly certain does not respond to a weight."""


class _Objects(NamedTuple):
    """The objects whose value in one column is not fixed by their type or their region."""

    pt: np.ndarray
    scores: np.ndarray
    event: np.ndarray
    event_weight: np.ndarray

    def count_cells(self, weights: FeatureWeights) -> np.ndarray:
        edges = [np.r_[-np.inf, inner, np.inf] for inner in (weights.pt_edges, weights.score_edges)]
        return np.histogram2d(self.pt, self.scores, edges, weights=self.event_weight[self.event])[0]

    def count_events(self, tag_edge: float) -> np.ndarray:
        """By their number of tags, up to `MAX_TAGS`."""
        tag_counts = np.bincount(self.event[self.scores > tag_edge], minlength=len(self.event_weight))
        return np.bincount(tag_counts.clip(max=MAX_TAGS), self.event_weight, MAX_TAGS + 1)


def calibrate_features(
    network: FeatureNetwork,
    dataset: Dataset,
    generated: Forest,
    rng: np.random.Generator,
    progress: Callable[..., None],
) -> dict[int, FeatureWeights]:
    """By the index of each column of the objects that varies, from iterative proportional fitting."""
    truth = {}
    for index, column in enumerate(network.columns):
        if column.is_per_object and column.gate is None and None in column.constants:
            codes = column.to_codes(dataset.events.particles[column.name])
            truth[index] = _select_objects(column, dataset.leaves, codes, dataset.weight / dataset.weight.mean())
    weights = {index: _create_weights(objects) for index, objects in truth.items()}
    event_weight = np.full(generated.event_count, len(dataset.weight) / generated.event_count)
    for iteration in range(ITERATIONS * bool(weights)):
        sampled = network.sample(dataset.structure, generated, weights, rng)
        step_size = STEP_SIZE * min(1, (ITERATIONS - iteration) / 3)
        for index, expected in truth.items():
            actual = _select_objects(network.columns[index], generated, sampled[index], event_weight)
            if iteration == 1:  # the first step has corrected the rates, which would dominate the choice
                weights[index] = weights[index].model_copy(update={"tag_edge": _choose_tag_edge(expected, actual)})
            weights[index] = _update_weights(weights[index], expected, actual, step_size)
        progress(iteration + 1, ITERATIONS)
    return weights


def _select_objects(column: FeatureColumn, forest: Forest, codes: np.ndarray, event_weight: np.ndarray) -> _Objects:
    nodes = np.flatnonzero(forest.kind < len(column.constants))
    nodes = nodes[np.isnan(column.get_fixed_codes(forest.kind[nodes], forest.momenta[:, nodes]))]
    return _Objects(forest.momenta[PT, nodes], column.compute_scores(codes[nodes]), forest.event[nodes], event_weight)


def _find_edges(scores: np.ndarray, quantiles: np.ndarray) -> list[float]:
    """An edge lies just above a score, so that a class is wholly in one bin, and apart from rarer ones above."""
    return (np.unique(np.quantile(scores, quantiles, method="lower")) + 1e-6).tolist()


def _create_weights(truth: _Objects) -> FeatureWeights:
    score_edges = _find_edges(truth.scores, SCORE_QUANTILES)
    return FeatureWeights(
        pt_edges=np.quantile(truth.pt, PT_QUANTILES).tolist(),
        score_edges=score_edges,
        log_weights=np.zeros((len(PT_QUANTILES) + 1, len(score_edges) + 1)).tolist(),
        tag_log_weights=[0.0] * MAX_TAGS,
    )


def _choose_tag_edge(expected: _Objects, actual: _Objects) -> float:
    """The threshold at which the numbers of tags have the largest χ²."""

    def compute_chi2(edge: float) -> float:
        expected_counts, counts = expected.count_events(edge), actual.count_events(edge)
        return float(((expected_counts - counts) ** 2 / (expected_counts + counts + PRIOR_EVENTS)).sum())

    return max(_find_edges(expected.scores, TAG_QUANTILES), key=compute_chi2)


def _compute_log_hazards(event_counts: np.ndarray) -> np.ndarray:
    """After each number of tags, a further one has the probability 1 − exp(−hazard). A weight scales the hazard."""
    further = event_counts[::-1].cumsum()[-2::-1]
    return np.log(np.log1p((further + PRIOR_EVENTS) / (event_counts[:-1] + PRIOR_EVENTS)))


def _update_weights(weights: FeatureWeights, expected: _Objects, actual: _Objects, step_size: float) -> FeatureWeights:
    true_cells, cells = expected.count_cells(weights), actual.count_cells(weights)
    cells *= (true_cells.sum(1) / np.maximum(cells.sum(1), 1))[:, None]
    step = np.log((true_cells + PRIOR_COUNT) / (cells + PRIOR_COUNT))
    log_weights = (weights.log_weights + step * step_size).clip(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT)
    true_hazards, hazards = (_compute_log_hazards(side.count_events(weights.tag_edge)) for side in (expected, actual))
    tag_log_weights = weights.tag_log_weights + (true_hazards - hazards) * min(step_size, 1)
    tag_log_weights = tag_log_weights.clip(-MAX_TAG_LOG_WEIGHT, MAX_TAG_LOG_WEIGHT)
    update = {"log_weights": log_weights, "tag_log_weights": tag_log_weights}
    return weights.model_copy(update={name: values.round(4).tolist() for name, values in update.items()})
