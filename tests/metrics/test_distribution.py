import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from surrogate_core.metrics.distribution import (
    Distribution,
    compute_chi2_per_ndf,
    compute_effective_sample_size,
    compute_variance_inflation,
    fill_grouped_histograms,
    wasserstein,
)

weighted_values = st.lists(st.tuples(st.integers(-40, 40).map(lambda n: n / 4), st.floats(0.01, 10)), min_size=1)


def chi2_of(first, second):
    edges = first.test_edges()
    return compute_chi2_per_ndf(first.histogram(edges), second.histogram(edges))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(weighted_values, weighted_values)
def test_wasserstein_agrees_with_scipy(first, second):
    (a, weight_a), (b, weight_b) = np.transpose(first), np.transpose(second)
    expected = stats.wasserstein_distance(a, b, weight_a, weight_b)
    assert wasserstein(Distribution(a, weight_a), Distribution(b, weight_b)) == pytest.approx(expected, abs=1e-9)


def test_wasserstein_of_a_shift_is_the_shift():
    values = np.random.default_rng(0).normal(size=1000)
    assert wasserstein(Distribution(values), Distribution(values + 0.7)) == pytest.approx(0.7)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(weighted_values)
def test_histograms_agree_with_numpy_and_lose_nothing(pairs):
    values, weight = np.transpose(pairs)
    weight[::3] *= -1
    edges = np.linspace(-5, 5, 11)
    expected = [np.histogram(values, [-np.inf, *edges, np.inf], weights=w)[0] for w in (weight, weight**2)]
    np.testing.assert_allclose(Distribution(values, weight).histogram(edges), expected, atol=1e-9)
    grouped = fill_grouped_histograms(values, weight, np.arange(len(values)) % 4, edges)
    np.testing.assert_allclose(grouped.sum(0), expected[0], atol=1e-9)


def test_values_that_an_event_lacks_are_left_out():
    assert Distribution(np.array([1, np.nan, 2, np.inf])).histogram(np.array([1.5]))[0].tolist() == [1, 1]


def test_unweighted_chi2_is_pearsons():
    counts = np.random.default_rng(1).poisson([[30], [200]], (2, 12)).astype(float)
    expected = stats.chi2_contingency(counts)
    first, second = (np.array([row, row]) for row in counts)
    assert compute_chi2_per_ndf(first, second) == pytest.approx(expected.statistic / expected.dof)


@pytest.mark.parametrize("weights", ["none", "spread", "negative", "importance"])
def test_chi2_averages_one_for_samples_of_one_distribution(weights):
    random, scores = np.random.default_rng(2), []
    for _ in range(60):
        values = random.normal(0, 1.3 if weights == "importance" else 1, 8000)
        weight = {
            "none": None,
            "spread": random.lognormal(0, 0.5, 8000),
            "negative": np.where(random.random(8000) < 0.15, -1.0, 1.0),
            "importance": stats.norm.pdf(values) / stats.norm.pdf(values, 0, 1.3),
        }[weights]
        scores.append(chi2_of(Distribution(random.normal(size=4000)), Distribution(values, weight)))
    assert np.mean(scores) == pytest.approx(1, abs=0.1)  # 3.5 standard errors


@pytest.mark.parametrize("width", [0.85, 1.5])
def test_chi2_averages_one_for_a_small_exactly_reweighted_sample(width):
    random, scores = np.random.default_rng(6), []
    for _ in range(60):
        values = random.normal(0, width, 10_000)
        reweighted = Distribution(values, stats.norm.pdf(values) / stats.norm.pdf(values, 0, width))
        scores.append(chi2_of(Distribution(random.normal(size=50_000)), reweighted))
    assert np.mean(scores) == pytest.approx(1, abs=0.1)


def test_chi2_sees_a_missing_tail():
    truth, other = np.random.default_rng(3).exponential(size=(2, 100_000))
    assert chi2_of(Distribution(truth), Distribution(other[other < 6])) > 4


def test_repeating_each_state_of_a_chain_inflates_the_variance_as_often():
    states = np.random.default_rng(4).normal(size=20_000)
    edges, chain = Distribution(states).test_edges(), np.arange(20_000) % 200
    assert compute_variance_inflation(states, np.ones(20_000), chain, edges) == pytest.approx(1, abs=0.06)
    repeated = compute_variance_inflation(states.repeat(5), np.ones(100_000), chain.repeat(5), edges)
    assert repeated == pytest.approx(5, rel=0.06)


def test_effective_events_of_lognormal_weights():
    weight = np.random.default_rng(5).lognormal(0, 0.5, 200_000)
    assert compute_effective_sample_size(weight) == pytest.approx(200_000 * np.exp(-0.25), rel=0.01)


@pytest.mark.filterwarnings("error")
def test_weights_that_cancel_have_no_wasserstein_distance():
    values = np.array([1.0, 2.0])
    assert np.isnan(wasserstein(Distribution(values), Distribution(values, np.array([1.0, -1.0]))))
