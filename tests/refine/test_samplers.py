"""Every way of sampling N(z) w(z), on targets whose answers are known."""

import math

import numpy as np
import pytest
import torch
from scipy import signal, stats

from surrogate_core.errors import SurrogateError
from surrogate_core.flows.coupling import CouplingFlow, FlowConfig
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import fork_random_state, train
from surrogate_core.metrics.distribution import compute_effective_sample_size
from surrogate_core.refine import mixing
from surrogate_core.refine.chains import sample_chains
from surrogate_core.refine.classifier import Classifier, ClassifierConfig, create_labelled_examples
from surrogate_core.refine.hmc import compute_state, integrate_leapfrog
from surrogate_core.refine.hmc_settings import HmcSettings
from surrogate_core.refine.latent import WeightedLatent
from surrogate_core.refine.pullback import create_pullback_examples
from surrogate_core.refine.refiner import compute_refined_sample_size, create_refiner_examples
from surrogate_core.refine.rejection import choose_cap, sample_by_rejection
from surrogate_core.refine.weights import weight_diagnostics, weight_limit

# Mixtures of round Gaussians: shares, centres and their common width.
GAUSSIAN = [1.0], [[0.5, -0.3]], 0.7
MODES = [0.25, 0.75], [[-1.2, 0.0], [1.2, 0.4]], 0.25


def latent(mixture):
    shares, centres, width = (torch.tensor(part) for part in mixture)

    def log_weight(z):
        terms = shares.log() - ((z[:, None] - centres) / width).square().sum(-1) / 2 - 2 * width.log()
        return terms.logsumexp(1) + z.square().sum(1) / 2

    return WeightedLatent(log_weight, 2)


def moments(z):
    z = z.numpy()
    return np.concatenate([z, z**2, z[..., :1] > 0], axis=-1)


def assert_recovered(mixture, mean, error):
    shares, centres, width = map(np.array, mixture)
    exact = shares @ np.column_stack([centres, centres**2 + width**2, stats.norm.cdf(centres[:, 0] / width)])
    assert (np.abs(mean - exact) < 4 * error).all(), (mean - exact) / error
    assert error.max() < 0.04


def assert_independent_points_recover(mixture, z, effective_count):
    assert_recovered(mixture, moments(z).mean(0), moments(z).std(0) / math.sqrt(effective_count))


def random(seed=0):
    return torch.Generator().manual_seed(seed)


def by_rejection(target, count):
    stream = torch.manual_seed(1)
    cap = choose_cap(target.weighted(50_000, stream)[1])
    return sample_by_rejection(lambda size: target.weighted(size, stream), count, cap.log_weight)[0]


@pytest.mark.parametrize("mixture", [GAUSSIAN, MODES])
def test_rejection(mixture):
    assert_independent_points_recover(mixture, by_rejection(latent(mixture), 10_000), 10_000)


@pytest.mark.parametrize("mixture", [GAUSSIAN, MODES])
@pytest.mark.parametrize("moves", [{}, {"fresh_proposals": 0}, {"step_size": 1e-3, "adapt": False, "steps": 1}])
def test_hmc(mixture, moves):
    """With both kinds of move, with trajectories alone, and with next to nothing but fresh proposals."""
    chains = sample_chains(latent(mixture), 40_000, HmcSettings(**moves), random())
    assert chains.failure is None
    assert "resampling" in chains.diagnostics["mixing_test"]
    assert_recovered(mixture, *mixing.compute_mean_and_error(moments(chains.states)))


@pytest.mark.parametrize("mixture", [GAUSSIAN, MODES])
def test_refiner(mixture):
    z, log_weight = latent(mixture).weighted(60_000, random())
    with fork_random_state(0), torch.no_grad():
        flow = CouplingFlow(FlowConfig(features=2, blocks=2, hidden=8, layers=1))
        noise = torch.randn(5000, 2)
    parts = (
        create_refiner_examples(z[:50_000], log_weight[:50_000]),
        create_refiner_examples(z[50_000:], log_weight[50_000:]),
    )
    train(flow, *parts, Schedule(steps=250, batch=2048, learning_rate=3e-2, rounds=2))
    effective_count = compute_refined_sample_size(
        5000, compute_effective_sample_size(log_weight[:50_000].exp().numpy())
    )
    assert_independent_points_recover(mixture, flow.generate(noise).detach(), effective_count)


@pytest.mark.parametrize("mixture", [GAUSSIAN, MODES])
def test_pullback_of_weights_that_are_no_function_of_the_latent_point(mixture):
    z, log_weight = latent(mixture).weighted(110_000, random())
    log_weight = log_weight + 0.5 * torch.randn(len(z), generator=random(2))
    with fork_random_state(0):
        model = Classifier(ClassifierConfig(features=2, hidden=24, layers=2))
    parts = (
        create_pullback_examples(z[:100_000], log_weight[:100_000]),
        create_pullback_examples(z[100_000:], log_weight[100_000:]),
    )
    train(model, *parts, Schedule(steps=400, batch=1024, learning_rate=3e-2, rounds=2))
    effective_count = compute_refined_sample_size(5000, compute_effective_sample_size(log_weight.exp().numpy()))
    assert_independent_points_recover(mixture, by_rejection(WeightedLatent(model, 2), 5000), effective_count)


