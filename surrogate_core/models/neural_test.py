"""The classifier two-sample test with a neural network, which sees the correlations that boosted trees miss."""

import numpy as np
import torch
from scipy.special import ndtri

from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, train
from surrogate_core.metrics.two_sample import MIN_EVENTS, compute_auc
from surrogate_core.physics.observables import Sample
from surrogate_core.refine.classifier import Classifier, ClassifierConfig

HIDDEN_UNITS, LAYER_COUNT, BATCH_SIZE, EPOCHS, MAX_STEPS = 48, 2, 1000, 5, 600
MAX_FEATURES, QUANTILE_COUNT, MAX_REFERENCE_EVENTS = 160, 256, 20_000
TRAINING_FRACTION, VALIDATION_STRIDE = 0.6, 10


def run_neural_test(
    training: Sample, test: Sample, generated: Sample, max_steps: int, seed: int, device: str
) -> tuple[float, float] | None:
    """The AUC on `test` and its error, or None with too few events. `training` and `test` are both true events."""
    cut = min(round(TRAINING_FRACTION * len(generated)), 2 * len(training))
    if min(len(training), len(test), cut) < MIN_EVENTS:
        return None
    names = [name for name, column in generated.values.items() if np.isfinite(column).sum() >= MIN_EVENTS][
        :MAX_FEATURES
    ]
    # Ensembles and mixtures may list their events by member.
    generated = generated[np.random.default_rng(seed).permutation(len(generated))]
    truth, held_out, model = (_rank_normalise(sample, generated, names) for sample in (training, test, generated))
    # A negative weight counts for the other side, which keeps the loss bounded.
    signed = torch.from_numpy(
        np.r_[training.weight / training.weight.sum(), -generated.weight[:cut] / generated.weight[:cut].sum()]
    )
    features, labels = torch.cat([truth, model[:cut]]), (signed > 0).float()
    is_validation = torch.arange(len(signed)) % VALIDATION_STRIDE == 0
    examples = [
        Examples(features[rows], labels[rows], weight=signed[rows].abs()) for rows in (~is_validation, is_validation)
    ]
    steps = min(max(EPOCHS * len(signed) // BATCH_SIZE, 100), max_steps, MAX_STEPS)
    schedule = Schedule(steps=steps, batch=BATCH_SIZE, learning_rate=0.005, weight_decay=1.0, average=0.08, rounds=5)
    classifier = Classifier(ClassifierConfig(features=len(names), hidden=HIDDEN_UNITS, layers=LAYER_COUNT))
    train(classifier.to(device), examples[0], examples[1], schedule, seed=seed)
    with torch.no_grad():
        scores = [classifier(side.to(device)).cpu().numpy() for side in (held_out, model[cut:])]
    return compute_auc((scores[0], scores[1]), (test.weight, generated.weight[cut:]))


def _rank_normalise(sample: Sample, reference: Sample, names: list[str]) -> torch.Tensor:
    """(events, names), standard normal for `reference`. An observable that an event lacks lies below all values."""
    probabilities = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
    features = np.empty((len(names), len(sample)), np.float32)
    for row, (name, values) in zip(features, sample.get_columns(names).items(), strict=True):
        known = reference.values[name][np.isfinite(reference.values[name])][:MAX_REFERENCE_EVENTS]
        quantiles, inverse = np.unique(np.quantile(known, probabilities), return_inverse=True)
        normal = np.bincount(inverse, ndtri(probabilities)) / np.bincount(inverse)
        row[:] = np.nan_to_num(np.interp(values, quantiles, normal), nan=-4)
    return torch.from_numpy(features).T.contiguous()
