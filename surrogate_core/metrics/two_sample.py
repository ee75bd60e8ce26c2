"""The classifier two-sample test: can boosted trees tell two samples apart?"""

from dataclasses import dataclass

import numpy as np

from surrogate_core.physics.observables import Sample

TRAINING_FRACTION = 0.6
MIN_EVENTS, MAX_TREES = 50, 150


@dataclass(frozen=True)
class ClassifierTest:
    auc: float
    """0.5 if the samples cannot be told apart."""
    error: float
    held_out: tuple[Sample, Sample]
    """The events of either sample that the classifier did not train on."""
    log_odds: tuple[np.ndarray, np.ndarray]
    """For those events: positive where the first sample is the denser."""


def compute_auc(
    scores: tuple[np.ndarray, np.ndarray], weights: tuple[np.ndarray, np.ndarray], chain: np.ndarray | None = None
) -> tuple[float, float]:
    """The chance that an event of the first sample outscores one of the second, and DeLong's error of it.

    With `chain`, the Markov chain of each event of the second sample, its share of the error is taken between chains.
    """
    shares = [weight / weight.sum() for weight in weights]
    ranks = []
    for own, other in ((0, 1), (1, 0)):
        order = np.argsort(scores[other])
        below = np.concatenate([[0], np.cumsum(shares[other][order])])
        ranks.append(
            sum(below[np.searchsorted(scores[other][order], scores[own], side)] for side in ("left", "right")) / 2
        )
    auc = float(shares[0] @ ranks[0])
    first, second = shares[0] * (ranks[0] - auc), shares[1] * (ranks[1] - 1 + auc)
    variance = second @ second
    if chain is not None:
        variance = max(variance, (np.bincount(np.unique(chain, return_inverse=True)[1], second) ** 2).sum())
    return auc, float(np.sqrt(first @ first + variance))


def run_classifier_test(
    first: Sample, second: Sample, seed: int, events: int = 100_000, training: Sample | None = None
) -> ClassifierTest | None:
    """Train on part of up to `events` events of each sample and score the rest. None if there are too few.

    With `training`, further events of the first sample's kind, the trees train on up to `events` of those against as
    many of the second sample, and all of the first sample is left for scoring.
    """
    size = min(len(first), len(second), events)
    if size < MIN_EVENTS:
        return None
    random = np.random.default_rng(seed)
    if training is None or len(training) < MIN_EVENTS:
        cut = round(TRAINING_FRACTION * size)
        (fit_a, test_a), (fit_b, test_b) = (_divide(sample, cut, size, random) for sample in (first, second))
    else:
        cut = min(len(training), events, round(TRAINING_FRACTION * len(second)))
        fit_a, test_a = _divide(training, cut, cut, random)[0], first
        fit_b, test_b = _divide(second, cut, cut + events, random)
    return run_tree_test((fit_a, fit_b), (test_a, test_b), seed)


def run_tree_test(
    training: tuple[Sample, Sample], test: tuple[Sample, Sample], seed: int, is_paired: bool = False
) -> ClassifierTest:
    """`is_paired` if the two sides share their events' momenta, which would mislead early stopping."""
    from sklearn.ensemble import HistGradientBoostingClassifier  # a second to import

    (fit_a, fit_b), (test_a, test_b) = training, test
    names = [n for n in test_a.values if np.isfinite(fit_a.values.get(n, np.nan)).sum() >= MIN_EVENTS // 2]
    # A negative weight counts for the other side, which keeps the loss bounded.
    signed = np.concatenate([fit_a.weight / fit_a.weight.mean(), -fit_b.weight / fit_b.weight.mean()])
    max_iter = min(10 + len(fit_a) // 500, MAX_TREES) if is_paired else MAX_TREES
    model = HistGradientBoostingClassifier(max_iter=max_iter, early_stopping=not is_paired, random_state=seed % 2**32)
    weight = np.abs(signed) if np.ptp(np.abs(signed)) > 0 else None
    model.fit(
        np.concatenate([stack_features(fit_a, names), stack_features(fit_b, names)]), signed > 0, sample_weight=weight
    )
    odds_a, odds_b = (model.decision_function(stack_features(sample, names)) for sample in (test_a, test_b))
    auc, error = compute_auc((odds_a, odds_b), (test_a.weight, test_b.weight), test_b.chain)
    return ClassifierTest(auc, error, (test_a, test_b), (odds_a, odds_b))


def stack_features(sample: Sample, names: list[str], missing: float = np.nan) -> np.ndarray:
    """(events, observables), with `missing` for each absent or non-finite value."""
    columns = [sample.values.get(name, np.full(len(sample), np.nan)) for name in names]
    return np.nan_to_num(np.column_stack(columns), nan=missing, posinf=missing, neginf=missing)


def _divide(sample: Sample, cut: int, size: int, random: np.random.Generator) -> tuple[Sample, Sample]:
    """A chain stays on one side, or the classifier would be scored on near copies of its training events."""
    rows = random.permutation(len(sample))[:size]
    if sample.chain is not None:
        rows = rows[np.argsort(sample.chain[rows], kind="stable")]
    return sample[rows[:cut]], sample[rows[cut:]]
