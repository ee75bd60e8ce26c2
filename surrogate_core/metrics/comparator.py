"""Histogram and score every sample against the truth by the same code."""

import math

import numpy as np

from surrogate_core.metrics.binning import complete_axis, make_edges
from surrogate_core.metrics.comparison import MAIN_COMPARISON, TRUTH, Comparison, ComparisonRecord, Scores
from surrogate_core.metrics.distribution import (
    Distribution,
    compute_chi2_per_ndf,
    compute_effective_sample_size,
    compute_variance_inflation,
    fill_grouped_histograms,
    wasserstein,
)
from surrogate_core.metrics.two_sample import ClassifierTest, run_classifier_test
from surrogate_core.physics.observables import Sample

KEPT_EVENTS = 20_000


class Comparator:
    """Builds one `comparison` in memory: the truth at once, and each variant as it is scored."""

    def __init__(
        self,
        truth: Sample,
        group: str = MAIN_COMPARISON,
        energy: float | None = None,
        trained: bool | None = None,
        kept_events: int = KEPT_EVENTS,
    ) -> None:
        self.truth, self.kept_events = truth, kept_events
        distributions = {key: Distribution(values, truth.weight) for key, values in truth.values.items()}
        self._references = {key: reference for key, reference in distributions.items() if len(reference)}
        axes = {key: complete_axis(truth.axes[key], reference) for key, reference in self._references.items()}
        self._edges = {key: make_edges(axes[key], reference) for key, reference in self._references.items()}
        name = group if energy is None else f"{group}, {energy:g} GeV"
        self.record = ComparisonRecord(name=name, group=group, energy=energy, trained=trained, axes=axes)
        self.comparison = Comparison(self.record)
        Comparator.add(self, TRUTH, truth)

    def score(
        self,
        variant: str,
        sample: Sample,
        seed: int,
        classifier_events: int = 100_000,
        training: Sample | None = None,
        extra: dict[str, float] | None = None,
    ) -> tuple[Scores, ClassifierTest | None]:
        """Run the classifier test on `sample`, and add it. `training` is more truth for the classifier to train on."""
        sample = sample.select_observables(self.truth.axes)
        training = None if training is None else training.select_observables(self.truth.axes)
        test = run_classifier_test(self.truth, sample, seed, classifier_events, training)
        return self.add(variant, sample, test, extra), test

    def add(
        self, variant: str, sample: Sample, test: ClassifierTest | None = None, extra: dict[str, float] | None = None
    ) -> Scores:
        """`test` is the classifier's result on this sample, and `extra` the study's own scores of it."""
        sample = sample.select_observables(self.record.axes)
        scores = Scores(
            events=len(sample), effective_events=compute_effective_sample_size(sample.weight), extra=extra or {}
        )
        if test is not None:
            scores.auc, scores.auc_error = test.auc, test.error
        arrays = {f"edges/{name}": edges for name, edges in self._edges.items()} if variant == TRUTH else {}
        inflations = []
        for name, reference in self._references.items():
            values, edges, test_edges = sample.values[name], self._edges[name], reference.test_edges()
            own = reference if variant == TRUTH else Distribution(values, sample.weight)
            inflations.append(
                1.0
                if sample.chain is None
                else compute_variance_inflation(values, sample.weight, sample.chain, test_edges)
            )
            scale = np.array([[1], [inflations[-1]]])
            arrays[f"sums/{name}"] = own.histogram(edges) * scale
            if sample.replica is not None:
                arrays[f"replicas/{name}"] = fill_grouped_histograms(values, sample.weight, sample.replica, edges)
            if variant != TRUTH and len(own):
                scores.wasserstein[name] = wasserstein(reference, own)
                if len(test_edges) and reference.values[0] < reference.values[-1]:
                    scores.chi2[name] = compute_chi2_per_ndf(
                        reference.histogram(test_edges), own.histogram(test_edges) * scale
                    )
        scores.effective_events /= float(np.mean(inflations))
        scores.chi2, scores.wasserstein = _keep_finite(scores.chi2), _keep_finite(scores.wasserstein)
        kept = sample[np.random.default_rng(0).permutation(len(sample))[: self.kept_events]]
        self.comparison.set_variant(variant, scores, arrays, kept)
        return scores


def _keep_finite(scores: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if math.isfinite(value)}