def test_a_classifier_recovers_a_known_ratio():
    with fork_random_state(0):
        model = Classifier(ClassifierConfig(features=2, hidden=16, layers=2))
        truth, generated = 0.7 * torch.randn(50_000, 2) + torch.tensor([0.5, -0.3]), torch.randn(50_000, 2)
    parts = (
        create_labelled_examples(truth[5000:], generated[5000:]),
        create_labelled_examples(truth[:5000], generated[:5000]),
    )
    train(model, *parts, Schedule(steps=300, batch=1024, learning_rate=2e-2, rounds=3))
    assert (model(truth) - latent(GAUSSIAN).log_weight(truth)).abs().mean() < 0.04


def test_the_step_adapts_to_its_acceptance_and_only_during_burn_in():
    narrow = WeightedLatent(lambda z: -12 * z.square().sum(1), 10)
    short, long = (sample_chains(narrow, n, HmcSettings(chains=256, burn_in=25), random()) for n in (8192, 16_384))
    assert long.diagnostics["acceptance"] == pytest.approx(0.65, abs=0.05)
    assert short.diagnostics["step_size"] == long.diagnostics["step_size"]


def test_chains_stay_inside_a_cut_that_does_not_shrink_their_step():
    half = WeightedLatent(lambda z: 0 * z[:, 0] + torch.where(z[:, 0] > 0, 0.0, -math.inf), 2)
    chains = sample_chains(half, 20_000, HmcSettings(), random())
    mean, error = mixing.compute_mean_and_error(chains.states[..., 0].numpy())
    assert chains.states[..., 0].min() > 0
    assert abs(mean - math.sqrt(2 / math.pi)) < 4 * error
    assert chains.diagnostics["step_size"] > 0.5


def test_plain_starts_in_separated_modes_are_reported_as_failed():
    chains = sample_chains(latent(MODES), 8000, HmcSettings(resample=False, fresh_proposals=0), random())
    assert chains.diagnostics["mixing_test"] == "split R̂ across chains"
    assert "not mixed" in chains.failure


def test_tiny_steps_are_reported_as_failed_even_from_resampled_starts():
    chains = sample_chains(
        latent(GAUSSIAN), 8000, HmcSettings(step_size=0.01, steps=2, adapt=False, fresh_proposals=0), random()
    )
    assert chains.diagnostics["within_chain_r_hat"] == pytest.approx(math.sqrt(3), abs=0.15)
    assert chains.diagnostics["effective_events"] < 1.2 * chains.diagnostics["chains"]
    assert "not mixed" in chains.failure


def test_a_pool_that_misses_the_target_is_reported():
    needle = WeightedLatent(lambda z: -50 * (z - 2).square().sum(1), 4)
    assert "effective points" in sample_chains(needle, 100, HmcSettings(steps=1), random()).failure
    with pytest.raises(SurrogateError, match="positive weight"):
        sample_chains(WeightedLatent(lambda z: z[:, 0] - math.inf, 2), 100, HmcSettings(), random())


def test_the_leapfrog_is_reversible():
    log_weight = latent(MODES).log_weight
    z, momentum = torch.randn(2, 20, 2, dtype=torch.float64, generator=random())
    there, final = integrate_leapfrog(compute_state(z, log_weight), momentum, log_weight, 0.05, 10)
    torch.testing.assert_close(integrate_leapfrog(there, -final, log_weight, 0.05, 10)[0].z, z)


def test_diagnostics_of_an_autoregressive_process_have_their_closed_forms():
    states = signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(450, 2000, 1)), axis=0)[50:]
    assert mixing.estimate_autocorrelation_time(states) == pytest.approx((1 + 0.6) / (1 - 0.6), rel=0.1)
    assert mixing.compute_lag_one_correlation(states) == pytest.approx(0.6, abs=0.01)
    assert mixing.compute_split_r_hat(states) == pytest.approx(1 + 3 / 400, abs=0.003)


def test_weight_diagnostics_of_shifted_gaussians():
    """For N(1, 1) against N(0, 1), log w = x − ½."""
    generated, truth = np.random.default_rng(0).normal([[-0.5], [0.5]], size=(2, 400_000))
    actual = weight_diagnostics(truth, generated, math.inf)
    assert actual["effective_share"] == pytest.approx(1 / math.e, rel=0.05)
    assert actual["classifier_auc"] == pytest.approx(stats.norm.cdf(0.5**0.5), abs=0.003)
    assert actual["top_percent_share"] == pytest.approx(stats.norm.sf(stats.norm.isf(0.01) - 1), rel=0.03)
    assert (
        actual["calibration_error"]
        < 0.003
        < 0.05
        < weight_diagnostics(2 * truth, 2 * generated, 9)["calibration_error"]
    )
    assert 0 < weight_diagnostics(truth, generated, weight_limit(truth))["limit_bias"] < 1e-3
