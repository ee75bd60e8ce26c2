"""The classifier that corrects a flow: its examples, and its evaluation on validation events."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surrogate_core.flows.training import Examples, compute_example_losses
from surrogate_core.models.collider.arrangements import repeat_arrangements
from surrogate_core.models.collider.mixture import Component
from surrogate_core.models.collider.parts import Part
from surrogate_core.refine.classifier import Classifier, create_labelled_examples
from surrogate_core.refine.rejection import Cap, choose_cap

GENERATED_PER_EVENT = 3
MAX_GENERATED_EVENTS, MAX_BATCH_EVENTS = 1_200_000, 100_000
CAP_BIAS = 5e-4
MIN_SIGNIFICANCE = 1.5


class ClassifierEvaluation(NamedTuple):
    significance: float
    """By how many σ its validation loss beats that of a constant weight."""
    cap: Cap
    log_weights: tuple[Tensor, Tensor]
    """Of the true and the generated events."""

    @property
    def is_significant(self) -> bool:
        return self.significance > MIN_SIGNIFICANCE


def build_ratio_examples(part: Part, weight: np.ndarray, component: Component, is_validation: bool) -> Examples:
    """The part's training or validation events against the flow's, with the same shares of each arrangement."""
    rows, device = (part.family.is_validation == is_validation) & (weight > 0), component.flow.device
    truth = part.compute_features(rows).to(device)
    count = min(max(GENERATED_PER_EVENT * len(truth), min(50_000, 10 * len(truth))), MAX_GENERATED_EVENTS)
    total = sum(component.shares.values())
    remaining = {kinds: round(count * share / total) for kinds, share in component.shares.items()}
    generated = []
    while any(remaining.values()):
        quotas = {kinds: min(quota, MAX_BATCH_EVENTS) for kinds, quota in remaining.items()}
        remaining = {kinds: remaining[kinds] - quota for kinds, quota in quotas.items()}
        for counts, events in component.draw(quotas):
            kinds = repeat_arrangements(list(counts), counts.values(), device)
            generated.append(component.compute_features(events[..., :4], kinds))
    return create_labelled_examples(truth, torch.cat(generated), torch.from_numpy(weight[rows]).to(device))


def evaluate_classifier(classifier: Classifier, validation: Examples) -> ClassifierEvaluation:
    features, is_truth = validation.columns[0], validation.columns[1].bool()
    assert validation.weight is not None
    gain = math.log(2) * validation.weight - compute_example_losses(classifier, validation)
    variance = sum(gain[side].var().nan_to_num() * side.sum() for side in (is_truth, ~is_truth))
    log_weight = classifier(features)
    significance = gain.sum().item() / math.sqrt(variance + 1e-12)
    cap = choose_cap(log_weight[~is_truth], CAP_BIAS)
    return ClassifierEvaluation(significance, cap, (log_weight[is_truth], log_weight[~is_truth]))
