"""The stages that train the refining classifier, and decide on validation events whether to keep it."""

from functools import cache
from typing import Any

import numpy as np
import torch

from surrogate_core.flows.training import Examples, fork_random_state
from surrogate_core.metrics.distribution import compute_effective_sample_size
from surrogate_core.models.collider.config import ColliderConfig
from surrogate_core.models.collider.refinement import evaluate_classifier
from surrogate_core.models.reconstructed.dataset import Dataset
from surrogate_core.models.reconstructed.network import KinematicsNetwork
from surrogate_core.models.reconstructed.refiner import compute_event_features
from surrogate_core.models.reconstructed.sampling import sample_forest
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.refine.classifier import Classifier, ClassifierConfig
from surrogate_core.refine.rejection import choose_cap, evaluate_cap

MAX_SLOTS, SLOT_QUANTILE, HIDDEN_UNITS = 7, 0.97, 48
MAX_TRAINING_EVENTS, COPIES = 150_000, 2
CAP_BIAS, MIN_CAP_EVENTS = 0.01, 100
"""The fraction of the weight above a multiplicity's cap, and the events needed for a cap of its own."""
MIN_EFFICIENCY = 0.35
"""Of each multiplicity. A few large weights of a rare one would otherwise dominate the time of sampling."""


def refine_kinematics(
    stages: Stages, config: ColliderConfig, dataset: Dataset, network: KinematicsNetwork, name: str, split: np.ndarray
) -> dict[str, Any]:
    """Store the classifier under `name`, and return its diagnostics with `kept`, `log_caps` and `uses_relations`.

    `split` is 1 for each training event, 2 for each validation event, and otherwise 0.
    """
    structure, object_counts = dataset.structure, dataset.events.counts
    slot_count = int(np.clip(np.quantile(object_counts, SLOT_QUANTILE), 2, MAX_SLOTS))
    training, validation = (np.flatnonzero(split == side)[:MAX_TRAINING_EVENTS] for side in (1, 2))

    @cache
    def create_examples(is_validation: bool) -> Examples:
        """Each true event in `COPIES` reflections, then as many generated events of its composition and weight."""
        events, rng = (
            validation if is_validation else training,
            np.random.default_rng(stages.seed_for(name, int(is_validation))),
        )
        truth = dataset.leaves.select_events(events)
        forests = [truth.reflect(structure.symmetries, rng) for _ in range(1 if is_validation else COPIES)]
        with fork_random_state(int(rng.integers(2**32))):  # the same events after resuming
            forests += [sample_forest(network, dataset.counts[:, events], rng) for _ in range(COPIES)]
        features = torch.cat([compute_event_features(structure, forest, slot_count) for forest in forests])
        truth_count = len(forests) - COPIES
        is_truth = (torch.arange(len(features)) < truth_count * len(events)).float()
        weight = np.concatenate([np.tile(dataset.weight[events] / count, count) for count in (truth_count, COPIES)])
        return Examples(features, is_truth, weight=torch.from_numpy(weight)).to(network.standardiser.mean.device)

    def prepare(classifier: Classifier) -> tuple[Examples, Examples]:
        classifier.standardiser.fit(create_examples(False).columns[0])
        return create_examples(False), create_examples(True)

    event_count = compute_effective_sample_size(dataset.weight[training])
    feature_count = compute_event_features(structure, dataset.leaves.select_events(training[:1]), slot_count).shape[1]
    classifier_config = ClassifierConfig(features=feature_count, hidden=config.hidden or HIDDEN_UNITS)
    schedule = config.get_classifier_schedule(event_count)
    update = {
        "steps": min(3 * schedule.steps // 2, config.classifier_steps),
        "learning_rate": 0.01,
        "weight_decay": 1.5,
    }
    schedule = schedule.model_copy(update=update)
    classifier = stages.train(name, Classifier, classifier_config, prepare, schedule)

    def evaluate(_: Stage) -> dict[str, Any]:
        result = evaluate_classifier(classifier, create_examples(True))
        generated = result.log_weights[1].cpu()
        sizes = torch.from_numpy(np.tile(object_counts[validation], COPIES)).clamp(max=slot_count)
        groups = [generated[sizes == size] for size in range(slot_count + 1)]
        groups = [own if len(own) >= MIN_CAP_EVENTS else generated for own in groups]
        log_caps = [choose_cap(own, CAP_BIAS, MIN_EFFICIENCY).log_weight for own in groups]
        cap = evaluate_cap(generated - torch.tensor(log_caps)[sizes], 0.0)
        diagnostics = {"kept": result.is_significant, "significance": result.significance, "log_caps": log_caps}
        diagnostics["uses_relations"] = structure.has_missing_momentum
        return diagnostics | {"efficiency": cap.efficiency, "cap_bias": cap.bias}

    return stages.run(f"judge {name}", evaluate)
