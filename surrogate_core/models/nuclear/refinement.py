"""The stages that train the classifier of whole collisions, and decide on validation events whether to keep it."""

from functools import cache

import numpy as np
import torch

from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples
from surrogate_core.models.collider.refinement import evaluate_classifier
from surrogate_core.models.nuclear.generator import NuclearGenerator
from surrogate_core.models.nuclear.refiner import Refiner, RefinerSpec, compute_event_features
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.physics.hadron_collisions import Collisions, find_nearest_energy
from surrogate_core.refine.classifier import Classifier, ClassifierConfig, create_labelled_examples

HIDDEN_UNITS, BATCH, MAX_STEPS, MAX_EPOCHS = 64, 2048, 2500, 12
MAX_EVENTS, MIN_FEATURE_STD = 300_000, 0.3
CAP_QUANTILE = 0.9
"""A quantile of the weights, unlike a limit on the weight that is lost, bounds the cost of a poor generator."""


def fit_refiner(
    stages: Stages, name: str, generator: NuclearGenerator, training: Collisions, validation: Collisions, steps: int
) -> Refiner | None:
    """None if the classifier gains nothing significant on `validation`."""
    config = generator.config

    @cache
    def create_examples(is_validation: bool) -> tuple[Examples, np.ndarray]:
        """True events and then generated ones, and the beam energies that they share."""
        truth, seed = validation if is_validation else training, stages.seed_for(name, int(is_validation))
        rows = np.random.default_rng(seed).permutation(len(truth))[:MAX_EVENTS]
        energy = truth.energy[rows].clip(*generator.energy_range)
        generated = compute_event_features(config, Collisions.from_events(generator.sample(energy, seed=seed)))
        examples = create_labelled_examples(compute_event_features(config, truth)[rows], generated)
        return examples.to(torch.device(stages.device)), energy

    def prepare_examples(classifier: Classifier) -> tuple[Examples, Examples]:
        classifier.standardiser.fit(create_examples(False)[0].columns[0])
        classifier.standardiser.std.clamp_(min=MIN_FEATURE_STD)  # a rare species must not dominate
        return create_examples(False)[0], create_examples(True)[0]

    def compute_log_caps(_: Stage) -> list[float] | None:
        if not evaluate_classifier(classifier, create_examples(True)[0]).is_significant:
            return None
        examples, energy = create_examples(False)
        log_weight = classifier(examples.columns[0][len(energy) :]).cpu()
        knots = find_nearest_energy(np.array(config.energies), energy)
        groups = (log_weight[knots == row] for row in range(len(config.energies)))
        return [torch.quantile(group if len(group) else log_weight, CAP_QUANTILE).item() for group in groups]

    steps = min(steps, MAX_STEPS, 1 + MAX_EPOCHS * 2 * len(training) // BATCH)
    schedule = Schedule(steps=steps, batch=BATCH, learning_rate=0.01, weight_decay=0.3, average=0.05, rounds=8)
    classifier_config = ClassifierConfig(
        features=compute_event_features(config, validation).shape[1], hidden=HIDDEN_UNITS
    )
    classifier = stages.train(name, Classifier, classifier_config, prepare_examples, schedule)
    log_caps = stages.run(f"judge {name}", compute_log_caps)
    return None if log_caps is None else Refiner(config, RefinerSpec(classifier=name, log_caps=log_caps), classifier)
