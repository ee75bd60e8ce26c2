import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from surrogate_core.metrics.two_sample import compute_auc, run_classifier_test
from surrogate_core.physics.observables import Axis, Sample

random = np.random.default_rng


def sample_of(values, weight=None, chain=None):
    return Sample({"x": values}, {"x": Axis("x")}, np.ones(len(values)) if weight is None else weight, chain)


def test_auc_agrees_with_mann_whitney_and_scikit_learn_despite_ties():
    first, second = random(0).integers(2, 12, 300), random(1).integers(0, 10, 500)
    auc, _ = compute_auc((first, second), (np.ones(300), np.ones(500)))
    assert auc == pytest.approx(stats.mannwhitneyu(first, second).statistic / (300 * 500))
    weight = random(2).uniform(0.1, 3, 800)
    expected = roc_auc_score(np.arange(800) < 300, np.r_[first, second], sample_weight=weight)
    assert compute_auc((first, second), (weight[:300], weight[300:]))[0] == pytest.approx(expected)


def test_auc_error_of_one_distribution_has_its_closed_form():
    _, error = compute_auc((random(0).random(4000), random(1).random(1000)), (np.ones(4000), np.ones(1000)))
    assert error == pytest.approx(np.sqrt(5001 / (12 * 4000 * 1000)), rel=0.04)


def test_repeating_each_state_of_a_chain_does_not_shrink_the_auc_error():
    first, second = random(0).random(2000), random(1).random(300)
    plain = compute_auc((first, second), (np.ones(2000), np.ones(300)))
    chains = compute_auc((first, second.repeat(9)), (np.ones(2000), np.ones(2700)), np.arange(300).repeat(9))
    assert chains == pytest.approx(plain)


@pytest.mark.parametrize("shift", [0, 1])
def test_classifier_reaches_the_best_auc_of_two_normals(shift):
    test = run_classifier_test(
        sample_of(random(0).normal(shift, 1, 10_000)), sample_of(random(1).normal(0, 1, 10_000)), 0
    )
    assert test.auc == pytest.approx(stats.norm.cdf(shift / np.sqrt(2)), abs=3 * test.error)


def test_weights_that_correct_a_sample_hide_it():
    values = random(1).normal(0.5, 1, 10_000)
    corrected = sample_of(values, stats.norm.pdf(values) / stats.norm.pdf(values, 0.5))
    test = run_classifier_test(sample_of(random(0).normal(size=10_000)), corrected, 0)
    assert test.auc == pytest.approx(0.5, abs=3 * test.error)


def test_a_chain_is_never_on_both_sides_of_the_split():
    chains = sample_of(random(1).normal(size=50).repeat(20), chain=np.arange(50).repeat(20))
    held_out = run_classifier_test(sample_of(random(0).normal(size=1000)), chains, 0).held_out[1]
    assert set(np.unique(held_out.chain, return_counts=True)[1]) == {20}


def test_with_training_events_all_of_the_first_sample_is_scored():
    first, training = (sample_of(random(size).normal(1, 1, size)) for size in (500, 3000))
    test = run_classifier_test(first, sample_of(random(1).normal(size=8000)), 0, 4000, training)
    assert list(map(len, test.held_out)) == [500, 4000]
    assert test.auc == pytest.approx(stats.norm.cdf(1 / np.sqrt(2)), abs=3 * test.error)


def test_too_few_events_give_no_score():
    assert run_classifier_test(sample_of(np.arange(10.0)), sample_of(np.arange(10.0)), 0) is None
