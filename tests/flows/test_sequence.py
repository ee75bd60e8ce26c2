import numpy as np
import pytest
import torch
from scipy import special, stats

from surrogate_core.errors import SurrogateError
from surrogate_core.flows.kernels.operations import evaluate_perceptron
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.sequence.config import HeadConfig, SequenceConfig
from surrogate_core.flows.sequence.network import Decision, SequenceNetwork
from surrogate_core.flows.sequence.sampling import Step, generate_sequences
from surrogate_core.flows.training import fork_random_state, train


def create_random_head(distribution, bins):
    head = HeadConfig(name="value", distribution=distribution, bins=bins, hidden=8)
    with fork_random_state(0):
        network = SequenceNetwork(SequenceConfig(features=2, heads=(head,), hidden=8, layers=1))
        for parameter in network.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
    return network.get_head("value"), network.encode(torch.ones(1, 2))


@pytest.mark.parametrize("distribution", ["normal", "logistic"])
@torch.no_grad()
def test_continuous_samples_follow_the_normalised_density(distribution):
    head, hidden = create_random_head(distribution, 10)
    grid = torch.linspace(-30, 30, 20_001)
    cdf = head.log_prob(hidden.expand(-1, len(grid)), grid, None, None).exp().cumsum(0) * 60 / 20_000
    samples = head.sample(hidden.expand(-1, 20_000), generator=torch.Generator().manual_seed(0))
    assert cdf[-1] == pytest.approx(1, abs=2e-3)
    assert stats.kstest(samples.numpy(), lambda x: np.interp(x, grid.numpy(), cdf.numpy())).pvalue > 0.01


@pytest.mark.parametrize("batch_size", [50, 5000])  # padded and not
@torch.no_grad()
def test_categorical_samples_follow_the_masked_softmax(batch_size):
    head, hidden = create_random_head("categorical", 5)
    allowed = torch.tensor([False, True, True, True, False]).repeat(batch_size + 1, 1)
    allowed[0] = False
    generator, batch = torch.Generator().manual_seed(0), hidden.expand(-1, batch_size + 1)
    samples = torch.stack([head.sample(batch, None, allowed, generator) for _ in range(5000 // batch_size)])
    counts = torch.bincount(samples[:, 1:].flatten(), minlength=5)
    expected = head.compute_logits(hidden)[1:4, 0].double().softmax(0) * 5000
    assert (samples[:, 0] == -1).all()
    assert counts[0] == counts[4] == 0
    assert stats.chisquare(counts[1:4].numpy(), expected.numpy()).pvalue > 0.01


@pytest.mark.filterwarnings("error:A kernel runs as plain PyTorch")
@pytest.mark.parametrize(
    ("direct_count", "raw_count", "activate_output"), [(0, 9, True), (5, 0, False), (13, 4, False)]
)
@torch.no_grad()
def test_the_perceptron_kernel_matches_numpy(direct_count, raw_count, activate_output):
    rng = np.random.default_rng(0)
    direct, raw = rng.normal(size=(direct_count, 77)), 10 * rng.normal(size=(raw_count, 77))
    raw[:, :3] = np.nan, np.inf, -np.inf
    mean, std = rng.normal(size=raw_count), rng.uniform(1, 2, raw_count)
    weights = [0.3 * rng.normal(size=shape) for shape in [(20, direct_count + raw_count), 20, (7, 20), 7]]
    x = np.concatenate([direct, np.nan_to_num(((raw.T - mean) / std).T.clip(-8, 8))])
    x = weights[0] @ x + weights[1][:, None]
    x = weights[2] @ (x * special.expit(x)) + weights[3][:, None]
    tensors = [torch.tensor(array, dtype=torch.float32) for array in (direct, raw, mean, std, *weights)]
    actual = evaluate_perceptron(*tensors[:4], tensors[4:], activate_output)
    np.testing.assert_allclose(actual, x * special.expit(x) if activate_output else x, atol=1e-4)


def test_training_reaches_the_entropy_of_a_step_with_an_optional_decision():
    heads = (
        HeadConfig(name="stop", distribution="categorical", bins=2, hidden=8),
        HeadConfig(name="value", distribution="normal", context=1, hidden=8),
    )
    with fork_random_state(0):
        network = SequenceNetwork(SequenceConfig(features=1, heads=heads, hidden=8, layers=1))
        features, context, stop = torch.randn(4000, 1), torch.randn(4000, 1), torch.randint(2, (4000,))
        value = (features[:, 0] + context[:, 0] + 0.5 * torch.randn(4000)).where(stop == 0, torch.nan)
    examples = network.create_examples(features, {"stop": Decision(stop), "value": Decision(value, context)})
    network.fit_statistics(examples)
    history = train(network, examples, examples, Schedule(steps=150, batch=256, learning_rate=0.03, rounds=1))
    assert history.validation[-1] == pytest.approx(np.log(2) + stats.norm(scale=0.5).entropy() / 2, abs=0.04)


@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_sequences_are_complete_and_ordered_despite_rejections(batch_size):
    rng = np.random.default_rng(0)

    def advance(state):
        remaining = state["remaining"] - 1
        is_rejected = rng.random(len(remaining)) < 0.2
        return Step({"remaining": remaining}, {"remaining": remaining}, remaining == 0, is_rejected)

    offsets, outputs = generate_sequences(30, lambda events: {"remaining": events % 5 + 1}, advance, batch_size)
    assert np.diff(offsets).tolist() == [1, 2, 3, 4, 5] * 6
    assert outputs["remaining"].tolist() == [value for event in range(30) for value in range(event % 5, -1, -1)]


def test_an_event_that_is_always_rejected_is_an_error():
    def advance(state):
        return Step(state, state, state["index"] >= 0, state["index"] == 1)

    with pytest.raises(SurrogateError, match="no valid event"):
        generate_sequences(3, lambda events: {"index": events.copy()}, advance)
